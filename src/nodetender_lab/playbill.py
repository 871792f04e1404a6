"""Which scenarios a demo plays, and how each is announced and judged, on the lab or in the simulation."""

from collections.abc import Callable, Sequence

from rich.console import Console
from rich.text import Text

from nodetender.errors import UsageError
from nodetender_lab.errors import NotRepaired
from nodetender_lab.scenarios import Scenario, all_scenarios


def choose(names: Sequence[str]) -> list[Scenario]:
    """The scenarios with these names; with none, those that are played by default."""
    known = all_scenarios()
    for name in names:
        if name not in known:
            raise UsageError(f"there is no scenario {name!r}; choose from {', '.join(known)}")
    return [known[name] for name in names] or [each for each in known.values() if each.by_default]


def play_each(scenarios: Sequence[Scenario], console: Console, play: Callable[[Scenario], str]) -> None:
    """`play` says how long its scenario took."""
    failed = []
    for scenario in scenarios:
        console.print(Text.assemble("\n", (scenario.name, "bold underline"), f"  {scenario.title}\n"))
        try:
            console.print(Text.assemble(("\nRepaired", "bold green"), f", in {play(scenario)}."))
        except NotRepaired as failure:
            console.print(Text.assemble(("\nNot repaired: ", "bold red"), str(failure)), soft_wrap=True)
            failed.append(scenario.name)
    if failed:
        raise NotRepaired(f"not repaired: {', '.join(failed)}")
