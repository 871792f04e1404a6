"""/metrics. A label is one of our own words or a name from the settings: never a node, a job or a user."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import accumulate

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from nodetender.controller.deciding import UNREADABLE
from nodetender.ledger import queries
from nodetender.ledger.store import LedgerError
from nodetender.model.decisions import TargetKind
from nodetender.model.incidents import IncidentCause
from nodetender.model.jobs import Phase
from nodetender.model.records import Outcome
from nodetender.model.snapshot import Snapshot
from nodetender.model.state import Topic
from nodetender.rules import spending
from nodetender.settings.tables import Settings
from nodetender.views import conditions
from nodetender.views.bill import Bill, Use, bill
from nodetender.views.present import CurrentState, NodeState
from nodetender.views.report import RECOVERY_BOUNDS
from nodetender.web.incident_counts import IncidentCounts
from nodetender.web.source import ControllerView


class Metrics(Collector):
    """The counters begin at zero with the controller, and follow the ledger from there."""

    def __init__(self, source: ControllerView) -> None:
        self._source = source
        self._seen = queries.latest_event(source.ledger)
        self._events: Counter[tuple[str, str]] = Counter()
        self._incidents = IncidentCounts(source.ledger)

    def collect(self) -> Iterator[Metric]:
        source, status = self._source, self._source.status
        try:
            present = source.present()
            self._catch_up()
            today = (
                None if status.standby else bill(source.ledger, spending.day_began(present.now), present.now)
            )
        except LedgerError:
            present = None  # the rest is most wanted just now
        healthy = present is not None and source.problem() is None
        yield _gauge("healthy", "The loop turns and the ledger works", healthy)
        yield _gauge("leader", "This controller acts, and does not stand by", not status.standby)
        yield _gauge("last_pass_duration_seconds", "How long the last pass took", status.pass_seconds)
        yield CounterMetricFamily("nodetender_passes", "Passes over the cluster", status.passes)
        if present is not None and not status.standby:  # two controllers would count everything twice
            read_at = status.snapshot.now if status.snapshot else 0
            yield _gauge("scheduler_read_timestamp_seconds", "When the scheduler was last read", read_at)
            yield from _conditions(present)
            yield from _census(present)
            yield from self._counters(present)
            yield from _spend(today, present.settings) if today else ()
            yield from _caps(status.snapshot, present.settings) if status.snapshot else ()

    def _catch_up(self) -> None:
        self._incidents.catch_up(self._source.settings.pools)
        self._seen = min(self._seen, queries.latest_event(self._source.ledger))  # it may have been replaced
        for number, event in queries.all_events(self._source.ledger, after=self._seen):
            self._seen = number
            self._events[event.action, event.outcome] += 1

    def _counters(self, present: CurrentState) -> Iterator[Metric]:
        events = CounterMetricFamily("nodetender_events", "Events written", labels=("action", "outcome"))
        for labels, count in sorted(self._events.items()):
            events.add_metric(labels, count)
        yield events
        # These are there from the start: Prometheus sees no increase in a series that is born at one.
        failed = sum(
            n for (_, outcome), n in self._events.items() if outcome in (Outcome.FAILED, Outcome.UNKNOWN)
        )
        yield CounterMetricFamily("nodetender_failed_actions", "Actions that failed or got no answer", failed)
        totals, pools = self._incidents.totals, present.settings.pools
        for name, text in (
            ("job_interruptions", "Runs of jobs cut short"),
            ("lost_node_seconds", "Node time lost with those runs"),
        ):
            family = CounterMetricFamily(f"nodetender_{name}", text, labels=("pool",))
            for pool in ("", *pools):
                family.add_metric((pool,), totals[name, pool])
            yield family
        for name, text in (
            ("incidents", "Incidents that have ended"),
            ("out_of_service_seconds", "Node time lost in those incidents"),
        ):
            family = CounterMetricFamily(f"nodetender_{name}", text, labels=("cause",))
            for cause in IncidentCause:
                family.add_metric((cause,), totals[name, cause])
            yield family
        still_out = {str(cause): self._incidents.still_out[cause] for cause in IncidentCause}
        yield _gauges("open_incidents", "Nodes that are out of service", "cause", still_out)
        bounds = (*(f"{bound:.1f}" for bound in RECOVERY_BOUNDS), "+Inf")
        counts = accumulate(totals["recoveries", str(number)] for number in range(len(bounds)))
        text, seconds = "From a job's interruption to its next start", totals["recovery_seconds", ""]
        yield HistogramMetricFamily(
            "nodetender_recovery_seconds", text, list(zip(bounds, counts, strict=True)), seconds
        )


def _conditions(present: CurrentState) -> Iterator[Metric]:
    standing, settings = present.standing, present.settings
    urgent = Counter(finding.kind for finding in conditions.needing_a_person(present))
    yield _gauges("needs_person", "Conditions that need a person", "kind", {k: urgent[k] for k in TargetKind})
    yield _gauge("paused", "Paused by a person", bool(standing.memos_of(Topic.PAUSED)))
    yield _gauge("breaker_tripped", "The breaker has tripped", bool(standing.memos_of(Topic.BREAKER)))
    yield _gauge("ignored_nodes", "Nodes that are ignored", len(standing.memos_of(Topic.IGNORED)))
    unreadable = {(c.kind, c.target) for c in standing.alerts if c.name == UNREADABLE}
    up = present.scheduler is not None and (TargetKind.CLUSTER, "cluster") not in unreadable
    yield _gauge("scheduler_up", "The scheduler can be read", up)
    providers = {name: (TargetKind.PROVIDER, name) not in unreadable for name in settings.providers}
    yield _gauges("provider_up", "The provider can be read", "provider", providers)
    stopped = standing.memos_of(Topic.POOL_STOPPED)
    yield _gauges("pool_stopped", "Launching is stopped", "pool", {p: p in stopped for p in settings.pools})


def _census(present: CurrentState) -> Iterator[Metric]:
    pools, pool_of = present.settings.pools, present.settings.pool_of
    instances = {name: present.standing.instances.get(name, 0) for name in pools}
    yield _gauges("pool_instances", "Instances that exist", "pool", instances)
    yield _gauges("pool_max_instances", "The pool's cap", "pool", {n: pool.cap for n, pool in pools.items()})
    if present.scheduler is None:
        return
    counts = Counter((pool_of.get(name, ""), state) for name, state in present.states.items())
    nodes = GaugeMetricFamily("nodetender_nodes", "Nodes by state", labels=("pool", "state"))
    for pool in ("", *pools):
        for state in NodeState:
            nodes.add_metric((pool, state.key), counts[pool, state])
    yield nodes
    phases = present.job_counts
    yield _gauges("jobs", "Jobs that the scheduler lists", "phase", {p: phases[p] for p in Phase})


def _spend(today: Bill, settings: Settings) -> Iterator[Metric]:
    """What is unknown has no series."""
    rows = [row for row in today.rows if row.name in settings.pools]
    spend = GaugeMetricFamily("nodetender_spend_today", "Estimated, since midnight", labels=("pool", "use"))
    for row in rows:
        for use in Use:
            if (amount := getattr(row, use)) is not None:
                spend.add_metric((row.name, use), amount)
    yield spend
    savings = {row.name: row.saving for row in rows if row.saving is not None}
    yield _gauges("saving_today", "Against the same hours on demand", "pool", savings)
    unpriced = dict.fromkeys(settings.pools, 0.0) | {row.name: row.unpriced_hours * 3600 for row in rows}
    yield _gauges("unpriced_today_seconds", "Instance time that the spend leaves out", "pool", unpriced)


def _caps(snapshot: Snapshot, settings: Settings) -> Iterator[Metric]:
    spent = {
        period: spending.spent(snapshot, day) for period, day in spending.first_days(snapshot.now).items()
    }
    month = {pool: amount for pool, amount in spent["month"].items() if pool in settings.pools}
    yield _gauges("spend_this_month", "Estimated, at the prices that are known", "pool", month)
    used = GaugeMetricFamily("nodetender_spend_cap_used_ratio", "1 stops launches", labels=("pool", "period"))
    for cap in spending.caps_in(settings):
        used.add_metric((cap.pool, cap.period), cap.used(spent[cap.period]))
    yield used


def _gauge(name: str, text: str, value: float) -> Metric:
    return GaugeMetricFamily(f"nodetender_{name}", text, value)


def _gauges(name: str, text: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(f"nodetender_{name}", text, labels=(label,))
    for key, value in values.items():
        family.add_metric((str(key),), value)
    return family
