"""Reading the scheduler, the providers and the files: when each is read, and when a reading is too old."""

from collections.abc import Callable, Collection, Container, Iterator, Mapping
from dataclasses import replace
from functools import partial
from math import inf
from typing import Any, Generic, TypeVar

from nodetender.controller.deciding import UNREADABLE
from nodetender.controller.heartbeat import Heartbeat
from nodetender.controller.queries import RepeatedQueries
from nodetender.controller.world import World
from nodetender.model.decisions import (
    CLUSTER,
    LookAgain,
    Probe,
    Query,
    QueryDaemon,
    QueryPower,
    QueryScript,
    Report,
    Target,
    TargetKind,
)
from nodetender.model.heartbeats import DaemonReply, ProbeAnswer
from nodetender.model.instances import Instance, InstanceState, Listing
from nodetender.model.members import MembershipView
from nodetender.model.ports import Provider
from nodetender.model.snapshot import LedgerView, ProbeResult, ProviderView, Reading, SchedulerView, Snapshot
from nodetender.rules.membership import FILES
from nodetender.settings.tables import Settings
from nodetender.text import printable

T = TypeVar("T")

GARBLED = "garbled"

_OVERDUE_SECONDS = 10  # a read that takes longer counts as failed until it is in
_SLOWEST_CENSUS = 300
_PROBE_SECONDS = 5  # between two probes of one host, at most
_BRIEF_PROBE_SECONDS = 1
_PATIENCE = (3,)  # seconds: long enough for the kernel to send the SYN again
_BRIEF_PATIENCE = (0.2, 0.4)  # one connection after the other, in case a SYN is lost


class PolledSource(Generic[T]):
    def __init__(
        self, world: World, period: float, least_gap: float, arrived: Callable[[bool], None]
    ) -> None:
        """`arrived` is told whether the read brought anything new."""
        self._world = world
        self._least_gap = least_gap
        self._arrived = arrived
        self._due = 0.0
        self._not_before = 0.0
        self.period = period
        self.value: T | None = None  # None after a failure
        self.error: str | None = None
        self.began_at = 0.0  # of the read that gave the value or the error
        self.busy_since: float | None = None

    @property
    def due(self) -> float:
        return inf if self.busy_since is not None else max(self._due, self._not_before)

    def want(self, at: float) -> None:
        self._due = min(self._due, at)

    def poll(self, read: Callable[[], Callable[[], T]]) -> None:
        """Begin a read if one is due. `read` prepares it in this thread."""
        now = self._world.now()
        if self.due <= now:
            work = read()
            self.busy_since, self._due = now, now + self.period
            self._world.workers.submit(work, lambda result: self._receive(now, result))

    def overdue(self, allowance: float) -> bool:
        return self.busy_since is not None and self._world.now() - self.busy_since > allowance

    def _receive(self, began_at: float, result: T | Exception) -> None:
        before = self.value, self.error
        self.value, self.error = (None, str(result)) if isinstance(result, Exception) else (result, None)
        self.began_at, self.busy_since = began_at, None
        # However often it is woken, a source is left in peace for as long as its last read took.
        now = self._world.now()
        self._not_before = now + min(max(self._least_gap, now - began_at), self.period / 2)
        self._arrived(before != (self.value, self.error))


# Reading the world: who is read when, and which readings may still be believed.


