"""[agent]: the node agent, and evacuations."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from nodetender.model.evacuations import JobSignal
from nodetender.settings.values import Duration, Switch, Table


def _signal(spec: str) -> str:
    if JobSignal.parse(spec) is None:
        raise ValueError(f'{spec!r} is not a signal that a job can catch, written as in "B:USR1" or "USR2"')
    return spec


class AgentSettings(Table):
    cloud: Literal["ec2", "gce", "azure"] | None = None
    metadata_url: str | None = None
    rebalance: Switch = False
    evacuate_before: Duration = Field(default=300, ge=30)
    shutdown_within: Duration = Field(default=25, ge=5, le=120)  # the unit's TimeoutStopSec allows for this
    default_signal: Annotated[str, AfterValidator(_signal)] | None = None

    @model_validator(mode="after")
    def _needs_a_cloud(self) -> Self:
        if self.metadata_url is not None and self.cloud is None:
            raise ValueError('metadata_url is of no use without cloud = "ec2", "gce" or "azure"')
        if self.rebalance and self.cloud != "ec2":
            raise ValueError('only cloud = "ec2" has rebalance recommendations')
        return self

    @property
    def signal(self) -> JobSignal | None:
        return JobSignal.parse(self.default_signal or "")
