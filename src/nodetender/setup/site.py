"""Everything that the checks may know. Gathering it changes nothing."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from nodetender.controller.deciding import Decided
from nodetender.model.nodes import Node
from nodetender.settings.root import Settings
from nodetender.setup.accounts import Account


@dataclass(frozen=True)
class Site:
    settings: Settings
    settings_path: Path | None  # None where there is no file, and the defaults apply
    nodes: Mapping[str, Node]
    running: bool | None = None  # whether a controller is; None if this user cannot tell
    sees_scheduler: bool = False  # if not, there are no `nodes`
    decided: Decided | None = None  # what a controller would do now
    prolog_wrapper: Path | None = None

    @property
    def controller_account(self) -> Account:
        """Whoever asks, unless the state folder tells better: it belongs to the controller's user."""
        try:
            owner = self.settings.state_dir.stat().st_uid
        except OSError:
            return Account.of(os.geteuid())
        return Account.of(owner if self.running or os.geteuid() == 0 else os.geteuid())

    def partitions_of(self, pool: str) -> list[str]:
        names = self.settings.pools[pool].nodes
        return sorted({each for name in names if name in self.nodes for each in self.nodes[name].partitions})
