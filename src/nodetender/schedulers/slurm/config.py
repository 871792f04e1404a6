"""What `scontrol show config` says."""

import math
import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from nodetender.model.ports import SchedulerError
from nodetender.programs import Finished
from nodetender.schedulers.slurm.tools import SlurmTools

LIMIT_KEYS = ("PrologTimeout", "PrologEpilogTimeout")  # the first, from 25.05, overrides the second
_UNLIMITED = (0, 65534)

FEWEST_NODES = 1000  # below this, it saves too little

_DROPPED = re.compile(r"\s*(?:NodeName|NodeSet|PartitionName|DownNodes)\s*=", re.IGNORECASE)
_INCLUDE = re.compile(r"\s*include\s+([^\s#]+)", re.IGNORECASE)
_SAME_CLUSTER = ("ClusterName", "BOOT_TIME")


@dataclass(frozen=True)
class SlurmConfig:
    values: Mapping[str, str]

    def text(self, key: str) -> str:
        value = self.values.get(key, "")
        return "" if value == "(null)" else value

    def number(self, key: str, default: int = 0) -> int:
        """From "300 sec" or "6818"."""
        found = re.match(r"\d+", self.text(key))
        return int(found[0]) if found else default

    def option(self, key: str, name: str) -> int | None:
        """A number from a list of options, as in "AuthInfo = cred_expire=70,socket=..."."""
        found = re.search(rf"(?:^|,){name}=(\d+)", self.text(key))
        return int(found[1]) if found else None

    @property
    def private_jobs(self) -> bool:
        return "jobs" in self.text("PrivateData").split(",")

    @property
    def slurm_uid(self) -> int:
        """From "slurm(64030)"."""
        found = re.search(r"\((\d{1,10})\)", self.text("SlurmUser"))
        return int(found[1]) if found else 0

    @property
    def requeue_delay(self) -> int:
        """How long a requeued job is kept waiting."""
        delay = self.option("SchedulerParameters", "requeue_delay")
        return (delay or self.option("AuthInfo", "cred_expire") or 120) + 1


def read_config(tools: SlurmTools) -> SlurmConfig:
    return parse_config(tools.run("scontrol", "show", "config"))


def parse_config(output: str) -> SlurmConfig:
    # Plugins' own sections follow the main one, and must not replace its keys.
    values = dict(reversed(re.findall(r"^(\w+) *= ?(.*?) *$", output, re.MULTILINE)))
    if "ClusterName" not in values:
        raise SchedulerError("scontrol show config did not name the cluster")
    return SlurmConfig(values)


# How long Slurm lets a PrologSlurmctld run. After that it requeues the job, or kills one that it cannot.


def limit_in(config: str) -> float:
    """In seconds, from slurm.conf or `scontrol show config`. Infinite if there is none."""
    for key in LIMIT_KEYS:
        if found := re.findall(rf"(?im)^[ \t]*{key} *= *(\d+)", config):
            return math.inf if int(found[-1]) in _UNLIMITED else int(found[-1])
    return math.inf


def limit_in_slurm_conf() -> float:
    """A first guess, for when slurmctld is slow to say. It misses included files."""
    try:
        return limit_in(Path(os.environ.get("SLURM_CONF", "/etc/slurm/slurm.conf")).read_text("latin-1"))
    except OSError:
        return math.inf


def usable_part(limit: float) -> float:
    """What is left of a limit after a margin for a busy head node."""
    return max(limit / 2, min(limit - 3, limit * 0.9))


# A copy of slurm.conf without its nodes and partitions, for the two listings that every pass reads.
#
# Each of Slurm's commands parses the whole file before it asks slurmctld anything, which takes 0.4 s at
# 10,000 nodes. These listings come from slurmctld alone, and are the same without those lines.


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

    def attempt(self, tool: str, *arguments: str, timeout: float | None = None, stdin: str = "") -> Finished:
        return self._current.attempt(tool, *arguments, timeout=timeout, stdin=stdin)

    def refresh(self, config: SlurmConfig) -> None:
        """Make the copy anew for each reading of the configuration. It is used only if it works."""
        if config is self._made_for:
            return
        self._made_for, self._current = config, self._usual
        if self._copy:
            self._copy.close()
        with suppress(OSError, SchedulerError, RecursionError):
            self._copy, path = copy_without_nodes(self._usual, config)
            short = self._usual.with_conf(path)
            reached = read_config(short)
            if all(reached.text(key) == config.text(key) for key in _SAME_CLUSTER):
                self._current = short


def copy_without_nodes(tools: SlurmTools, config: SlurmConfig, *more: str) -> tuple[IO[bytes], Path]:
    """A file that has no name, and so is never left behind, and a path by which our children read it."""
    conf = tools.conf or Path(config.text("SLURM_CONF"))
    text = "\n".join((*_kept_lines(conf, conf.parent), *more)) + "\n"
    copy = tempfile.TemporaryFile()  # noqa: SIM115 - the caller closes it
    copy.write(os.fsencode(text))
    copy.flush()
    return copy, Path(f"/proc/{os.getpid()}/fd/{copy.fileno()}")


def _kept_lines(path: Path, folder: Path) -> Iterator[str]:
    """An included file is looked for beside slurm.conf, so it is copied in."""
    for line in re.sub(r"\\[ \t]*\r?\n", "", os.fsdecode(path.read_bytes())).splitlines():
        if included := _INCLUDE.match(line):
            yield from _kept_lines(folder / included[1], folder)
        elif not _DROPPED.match(line):
            yield line
