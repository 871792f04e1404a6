"""The tables of the settings file, and the settings as a whole."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    JsonValue,
    SecretStr,
    SkipValidation,
    field_validator,
    model_validator,
)

from nodetender.model.actions import ORDER
from nodetender.model.evacuations import JobSignal
from nodetender.model.instances import ID_PATTERN
from nodetender.model.nodes import Cause, DrainReason
from nodetender.model.reports import Checks
from nodetender.settings.health import BlackHoleSettings, HealthSettings, LemonSettings
from nodetender.settings.membership import ExportsSettings, HostsSettings
from nodetender.settings.power import PowerSettings, SilentSettings
from nodetender.settings.providers import ProviderSettings
from nodetender.settings.spend import SpendSettings, TypePrices
from nodetender.settings.values import (
    AbsolutePath,
    Argv,
    Count,
    DatabaseUrl,
    Duration,
    Hosts,
    Mode,
    Money,
    PositiveCount,
    Share,
    Switch,
    Table,
)

_ONLY_FOR = {"slurm": {"conf"}, "gridengine": {"root", "cell", "host_groups", "boot_timeout"}}

ORPHAN_GRACE = 60

Policy = Literal[
    "repair",  # return it once it is clean; while it is dirty, kill, then replace or reboot
    "return",  # return it once it is clean
    "check",  # likewise, but only if the site has a check of its own
    "report",
    "off",
]

_POLICIES: dict[Cause | None, Policy] = {
    Cause.KILL_FAILED: "repair",
    Cause.UNRESPONSIVE: "check",
    Cause.BOOT_TIMEOUT: "check",
    Cause.REBOOTED: "check",
    Cause.LAUNCH_FAILED: "check",
    Cause.INVALID_REGISTRATION: "check",  # once it has booted again, and registered whole
    # A prolog or epilog is often the site's own health test, and nothing of ours repeats it.
    Cause.SCRIPT_FAILED: "report",
}

_LISTEN = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([A-Za-z0-9.-]+)):([0-9]{1,5})")


class SchedulerSettings(Table):
    kind: Literal["slurm", "gridengine"] = "slurm"
    conf: AbsolutePath | None = None
    bin_dir: AbsolutePath | None = None
    timeout: Duration = Field(default=30, gt=0)
    root: AbsolutePath | None = None
    cell: str | None = Field(default=None, pattern=r"^[\w.-]+$")
    host_groups: dict[str, Annotated[str, Field(pattern=r"^@[\w.-]+$")]] = Field(default_factory=dict)
    boot_timeout: Duration = Field(default=600, ge=1)

    @model_validator(mode="after")
    def _keys_fit_the_kind(self) -> Self:
        for kind, keys in _ONLY_FOR.items():
            if kind != self.kind and (given := keys & self.model_fields_set):
                raise ValueError(f'{min(given)} is only for kind = "{kind}"')
        return self


# [scope], [repairs] and [breaker]: what the guard lets nodetender do.


class ScopeSettings(Table):
    nodes: Hosts | None = None
    partitions: tuple[str, ...] | None = None


class RepairSettings(Table):
    launches: Mode = "act"
    power_downs: Mode = "act"
    lost_nodes: Mode = "act"
    restarts: Mode = "act"
    orphans: Mode = "act"
    evacuations: Mode = "act"
    held_jobs: Mode = "act"
    cancel_and_requeue: Mode = "act"
    stuck_jobs: Mode = "act"
    fallback: Mode = "act"
    drains: Mode = "act"
    mounts: Mode = "act"
    membership: Mode = "act"
    # Every key that came after a release only reports, so that an upgrade starts nothing.
    silent_nodes: Mode = "report"
    health: Mode = "report"
    black_holes: Mode = "report"
    lemons: Mode = "report"

    def mode(self, repair: str | None) -> Mode:
        """A person's order cannot be turned off, nor can undoing what nodetender did, which has no key."""
        mode: Mode = "act" if repair is None or repair == ORDER else getattr(self, repair)
        return mode


class BreakerSettings(Table):
    max_vanished: Count = 5
    max_orphans: Count = 20
    max_share: float = Field(default=0.2, ge=0, le=1)


# [pools.NAME]: the nodes that nodetender launches and terminates.


