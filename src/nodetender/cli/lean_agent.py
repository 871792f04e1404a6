"""The agent's own process, into which `nodetender agent` turns once it has read its options and settings.

Checking those takes 12 MB that Python never gives back, on every node for good.
"""

import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from nodetender.agent.gatekeeper import hand_over, python_running, take_over
from nodetender.agent.service import Agent
from nodetender.agent.setup import Setup
from nodetender.cli.logs import start_logging
from nodetender.errors import NodetenderError


def become_agent(setup: Setup, node: str | None, shown: Sequence[str], *, dry_run: bool) -> NoReturn:
    """`shown` are the arguments that `ps` is to show."""
    os.execv(sys.executable, [*python_running(__spec__.name, hand_over((setup, node, dry_run))), *shown])


def _main() -> None:
    setup, node, dry_run = take_over()
    start_logging(setup.log_format)
    try:
        if changed := Agent(setup, node, dry_run=dry_run).run():
            become_agent(changed, node, sys.argv[2:], dry_run=dry_run)
    except NodetenderError as error:
        print(f"nodetender: {error}", file=sys.stderr)
        sys.exit(error.exit_code)


if __name__ == "__main__":
    _main()
