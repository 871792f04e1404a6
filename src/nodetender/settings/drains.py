"""[drains]: when a drained node may return. The agent reads the checks from its own node's file."""

from typing import Annotated

from pydantic import Field

from nodetender.model.checks import Checks
from nodetender.settings.values import AbsolutePath, Argv, Duration, Table

Share = Annotated[float, Field(ge=0, le=1, strict=True)]


class DrainSettings(Table):
    required_mounts: tuple[AbsolutePath, ...] = ()
    mount_timeout: Duration = Field(default=5, gt=0)
    min_free_memory: Share = 0.05
    min_free_swap: Share = 0.05
    check: Argv | None = None
    check_timeout: Duration = Field(default=60, gt=0)

    @property
    def checks(self) -> Checks:
        return Checks(
            mounts=tuple(map(str, self.required_mounts)),
            mount_seconds=self.mount_timeout,
            min_available=self.min_free_memory,
            min_swap_free=self.min_free_swap,
            command=self.check or (),
            command_seconds=self.check_timeout,
        )
