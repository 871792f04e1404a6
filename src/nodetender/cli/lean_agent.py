"""The agent's own process, into which `nodetender agent` turns once it has read its options and settings.

Checking those takes 12 MB that Python never gives back, on every node for good.
"""

import os
import pickle
import sys
from typing import NoReturn

from nodetender.agent.service import Agent
from nodetender.agent.setup import Setup
from nodetender.cli.logs import LogFormat, start_logging
from nodetender.errors import NodetenderError


def become_agent(setup: Setup, node: str, log_format: LogFormat, *, dry_run: bool) -> NoReturn:
    handover = os.memfd_create("nodetender-setup", 0)
    with os.fdopen(handover, "wb", closefd=False) as file:
        pickle.dump((setup, node, log_format, dry_run), file)
    os.lseek(handover, 0, os.SEEK_SET)
    # -P keeps the working folder off the module path. The old arguments are there for `ps`.
    os.execv(sys.executable, [sys.executable, "-P", "-m", __name__, str(handover), *sys.argv])


def _main() -> None:
    with os.fdopen(int(sys.argv[1]), "rb") as file:
        setup, node, log_format, dry_run = pickle.load(file)
    start_logging(log_format)
    try:
        Agent(setup, node, dry_run=dry_run).run()
    except NodetenderError as error:
        print(f"nodetender: {error}", file=sys.stderr)
        sys.exit(error.exit_code)


if __name__ == "__main__":
    _main()