class _ProviderPolls:
    def __init__(
        self, world: World, provider: Provider, interval: float, arrived: Callable[[bool], None]
    ) -> None:
        self._provider = provider
        self._counted_at = 0.0
        self.census: PolledSource[Reading] = PolledSource(
            world, provider.census_period or interval, 0.5, arrived
        )
        self.status = (
            PolledSource[Reading](world, interval, 0.5, arrived) if provider.census_period else self.census
        )
        self._interval = interval

    def poll(self, cluster: str, known: Callable[[], Collection[str]]) -> None:
        self.census.period = self._provider.census_period or self._interval  # it follows the cluster's size
        if self.census.error:
            self.census.want(self.census.began_at + max(self._interval, self.census.period / 10))
        self.census.poll(lambda: partial(_read, self._provider.census, cluster, known()))
        self.status.poll(lambda: partial(_read, self._provider.status, cluster, known()))

    @property
    def error(self) -> str | None:
        slow = "its listing is taking too long" if self.status.overdue(_OVERDUE_SECONDS) else None
        return self.status.error or self.census.error or slow

    def view(self) -> ProviderView:
        status = self._reading(self.status, _OVERDUE_SECONDS)
        census = status if self.census is self.status else self._reading(self.census, _SLOWEST_CENSUS)
        if census and census.complete and not self._counted_at:
            self._counted_at = census.began_at
        blind = self.status.error or self.status.overdue(_OVERDUE_SECONDS)  # an old census is no stand-in
        return ProviderView(status, None if blind else census, bool(self._counted_at), self._counted_at)

    def _reading(self, feed: PolledSource[Reading], allowance: float) -> Reading | None:
        return None if feed.overdue(allowance) else feed.value and replace(feed.value, began_at=feed.began_at)


def _read(
    listing: Callable[[str, Collection[str]], Listing], cluster: str, known: Collection[str]
) -> Reading:
    """An id that is listed twice, and differently, is in an unknown state."""
    found = listing(cluster, known)
    instances: dict[str, Instance] = {}
    garbled = list(found.garbled)
    for instance in found.instances:
        first = instances.setdefault(instance.id, instance)
        if (first.state, first.node, first.address) != (instance.state, instance.node, instance.address):
            known_best = instance if first.state.ended else first
            instances[instance.id] = replace(known_best, state=InstanceState.UNKNOWN)
            garbled.append(f"{printable(instance.id, 80)} is listed twice, and differently")
    return Reading(0, instances, found.complete, tuple(garbled), found.prices)


def _probe(world: World, probes: Collection[Probe], brief: bool) -> Mapping[Probe, bool]:
    """Whether each host answers. Having no way to one is our own trouble, unless it is said to be gone."""
    answers: dict[Probe, bool] = {}
    for seconds in _BRIEF_PATIENCE if brief else _PATIENCE:
        replies = world.probe([probe for probe in probes if not answers.get(probe)], seconds)
        answers |= {
            p: r.answer.heard for p, r in replies.items() if brief or r.answer is not ProbeAnswer.NO_ROUTE
        }
    return answers


