"""Plays scenarios on the real lab, for a person to watch."""

import time
from collections.abc import Sequence

from rich.console import Console

from nodetender_lab.cluster import Lab
from nodetender_lab.narrator import Narrator
from nodetender_lab.playbill import play_each
from nodetender_lab.rack import check_machine
from nodetender_lab.scenarios import Scenario
from nodetender_lab.slurm_releases import find_release


def play_all(
    scenarios: Sequence[Scenario], slurm_series: str | None, console: Console, *, verbose: bool = False
) -> None:
    check_machine()
    release = find_release(slurm_series)
    console.print(f"Real Slurm {release.version}, in namespaces on this machine. Only the cloud is fake.")
    play_each(scenarios, console, lambda scenario: _play(scenario, release.series, console, verbose))


def _play(scenario: Scenario, slurm_series: str, console: Console, verbose: bool) -> str:
    began = time.monotonic()
    narrator = Narrator(console, verbose=verbose)
    with Lab(scenario.spec, slurm_series, narrator.say) as lab:
        narrator.follow(lab.events)
        lab.cleanup.callback(narrator.finish)
        scenario.play(lab)
    return f"{time.monotonic() - began:.0f} s all told"
