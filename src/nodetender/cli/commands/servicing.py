"""`return` and `roll`"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from nodetender.cli.filters import complete_node
from nodetender.cli.output import print_line
from nodetender.errors import NodetenderError, UsageError
from nodetender.hostlists import fold
from nodetender.text import duration

if TYPE_CHECKING:
    from nodetender.rules.rolls import Roll
    from nodetender.settings.tables import Settings

commands = typer.Typer()


@commands.command("return")
def return_(
    context: typer.Context,
    nodes: Annotated[str, typer.Argument(metavar="NODES", help="A host list.", autocompletion=complete_node)],
) -> None:
    """Check these nodes and resume those that pass, whoever drained them."""
    from nodetender.commands.controls import who_asks
    from nodetender.commands.return_nodes import return_nodes
    from nodetender.settings.loading import load_settings

    def waiting(names: Sequence[str], seconds: float) -> None:
        print_line(f"Waiting for the agents on {fold(names)}, for {duration(seconds)} at most.")

    left = []
    for each in return_nodes(load_settings(context.obj), nodes, who_asks(), waiting):
        print_line(f"{each.node} {'is in service' if each.in_service else 'is not returned'}: {each.why}")
        left += [] if each.in_service else [each.node]
    if left:
        raise NodetenderError(
            f"{fold(left)} was not returned. A resume in the scheduler overrules the checks"
        )


@commands.command()
def roll(
    context: typer.Context,
    nodes: Annotated[
        str | None,
        typer.Argument(
            metavar="[NODES]",
            help="A host list. Without it, show the latest roll.",
            autocompletion=complete_node,
        ),
    ] = None,
    at_once: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="How many may be out of service; by default 1.")
    ] = None,
    detach: Annotated[bool, typer.Option("--detach", help="Do not wait for it to end.")] = False,
    cancel: Annotated[bool, typer.Option("--cancel", help="Reboot or replace no further node.")] = False,
) -> None:
    """Reboot servers or replace pool instances in turn, killing no job."""
    from nodetender.commands.controls import who_asks
    from nodetender.commands.roll import begin_roll, cancel_roll, read_roll
    from nodetender.ledger.running import controller_is_running
    from nodetender.settings.loading import load_settings

    if (cancel and nodes is not None) or (nodes is None and (at_once or detach)):
        raise UsageError("--at-once and --detach need NODES, and --cancel takes none")
    settings = load_settings(context.obj)
    if cancel:
        cancelled = cancel_roll(settings, who_asks())
        print_line(f"Cancelled at {cancelled.progress}." if cancelled else "No roll is under way.")
        if cancelled and not cancelled.is_over:
            print_line("Nodes that are rebooting are seen through, and those that finish jobs are resumed.")
    elif nodes is None:
        _show(read_roll(settings))
    else:
        for name, why in begin_roll(settings, nodes, at_once or 1, who_asks()).items():
            print_line(f"{name} will be skipped if this still holds at its turn: {why}")
        if controller_is_running(settings) is False:
            print_line("The roll begins once the controller runs, which it does not now.")
        elif detach:
            print_line("The roll has begun. `nodetender roll` shows how far it is.")
        else:
            _follow(settings)


def _follow(settings: "Settings") -> None:
    from nodetender.commands.roll import follow_roll
    from nodetender.model.state import RollStep

    try:
        for roll in follow_roll(settings):
            if not roll.is_over:
                print_line(roll.progress)
                continue
            _show(roll)
            if len(roll.at(RollStep.DONE)) < len(roll.steps):
                raise NodetenderError("not every node was rolled")
    except KeyboardInterrupt:
        raise NodetenderError("the roll goes on; `nodetender roll --cancel` ends it") from None


def _show(roll: "Roll | None") -> None:
    from nodetender.model.state import RollStep

    if roll is None:
        print_line("There has been no roll.")
        return
    print_line(roll.progress)
    for name in roll.at(RollStep.SKIPPED, RollStep.FAILED):
        print_line(f"{name} {roll.steps[name]}: {roll.turns[name].text}")
    if roll.order.cancelled:
        print_line("The roll was cancelled.")
    elif roll.failure:
        print_line(f"The roll has stopped. {roll.way_on}.")
