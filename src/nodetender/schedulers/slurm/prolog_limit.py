"""How long Slurm lets a PrologSlurmctld run. After that it requeues the job, or kills one that it cannot."""

import math
import os
import re
from pathlib import Path

LIMIT_KEYS = ("PrologTimeout", "PrologEpilogTimeout")  # the first, from 25.05, overrides the second
_UNLIMITED = (0, 65534)


def limit_in(config: str) -> float:
    """In seconds, from slurm.conf or `scontrol show config`. Infinite if there is none."""
    for key in LIMIT_KEYS:
        if found := re.findall(rf"(?im)^[ \t]*{key} *= *(\d+)", config):
            return math.inf if int(found[-1]) in _UNLIMITED else int(found[-1])
    return math.inf


def limit_in_slurm_conf() -> float:
    """A first guess, for when slurmctld is slow to say. It misses included files."""
    try:
        return limit_in(Path(os.environ.get("SLURM_CONF", "/etc/slurm/slurm.conf")).read_text("latin-1"))
    except OSError:
        return math.inf


def usable_part(limit: float) -> float:
    """What is left of a limit after a margin for a busy head node."""
    return max(limit / 2, min(limit - 3, limit * 0.9))
