"""Short ways to describe a cluster, and a table on which the real rules, guard and ledger decide about it."""

from dataclasses import replace

from nodetender.controller.deciding import decide
from nodetender.controller.event_log import EventLog
from nodetender.ledger import queries
from nodetender.ledger.opening import in_memory
from nodetender.model.decisions import Probe
from nodetender.model.instances import Instance, InstanceState, Offering
from nodetender.model.jobs import Job, Moved, Phase
from nodetender.model.nodes import DrainedBy, DrainReason, Node, Power
from nodetender.model.records import InstanceRecord
from nodetender.model.snapshot import ProbeResult, ProviderView, Reading, SchedulerView, Snapshot
from nodetender.settings.loading import parse_settings

NOW = 1_800_000_000.0
INSTALLATION = "0123456789ab"
MOVED = Moved(("sp",), ("od",), "no capacity")

POOL = """
[providers.site]
kind = "command"
command = ["false"]

[pools.sp]
nodes = "sp-[1-40]"
provider = "site"
"""


def address_of(name):
    return f"192.0.2.{name.rpartition('-')[2]}"


def node(name="sp-1", power=Power.ON, **facts):
    given = {"address": address_of(name)} if power is Power.ON else {}
    return Node(name, power, **{"port": 6818, "partitions": (name.rpartition("-")[0],), **given, **facts})


def job(id="1", *nodes, phase=Phase.RUNNING, **facts):
    usual = {"user": "user1", "partitions": ("sp",), "started_at": NOW - 100 if nodes else None}
    return Job(id, phase, **{"state": phase.name, "nodes": nodes, **usual, **facts})


def theirs(text="bad DIMM"):
    return DrainReason(DrainedBy.OTHER, text, NOW - 10)


def ours(purpose, detail="why"):
    return DrainReason(DrainedBy.US, purpose.reason(detail), NOW - 10, purpose=purpose)


def schedulers(cause):
    return DrainReason(DrainedBy.SCHEDULER, str(cause), NOW - 10, cause=cause)


def instance(name="sp-1", state=InstanceState.RUNNING, **facts):
    return Instance(
        **{"id": f"i-{name}", "node": name, "pool": "sp", "address": address_of(name), **facts}, state=state
    )


def record(name="sp-1", **facts):
    """The row of an instance that came up long ago."""
    past = NOW - 1000
    usual = InstanceRecord("site", f"i-{name}", InstanceState.RUNNING, past, past, name, "sp", "t-old")
    return replace(usual, **{"address": address_of(name), "backs_node": True, "up_at": past, **facts})


def probed(table, answered, *names):
    """The answers to both kinds of probe, as of the table's next look."""
    probes = (Probe(address_of(name), 6818, brief) for name in names for brief in (False, True))
    return dict.fromkeys(probes, ProbeResult(table.now + 5, answered))


class Table:
    """Holds a ledger and a clock. `look` makes one pass over the cluster as described."""

    def __init__(self, settings=POOL, *rows, offerings=()):
        self.settings = parse_settings(settings)
        self.ledger = in_memory()
        self.ledger.write(rows)
        self.now = self.counted_at = NOW
        self.offerings = dict.fromkeys(self.settings.pools, offerings or (Offering(),))
        self.decided = None

    def snapshot(self, nodes=(), jobs=(), instances=(), *, complete=True, view=None, **facts):
        """None for `nodes` or `instances` is a read that failed. `view` has more scheduler facts."""
        scheduler = reading = None
        if nodes is not None:
            usual = {"hearing_time": 150, "boot_timeout": 60, **(view or {})}
            scheduler = SchedulerView("hpc", {n.name: n for n in nodes}, {j.id: j for j in jobs}, **usual)
        if instances is not None:
            reading = Reading(self.now, {each.id: each for each in instances}, complete)
        providers = dict.fromkeys(
            self.settings.providers, ProviderView(reading, reading, True, self.counted_at)
        )
        self._listed = [(name, i.id) for name in providers for i in instances or ()]
        usual = {"scheduler": scheduler, "providers": providers, "offerings": self.offerings}
        usual |= {"installation": INSTALLATION, "port": 6818, "probes": self._ended_are_silent(instances)}
        return Snapshot(self.now, self._rows(), **{**usual, **facts})

    def look(self, *cluster, later=5, **facts):
        """The actions that the guard allows, as (name, target). They count as taken, and as successful."""
        self.now += later
        snapshot = self.snapshot(*cluster, **facts)
        self.decided = decide(snapshot, [], self.settings, EventLog(self.ledger), self._rows)
        allowed = self.decided.verdict.allowed
        self.ledger.write(write for action in allowed for write in (*action.before, *action.after))
        return [(action.name, action.target.name) for action in allowed]

    @property
    def calls(self):
        return [action.call for action in self.decided.verdict.allowed]

    @property
    def reports(self):
        return {report.name: report for report in self.decided.verdict.reports}

    @property
    def refusals(self):
        return {refused.ground for refused in self.decided.verdict.refused}

    @property
    def rows(self):
        return {entry.record.id: entry.record for entry in queries.history(self.ledger)}

    @property
    def events(self):
        return list(queries.events(self.ledger).values())

    def _ended_are_silent(self, instances):
        """Unless a test gives its own probes, a host is as dead as its provider says, or once said."""
        ended = [each for each in instances or () if each.state.ended]
        ended += [row for row in self.ledger.view().backing.values() if not row.alive]
        return probed(self, False, *(each.node for each in ended if each.node))

    def _rows(self):
        return self.ledger.view(self._listed)
