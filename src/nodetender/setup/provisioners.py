"""The tools that launch a cluster's nodes themselves, known by the ResumeProgram that each installs."""

import re
from dataclasses import dataclass

from nodetender.setup.slurm_facts import SlurmFacts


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
