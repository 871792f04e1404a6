"""What a check can find."""

from dataclasses import dataclass
from enum import StrEnum

from nodetender.hostlists import fold

_LONGEST_HOST_LIST = 200


class Status(StrEnum):
    FAILED = "failed"  # something that the settings ask for cannot work
    WARNING = "warning"
    OK = "ok"


@dataclass(frozen=True, slots=True)
class Finding:
    status: Status
    why: str = ""
    mend: str = ""
    slurm_conf: tuple[str, ...] = ()  # the lines that mend it

    @property
    def remedy(self) -> str:
        lines = f"in slurm.conf: {' '.join(self.slurm_conf)}" if self.slurm_conf else ""
        return "; ".join(filter(None, (lines, self.mend)))


def hosts(names: list[str]) -> str:
    return fold(names, _LONGEST_HOST_LIST)


def failed(why: str, mend: str = "", *, slurm_conf: tuple[str, ...] = ()) -> Finding:
    return Finding(Status.FAILED, why, mend, slurm_conf)


def warning(why: str, mend: str = "", *, slurm_conf: tuple[str, ...] = ()) -> Finding:
    return Finding(Status.WARNING, why, mend, slurm_conf)