class Poller:
    def __init__(
        self, world: World, settings: Settings, known: Callable[[str], Collection[str]], installation: str
    ) -> None:
        """`known` gives the ids that the ledger holds for a provider."""
        self._world, self._settings, self._known = world, settings, known
        self._installation = installation
        self.cluster = settings.cluster
        interval = settings.interval
        self._providers = {
            name: _ProviderPolls(world, provider, interval, partial(self._provider_arrived, name))
            for name, provider in world.providers.items()
        }
        # A provider's answer sets off the scheduler's read, so its own beat is only a fall-back.
        beat = interval * 1.2 if world.providers else interval
        self._scheduler: PolledSource[SchedulerView] = PolledSource(
            world, beat, 0.05, self._scheduler_arrived
        )
        self._files: PolledSource[MembershipView] = PolledSource(world, interval, 0.05, self._news)
        self._offerings = {
            name: world.providers[pool.provider].offerings(pool.launch)
            for name, pool in settings.pools.items()
        }
        self._probes: dict[Probe, ProbeResult] = {}
        self._port: int | None = None
        self._probing: set[Probe] = set()
        self._wanted: frozenset[Probe] = frozenset()
        self._probed_at: dict[Probe, float] = {}
        news = partial(self._news, True)
        self.heartbeat = Heartbeat(world, settings.silent.after, news)
        self.power: RepeatedQueries[bool] = RepeatedQueries(world, news)
        self._daemons: RepeatedQueries[DaemonReply] = RepeatedQueries(world, news)
        self._scripts: RepeatedQueries[str] = RepeatedQueries(world, news, constant=True)
        self._queries = self.power, self._daemons, self._scripts
        self._scheduler_is_fresh = False
        self.scheduler_is_away = False
        self._scheduler_back_at = self._read_at = self._read_before_at = 0.0
        self._has_news = False
        self._files_changed_at = 0.0

    def poll(self, *, scheduler_is_free: bool) -> float:
        """Begin the reads that are due, and say when the next one is.

        The scheduler is never read while we are changing it, so no reading of it can predate our own work.
        """
        feeds: list[PolledSource[Any]] = []
        if self.cluster is not None:
            for name, provider in self._providers.items():
                provider.poll(self.cluster, partial(self._known, name))
                feeds += provider.status, provider.census
        probes_due = min(self._poll_probes(), self.heartbeat.poll(), *(each.poll() for each in self._queries))
        if membership := self._world.membership:
            self._files.poll(lambda: membership.read)
            feeds.append(self._files)
        if scheduler_is_free:
            self._scheduler.poll(lambda: self._world.scheduler.read)
            feeds.append(self._scheduler)
        return min([self._world.now() + self._settings.interval, probes_due, *(feed.due for feed in feeds)])

    def wake(self) -> None:
        self.look(LookAgain(0))
        for name in self._providers:
            self.look(LookAgain(0, name))

    def look(self, again: LookAgain) -> None:
        provider = self._providers.get(again.provider or "")  # it may have left the settings
        feed = provider.status if provider else self._scheduler
        feed.want(self._world.now() + again.seconds)

    def files_changed(self) -> None:
        self._files_changed_at = self._world.now()
        self._files.want(self._files_changed_at)

    def probe(self, wanted: frozenset[Probe]) -> None:
        """These are probed again and again, until a pass no longer asks for them."""
        self._wanted = wanted
        self._probes = {probe: result for probe, result in self._probes.items() if probe in wanted}
        self._probed_at = {probe: at for probe, at in self._probed_at.items() if probe in wanted}

    def query(self, wanted: Collection[Query]) -> None:
        """Likewise."""
        power, ask = self._world.power, self._world.scheduler.query_daemon
        self.power.want(
            {q.node: partial(power.is_on, q.node) for q in wanted if power and isinstance(q, QueryPower)}
        )
        self._daemons.want(
            {q.node: partial(ask, q.address, q.port) for q in wanted if isinstance(q, QueryDaemon)}
        )
        scripts = (q.raw_id for q in wanted if isinstance(q, QueryScript))
        self._scripts.want({id: partial(self._world.scheduler.script_digest, id) for id in scripts})

    def _poll_probes(self) -> float:
        """Brief probes have a worker of their own, so that the others do not hold them up."""
        now, due = self._world.now(), inf
        for brief, period in ((True, _BRIEF_PROBE_SECONDS), (False, _PROBE_SECONDS)):
            idle = [probe for probe in self._wanted - self._probing if probe.brief == brief]
            times = {probe: self._probed_at.get(probe, -inf) + period for probe in idle}
            if batch := sorted(probe for probe, at in times.items() if at <= now):
                self._probing.update(batch)
                self._world.workers.submit(
                    partial(_probe, self._world, batch, brief), partial(self._probed, batch, now)
                )
            due = min([due, *(at for at in times.values() if at > now)])
        return due

    @property
    def has_read_all(self) -> bool:
        """True once every source has answered or failed."""
        feeds: list[PolledSource[Any]] = [self._scheduler, *([self._files] if self._world.membership else [])]
        feeds += [feed for p in self._providers.values() for feed in (p.status, p.census) if self.cluster]
        asked = self.heartbeat.has_swept and all(each.all_answered for each in self._queries)
        return all(feed.began_at for feed in feeds) and asked and self._wanted <= self._probed_at.keys()

    @property
    def ready(self) -> bool:
        """True if there is something to decide on. While the scheduler hangs, a provider's news is enough."""
        stuck = self._scheduler.overdue(self._settings.interval / 2) or self._scheduler.error is not None
        return self._scheduler_is_fresh or (self._has_news and stuck)

    def listed(self, launches: Container[str]) -> list[tuple[str, str]]:
        """The instances that could be given a row: those that exist, and those of these open launches."""
        return [
            (name, instance.id)
            for name, provider in self._providers.items()
            for feed in {provider.status, provider.census}
            for instance in (feed.value.instances.values() if feed.value else ())
            if instance.state is not InstanceState.TERMINATED or instance.token in launches
        ]

    def snapshot(self, ledger: LedgerView, in_flight: frozenset[Target], *, consume: bool = True) -> Snapshot:
        """The world as last read. A reading of the scheduler serves one pass, and no other."""
        fresh = self._scheduler_is_fresh
        if consume:
            self._scheduler_is_fresh = self._has_news = False
        current = self._files.began_at >= self._files_changed_at and FILES not in in_flight
        return Snapshot(
            now=self._world.now(),
            ledger=ledger,
            scheduler=self._scheduler.value if fresh else None,
            scheduler_back_at=self._scheduler_back_at,
            read_before_at=self._read_before_at,
            providers={name: provider.view() for name, provider in self._providers.items()},
            offerings=self._offerings,
            membership=self._files.value if current else None,
            probes=self._probes,
            in_flight=in_flight,
            installation=self._installation,
            port=self._port,
            heartbeats=self.heartbeat.view(),
            power=self.power.results,
            daemons=self._daemons.results,
            scripts=self._scripts.results,
        )

    def read_failures(self) -> Iterator[Report]:
        sources = [(CLUSTER, "the scheduler", self._scheduler.error), (FILES, "them", self._files.error)]
        sources += [
            (Target(TargetKind.PROVIDER, name), "its instances", p.error)
            for name, p in self._providers.items()
        ]
        for target, what, error in sources:
            if error:
                yield Report(
                    UNREADABLE, target, f"cannot read {what}, so nothing is concluded from that: {error}"
                )
        garbled = [(CLUSTER, self._scheduler.value.garbled)] if self._scheduler.value else []
        for name, provider in self._providers.items():
            readings = filter(None, (provider.status.value, provider.census.value))
            garbled.append(
                (Target(TargetKind.PROVIDER, name), sorted({s for r in readings for s in r.garbled}))
            )
        for target, sentences in garbled:
            if sentences:
                more = f" (and {len(sentences) - 1:,} more)" if sentences[1:] else ""
                yield Report(GARBLED, target, f"{sentences[0]}{more}; nothing is concluded from that")

    def _scheduler_arrived(self, changed: bool) -> None:
        self._scheduler_is_fresh = True
        view = self._scheduler.value
        if view is not None:
            self._read_before_at, self._read_at = self._read_at, self._scheduler.began_at
            self.cluster = self.cluster or view.cluster
            self._port = next((node.port for node in view.nodes.values() if node.port), None)
            if self.scheduler_is_away:
                self._scheduler_back_at = self._world.now()
        self.scheduler_is_away = view is None

    def _provider_arrived(self, name: str, changed: bool) -> None:
        latest = self._scheduler.busy_since or self._scheduler.began_at
        self._news(changed or latest < self._providers[name].status.began_at)

    def _news(self, changed: bool) -> None:
        if changed:
            self._has_news = True
            if self._scheduler.busy_since is None:
                self.look(LookAgain(0))

    def _probed(self, batch: list[Probe], began_at: float, answers: Mapping[Probe, bool] | Exception) -> None:
        self._probing.difference_update(batch)
        self._probed_at.update(dict.fromkeys(batch, self._world.now()))
        found = {} if isinstance(answers, Exception) else answers
        before, asked = self._probes, set(batch)
        self._probes = {probe: result for probe, result in before.items() if probe not in asked}
        self._probes |= {probe: ProbeResult(began_at, answered) for probe, answered in found.items()}
        self._news(any(p not in before or before[p].answered != answered for p, answered in found.items()))
