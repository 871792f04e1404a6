"""`init`, `doctor` and `uninstall`"""

from collections import Counter
from typing import Annotated

import typer

from nodetender.cli.output import AsJson, Yes, confirm, print_json, print_line, print_table
from nodetender.errors import NodetenderError
from nodetender.text import counted

commands = typer.Typer()

DryRun = Annotated[bool, typer.Option("--dry-run", help="Show it, and change nothing.")]


@commands.command()
def init(
    context: typer.Context,
    user: Annotated[str, typer.Option(metavar="NAME", help="Who the controller runs as.")] = "root",
    grid_engine: Annotated[bool, typer.Option("--gridengine", help="The scheduler is Grid Engine.")] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Replace files that differ, but never the settings.")
    ] = False,
    dry_run: DryRun = False,
) -> None:
    """Write the settings, systemd units and slurm.conf lines."""
    from nodetender.settings import DEFAULT_PATH
    from nodetender.setup.drafts import draft_set_up, write_draft

    set_up = draft_set_up((context.obj or DEFAULT_PATH).absolute(), user, grid_engine=grid_engine)
    print_line(set_up.found)
    for draft in set_up.drafts:
        if dry_run:
            for line in ("", f"==> {draft.path} <==", *draft.text.splitlines()):
                print_line(line)
        else:
            print_line(write_draft(draft, force=force))
    if not dry_run:
        print_line("")
        print_line("Nothing is started yet. Next:")
        for number, step in enumerate(set_up.steps, 1):
            print_line(f"{number}. {step}")


@commands.command()
def doctor(context: typer.Context, as_json: AsJson = False) -> None:
    """Check the set-up, and say how to mend it."""
    from nodetender.redaction import redacted
    from nodetender.setup.doctor import examine
    from nodetender.setup.site import CheckStatus

    rows = [
        {"check": check, "status": found.status, "why": redacted(found.why), "mend": found.remedy}
        for check, found in examine(context.obj)
    ]
    tally = Counter(row["status"] for row in rows)
    if as_json:
        print_json(rows)
    else:
        for row in rows:
            if row["status"] != CheckStatus.OK:
                print_line(f"{row['status'].upper():8}{row['check']}: {row['why']}")
                print_line(f"{'':8}-> {row['mend']}")
        warnings = counted(tally[CheckStatus.WARNING], "warning")
        print_line(f"{tally[CheckStatus.FAILED]} failed, {warnings}, {tally[CheckStatus.OK]} passed.")
    if tally[CheckStatus.FAILED]:
        raise typer.Exit(1)


@commands.command()
def uninstall(
    context: typer.Context,
    everything: Annotated[
        bool, typer.Option("--all", help="Also return nodes that are set aside or may be dirty.")
    ] = False,
    yes: Yes = False,
    dry_run: DryRun = False,
) -> None:
    """Release nodetender's own drains and holds, before it is removed."""
    from nodetender.settings.loading import load_settings
    from nodetender.setup.uninstall import carry_out, loose_ends, plan_uninstall, refuse_beside_a_controller

    settings = load_settings(context.obj)
    if not dry_run:
        refuse_beside_a_controller(settings)
    planned = plan_uninstall(settings, everything=everything)
    if planned:
        print_table(("ACTION", "TARGET", "WHY"), [(each.action, each.target, each.why) for each in planned])
    for line in loose_ends(settings):
        print_line(line)
    chosen = [each for each in planned if each.calls]
    if not chosen:
        print_line("There is nothing to release.")
    if dry_run:
        return
    if chosen:
        if not yes:
            confirm(f"Make {counted(len(chosen), 'change')}?")
        if failures := carry_out(settings, chosen):
            raise NodetenderError("\n".join(failures))
        print_line(f"Made {counted(len(chosen), 'change')}.")
    print_line("No file was deleted. Before you delete the programs, take their hooks out of the scheduler.")
