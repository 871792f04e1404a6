"""Whether a controller holds the ledger's lock, or its lease, and whether it can do its work."""

import re
from pathlib import Path

from nodetender.errors import NodetenderError
from nodetender.ledger.beacon import ANSWER_SECONDS, LOCK_FILE, find_controller
from nodetender.ledger.lease import leader
from nodetender.ledger.opening import open_for_reading
from nodetender.settings.tables import Settings


def controller_is_running(settings: Settings) -> bool | None:
    """None if this user cannot tell. Trying the lock itself could turn away a controller that is starting."""
    if settings.database:
        return _lease_is_held(settings)
    return find_controller(settings, ask=False) is not None or _lock_is_held(settings)


def controller_trouble(settings: Settings) -> str | None:
    """Why the controller on this machine cannot do its work. A ledger that takes no writes cannot say so."""
    peer = find_controller(settings)
    if peer and peer.health is None:
        return f"the controller (pid {peer.pid}) gave no answer within {ANSWER_SECONDS} s, and may be frozen"
    return peer.health.trouble if peer and peer.health else None


def _lease_is_held(settings: Settings) -> bool | None:
    try:
        with open_for_reading(settings) as ledger:
            return leader(ledger) is not None
    except NodetenderError:
        return None


def _lock_is_held(settings: Settings) -> bool | None:
    try:
        inode = (settings.state_dir / LOCK_FILE).stat().st_ino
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
