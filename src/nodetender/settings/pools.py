"""[pools.NAME]: the nodes that nodetender launches and terminates."""

from typing import Self

from pydantic import Field, JsonValue, model_validator

from nodetender.settings.values import Count, Duration, Hosts, PositiveCount, Switch, Table

ORPHAN_GRACE = 60


class PoolSettings(Table):
    nodes: Hosts = Field(min_length=1)
    provider: str
    max_instances: Count | None = None
    min_instances: Count = 0
    launch_batch: PositiveCount = 100
    single_use: Switch = False
    keep_stopped: Switch = False
    orphan_grace: Duration = ORPHAN_GRACE
    launch: dict[str, JsonValue] = Field(default_factory=dict)

    @property
    def cap(self) -> int:
        return len(self.nodes) if self.max_instances is None else self.max_instances

    @model_validator(mode="after")
    def _minimum_fits(self) -> Self:
        if self.min_instances > (most := min(self.cap, len(self.nodes))):
            raise ValueError(f"min_instances is {self.min_instances}, but the pool holds at most {most}")
        return self
