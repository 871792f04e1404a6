"""The step that the agent, `evacuate` and the controller share."""

from dataclasses import replace

import pytest

from nodetender.evacuation.evicting import Knowledge
from nodetender.evacuation.step import next_step
from nodetender.model.evacuations import Evacuation, Eviction, JobSignal, Occasion, Progress
from nodetender.model.jobs import Claim, Holder, Interruptions, Phase
from nodetender.model.nodes import Power, Purpose
from nodetender.model.snapshot import SchedulerView
from tests.rules.builders import NOW, job, node, ours, theirs

NOTICE = Evacuation("sp-1", Occasion.PREEMPTION, "it is going", NOW + 120)
CLOSED = node(closure=ours(Purpose.EVACUATING))
CLAIMED = Eviction(Progress.CLAIMED, "sp-1", Occasion.PREEMPTION, 0, int(NOW), int(NOW) + 120, 0, 1)
WARNED = replace(CLAIMED, progress=Progress.WARNED)
RUNNING = job("1", "sp-1")
DEPENDENT = job("2", phase=Phase.PENDING, depends_on=("1",))
HELD = replace(DEPENDENT, held=True, holder=Holder.US, claims=(Claim("sp-1", NOW + 240),))
REQUEUED = job("1", phase=Phase.PENDING, restarts=1, in_requeue_delay=True, submitted_at=NOW)
USR1 = JobSignal("USR1", script_only=True)


def moves(*jobs, eviction=None, on=CLOSED, after=0, evacuation=NOTICE, signal=USR1, **facts):
    facts = {"keeps_evictions": True, "evictions": {"1": eviction} if eviction else {}, **facts}
    view = SchedulerView("hpc", {on.name: on}, {each.id: each for each in jobs}, **facts)
    step = next_step(evacuation, view, Knowledge({"1": signal}, restart_after=2), NOW + after)
    return [move.name for move in step.moves]


def test_the_node_is_closed_before_any_job_is_touched():
    assert moves(RUNNING, DEPENDENT, on=node()) == ["close"]


@pytest.mark.parametrize(
    "facts",
    [
        {"power": Power.WANTED},
        {"power": Power.RELEASED},
        {"understood": False},
        {"closure": theirs(), "reachable": False},
    ],
)
def test_a_node_that_is_not_up_or_does_not_answer_is_left_alone_with_its_jobs(facts):
    assert moves(RUNNING, on=node(**facts), signal=None) == []


def test_dependents_are_held_before_the_signal():
    assert moves(RUNNING, DEPENDENT) == ["claim", "hold"]
    assert moves(RUNNING, DEPENDENT, eviction=CLAIMED) == ["hold"]
    assert moves(RUNNING, HELD, eviction=CLAIMED) == ["warn"]


def test_a_hold_that_keeps_failing_does_not_cost_the_job_its_signal():
    assert moves(RUNNING, DEPENDENT, eviction=CLAIMED, after=5) == ["warn", "hold"]


def test_a_job_without_a_signal_is_requeued_at_once_and_nothing_is_held():
    assert moves(RUNNING, DEPENDENT, signal=None) == ["claim"]
    assert moves(RUNNING, DEPENDENT, signal=None, eviction=CLAIMED) == ["requeue"]


@pytest.mark.parametrize(("ended", "expected"), [(500, []), (630, ["requeue"]), (900, [])])
def test_an_end_long_after_the_deadline_is_real_unless_the_scheduler_has_only_just_come_back(ended, expected):
    job_over = job("1", "sp-1", phase=Phase.ENDED, ended_at=NOW + ended)
    found = moves(job_over, eviction=WARNED, on=node(closure=theirs()), after=900, started_at=NOW + 600)
    assert found == expected


def test_a_warned_job_has_the_time_there_is():
    assert moves(RUNNING, HELD, eviction=WARNED, after=107) == []
    assert moves(RUNNING, HELD, eviction=WARNED, after=108) == ["requeue"]


