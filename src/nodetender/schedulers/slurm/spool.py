"""The batch scripts that slurmd keeps on its node, for when slurmctld cannot be asked for them."""

import os
import re
from contextlib import suppress
from pathlib import Path

_USUAL_CONFS = ("/etc/slurm/slurm.conf", "/run/slurm/conf/slurm.conf", "/opt/slurm/etc/slurm.conf")
_DEFAULT_SPOOL = "/var/spool/slurmd"
_SPOOL_LINE = re.compile(r'^\s*SlurmdSpoolDir\s*=\s*"?([^\s"#]+)', re.IGNORECASE | re.MULTILINE)
_MOST_BYTES = 65536  # directives come first


def read_spooled_script(conf: Path | None, node: str, job: str) -> str:
    """Empty if there is none here. `job` is a raw id."""
    spool = _spool_folder(conf).replace("%n", node).replace("%h", os.uname().nodename.partition(".")[0])
    for folder in (f"job{job:0>5}", job):
        with suppress(OSError):
            # The file belongs to the job's owner.
            flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
            with os.fdopen(os.open(Path(spool, folder, "slurm_script"), flags), "rb") as script:
                return (script.read(_MOST_BYTES) or b"").decode(errors="replace")
    return ""


def _spool_folder(conf: Path | None) -> str:
    for path in filter(None, (str(conf or ""), os.environ.get("SLURM_CONF"), *_USUAL_CONFS)):
        with suppress(OSError):
            folders: list[str] = _SPOOL_LINE.findall(Path(path).read_text(errors="replace"))
            return folders[-1] if folders else _DEFAULT_SPOOL
    return _DEFAULT_SPOOL
