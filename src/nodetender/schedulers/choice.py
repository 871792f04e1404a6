"""The scheduler that the settings name."""

import os
import socket

from nodetender.errors import UsageError
from nodetender.model.ports import Scheduler
from nodetender.schedulers.slurm.adapter import Slurm
from nodetender.schedulers.slurm.tools import SlurmTools
from nodetender.settings.mistakes import suggestion
from nodetender.settings.tables import Settings

_ALL_HOSTS = "@allhosts"
_EXECD_PORT = 6445


def make_scheduler(settings: Settings) -> Scheduler:
    chosen = settings.scheduler
    if chosen.kind == "gridengine":
        return _grid_engine(settings)
    return Slurm(SlurmTools(chosen.conf, chosen.bin_dir, chosen.timeout))


def _grid_engine(settings: Settings) -> Scheduler:
    from nodetender.schedulers.gridengine.adapter import GridEngine
    from nodetender.schedulers.gridengine.nodes import GridSite
    from nodetender.schedulers.gridengine.tools import GridTools

    chosen = settings.scheduler
    for pool in sorted(chosen.host_groups.keys() - settings.pools.keys()):
        raise UsageError(f"[scheduler] host_groups names no pool {pool!r}{suggestion(pool, settings.pools)}")
    groups = {node: chosen.host_groups.get(pool, _ALL_HOSTS) for node, pool in settings.pool_of.items()}
    tools = GridTools(chosen.root, chosen.cell, chosen.bin_dir, chosen.timeout)
    return GridEngine(tools, GridSite(groups, chosen.boot_timeout, _execd_port()))


def _execd_port() -> int:
    """Found as Grid Engine finds it."""
    try:
        return int(os.environ.get("SGE_EXECD_PORT") or socket.getservbyname("sge_execd"))
    except (OSError, ValueError):
        return _EXECD_PORT
