"""Everything that the checks may know. Gathering it changes nothing."""

import os
import sys
import sysconfig
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from nodetender.controller.deciding import Decided
from nodetender.hostlists import fold
from nodetender.model.nodes import Node
from nodetender.settings.tables import Settings
from nodetender.setup.accounts import Account

_LONGEST_HOST_LIST = 200

PROLOG_WRAPPER = "slurmctld-prolog"  # beside the settings


@dataclass(frozen=True)
class Site:
    settings: Settings
    settings_path: Path | None  # None where there is no file, and the defaults apply
    nodes: Mapping[str, Node]
    running: bool | None = None  # whether a controller is; None if this user cannot tell
    sees_scheduler: bool = False  # if not, there are no `nodes`
    decided: Decided | None = None  # what a controller would do now
    prolog_wrapper: Path | None = None

    @property
    def controller_account(self) -> Account:
        """Whoever asks, unless the state folder tells better: it belongs to the controller's user."""
        try:
            owner = self.settings.state_dir.stat().st_uid
        except OSError:
            return Account.of(os.geteuid())
        return Account.of(owner if self.running or os.geteuid() == 0 else os.geteuid())

    def partitions_of(self, pool: str) -> list[str]:
        names = self.settings.pools[pool].nodes
        return sorted({each for name in names if name in self.nodes for each in self.nodes[name].partitions})


# What a check can find.


class CheckStatus(StrEnum):
    FAILED = "failed"  # something that the settings ask for cannot work
    WARNING = "warning"
    OK = "ok"


@dataclass(frozen=True, slots=True)
class DoctorFinding:
    status: CheckStatus
    why: str = ""
    mend: str = ""
    slurm_conf: tuple[str, ...] = ()  # the lines that mend it

    @property
    def remedy(self) -> str:
        lines = f"in slurm.conf: {' '.join(self.slurm_conf)}" if self.slurm_conf else ""
        return "; ".join(filter(None, (lines, self.mend)))


def hosts(names: list[str]) -> str:
    return fold(names, _LONGEST_HOST_LIST)


def failed(why: str, mend: str = "", *, slurm_conf: tuple[str, ...] = ()) -> DoctorFinding:
    return DoctorFinding(CheckStatus.FAILED, why, mend, slurm_conf)


def warning(why: str, mend: str = "", *, slurm_conf: tuple[str, ...] = ()) -> DoctorFinding:
    return DoctorFinding(CheckStatus.WARNING, why, mend, slurm_conf)


# Where this copy of nodetender is.


def program(name: str) -> Path:
    """The path of `nodetender` or one of its hooks. `pip install --user` keeps them away from Python."""
    usual = Path(sysconfig.get_path("scripts"), name)
    beside_us = Path(sys.argv[0]).resolve().with_name(name)
    return beside_us if beside_us.is_file() and not usual.is_file() else usual
