"""Each safety rule, and a way to take it out of nodetender."""

from dataclasses import dataclass, field, replace

from nodetender.controller import deciding, door, event_log, guard, poller
from nodetender.model.jobs import Interruptions, Phase, Stall
from nodetender.model.nodes import Node, Power, Purpose
from nodetender.model.records import Launch
from nodetender.model.snapshot import LedgerView, Reading, SchedulerView
from nodetender.model.state import Topic
from nodetender.rules import (
    lost_nodes,
    machines,
    membership,
    stopped_instances,
    sync_instances,
    sync_records,
    terminations,
)
from nodetender.schedulers.slurm import job_records, jobs, marks, node_calls, nodes
from nodetender.settings.tables import PoolSettings
from nodetender_lab.cloud import Cloud
from nodetender_lab.simulation.exit_gates import SimulatedGate
from nodetender_lab.simulation.seeds.plots import Step, plot_of


@dataclass(frozen=True)
class Removal:
    holder: object
    name: str
    replacement: object
    caught_as: tuple[str, ...]
    by: tuple[str, ...]  # the happenings that bring it out soonest
    site: dict = field(default_factory=dict)
    throughout: tuple[Step, ...] = ()
    with_the_door: bool = False  # which would make up for the loss of this rule

    def plot(self, seed):
        plot = plot_of(seed, self.by, **self.site)
        return replace(plot, steps=(*self.throughout, *plot.steps))


def always(value):
    return lambda *_, **__: value


def after(holder, name, change):
    """The function as it is, with its result changed."""
    function = getattr(holder, name)
    return holder, name, lambda *arguments: change(function(*arguments), *arguments)


def each_job(**changes):
    return after(jobs, "parse_job", lambda job, *_: replace(job, **{k: v(job) for k, v in changes.items()}))


def as_empty(view, feeds):
    nothing = Reading(feeds.census.began_at, {}, complete=True)
    return view if view.census else replace(view, status=nothing, census=nothing)


def as_complete(reading, *_):
    return reading and replace(reading, complete=True)


def by_name_alone(ledger):
    return {record.node: record for record in ledger.instances.values()}


def once_idle(why, scheduler, node, record):
    return why or (node.power is Power.ON and record.up_at and scheduler.is_idle(node) and "it is idle")


def without_new_launches(self, writes, commit=event_log.EventLog.commit):
    commit(self, [w for w in writes if not isinstance(w, Launch) or w.answered_at])


UNPLUG, RECLAIM, NOTICE = "host is unplugged", "reclaim", "notice"
BAD_LISTING, ODD_LISTING = "listings fail or leave out", "listings mislead"
SLOW_READS, PARTIAL_LISTINGS = Step(30, "scheduler reads go wrong", 2, 200), Step(50, ODD_LISTING, 1, 150)
AGENTS = {"agents": True}

