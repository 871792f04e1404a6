"""Power control by the fence agents' protocol: `name=value` lines on standard input, and an exit status.

An agent is given no argument, so no secret shows among the processes on our account. Its `reboot` is never
used: that reports success even if the machine does not come on again.
"""

import re
from collections.abc import Mapping
from dataclasses import replace

from nodetender.model.ports import PowerError
from nodetender.programs import MIB, Finished, ProgramError, run_program
from nodetender.redaction import redacted
from nodetender.settings.power import PowerSettings, is_secret

_IS_OFF = 2


class FenceAgents:
    def __init__(self, tables: Mapping[str, PowerSettings]) -> None:
        """`tables` gives each node's table."""
        self._tables = tables

    def is_on(self, node: str) -> bool:
        finished = self._run(node, "status")
        said = re.findall(r"(?im)^\s*Status: (on|off)\b", finished.stdout)
        word = said[-1].lower() if said else None
        if finished.status == 0 and word != "off":
            return True
        # A shell's syntax error and Python's "can't open file" exit with 2 as well.
        if finished.status == _IS_OFF and (word == "off" or not (finished.stdout + finished.stderr).strip()):
            return False
        raise self._failure(node, finished)

    def switch(self, node: str, *, on: bool) -> None:
        finished = self._run(node, "on" if on else "off")
        if finished.status != 0:
            raise self._failure(node, finished)

    def _run(self, node: str, action: str) -> Finished:
        table = self._tables[node]
        options = table.options_for(node)
        lines = "".join(
            f"{key}={value}\n" for key, value in {"nodename": node, **options, "action": action}.items()
        )
        try:
            return run_program([str(table.agent)], timeout=table.timeout, stdin=lines, most_output=MIB)
        except ProgramError as error:
            raise PowerError(str(error)) from None

    def _failure(self, node: str, finished: Finished) -> PowerError:
        stdout, stderr = finished.stdout, finished.stderr
        for key, value in self._tables[node].options_for(node).items():
            if value and is_secret(key):
                stdout, stderr = stdout.replace(value, "***"), stderr.replace(value, "***")
        said = redacted(replace(finished, stdout=stdout, stderr=stderr).complaint) if stdout + stderr else ""
        return PowerError(f"{finished.name} exited with status {finished.status}" + (said and f": {said}"))
