"""A copy of slurm.conf without its nodes and partitions, for the two listings that every pass reads.

Each of Slurm's commands parses the whole file before it asks slurmctld anything, which takes 0.4 s at 10,000
nodes. These listings come from slurmctld alone, and are the same without those lines.
"""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

from nodetender.model.ports import SchedulerError
from nodetender.programs import Finished
from nodetender.schedulers.slurm.config import SlurmConfig, read_config
from nodetender.schedulers.slurm.tools import SlurmTools

FEWEST_NODES = 1000  # below this, it saves too little

_DROPPED = re.compile(r"\s*(?:NodeName|NodeSet|PartitionName|DownNodes)\s*=", re.IGNORECASE)
_INCLUDE = re.compile(r"\s*include\s+([^\s#]+)", re.IGNORECASE)
_SAME_CLUSTER = ("ClusterName", "BOOT_TIME")


class ShortConfTools(SlurmTools):
    """Slurm's commands with the copy once `refresh` has made one, and until then as they are."""

    def __init__(self, tools: SlurmTools) -> None:
        self._usual = self._current = tools
        self._copy: IO[bytes] | None = None
        self._made_for: SlurmConfig | None = None

    def now(self) -> float:
        return self._usual.now()

    def elapsed(self) -> float:
        return self._usual.elapsed()

    def attempt(self, tool: str, *arguments: str, timeout: float | None = None) -> Finished:
        return self._current.attempt(tool, *arguments, timeout=timeout)

    def refresh(self, config: SlurmConfig) -> None:
        """Make the copy anew for each reading of the configuration. It is used only if it works."""
        if config is self._made_for:
            return
        self._made_for, self._current = config, self._usual
        if self._copy:
            self._copy.close()
        with suppress(OSError, SchedulerError, RecursionError):
            conf = self._usual.conf or Path(config.text("SLURM_CONF"))
            self._copy = copy = tempfile.TemporaryFile()  # noqa: SIM115 - with no name, it is never left behind
            copy.write(os.fsencode("\n".join(_kept_lines(conf, conf.parent)) + "\n"))
            copy.flush()
            short = self._usual.with_conf(Path(f"/proc/{os.getpid()}/fd/{copy.fileno()}"))
            reached = read_config(short)
            if all(reached.text(key) == config.text(key) for key in _SAME_CLUSTER):
                self._current = short


def _kept_lines(path: Path, folder: Path) -> Iterator[str]:
    """An included file is looked for beside slurm.conf, so it is copied in."""
    for line in re.sub(r"\\[ \t]*\r?\n", "", os.fsdecode(path.read_bytes())).splitlines():
        if included := _INCLUDE.match(line):
            yield from _kept_lines(folder / included[1], folder)
        elif not _DROPPED.match(line):
            yield line
