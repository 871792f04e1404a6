"""The controller's part in an evacuation."""

from dataclasses import replace

import pytest

from nodetender.model.decisions import Probe
from nodetender.model.evacuations import Eviction, Occasion, Progress
from nodetender.model.instances import InstanceState
from nodetender.model.jobs import Claim, Holder, Phase
from nodetender.model.nodes import Power, Purpose
from nodetender.model.reports import NodeReport, NoticeReport
from nodetender.model.snapshot import ProbeResult
from tests.rules.builders import NOW, POOL, Table, address_of, instance, job, node, ours, record, theirs

DEADLINE = int(NOW) + 120
WARNED = Eviction(Progress.WARNED, "sp-1", Occasion.PREEMPTION, 0, int(NOW), DEADLINE, int(NOW) - 100, 1)
RUNNING = job("1", "sp-1")
EXITED = job("1", "sp-1", phase=Phase.ENDED, ended_at=NOW + 1)
SPARE = node("sp-2", Power.OFF)


def noticed(name="sp-1", *, survives=False, **facts):
    report = NodeReport("boot", NOW - 10, NoticeReport("preemption", DEADLINE, survives))
    usual = {"drain": ours(Purpose.EVACUATING, "preemption: it is going"), "booted_at": NOW - 900}
    return node(name, **{**usual, "report": report, **facts})


def look(table, nodes, *jobs, eviction=WARNED, answers=None, later=5):
    view, jobs = (
        {"keeps_evictions": True},
        [replace(j, eviction=eviction) if j.id == "1" else j for j in jobs],
    )
    probe = Probe(address_of(nodes[0].name), 6818)
    probes = {} if answers is None else {probe: ProbeResult(table.now + later, answers)}
    instances = [
        instance(each.name) for each in nodes if each.power is Power.ON and each.name.startswith("sp")
    ]
    return table.look(nodes, jobs, instances, view=view, probes=probes, later=later)


@pytest.fixture
def table():
    return Table(POOL, record())


def test_one_replacement_is_powered_up_while_the_job_saves(table):
    nodes = [noticed(busy=True), SPARE, node("sp-3", Power.OFF)]
    assert look(table, nodes, RUNNING) == [("power-up", "sp-2")]
    assert look(table, nodes, RUNNING) == []


def test_none_is_powered_up_when_a_node_is_free_or_the_job_will_not_run_again():
    nodes = [noticed(busy=True), SPARE]
    assert look(Table(POOL, record(), record("sp-3")), [*nodes, node("sp-3")], RUNNING) == []
    assert look(Table(POOL, record()), nodes, replace(RUNNING, requeueable=False)) == []


def test_none_is_powered_up_beyond_the_cap():
    taken = look(Table(POOL + "max_instances = 1", record()), [noticed(busy=True), SPARE], RUNNING)
    assert ("power-up", "sp-2") not in taken


def test_a_requeued_job_is_recorded_once_and_restarted(table):
    requeued = job("1", phase=Phase.PENDING, restarts=1, in_requeue_delay=True, submitted_at=NOW + 2)
    taken = [action for _ in range(3) for action in look(table, [noticed(survives=True)], requeued)]
    assert ("restart", "1") in taken
    (event,) = (event for event in table.events if event.action == "interrupted")
    assert (event.instance, event.facts["lost_seconds"], event.facts["nodes"]) == ("i-sp-1", 102, 1)


def test_the_instance_is_retired_with_the_notice_as_its_reason(table):
    assert look(table, [noticed()]) == [("terminate", "i-sp-1")]
    assert table.rows["i-sp-1"].end_reason == "evacuating: preemption: it is going"


@pytest.mark.parametrize(
    ("evacuated", "jobs"),
    [
        (noticed(busy=True, completing=True), [job("1", "sp-1", phase=Phase.COMPLETING, restarts=1)]),
        (noticed(), [EXITED]),
        (noticed(survives=True), []),
        (noticed(report=None), []),
        (noticed(drain=ours(Purpose.BY_HAND)), []),
        (noticed(drain=ours(Purpose.NOTICE), survives=True), []),
        (noticed(drain=ours(Purpose.NOTICE), busy=True), [job("2", "sp-1")]),
        (noticed(drain=theirs()), []),
    ],
)
def test_before_the_deadline_nothing_else_is_terminated_or_taken_over(table, evacuated, jobs):
    assert look(table, [evacuated], *jobs) == []


@pytest.mark.parametrize(("survives", "trouble"), [(False, None), (True, "EC2 has scheduled system-reboot")])
def test_a_node_that_is_idle_ahead_of_a_scheduled_event_is_replaced_and_does_not_wait_for_the_date(
    table, survives, trouble
):
    drained = noticed(drain=ours(Purpose.NOTICE), survives=survives)
    assert table.look([drained], [], [instance(trouble=trouble)]) == [("terminate", "i-sp-1")]
    assert (
        Table(POOL + "keep_stopped = true", record()).look([drained], [], [instance(trouble=trouble)]) == []
    )


@pytest.mark.parametrize("facts", [{"understood": False}, {"drain": theirs()}, {"in_maintenance": True}])
def test_it_is_not_replaced_in_an_unknown_state_or_in_a_persons_hands(table, facts):
    drained = noticed(**{"drain": ours(Purpose.NOTICE), **facts})
    assert table.look([drained], [], [instance(trouble="EC2 has scheduled instance-stop")]) == []


