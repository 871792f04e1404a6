"""The scheduler that the settings name."""

from nodetender.model.ports import Scheduler
from nodetender.schedulers.slurm.adapter import Slurm
from nodetender.schedulers.slurm.tools import SlurmTools
from nodetender.settings.root import Settings


def make_scheduler(settings: Settings) -> Scheduler:
    chosen = settings.scheduler
    return Slurm(SlurmTools(chosen.conf, chosen.bin_dir, chosen.timeout))
