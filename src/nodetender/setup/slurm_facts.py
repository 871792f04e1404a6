"""How Slurm is set up, beyond what the controller needs to know."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from nodetender.schedulers.slurm.config import SlurmConfig, parse_config
from nodetender.schedulers.slurm.tools import SlurmTools
from nodetender.settings.tables import SchedulerSettings


@dataclass(frozen=True)
class SlurmFacts:
    config: SlurmConfig
    prologs: tuple[str, ...]  # PrologSlurmctld; from 24.05 there may be several
    partitions: Mapping[str, Mapping[str, str]]
    silent_controllers: tuple[tuple[str, str], ...] = ()  # each one's role, such as "primary", and its host

    @property
    def version(self) -> tuple[int, ...]:
        return tuple(map(int, re.findall(r"\d+", self.config.text("SLURM_VERSION"))[:3]))

    @property
    def user(self) -> str:
        return self.config.text("SlurmUser").partition("(")[0]

    def listed(self, key: str) -> list[str]:
        return [word for word in self.config.text(key).split(",") if word and word.lower() != "none"]

    def extended(self, key: str, word: str) -> str:
        """The line of slurm.conf that adds a word to a list."""
        return f"{key}={','.join([*self.listed(key), word])}"

    def suspends(self, partition: str) -> bool:
        """Whether its idle nodes are powered down."""
        own = self.partitions.get(partition, {}).get("SuspendTime", "GLOBAL")
        after = self.config.text("SuspendTime") if own == "GLOBAL" else own
        return after[:1].isdigit() and partition not in self.listed("SuspendExcParts")


def read_slurm_facts(settings: SchedulerSettings) -> SlurmFacts:
    tools = SlurmTools(settings.conf, settings.bin_dir, settings.timeout)
    return parse_slurm_facts(
        tools.run("scontrol", "show", "config"),
        tools.run("scontrol", "--all", "--oneliner", "show", "partitions"),
    )


def parse_slurm_facts(config: str, partitions: str) -> SlurmFacts:
    rows = (dict(re.findall(r"(?:^| )(\w+)=(\S*)", line)) for line in partitions.splitlines())
    return SlurmFacts(
        parse_config(config),
        tuple(re.findall(r"^PrologSlurmctld(?:\[\d+\])? *= (/.*?) *$", config, re.MULTILINE)),
        {row["PartitionName"]: row for row in rows if "PartitionName" in row},
        tuple(re.findall(r"^Slurmctld\((\w+)\) at (\S+) is DOWN", config, re.MULTILINE)),
    )


def calls(program: str, hook: str) -> bool:
    """Whether a program is that hook of ours, or a script that names it."""
    if hook in (Path(program).name, Path(os.path.realpath(program)).name):
        return True
    try:
        with Path(program).open("rb") as file:
            return re.search(rf"(?m)^[^#\n]*{hook}".encode(), file.read(65536)) is not None
    except OSError:
        return False


# The tools that launch a cluster's nodes themselves, known by the ResumeProgram that each installs.


@dataclass(frozen=True, slots=True)
class Provisioner:
    name: str
    cloud: str  # as in [agent] cloud
    resume_program: str


_PROVISIONERS = (
    Provisioner("ParallelCluster", "ec2", r"/parallelcluster/"),
    Provisioner("slurm-gcp", "gce", r"/slurm/scripts/resume(\.py|_wrapper\.sh)$"),
    Provisioner("CycleCloud", "azure", r"/(azurehpc/slurm|cycle)/"),
)


def find_provisioner(slurm: SlurmFacts) -> Provisioner | None:
    program = slurm.config.text("ResumeProgram")
    return next((each for each in _PROVISIONERS if re.search(each.resume_program, program)), None)
