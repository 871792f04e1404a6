"""`notify-test`"""

import typer

from nodetender.cli.output import print_line
from nodetender.errors import NodetenderError, UsageError

commands = typer.Typer()


@commands.command("notify-test")
def notify_test(context: typer.Context) -> None:
    """Send a test message to each of [notify] urls."""
    from nodetender.notify import sender_name
    from nodetender.notify.endpoints import Undelivered, admin_endpoints
    from nodetender.notify.outbox import Message
    from nodetender.settings.loading import load_settings

    settings = load_settings(context.obj)
    endpoints = admin_endpoints(settings.notify)
    if not endpoints:
        raise UsageError("there is nobody to tell; set [notify] urls")
    failures = []
    for endpoint in endpoints:
        try:
            endpoint.send(sender_name(settings), Message("a test", ("Notifications reach you here.",)))
            print_line(f"Sent to {endpoint.place}.")
        except Undelivered as error:
            failures.append(str(error))
    if failures:
        raise NodetenderError("\n".join(failures))
