"""Silence means well: the catch-all."""

import pytest

from nodetender.controller.deciding import UNREADABLE, announce, decide
from nodetender.controller.event_log import EventLog
from nodetender.model.decisions import CLUSTER, Report
from nodetender.model.instances import InstanceState
from nodetender.model.jobs import Claim, Holder, Phase, Stall
from nodetender.model.nodes import Cause, Power, Purpose
from nodetender.model.records import Memo
from nodetender.model.state import Topic
from tests.rules.builders import (
    MOVED,
    NOW,
    POOL,
    Table,
    instance,
    job,
    node,
    ours,
    probed,
    record,
    schedulers,
    theirs,
)

NO_REPAIRS = (
    '[repairs]\nlaunches = "off"\npower_downs = "off"\nlost_nodes = "off"\ndrains = "off"\norphans = "off"\n'
)
PENDING = {"phase": Phase.PENDING, "held": True}


def told_after(seconds, table, *cluster):
    table.look(*cluster)
    table.now += seconds - 5
    table.look(*cluster, probes=probed(table, True, "sp-1"))
    return {r.target.name for r in table.decided.verdict.reports if r.needs_person}


@pytest.mark.parametrize(
    "seen",
    [
        node("n-1", understood=False),
        node("n-1", reachable=False),
        node("n-1", Power.OFF, reachable=False),
        node("n-1", Power.OFF, down=True, elastic=True, drain=schedulers(Cause.BOOT_TIMEOUT)),
        node("n-1", drain=schedulers(Cause.KILL_FAILED)),
        node("n-1", drain=ours(Purpose.EVACUATING)),
        node("n-1", Power.OFF, drain=ours(Purpose.PARKED)),
        node("n-1", Power.OFF, drain=ours(Purpose.STOPPED)),
        node("n-1", rebooting=True),
        node("n-1", drain=theirs("")),
        node("n-1", down=True, drain=theirs("patch : reboot timed out"), reboot_timed_out=True),
        node("sp-1"),
        node("sp-1", drain=ours(Purpose.PARKED)),
    ],
)
def test_a_node_that_neither_serves_nor_could_start_is_shown_after_the_grace(seen):
    assert told_after(60, Table(POOL + NO_REPAIRS), [seen]) == set()
    assert told_after(200, Table(POOL + NO_REPAIRS), [seen]) == {seen.name}


@pytest.mark.parametrize(
    "seen",
    [
        node("n-1"),
        node("n-1", Power.OFF),
        node("n-1", Power.POWERING_DOWN),
        node("n-1", drain=theirs(), down=True, reachable=False),
        node("n-1", in_maintenance=True, reachable=False),
        node("n-1", drain=ours(Purpose.BY_HAND)),
        node("n-1", drain=ours(Purpose.RETIRING), busy=True),
        node("n-1", rebooting=True, busy=True),
    ],
)
def test_one_that_serves_could_start_or_is_in_known_hands_is_not(seen):
    assert told_after(86400, Table(), [seen]) == set()


def test_neither_is_one_that_is_ignored():
    table = Table("", Memo(Topic.IGNORED, "n-1", NOW))
    assert told_after(86400, table, [node("n-1", reachable=False)]) == set()


def test_a_repair_that_is_only_reported_explains_nothing():
    table = Table(f'{POOL}[repairs]\nlost_nodes = "report"')
    assert told_after(200, table, [node(power=Power.OFF, drain=ours(Purpose.PARKED))]) == {"sp-1"}


@pytest.mark.parametrize(
    ("row", "seen", "listing"),
    [
        (record(), node(power=Power.OFF), [instance()]),
        (record(), node(), []),
        (record(), node(), [instance(state=InstanceState.UNKNOWN)]),
        (record(terminate_at=NOW), node(power=Power.POWERING_DOWN), [instance()]),
        (record(), node(power=Power.OFF), [instance(state=InstanceState.STOPPED)]),
        (record(backs_node=False), node(power=Power.OFF), [instance()]),
    ],
)
def test_an_instance_that_is_not_accounted_for_is_shown(row, seen, listing):
    assert "i-sp-1" in told_after(200, Table(POOL + NO_REPAIRS, row), [seen], [], listing)


@pytest.mark.parametrize(
    "seen",
    [
        job("1", phase=Phase.UNKNOWN),
        job("1", **PENDING, holder=Holder.US, claims=(Claim("n-1", NOW),)),
        job(
            "1", **PENDING, holder=Holder.SCHEDULER, stall=Stall.UNPLACEABLE, moved=MOVED, partitions=("od",)
        ),
    ],
)
def test_a_job_that_we_held_or_moved_and_that_stays_stuck_is_shown(seen):
    assert told_after(200, Table(""), [], [seen]) == {"1"}


def test_the_grace_begins_afresh_once_the_node_has_been_well():
    table, silent = Table(""), [node("n-1", reachable=False)]
    for nodes in (silent, [node("n-1")], silent, silent):
        table.look(nodes, later=100)
    assert table.reports == {}


def test_a_source_that_stays_unreadable_needs_a_person():
    table, needs = Table(""), []
    for _ in range(3):
        table.now += 100
        trouble = Report(UNREADABLE, CLUSTER, "cannot read the scheduler")
        decided = decide(
            table.snapshot(None), [trouble], table.settings, EventLog(table.ledger), table.ledger.view
        )
        table.ledger.write(announce(decided.snapshot, decided.verdict))
        needs += [report.needs_person for report in decided.verdict.reports]
    assert needs == [False, False, True]
