"""Ledgers that are old, lost, damaged or from a later release, and instances that are not ours."""

import uuid
from dataclasses import replace

import pytest

from nodetender.controller import deciding
from nodetender.model.instances import InstanceState, Offering, Refusal, installation_of, new_token
from nodetender.model.jobs import Interruptions, Phase
from nodetender.model.members import Member, MembershipView
from nodetender.model.nodes import Power
from nodetender.model.ports import ProviderError
from nodetender.model.records import Launch, Memo, Outcome, Repair
from nodetender.model.state import NODE_REPAIR, Topic, encode
from nodetender.rules.launches import record_answer
from tests.rules.builders import (
    INSTALLATION,
    NOW,
    POOL,
    Table,
    address_of,
    instance,
    job,
    node,
    probed,
    record,
)
from tests.rules.ward import DIRTY, Ward

BUSY = [node(busy=True)], [job("1", "sp-1")]
OFF = [node(power=Power.OFF)]
RELEASED = [node(power=Power.POWERING_DOWN)]
OLD = record(id="i-old", address="192.0.2.200")
ANOTHERS = new_token("ffffffffffff", 7)


def for_a_day(table, *cluster, **facts):
    return [action for _ in range(24) for action in table.look(*cluster, later=3600, **facts)]


def test_a_token_is_a_uuid_that_names_its_installation_and_an_older_token_names_none():
    token = new_token(INSTALLATION, 2**128 - 1)
    assert (str(uuid.UUID(token)), installation_of(token)) == (token, INSTALLATION)
    assert new_token(INSTALLATION, 1) != new_token(INSTALLATION, 2)
    assert {installation_of(each) for each in ("0b9c1d1e-5f0a-4c1b-9a55-3c2f6a7d8e90", "tok", None)} == {None}


@pytest.mark.parametrize(
    "old", [OLD, replace(OLD, address=address_of("sp-1"))], ids=["own address", "reused"]
)
@pytest.mark.parametrize("listed", [[], [instance(id="i-old", state=InstanceState.TERMINATED, address=None)]])
def test_with_an_old_ledger_the_instance_that_runs_the_node_now_is_adopted(old, listed):
    table = Table(POOL, old)
    assert for_a_day(table, *BUSY, [*listed, instance()]) == []
    assert table.ledger.view().backing["sp-1"].id == "i-sp-1"
    assert not table.rows["i-old"].open


def test_with_an_old_ledger_a_booting_instance_is_adopted_and_not_launched_again():
    table, ended = Table(POOL, OLD), instance(id="i-old", state=InstanceState.TERMINATED, address=None)
    booting = [node(power=Power.POWERING_UP, address=address_of("sp-1"))]
    assert table.look(booting, [], [ended, instance()]) == table.look(booting, [], [instance()]) == []
    assert table.ledger.view().backing["sp-1"].id == "i-sp-1"


@pytest.mark.parametrize("listing", [[instance()], [instance(state=InstanceState.TERMINATED)]])
@pytest.mark.parametrize("row", [OLD, record()])
def test_a_working_node_keeps_its_exports_whatever_the_ledger_or_a_listing_says(row, listing):
    table, listed = Table(f"{POOL}[hosts]\n", row), frozenset({Member("sp-1", address_of("sp-1"))})
    files = MembershipView(listed, listed, consistent=True)
    assert table.look(*BUSY, listing, membership=files, probes=probed(table, True, "sp-1")) == []


@pytest.mark.parametrize("listing", [None, [], [instance(), instance(id="i-old", address=OLD.address)]])
def test_an_old_ledger_does_not_give_a_busy_node_another_address(listing):
    table = Table(POOL, OLD)
    providers = {"providers": {}} if listing is None else {}
    assert table.look(*BUSY, listing, probes=probed(table, True, "sp-1"), **providers) == []


