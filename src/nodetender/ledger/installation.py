"""Where this installation's id is kept: in the ledger, and in a file that outlives a lost ledger."""

import re
import time
from contextlib import suppress

from nodetender.ledger.store import Ledger
from nodetender.model.instances import ID_PATTERN, new_installation_id
from nodetender.model.records import Memo
from nodetender.model.state import Topic
from nodetender.settings.tables import Settings


def read_installation(settings: Settings, ledger: Ledger, last_known: str | None = None) -> str:
    """A new id if there is none yet. The ledger comes before the file, since two head nodes may share it."""
    known = settings.installation or _in_ledger(ledger) or last_known or _in_file(settings)
    return known or new_installation_id()


def keep_installation(settings: Settings, ledger: Ledger, installation: str) -> None:
    if _in_ledger(ledger) != installation:
        ledger.write([Memo(Topic.INSTALLATION, "", time.time(), text=installation)])
    if _in_file(settings) != installation:
        with suppress(OSError):  # with PostgreSQL there need be no state_dir
            (settings.state_dir / "installation").write_text(f"{installation}\n")


def _in_ledger(ledger: Ledger) -> str | None:
    memo = ledger.view().memos.get(Topic.INSTALLATION, {}).get("")
    return _valid(memo.text) if memo else None


def _in_file(settings: Settings) -> str | None:
    try:
        return _valid((settings.state_dir / "installation").read_text(errors="replace").strip())
    except OSError:
        return None


def _valid(text: str) -> str | None:
    return text if re.fullmatch(ID_PATTERN, text) else None