class PoolSettings(Table):
    nodes: Hosts = Field(min_length=1)
    provider: str
    max_instances: Count | None = None
    min_instances: Count = 0
    launch_batch: PositiveCount = 100
    single_use: Switch = False
    keep_stopped: Switch = False
    orphan_grace: Duration = ORPHAN_GRACE
    order: Literal["listed", "price"] = "listed"
    price: Money | None = None
    on_demand_price: Money | None = None
    prices: dict[str, TypePrices] = Field(default_factory=dict)
    max_spend_per_day: Money | None = None
    max_spend_per_month: Money | None = None
    launch: dict[str, JsonValue] = Field(default_factory=dict)

    @property
    def cap(self) -> int:
        return len(self.nodes) if self.max_instances is None else self.max_instances

    @model_validator(mode="after")
    def _minimum_fits(self) -> Self:
        if self.min_instances > (most := min(self.cap, len(self.nodes))):
            raise ValueError(f"min_instances is {self.min_instances}, but the pool holds at most {most}")
        return self


# [jobs]: repairing jobs, and moving them between partitions.


class JobSettings(Table):
    fallback: dict[str, str] = Field(default_factory=dict)
    fallback_after_interruptions: PositiveCount = 2
    max_fallback_jobs: Count = 100
    max_releases_per_day: PositiveCount = 3
    stuck_after: Duration = 300
    tell_in_output: Switch = True

    def fallback_of(self, partition: str) -> str:
        """Where its jobs go; the partition itself if nowhere. A full name comes before any pattern."""
        if partition in self.fallback:
            return self.fallback[partition]
        for source, destination in self.fallback.items():
            if "*" in source and (found := re.fullmatch(re.escape(source).replace(r"\*", "(.*)"), partition)):
                return destination.replace("*", found[1])
        return partition

    @field_validator("fallback")
    @classmethod
    def _names_partitions(cls, fallback: dict[str, str]) -> dict[str, str]:
        for source, destination in fallback.items():
            for name in (source, destination):
                if not re.fullmatch(r"[^\s,]+", name) or name.count("*") > 1:
                    raise ValueError(f"{name!r} must be one partition's name, with at most one *")
            if "*" in destination and "*" not in source:
                raise ValueError(f"{source!r} has no * to carry over into {destination!r}")
            if source == destination:
                raise ValueError(f"{source!r} falls back to itself")
        return fallback


# [drains]: when a drained node may return. The agent reads the checks from its own node's file.


class DrainSettings(Table):
    settle: Duration = 30
    reboot_nodes: Hosts = ()
    reboot_timeout: Duration | None = Field(default=None, gt=0)  # by default, the scheduler's own
    max_repairs_per_day: Count = 3
    completing_timeout: Duration = Field(default=300, gt=0)
    max_failing: Count = 20
    max_failing_share: Share = 0.2
    reasons: dict[str, Policy] = Field(default_factory=dict)
    adopt: dict[str, Literal["check", "repair"]] = Field(default_factory=dict)

    required_mounts: tuple[AbsolutePath, ...] = ()
    mount_timeout: Duration = Field(default=5, gt=0)
    min_free_memory: Share = 0.05
    min_free_swap: Share = 0.05
    check: Argv | None = None
    check_timeout: Duration = Field(default=60, gt=0)

    def policy_for(self, drain: DrainReason) -> Policy:
        """For a drain of the scheduler's own. The site's patterns meet its words here, and in no rule."""
        return _first_match(self.reasons, drain) or _POLICIES.get(drain.cause, "report")

    def adopted(self, drain: DrainReason) -> Policy | None:
        """For another tool's drain that the site has handed over."""
        return _first_match(self.adopt, drain)

    @model_validator(mode="after")
    def _adopts_with_care(self) -> Self:
        for pattern in self.adopt:
            if not re.match(r"[^*?[]", pattern):
                raise ValueError(
                    f"adopt: {pattern!r} could take in people's drains; begin it with the tool's own words, "
                    'as in "NHC: *"'
                )
        if self.adopt and not self.check:
            raise ValueError("adopt needs check: only the site's own check can vouch for such a node")
        return self

    @cached_property
    def rebootable(self) -> frozenset[str]:
        return frozenset(self.reboot_nodes)


def _first_match(policies: Mapping[str, Policy], drain: DrainReason) -> Policy | None:
    text = drain.text.lower()
    return next((policy for pattern, policy in policies.items() if fnmatchcase(text, pattern.lower())), None)


# [agent]: the node agent, and evacuations.


def _signal(spec: str) -> str:
    if JobSignal.parse(spec) is None:
        raise ValueError(f'{spec!r} is not a signal that a job can catch, written as in "B:USR1" or "USR2"')
    return spec