@pytest.mark.parametrize("listing", [None, [instance(state=InstanceState.UNKNOWN)]])
def test_nor_while_its_instance_is_unknown(table, listing):
    assert table.look([noticed(drain=ours(Purpose.NOTICE))], [], listing) == []


def test_after_the_deadline_a_job_that_exited_on_its_signal_is_requeued(table):
    assert look(table, [noticed()], EXITED, later=125) == [("requeue", "1")]


def test_on_a_node_in_an_unknown_state_only_a_job_that_has_ended_is_requeued(table):
    assert look(table, [noticed(understood=False)], RUNNING, answers=True, later=125) == []
    assert look(table, [noticed(understood=False)], EXITED) == [("requeue", "1")]


@pytest.mark.parametrize(("answers", "taken"), [(None, []), (False, []), (True, [("requeue", "1")])])
@pytest.mark.parametrize("eviction", [WARNED, None])
def test_a_running_job_is_requeued_only_from_a_node_that_answers(table, eviction, answers, taken):
    assert look(table, [noticed(busy=True)], RUNNING, eviction=eviction, answers=answers, later=125) == taken


@pytest.mark.parametrize("facts", [{"drain": None}, {"booted_at": NOW + 122, "drain": theirs()}])
def test_an_old_notice_moves_no_job_from_a_node_that_was_resumed_or_has_booted_again(table, facts):
    assert look(table, [noticed(busy=True, **facts)], RUNNING, eviction=None, answers=True, later=125) == []


@pytest.mark.parametrize(
    ("facts", "later"),
    [({}, 30 * 86400), ({"started_at": DEADLINE + 2}, 125), ({"time_limit_at": DEADLINE - 5}, 125)],
    ids=["long ago", "started since", "at its time limit"],
)
def test_a_notice_does_not_turn_a_persons_drain_into_a_requeue(table, facts, later):
    drained, running = noticed(busy=True, drain=theirs()), replace(RUNNING, **facts)
    assert look(table, [drained], running, eviction=None, answers=True, later=later) == []


def test_a_notice_from_long_ago_sets_no_node_down():
    cluster = [noticed("n-1", busy=True, drain=theirs())], job("1", "n-1")
    assert look(Table(""), *cluster, eviction=None, answers=False, later=30 * 86400) == []


@pytest.mark.parametrize("mode", ["act", "report", "off"])
@pytest.mark.parametrize(("until", "taken"), [(NOW + 1, [("release", "2")]), (NOW + 999, [])])
def test_an_earlier_agents_hold_is_released_when_it_expires_whatever_the_repairs_say(mode, until, taken):
    table = Table(f'[repairs]\nheld_jobs = "{mode}"\nevacuations = "{mode}"')
    held = job("2", phase=Phase.PENDING, held=True, holder=Holder.US, claims=(Claim("n-1", until),))
    assert look(table, [node("n-1")], held, eviction=None) == taken


@pytest.mark.parametrize(
    ("warned", "released"),
    [(RUNNING, False), (EXITED, False), (job("1", phase=Phase.PENDING, restarts=1), True)],
)
def test_dependents_stay_held_until_a_job_that_had_no_gate_is_requeued(table, warned, released):
    held = job("2", phase=Phase.PENDING, held=True, holder=Holder.US, claims=(Claim("sp-1", NOW + 999),))
    assert (("release", "2") in look(table, [noticed(survives=True)], warned, held, later=125)) is released


@pytest.mark.parametrize(("facts", "interrupted"), [({"exit_code": 0}, False), ({"cancelled": True}, True)])
def test_a_warned_job_that_really_finished_was_not_interrupted(table, facts, interrupted):
    look(table, [noticed(survives=True)], replace(RUNNING, requeueable=False))
    look(table, [noticed(survives=True)], replace(EXITED, requeueable=False, **facts))
    assert any(event.action == "interrupted" for event in table.events) is interrupted


def test_a_silent_node_outside_the_pools_is_set_down_only_after_its_deadline_and_keeps_its_reason():
    table, cluster = Table(""), ([noticed("n-1", busy=True, drain=theirs())], job("1", "n-1"))
    assert look(table, *cluster, eviction=None, answers=False) == []
    assert look(table, *cluster, eviction=None, answers=False, later=125) == [("down", "n-1")]
    assert table.calls[0].reason == "bad DIMM"


@pytest.mark.parametrize("facts", [{"power": Power.OFF}, {"booted_at": NOW + 122, "down": True}])
def test_our_drain_does_not_outlive_the_machine(facts):
    assert look(Table(""), [noticed("n-1", **facts)], later=125) == [("reopen", "n-1")]


@pytest.mark.parametrize(
    ("facts", "later"),
    [
        ({}, 125),
        ({"booted_at": NOW + 1}, 5),
        ({"booted_at": NOW + 122, "reachable": False}, 125),
        ({"booted_at": NOW + 122, "drain": ours(Purpose.BY_HAND)}, 125),
        ({"power": Power.OFF, "drain": theirs()}, 125),
    ],
)
def test_other_drains_stay(facts, later):
    assert look(Table(""), [noticed("n-1", **facts)], later=later) == []