REMOVALS = {
    "1, a failed read is unknown": Removal(
        *after(poller._ProviderPolls, "view", as_empty),
        ("not lost", "no duplicate"),
        (BAD_LISTING, UNPLUG),
        {"census_period": 0},
    ),
    "1, a partial read is unknown": Removal(
        *after(poller._ProviderPolls, "_reading", as_complete),
        ("not lost",),
        (UNPLUG,),
        {"census_period": 0},
        (PARTIAL_LISTINGS,),
    ),
    "1, a strange state is unknown": Removal(
        nodes,
        "_BASE_STATES",
        {*nodes._BASE_STATES, "UNHEARD_OF"},
        ("unknown",),
        ("node in an unknown state", RECLAIM),
    ),
    "1, a scheduler that is just back has heard nobody": Removal(
        lost_nodes,
        "_is_silent",
        lambda _, node, *__: not node.reachable,
        ("not lost",),
        ("slurmctld is down", BAD_LISTING, ODD_LISTING),
        {"interval": 10},
        with_the_door=True,
    ),
    "2, absence alone is no loss": Removal(
        lost_nodes,
        "_is_silent",
        always(True),
        ("not lost", "live entry"),
        (BAD_LISTING, ODD_LISTING),
        with_the_door=True,
    ),
    "2, the breaker": Removal(guard, "_trip", always(None), ("breaker",), ("head node is cut off",)),
    "3, an instance is known by its id": Removal(
        LedgerView,
        "backing",
        property(by_name_alone),
        ("busy", "not lost", "live entry", "grace"),
        ("orphan",),
    ),
    "4, only our own tag": Removal(
        Cloud, "listing", lambda cloud, _: cloud.instances(None), ("tag",), ("another cluster's namesake",)
    ),
    "4, never under a job": Removal(
        SchedulerView,
        "is_idle",
        always(True),
        ("busy",),
        ("submit",),
        {"single_use": True},
        with_the_door=True,
    ),
    "4, close the node first": Removal(
        *after(terminations, "_why", once_idle), ("close first",), ("submit",), with_the_door=True
    ),
    "4, an orphan's grace": Removal(
        PoolSettings, "orphan_grace", property(always(1)), ("grace",), ("orphan",)
    ),
    "5, a launch is recorded first": Removal(
        event_log.EventLog, "commit", without_new_launches, ("recorded first",), ("submit",)
    ),
    "5, a launch is resolved, not repeated": Removal(
        LedgerView, "launching", property(always({})), ("no duplicate", "cap"), ("launch replies are lost",)
    ),
    "5, live instances are adopted": Removal(
        sync_instances,
        "_instance_of",
        always(None),
        ("leak", "stale entry"),
        ("ledger is lost",),
        {"always_on": True, "keeps_files": True},
        (Step(0, "files are read-only", 0, 200),),
    ),
    "6, a person's drain": Removal(
        Node, "drained_by_others", property(always(False)), ("person's drain",), ("person drains", RECLAIM)
    ),
    "6, a last look before changing a node": Removal(
        node_calls,
        "_is_overtaken",
        always(False),
        ("person's drain",),
        ("submit",),
        {"interval": 10, "boot_seconds": 2},
        (SLOW_READS, Step(30, "storm of reclaims"), *(Step(at, "person drains") for at in range(40, 90, 5))),
    ),
    "6, a person's hold": Removal(
        job_records, "_stall", always(Stall.LAUNCH_FAILED), ("person's hold",), ("person holds", RECLAIM)
    ),
    "6, a person's deferral": Removal(
        *each_job(in_requeue_delay=lambda job: job.phase is Phase.PENDING and not job.waits_for_nodes),
        ("person's deferral",),
        ("person defers", "storm of reclaims"),
    ),
    "6, a person's cancellation": Removal(
        *each_job(cancelled=always(False)), ("person's cancellation",), (NOTICE, "person cancels"), AGENTS
    ),
    "6, maintenance and reboots": Removal(
        guard, "_left_alone", always(None), ("left alone",), ("maintenance", "person reboots", RECLAIM)
    ),
    "7, our reasons say so": Removal(Purpose, "reason", lambda _, detail: detail, ("says so",), (RECLAIM,)),
    "7, our holds are marked": Removal(
        marks, "with_claims", lambda comment, _: comment, ("says so",), ("botched reclaim", "submit")
    ),
    "8, a budget for failed boots": Removal(
        sync_records, "_MOST_FAILED_LAUNCHES", 1000, ("budget",), ("image is broken", "submit")
    ),
    "9, an entry stays until it is known to be dead": Removal(
        membership,
        "_may_be_live",
        always(False),
        ("live entry",),
        ("ledger is lost", BAD_LISTING),
        {"keeps_files": True},
    ),
    "11, the exit gate": Removal(SimulatedGate, "close", always(None), ("unfinished",), (NOTICE,), AGENTS),
    "12, stored data may have unknown keys": Removal(
        Topic.INTERRUPTIONS,
        "_decode",
        lambda data: Interruptions(**data),
        ("rule failed",),
        (RECLAIM, "rows have unknown keys"),
    ),
    "13, the door": Removal(
        door, "check", always(door.Clearance(True)), ("not lost", "busy"), ("listings contradict",)
    ),
    "13, a person's stopped instance": Removal(
        stopped_instances, "_asks_to_keep", always(False), ("kept",), ("person keeps a stopped instance",)
    ),
    "13, another installation's instances": Removal(
        machines, "installation_of", always(None), ("installation",), ("another installation",)
    ),
    "15, the catch-all": Removal(
        deciding,
        "report_unexplained",
        always(()),
        ("silence",),
        ("submit",),
        throughout=(Step(0, "repairs are held back", 3, 800),),
    ),
}
