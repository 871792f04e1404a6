"""Jobs that are starting or ending on a node that is gone."""

from dataclasses import replace

import pytest

from nodetender.controller.guard import RefusalReason
from nodetender.model.jobs import Phase
from nodetender.model.nodes import DrainedBy, DrainReason, Power, Purpose
from tests.rules.builders import POOL, Table, instance, job, node, ours, probed, record, theirs

DEAD = node("n-1", reachable=False, busy=True)
ENDING = job("1", "n-1", phase=Phase.COMPLETING)
STARTING = job("1", "n-1", phase=Phase.CONFIGURING)


def after_a_while(table, *cluster, **facts):
    """The calls that clear jobs once the cluster has been like this for ten minutes."""
    table.look(*cluster, **facts)
    table.now += 595
    table.look(*cluster, probes=probed(table, False, *(each.name for each in cluster[0])), **facts)
    return [action.call for action in table.decided.verdict.allowed if action.name == "clear-jobs"]


@pytest.mark.parametrize(
    ("gone", "stuck"),
    [
        (DEAD, ENDING),
        (DEAD, STARTING),
        (node("n-1", Power.OFF), ENDING),
        (node("n-1", Power.POWERING_DOWN), STARTING),
    ],
)
def test_the_node_is_given_up_after_a_wait(gone, stuck):
    table = Table("")
    assert table.look([gone], [stuck]) == table.look([gone], [stuck], later=200) == []
    table.now += 95
    assert table.look([gone], [stuck], probes=probed(table, False, "n-1")) == [("clear-jobs", "n-1")]


@pytest.mark.parametrize(
    ("seen", "jobs"),
    [
        (node("n-1", busy=True), [ENDING]),
        (replace(DEAD, understood=False), [ENDING]),
        (replace(DEAD, in_maintenance=True), [ENDING]),
        (replace(DEAD, rebooting=True), [STARTING]),
        (replace(DEAD, power=Power.POWERING_UP), [STARTING]),
        (replace(DEAD, power=Power.OFF), [STARTING]),
        (DEAD, [ENDING, job("2", "n-1")]),
        (DEAD, [ENDING, job("2", "n-1", phase=Phase.UNKNOWN)]),
    ],
    ids=["alive", "unknown", "maintenance", "reboot", "booting", "due to boot", "runs a job", "unknown job"],
)
def test_other_nodes_are_left_alone(seen, jobs):
    assert after_a_while(Table(""), [seen], jobs) == []


def test_nothing_is_concluded_until_the_scheduler_has_had_time_to_hear_from_its_nodes():
    table = Table("")
    assert after_a_while(table, [DEAD], [ENDING], scheduler_back_at=table.now + 590) == []


def test_a_node_whose_instance_runs_is_not_gone():
    cluster = [node(reachable=False, busy=True)], [replace(ENDING, nodes=("sp-1",))], [instance()]
    assert after_a_while(Table(POOL, record()), *cluster) == []


def test_many_silent_nodes_at_once_trip_the_breaker():
    table, names = Table(""), [f"n-{n}" for n in range(10)]
    jobs = [job(name, name, phase=Phase.COMPLETING) for name in names]
    assert after_a_while(table, [replace(DEAD, name=name) for name in names], jobs) == []
    assert "breaker" in table.reports


def test_a_persons_reason_is_kept_and_their_node_is_not_returned():
    table = Table("")
    [call] = after_a_while(table, [replace(DEAD, drain=theirs())], [ENDING])
    assert call.reason == "bad DIMM"
    assert table.look([node("n-1", down=True, drain=theirs())]) == []


def test_a_node_that_we_closed_returns_once_it_is_powered_down_and_not_while_it_is_silent():
    table = Table("")
    [call] = after_a_while(table, [DEAD], [ENDING])
    closed = node("n-1", down=True, drain=DrainReason(DrainedBy.US, call.reason, purpose=Purpose.LOST))
    assert table.look([replace(closed, reachable=False)]) == []
    assert table.look([replace(closed, power=Power.OFF)]) == [("return", "n-1")]


def test_a_requeued_job_is_not_put_at_risk_where_the_cure_is_forbidden():
    table = Table('[repairs]\ncancel_and_requeue = "off"')
    assert after_a_while(table, [DEAD], [replace(ENDING, restarts=1)]) == []
    assert table.reports["stuck-jobs"].needs_person


def test_silence_alone_does_not_free_a_requeued_job_to_run_a_second_time():
    table = Table("")
    assert after_a_while(table, [DEAD], [replace(ENDING, restarts=1)]) == []
    assert table.refusals == {RefusalReason.UNSAFE}


FORCED_OFF = node(
    "n-1",
    elastic=True,
    leaving=True,
    busy=True,
    completing=True,
    allocated_cpus=0,
    erased_drain=theirs("unhealthy"),
)


def test_a_node_that_its_provisioner_has_forced_off_is_cleared_at_once_under_their_reason():
    table = Table("")
    table.look([node("n-1", elastic=True, busy=True)], [replace(ENDING, phase=Phase.RUNNING)], later=0)
    table.look([FORCED_OFF], [replace(ENDING, restarts=1)], probes=probed(table, False, "n-1"))
    assert [call.reason for call in table.calls] == ["unhealthy"]
    assert [event.action for event in table.events] == ["interrupted"]


@pytest.mark.parametrize(
    ("seen", "jobs", "answers"),
    [
        (FORCED_OFF, [ENDING], True),
        (replace(FORCED_OFF, elastic=False), [ENDING], False),
        (replace(FORCED_OFF, leaving=False), [ENDING], False),
        (replace(FORCED_OFF, drain=ours(Purpose.RETIRING)), [ENDING], False),
        (replace(FORCED_OFF, allocated_cpus=None), [ENDING, job("2", "n-1")], False),
    ],
    ids=["it answers", "a server", "not forced off", "our own retirement", "a job runs"],
)
def test_no_other_node_is_cleared_so_soon(seen, jobs, answers):
    table = Table("")
    assert table.look([seen], jobs, probes=probed(table, answers, "n-1")) == []
