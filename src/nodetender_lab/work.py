"""What a scenario's job does. The lab runs it as a bash script; the simulation acts it out."""

import json
from dataclasses import asdict, dataclass

from nodetender.errors import UsageError

BROKEN = "/run/broken"  # on a node that has this file, such a job dies at once

_HEADER = "# work: "


@dataclass(frozen=True)
class Work:
    seconds: float = 0  # that its first run takes
    rerun_seconds: float | None = None  # that a later run takes, if that differs
    exit_code: int = 0
    log: str | None = None  # a file in the shared folder that gets its Marks
    saves_on: str | None = None  # a signal, such as "USR1" or "TERM", on which it saves and then exits
    save_seconds: float = 0
    exit_code_after_saving: int = 0

    def duration(self, run: int) -> float:
        return self.rerun_seconds if run and self.rerun_seconds is not None else self.seconds

    @property
    def script(self) -> str:
        stamp = '"$1" "${SLURM_RESTART_COUNT:-0}" "$SLURMD_NODENAME" "$(date +%s.%N)"'
        save = f"mark warned; sleep {self.save_seconds}; mark saved; exit {self.exit_code_after_saving}"
        # Slurm signals processes one by one, so the shell's own signal can come after its child has died.
        cut_short = "{ status=$?; sleep 1; exit $status; }" if self.saves_on else "exit"
        lines = [
            _HEADER + json.dumps(asdict(self)),
            f"mark() {{ echo {stamp} >>{self.log or '/dev/null'}; }}",
            *([f"trap '{save}' {self.saves_on}"] if self.saves_on else []),
            f"[ ! -e {BROKEN} ] || exit 1",
            "mark started",
            f'[ -n "$SLURM_RESTART_COUNT" ] && seconds={self.duration(1)} || seconds={self.duration(0)}',
            f'sleep "$seconds" & wait $! || {cut_short}',  # in the background, so that a trap runs at once
            "mark finished",
            f"exit {self.exit_code}",
        ]
        return "\n".join(lines)

    @classmethod
    def from_script(cls, script: str) -> "Work":
        for line in script.splitlines():
            if line.startswith(_HEADER):
                return cls(**json.loads(line.removeprefix(_HEADER)))
        raise UsageError("the simulation runs no shell scripts, only those that `Work` makes")


@dataclass(frozen=True)
class Mark:
    """A line in a job's log."""

    event: str  # "started", "warned", "saved" or "finished"
    run: int  # from 0
    node: str
    at: float

    def __str__(self) -> str:
        return f"{self.event} {self.run} {self.node} {self.at}"


def marks(log: str, event: str | None = None) -> list[Mark]:
    """From the text of a log: all its marks, or those of one kind."""
    rows = (line.split() for line in log.splitlines())
    return [Mark(kind, int(run), node, float(at)) for kind, run, node, at in rows if event in (None, kind)]
