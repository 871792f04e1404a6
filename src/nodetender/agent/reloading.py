"""Noticing that the settings have changed. It has a thread of its own, since the file may be on NFS."""

import logging
import threading
from collections.abc import Callable

from nodetender.agent.notices import source_for
from nodetender.agent.setup import Setup, read_setup, stamp_of
from nodetender.errors import NodetenderError
from nodetender.redaction import redacted

log = logging.getLogger(__name__)

_PERIOD = 3


class SettingsWatch:
    def __init__(self, setup: Setup, on_trouble: Callable[[str], None]) -> None:
        self.changed: Setup | None = None  # sound settings, which the agent is to start again with
        self._setup, self._on_trouble = setup, on_trouble
        self._asked = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._watch, name="settings", daemon=True).start()

    def ask(self) -> None:
        """Read them now, changed or not."""
        self._asked.set()

    def _watch(self) -> None:
        read = last = self._setup.stamp
        while True:
            asked = self._asked.wait(_PERIOD)
            self._asked.clear()
            # A file that is gone or still being written would pass for one that asks for the defaults.
            last, before = stamp_of(self._setup.config), last
            if asked or (last and last == before and last != read):
                read = last
                self._read()

    def _read(self) -> None:
        try:
            changed = read_setup(self._setup.config, self._setup.log_format)
            if changed.stamp is None and self._setup.stamp is not None:
                raise NodetenderError("the file has gone")
            if changed.cloud:
                source_for(changed.cloud, changed.metadata_url)
            self.changed = changed
        except NodetenderError as error:
            log.error("the agent keeps its old settings: %s", error)
            self.changed = None
            self._on_trouble(f"it keeps its old settings: {redacted(str(error))}")
