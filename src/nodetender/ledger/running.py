"""Whether a controller holds the ledger's lock."""

import re
from pathlib import Path

from nodetender.settings.root import Settings


def controller_is_running(settings: Settings) -> bool | None:
    """None if this user cannot tell. Trying the lock itself could turn away a controller that is starting."""
    try:
        inode = (settings.state_dir / "controller.lock").stat().st_ino
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError:
        return None
    try:
        locks = Path("/proc/locks").read_text()
    except OSError:
        return None
    # The device is left out: on btrfs and overlayfs it is not the one that stat gives.
    return re.search(rf"^\d+: FLOCK +\w+ +WRITE +\d+ +\w+:\w+:{inode} ", locks, re.MULTILINE) is not None
