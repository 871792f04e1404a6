"""What `scontrol show config` says."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from nodetender.model.ports import SchedulerError
from nodetender.schedulers.slurm.tools import SlurmTools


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