def test_a_closed_row_is_not_overwritten_while_its_launch_is_still_open():
    launch = Launch(
        "tok", "site", "sp", ("sp-1", "sp-2"), Offering(), {}, NOW - 20, NOW - 20, NOW - 10, "unknown"
    )
    table, made, released = Table(POOL, launch), instance(token="tok"), [node(power=Power.POWERING_DOWN)]
    for nodes in ([node(power=Power.POWERING_UP)], [node()], released):
        table.look(nodes, [], [made])
    gone = [replace(made, state=InstanceState.TERMINATED, address=None)]
    table.look(released, [], gone)
    closed = table.rows["i-sp-1"]
    table.look(released, [], gone)
    assert table.rows["i-sp-1"] == closed
    assert (closed.open, closed.end_reason) == (False, "the scheduler powered its node down")


def test_an_instance_that_lives_on_after_its_confirmed_end_is_terminated_once_it_answers():
    table = Table(POOL, record())
    table.look(RELEASED, [], [instance(state=InstanceState.TERMINATED, reason="preempted")])
    assert table.look(RELEASED, [], [instance()], probes=probed(table, False, "sp-1")) == []  # it is stale
    assert table.rows["i-sp-1"].end_reason == "preempted"
    assert table.look(RELEASED, [], [instance()], probes=probed(table, True, "sp-1")) == [
        ("terminate", "i-sp-1")
    ]


def test_one_that_never_answers_is_terminated_once_no_listing_could_be_that_stale():
    table = Table(POOL, record())
    table.look(OFF, [], [instance(state=InstanceState.TERMINATED)])
    assert table.look(RELEASED, [], [instance()], later=301) == [("terminate", "i-sp-1")]


@pytest.mark.parametrize("ended_at", [-62135596800.0, 253402300799.0])
def test_an_absurd_time_of_end_is_replaced_by_when_it_was_seen(ended_at):
    table = Table(POOL, record())
    table.look(OFF, [], [instance(state=InstanceState.TERMINATED, ended_at=ended_at)])
    assert table.rows["i-sp-1"].ended_at == table.now


@pytest.mark.parametrize(
    ("first", "still_open"), [(Outcome.UNKNOWN, True), (None, True), (Refusal.THROTTLED, False)]
)
def test_the_refusal_of_a_repeat_does_not_settle_a_launch_that_got_no_answer(first, still_open):
    launch = Launch("tok", "site", "sp", ("sp-1",), Offering(), {}, NOW - 20, NOW - 1, outcome=first)
    table = Table(POOL, launch)
    table.ledger.write(record_answer(table.snapshot(), launch, ProviderError("none", Refusal.CAPACITY)))
    assert bool(table.ledger.view().launches) is still_open


def test_another_installations_instances_are_reported_and_never_reaped():
    table, crowd = Table(), [instance(f"sp-{n}", token=ANOTHERS) for n in range(1, 21)]
    assert for_a_day(table, [node(each.node, Power.OFF) for each in crowd], [], crowd) == []
    assert table.reports["other-installation"].needs_person
    assert table.rows == {}


def test_they_are_adopted_neither_for_a_booting_node_nor_for_one_whose_address_they_have_taken():
    table = Table(POOL, record(id="i-ours"))
    listing = [instance(token=ANOTHERS), instance("sp-2", token=ANOTHERS)]
    ended = instance(id="i-ours", state=InstanceState.TERMINATED)
    nodes = [*BUSY[0], node("sp-2", Power.POWERING_UP)]
    assert table.look(nodes, BUSY[1], [*listing, ended]) == [("launch", "sp-2")]
    assert list(table.rows) == ["i-ours"]


@pytest.mark.parametrize("token", [None, "0b9c1d1e-5f0a-4c1b-9a55-3c2f6a7d8e90", new_token(INSTALLATION, 1)])
def test_an_orphan_with_our_id_or_none_is_ours(token):
    assert set(for_a_day(Table(), OFF, [], [instance(token=token)])) == {("terminate", "i-sp-1")}


def test_instances_with_no_id_whose_pool_and_nodes_are_strange_to_us_are_only_reported():
    table, crowd = Table(), [instance(f"prod-{n}", pool="prod") for n in range(1, 21)]
    assert for_a_day(table, OFF, [], crowd) == []
    assert table.reports["unexplained"].needs_person