@pytest.mark.parametrize(
    ("eviction", "facts"),
    [
        (CLAIMED, {}),
        (WARNED, {"cancelled": True}),
        (WARNED, {"requeueable": False}),
        (WARNED, {"restarts": 1}),
        (WARNED, {"ended_at": NOW + 3600}),
    ],
)
def test_a_job_that_did_not_end_on_our_signal_stays_ended(eviction, facts):
    ended = replace(job("1", "sp-1", phase=Phase.ENDED, ended_at=NOW + 1), **facts)
    assert moves(ended, HELD, eviction=eviction, after=2) == ["release"]


def test_dependents_stay_held_while_the_node_of_a_warned_job_is_not_heard():
    unheard = replace(CLOSED, reachable=False)
    assert moves(RUNNING, HELD, eviction=WARNED, on=unheard, after=30) == []
    assert moves(RUNNING, HELD, eviction=WARNED, on=unheard, after=300) == ["release"]


def test_dependents_stay_held_until_a_job_that_exited_is_requeued():
    assert moves(job("1", "sp-1", phase=Phase.COMPLETING), HELD, eviction=WARNED) == []
    assert moves(job("1", "sp-1", phase=Phase.ENDED, ended_at=NOW), HELD, eviction=WARNED) == ["requeue"]
    assert moves(REQUEUED, HELD, eviction=WARNED) == ["note", "release"]


def test_the_requeue_delay_is_skipped_but_not_an_owners_deferral_or_hold():
    noted = replace(REQUEUED, interruptions=Interruptions(1, 0))
    assert moves(noted, eviction=WARNED, after=1) == []
    assert moves(noted, eviction=WARNED, after=2) == ["restart"]
    assert moves(replace(noted, in_requeue_delay=False), eviction=WARNED, after=2) == []
    assert moves(replace(noted, held=True), eviction=WARNED, after=2) == []


def test_the_next_run_on_another_node_is_left_alone():
    assert moves(job("1", "sp-2", restarts=1), eviction=WARNED, after=110) == []


def test_of_two_nodes_the_one_with_the_much_nearer_deadline_drives():
    wide, elsewhere = job("1", "sp-1", "sp-2"), replace(WARNED, node="sp-2", width=2)
    assert moves(wide, eviction=elsewhere, after=110) == []
    assert moves(wide, eviction=elsewhere, evacuation=replace(NOTICE, deadline=NOW + 30)) == ["claim"]


def test_a_withdrawn_notice_sees_only_warned_jobs_through():
    off = replace(NOTICE, called_off=True)
    assert moves(RUNNING, evacuation=off) == []
    assert moves(RUNNING, HELD, eviction=CLAIMED, evacuation=off) == ["unclaim", "release"]
    assert moves(RUNNING, eviction=WARNED, evacuation=off, after=110) == ["requeue"]


def test_a_job_that_cannot_be_requeued_runs_for_as_long_as_it_can():
    once = replace(RUNNING, requeueable=False)
    assert moves(once, eviction=CLAIMED, signal=None, after=89) == []
    assert moves(once, eviction=CLAIMED, signal=None, after=90) == ["dismiss"]
    assert moves(once, evacuation=replace(NOTICE, occasion=Occasion.REBALANCE)) == []


def test_a_cloud_node_is_given_up_last_and_only_if_its_machine_will_go():
    cloud = replace(CLOSED, elastic=True)
    assert moves(RUNNING, eviction=WARNED, on=cloud) == []
    assert moves(on=cloud) == ["retire"]
    assert moves(on=cloud, evacuation=replace(NOTICE, survives=True)) == []
    assert moves(on=replace(cloud, closure=theirs())) == []
    assert moves() == []


def test_a_node_goes_down_at_the_last_moment_only_for_jobs_that_are_all_ending():
    ending = job("1", "sp-1", phase=Phase.COMPLETING)
    assert moves(ending, after=117) == []
    assert moves(ending, after=118) == ["down"]
    assert moves(ending, after=118, evacuation=replace(NOTICE, occasion=Occasion.MAINTENANCE)) == []
    assert "down" not in moves(ending, job("3", "sp-1", requeueable=False), after=118)


def test_a_scheduler_that_keeps_no_evictions_only_requeues():
    assert moves(RUNNING, keeps_evictions=False) == ["requeue"]
