"""The distribution's Grid Engine, unpacked once and kept.

Installing it would bring a mail server, an account and a configured cell to this machine.
"""

from pathlib import Path

from nodetender_lab.packages import unpacked
from nodetender_lab.slurm_releases import CACHE

_PACKAGES = ("gridengine-client", "gridengine-common", "gridengine-exec", "gridengine-master")


def unpacked_gridengine() -> Path:
    """A folder whose usr/ holds Grid Engine, and those of its libraries that the machine lacks."""
    return unpacked("Grid Engine", CACHE / "gridengine", _PACKAGES)
