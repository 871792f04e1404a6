"""Plays scenarios on the real lab, for a person to watch."""

import time
from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from nodetender.errors import UsageError
from nodetender.lab.cluster import Lab
from nodetender.lab.errors import NotRepaired
from nodetender.lab.narrator import Narrator
from nodetender.lab.rack import check_machine
from nodetender.lab.scenarios import Scenario, all_scenarios
from nodetender.lab.slurm_releases import find_release


def choose(names: Sequence[str]) -> list[Scenario]:
    """The scenarios with these names; with none, those that are played by default."""
    known = all_scenarios()
    for name in names:
        if name not in known:
            raise UsageError(f"there is no scenario {name!r}; choose from {', '.join(known)}")
    return [known[name] for name in names] or [each for each in known.values() if each.by_default]


def play_all(scenarios: Sequence[Scenario], slurm_series: str | None, console: Console) -> None:
    check_machine()
    release = find_release(slurm_series)
    names = {"slurm": f"Slurm {release.version}", "gridengine": "Grid Engine"}
    real = " and ".join(dict.fromkeys(names[scenario.spec.scheduler] for scenario in scenarios))
    console.print(f"Real {real}, in namespaces on this machine. Only the cloud is fake.")
    failed = [scenario.name for scenario in scenarios if not _play(scenario, release.series, console)]
    if failed:
        raise NotRepaired(f"not repaired: {', '.join(failed)}")


def _play(scenario: Scenario, slurm_series: str, console: Console) -> bool:
    console.print(Text.assemble("\n", (scenario.name, "bold underline"), f"  {scenario.title}\n"))
    began = time.monotonic()
    narrator = Narrator(console)
    try:
        with Lab(scenario.spec, slurm_series, narrator.say) as lab:
            narrator.follow(lab.events)
            lab.cleanup.callback(narrator.finish)
            scenario.play(lab)
    except NotRepaired as failure:
        console.print(Text.assemble(("\nNot repaired: ", "bold red"), str(failure)), soft_wrap=True)
        return False
    console.print(
        Text.assemble(("\nRepaired", "bold green"), f", in {time.monotonic() - began:.0f} s all told.")
    )
    return True
