"""`run` and `plan`"""

from typing import TYPE_CHECKING, Annotated

import typer

from nodetender.cli.logs import LogFormat, LogFormatOption, start_logging
from nodetender.cli.output import AsJson, print_json, print_line, print_table
from nodetender.errors import NodetenderError

if TYPE_CHECKING:
    from nodetender.model.decisions import Action

commands = typer.Typer()


@commands.command()
def run(
    context: typer.Context,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what would be done, and do nothing.")
    ] = False,
    log_format: LogFormatOption = LogFormat.TEXT,
) -> None:
    """Run the controller in the foreground."""
    from nodetender.controller.service import Service
    from nodetender.notify import notifying
    from nodetender.settings.loading import find_settings, load_settings
    from nodetender.web import serving

    log, path = start_logging(log_format), find_settings(context.obj)
    if path is None and not dry_run:
        log.warning("there is no settings file, so this is a dry run")
    Service(lambda: load_settings(path), notifying, serving, dry_run=dry_run or path is None).run()


@commands.command()
def plan(context: typer.Context, as_json: AsJson = False) -> None:
    """Look once, and print what `run` would do."""
    from nodetender.controller.deciding import UNREADABLE, not_done
    from nodetender.controller.guard import RefusalReason
    from nodetender.controller.loop import look_once
    from nodetender.settings.loading import load_settings
    from nodetender.views.sequels import sequel

    settings = load_settings(context.obj)
    decided = look_once(settings)
    verdict = decided.verdict
    unreadable = [report.in_words for report in verdict.reports if report.name == UNREADABLE]
    if decided.snapshot.scheduler is None:
        raise NodetenderError(unreadable[0])

    def then(action: "Action") -> list[str]:
        return list(sequel(action, decided.snapshot, settings))

    rows = [(action.name, action.target.name, action.why, then(action)) for action in verdict.allowed]
    rows += [("report", report.target.name, report.why, []) for report in verdict.reports]
    rows += [
        ("report", r.action.target.name, not_done(r.action.type, r.action.why, r.in_words), then(r.action))
        for r in verdict.refused
        if r.ground
        in (RefusalReason.REPORT_ONLY, RefusalReason.BREAKER, RefusalReason.BUDGET, RefusalReason.UNSAFE)
        or not as_json
    ]
    if as_json:
        print_json([dict(zip(("action", "target", "why", "then"), row, strict=True)) for row in rows])
    elif rows:
        lines = []
        for name, target, why, steps in rows:
            lines += [(name, target, why), *(("  then", target, step) for step in steps)]
        print_table(("ACTION", "TARGET", "WHY"), lines)
    else:
        print_line("Nothing to do.")
    if unreadable:
        raise NodetenderError(unreadable[0])
