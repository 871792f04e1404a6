"""Plays the scenarios on the simulation, for a person to watch."""

from collections.abc import Sequence

from rich.console import Console

from nodetender.errors import UsageError
from nodetender_lab.narrator import Narrator
from nodetender_lab.playbill import play_each
from nodetender_lab.scenarios import Scenario
from nodetender_lab.simulation.cluster import SimulatedCluster
from nodetender_lab.simulation.service import silenced

_LABEL = (
    "[bold]This is a simulation.[/] nodetender's controller, rules, ledger and Slurm adapter are the real "
    "ones. Slurm, the cloud, the nodes, their agents and the time are not."
)


def play_all(scenarios: Sequence[Scenario], console: Console, *, verbose: bool = False) -> None:
    for scenario in scenarios:
        if scenario.spec.scheduler != "slurm":
            raise UsageError(f"{scenario.name} needs the real lab: only Slurm is simulated")
    console.print(_LABEL)
    play_each(scenarios, console, lambda scenario: _play(scenario, console, verbose))


def _play(scenario: Scenario, console: Console, verbose: bool) -> str:
    with silenced():
        cluster = SimulatedCluster(scenario.spec)
        began, narrator = cluster.now(), Narrator(console, cluster.now, verbose=verbose)
        cluster.say = narrator.say
        try:
            scenario.play(cluster)
        finally:
            narrator.tell(cluster.events)
    return f"{cluster.now() - began:.0f} s of simulated time"
