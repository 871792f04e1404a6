"""The batch scripts that slurmd keeps on its node, which spares asking slurmctld for them."""

import os
from contextlib import suppress
from pathlib import Path

_MOST_BYTES = 65536  # directives come first


def read_spooled_script(spool: Path, job: str) -> str:
    """Empty if there is none there. `spool` is the SlurmdSpoolDir, and `job` a raw id."""
    for folder in (f"job{job:0>5}", job):
        with suppress(OSError):
            # The file belongs to the job's owner.
            flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
            with os.fdopen(os.open(spool / folder / "slurm_script", flags), "rb") as script:
                return (script.read(_MOST_BYTES) or b"").decode(errors="replace")
    return ""