class AgentSettings(Table):
    cloud: Literal["ec2", "gce", "azure"] | None = None
    metadata_url: str | None = None
    rebalance: Switch = False
    preemption_notice: Duration = 0
    restart_daemons: Switch = False
    evacuate_before: Duration = Field(default=300, ge=30)
    shutdown_within: Duration = Field(default=25, ge=5, le=120)  # the unit's TimeoutStopSec allows for this
    default_signal: Annotated[str, AfterValidator(_signal)] | None = None

    @model_validator(mode="after")
    def _needs_a_cloud(self) -> Self:
        if self.metadata_url is not None and self.cloud is None:
            raise ValueError('metadata_url is of no use without cloud = "ec2", "gce" or "azure"')
        if self.rebalance and self.cloud != "ec2":
            raise ValueError('only cloud = "ec2" has rebalance recommendations')
        if self.preemption_notice and self.cloud != "gce":
            raise ValueError('preemption_notice is only for cloud = "gce"; the others announce a time')
        return self

    @property
    def signal(self) -> JobSignal | None:
        return JobSignal.parse(self.default_signal or "")


# [notify]: telling people.


class NotifySettings(Table):
    # Each is an Apprise URL, or the absolute path of a file of them: everybody may read the settings.
    urls: tuple[SecretStr, ...] = ()
    owner_url: SecretStr | None = None  # {user} stands for the login name of a job's owner
    tell_interrupted: bool = False  # the owner also hears of each run that an incident cuts short
    group_for: Duration = 30
    repeat_after: Duration = 3600
    digest_every: Duration | None = Field(default=None, gt=0)

    @model_validator(mode="after")
    def _digest_has_readers(self) -> Self:
        if self.digest_every and not self.urls:
            raise ValueError("digest_every is set, but there are no urls to send it to")
        if self.tell_interrupted and not self.owner_url:
            raise ValueError("tell_interrupted is set, but there is no owner_url to send to")
        return self


# [web]: the dashboard, metrics and health check.


class WebSettings(Table):
    listen: str = "127.0.0.1:9723"
    token_file: AbsolutePath | None = None  # with it, only whoever has the token is let in
    user_header: str | None = Field(default=None, pattern=r"^[A-Za-z0-9-]+$")  # set by a proxy that has it
    admins: tuple[str, ...] = ()  # the users who see everybody's jobs

    @model_validator(mode="after")
    def _only_a_proxy_names_users(self) -> Self:
        if self.user_header and not self.token_file:
            raise ValueError("user_header needs token_file, or anybody could claim to be any user")
        if self.admins and not self.user_header:
            raise ValueError("admins needs user_header, in which a proxy names who has logged in")
        return self

    @property
    def address(self) -> tuple[str, int]:
        return _address(self.listen)

    @field_validator("listen")
    @classmethod
    def _is_an_address(cls, listen: str) -> str:
        _address(listen)
        return listen


def _address(listen: str) -> tuple[str, int]:
    match = _LISTEN.fullmatch(listen)
    if match is None or not 0 < int(match[3]) < 65536:
        raise ValueError('expected an address and a port, as in "127.0.0.1:9723" or "[::1]:9723"')
    return match[1] or match[2], int(match[3])


# The settings as a whole.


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
    spend: SpendSettings = Field(default_factory=SpendSettings)
    jobs: JobSettings = Field(default_factory=JobSettings)
    drains: DrainSettings = Field(default_factory=DrainSettings)
    health: HealthSettings = Field(default_factory=HealthSettings)
    black_holes: BlackHoleSettings = Field(default_factory=BlackHoleSettings)
    lemons: LemonSettings = Field(default_factory=LemonSettings)
    silent: SilentSettings = Field(default_factory=SilentSettings)
    power: dict[str, PowerSettings] = Field(default_factory=dict)
    agent: AgentSettings = Field(default_factory=AgentSettings)
    notify: NotifySettings = Field(default_factory=NotifySettings)
    hosts: HostsSettings | None = None
    exports: ExportsSettings | None = None
    web: WebSettings | None = None

    @property
    def checks(self) -> Checks:
        drains = self.drains
        return Checks(
            mounts=tuple(map(str, drains.required_mounts)),
            mount_seconds=drains.mount_timeout,
            min_available=drains.min_free_memory,
            min_swap_free=drains.min_free_swap,
            command=drains.check or (),
            command_seconds=drains.check_timeout,
            epilog_seconds=drains.completing_timeout,
            severities=self.health.severities,
        )

    @cached_property
    def pool_of(self) -> Mapping[str, str]:
        """The pool of each node that has one."""
        return {node: name for name, pool in self.pools.items() for node in pool.nodes}

    @cached_property
    def power_of(self) -> Mapping[str, PowerSettings]:
        """The power control of each node that has one."""
        return {node: table for table in self.power.values() for node in table.nodes}