def test_with_the_id_lost_too_a_busy_instance_is_adopted_and_later_retired():
    table, ours_before = Table(), [instance(token=ANOTHERS)]
    assert for_a_day(table, *BUSY, ours_before) == []
    assert table.reports == {}
    assert table.look([node(power=Power.POWERING_DOWN)], [], ours_before) == [("terminate", "i-sp-1")]


def test_stored_state_with_keys_of_a_later_release_loads():
    ward = Ward('reboot_nodes = "n1"', "", Memo("interruptions", "7", NOW, data={"count": 1, "later": 1}))
    ward.jobs = [job("7", phase=Phase.PENDING)]
    ward.drain("n1", health=DIRTY)
    ward.wait(10)
    row = ward.table.ledger.view().repairs_of(NODE_REPAIR)["n1"]
    ward.table.ledger.write([replace(row, data={**row.data, "later": 1})])
    assert ("reboot", "n1") in ward.wait(70)
    assert ward.alarms == []


def test_a_damaged_row_costs_its_own_job_alone():
    sound = Repair("restart", "2", "requeue", NOW, NOW, {"node": None, "restarts": {"2": 0}, "alone": True})
    table = Table("", Repair("restart", "1", "requeue", NOW, NOW, {}), sound)
    waiting = [job(id, phase=Phase.PENDING, restarts=1, in_requeue_delay=True) for id in "12"]
    assert table.look([], waiting) == [("restart", "2")]
    assert (table.reports["rule-failed"].target.name, table.reports["rule-failed"].needs_person) == (
        "1",
        True,
    )


@pytest.mark.parametrize("kind", ["RULES", "SYNC_RULES"])
def test_a_rule_that_raises_is_reported_and_the_others_go_on(kind, monkeypatch):
    def faulty(snapshot, settings):
        raise ZeroDivisionError("oops")

    monkeypatch.setattr(deciding, kind, (faulty, *getattr(deciding, kind)))
    table = Table()
    assert table.look([node(power=Power.POWERING_UP)]) == [("launch", "sp-1")]
    assert "ZeroDivisionError: oops" in table.reports["rule-failed"].why


def test_a_job_that_is_unreadable_for_a_while_keeps_its_one_run():
    table = Table(POOL, record())
    for seen in (
        job("1", "sp-1", restarts=2),
        job("1", "sp-1", phase=Phase.UNKNOWN),
        job("1", "sp-1", restarts=2),
    ):
        table.look(BUSY[0], [seen], [instance()])
    assert [(run.restarts, run.ended_at) for run in table.ledger.view().runs["site", "i-sp-1"]] == [(2, None)]


@pytest.mark.parametrize("jobs", [[], [job("1", phase=Phase.PENDING)]])
def test_a_damaged_memo_of_a_fall_back_is_dropped_and_stops_no_rule(jobs):
    table = Table(POOL, Memo(Topic.FALLBACK, "1", NOW))
    table.look([], jobs)
    assert "rule-failed" not in table.reports
    assert not table.ledger.view().memos.get(Topic.FALLBACK)


def test_a_damaged_memo_of_one_fall_back_holds_up_no_other():
    table = Table('[jobs]\nfallback = { "sp" = "od" }', Memo(Topic.FALLBACK, "1", NOW))
    facts = {"phase": Phase.PENDING, "restarts": 2, "interruptions": Interruptions(2, 1)}
    assert ("fallback", "2") in table.look([], [job(id, **facts) for id in "12"])


@pytest.mark.parametrize("data", [{}, encode(record(id="i-lost")) | {"state": "of a later release"}])
def test_a_damaged_memo_of_an_unwatched_instance_stops_no_rule(data):
    memos = [Memo(Topic.UNWATCHED, name, NOW, data=data) for name in ("i-lost", "i-sp-1")]
    table = Table(POOL, *memos)
    table.look(*BUSY, [instance()])
    assert "rule-failed" not in table.reports
    assert (table.reports["unwatched"].target.name, table.rows["i-sp-1"].backs_node) == ("i-lost", True)
