"""The settings as a whole."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from pydantic import Field, SkipValidation

from nodetender.model.installation import ID_PATTERN
from nodetender.settings.agent import AgentSettings
from nodetender.settings.drains import DrainSettings
from nodetender.settings.jobs import JobSettings
from nodetender.settings.limits import BreakerSettings, RepairSettings, ScopeSettings
from nodetender.settings.membership import ExportsSettings, HostsSettings
from nodetender.settings.notify import NotifySettings
from nodetender.settings.pools import PoolSettings
from nodetender.settings.providers import ProviderSettings
from nodetender.settings.scheduler import SchedulerSettings
from nodetender.settings.values import AbsolutePath, DatabaseUrl, Duration, Table
from nodetender.settings.web import WebSettings


class Settings(Table):
    cluster: str | None = Field(default=None, pattern=r"^[A-Za-z0-9_.-]+$")
    installation: str | None = Field(default=None, pattern=f"^{ID_PATTERN}$")
    state_dir: AbsolutePath = Path("/var/lib/nodetender")
    database: DatabaseUrl | None = None
    keep_history: Duration | None = Field(default=None, ge=3600)
    interval: Duration = Field(default=5, ge=0.1)
    unexplained_after: Duration = 120
    scheduler: SchedulerSettings = Field(default_factory=SchedulerSettings)
    scope: ScopeSettings = Field(default_factory=ScopeSettings)
    repairs: RepairSettings = Field(default_factory=RepairSettings)
    breaker: BreakerSettings = Field(default_factory=BreakerSettings)
    providers: dict[str, SkipValidation[ProviderSettings]] = Field(default_factory=dict)  # checked by kind
    pools: dict[str, PoolSettings] = Field(default_factory=dict)
    jobs: JobSettings = Field(default_factory=JobSettings)
    drains: DrainSettings = Field(default_factory=DrainSettings)
    agent: AgentSettings = Field(default_factory=AgentSettings)
    notify: NotifySettings = Field(default_factory=NotifySettings)
    hosts: HostsSettings | None = None
    exports: ExportsSettings | None = None
    web: WebSettings | None = None

    @cached_property
    def pool_of(self) -> Mapping[str, str]:
        """The pool of each node that has one."""
        return {node: name for name, pool in self.pools.items() for node in pool.nodes}
