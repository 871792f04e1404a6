"""What the checks of a node in service have in common."""

import json
import logging
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from nodetender.model.findings import Finding
from nodetender.model.nodes import NodeLayout

log = logging.getLogger(__name__)


class Monitor(ABC):
    """A check that is repeated, and may remember its last look. One thread uses it at a time."""

    period: float  # seconds until the next look

    @abstractmethod
    def look(self, layout: NodeLayout) -> Iterable[Finding]:
        """All that holds now, with an INFO finding for each subject that it could see."""

    def pardon(self, before: float) -> None:  # noqa: B027 (most remember no fault)
        """A person has resumed the node. Forget the faults from before then that cannot be seen again."""

    def close(self) -> None:  # noqa: B027 (most hold nothing open)
        """A later look opens what it needs again."""


class MonitorState:
    """What monitors keep in a file, for the agent's next start and for `inspect`. Each has its own key."""

    def __init__(self, path: Path, boot: str, *, writes: bool) -> None:
        self._path, self._boot, self._writes = path, boot, writes
        self._lock = threading.Lock()
        self._kept: dict[str, Any] = {}
        with suppress(OSError, ValueError, TypeError):
            self._kept = dict(json.loads(path.read_bytes()))

    def load(self, key: str, *, any_boot: bool = False) -> Any:
        """None if nothing is kept, or if it is from an earlier boot."""
        match self._kept.get(key):
            case [boot, value] if any_boot or boot == self._boot:
                return value
        return None

    def keep(self, key: str, value: Any) -> None:
        """A full or read-only disk is among the faults, so one that cannot be written is kept in memory."""
        entry = json.loads(json.dumps([self._boot, value]))
        with self._lock:
            if self._kept.get(key) == entry:
                return
            self._kept[key] = entry
            if not self._writes:
                return
            try:
                self._path.parent.mkdir(exist_ok=True)
                draft = self._path.with_suffix(".new")
                draft.write_text(json.dumps(self._kept))
                draft.replace(self._path)
            except OSError as error:
                log.warning("cannot write %s, so a restart would forget a finding: %s", self._path, error)
