"""Whether the mounts that jobs need are there, and answer."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from nodetender.agent.checks.inspection import CheckContext
from nodetender.agent.timed_reads import ChildResult, run_all
from nodetender.errors import UsageError
from nodetender.model.findings import Advice, Finding, Severity
from nodetender.text import one_line

# Entering the folder wakes an automounter. statfs always asks the server, where stat may be served from the
# cache. The last line is the path without symbolic links, which we could not work out without risk.
_PROBE = ("/bin/sh", "-c", 'export LC_ALL=C; cd -P "$1" && stat -f . >/dev/null && pwd -P', "probe")


@dataclass(frozen=True)
class MountFault:
    path: str
    problem: str  # completes a sentence that begins with the path

    @property
    def finding(self) -> Finding:
        return Finding(
            "mounts", Severity.DEGRADED, f"{self.path} {self.problem}", Advice.WAIT, details=(self,)
        )


def check(context: CheckContext) -> Iterator[Finding]:
    return (fault.finding for fault in check_mounts(context.settings.mounts, context.settings.mount_seconds))


def check_mounts(paths: Iterable[str | Path], within: float = 5.0) -> tuple[MountFault, ...]:
    """The faults among these mount points, all probed at once."""
    probes = {str(path): (*_PROBE, str(path)) for path in paths}
    if relative := [path for path in probes if not path.startswith("/")]:
        raise UsageError(f"a required mount must be an absolute path; {relative[0]!r} is not")
    outcomes = run_all(probes.values(), within)
    mounted = _mount_points()
    return tuple(
        MountFault(path, problem)
        for path, probe in probes.items()
        if (problem := _problem(path, outcomes[probe], mounted))
    )


def _problem(path: str, outcome: ChildResult, mounted: set[bytes]) -> str | None:
    if outcome.status is None:
        return "does not answer"
    if outcome.status == 0:
        resolved = outcome.output.removesuffix(b"\n").rpartition(b"\n")[2]
        return None if resolved in mounted else "is not mounted"
    if os.fsencode(Path(path)) not in mounted:
        return "is not mounted"
    return f"gives an error ({one_line(outcome.output.rpartition(b': ')[2], 80)})"


def _mount_points() -> set[bytes]:
    points = set()
    for line in Path("/proc/self/mounts").read_bytes().split(b"\n")[:-1]:
        _, point, kind, *_ = line.split(b" ")
        if kind != b"autofs":  # only the promise of a mount
            points.add(re.sub(rb"\\([0-7]{3})", lambda escape: bytes([int(escape[1], 8)]), point))
    return points
