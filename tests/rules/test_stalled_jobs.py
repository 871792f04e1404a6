"""Jobs that the scheduler holds by itself, and our own holds."""

from dataclasses import replace

import pytest

from nodetender.controller.guard import Ground
from nodetender.model.jobs import Claim, Holder, PastRun, Phase, Stall
from nodetender.model.nodes import Cause, Closer, Closure
from nodetender.model.records import Attempt, Memo, Topic
from tests.rules.builders import NOW, Table, job, node

NODES = [node("n-1"), node("n-2")]


def pending(id="1", **facts):
    return job(id, phase=Phase.PENDING, **{"partitions": ("n",), "submitted_at": NOW - 60, **facts})


def stalled(id="1", stall=Stall.UNPLACEABLE, **facts):
    usual = {"held": True, "holder": Holder.SCHEDULER, "restarts": 1, "misfit": ""}
    return pending(id, stall=stall, **{**usual, **facts})


def held_by_us(job, key="repair", until=NOW + 900):
    return replace(job, held=True, holder=Holder.US, claims=(Claim(key, until),))


DEPENDENT = pending("2", depends_on=("1",))
CANCELLED = job("1", phase=Phase.ENDED, restarts=1, cancelled=True)


def escalated(settings=""):
    """A table on which a release has failed to cure job 1."""
    table = Table(settings)
    assert table.look(NODES, [stalled(), DEPENDENT]) == [("release", "1")]
    assert table.look(NODES, [stalled(), DEPENDENT]) == [("prepare-requeue", "1")]
    return table


def test_a_release_that_works_is_all_that_is_done():
    table = Table("")
    assert table.look(NODES, [stalled(), DEPENDENT]) == [("release", "1")]
    assert table.look(NODES, [pending(restarts=1), DEPENDENT]) == []
    assert table.look(NODES, [job("1", "n-1", restarts=1), DEPENDENT]) == []
    assert [event.action for event in table.events] == ["cured"]
    assert not table.ledger.view().repairs


def test_a_job_that_stalls_again_is_resubmitted_between_holding_and_releasing_its_dependents():
    table = escalated()
    assert table.look(NODES, [stalled(), DEPENDENT]) == [("hold", "2")]
    assert table.look(NODES, [stalled(), held_by_us(DEPENDENT)]) == [("cancel-and-requeue", "1")]
    requeued = pending(restarts=2, in_requeue_delay=True)
    assert table.look(NODES, [requeued, held_by_us(DEPENDENT)]) == [("release", "2"), ("restart", "1")]


def test_a_job_that_its_owner_has_deferred_is_not_resubmitted_before_that_time():
    table = escalated()
    for _ in range(3):
        assert table.look(NODES, [stalled(not_before=NOW + 3600)]) == []
    assert table.look(NODES, [stalled()], later=3600) == [("prepare-requeue", "1")]


def test_a_quiet_spell_after_a_release_is_not_taken_for_a_cure():
    table = Table("")
    table.look(NODES, [stalled()])
    table.look(NODES, [pending(restarts=1)], later=300)
    assert table.look(NODES, [stalled()]) == [("prepare-requeue", "1")]
    assert "cured" not in [event.action for event in table.events]


def test_a_dependent_that_its_owner_holds_is_left_as_it_is():
    table, theirs = escalated(), replace(DEPENDENT, held=True, holder=Holder.OTHER)
    assert table.look(NODES, [stalled(), theirs]) == [("cancel-and-requeue", "1")]
    assert table.look(NODES, [pending(restarts=2), theirs]) == []


def test_nothing_is_cancelled_while_a_dependent_cannot_be_held():
    table, outside = escalated('[scope]\npartitions = ["n"]'), replace(DEPENDENT, partitions=("other",))
    for _ in range(3):
        assert table.look(NODES, [stalled(), outside], later=100) == []
    assert "dependents" in table.reports["still-unplaceable"].why


def test_a_task_is_not_cancelled_while_a_job_depends_on_the_success_of_its_whole_array():
    table, task = Table(""), stalled("1_4", array="1")
    judge = replace(DEPENDENT, judges=("1",))
    assert table.look(NODES, [task, judge]) == [("release", "1_4")]
    assert table.look(NODES, [task, judge]) == table.look(NODES, [task, judge]) == []
    assert table.reports["still-unplaceable"].needs_person
    assert table.look(NODES, [task, replace(DEPENDENT, depends_on=("1_4",))]) == [("prepare-requeue", "1_4")]


@pytest.mark.parametrize("marked", [False, True], ids=["before our call", "overtaking our call"])
def test_a_job_that_its_owner_cancels_during_the_repair_stays_cancelled(marked):
    table, cancelled = escalated(), replace(CANCELLED, cancelled_by_us=marked)
    assert table.look(NODES, [cancelled, held_by_us(DEPENDENT)]) == []
    assert table.look(NODES, [cancelled, held_by_us(DEPENDENT)]) == [("release", "2")]


@pytest.mark.parametrize(
    ("found", "step"),
    [(replace(CANCELLED, cancelled_by_us=True), "cancel-and-requeue"), (stalled(restarts=2), "release")],
)
def test_a_repair_that_a_crash_cut_short_is_finished_even_when_paused(found, step):
    table = escalated()
    table.ledger.write([Attempt("cancel-and-requeue", "job 1", 1, table.now), Memo(Topic.PAUSED, "", NOW)])
    assert table.look(NODES, [found, held_by_us(DEPENDENT)]) == [(step, "1")]


@pytest.mark.parametrize("ours", [True, False], ids=["cut short", "overtaken by its owner"])
def test_a_job_that_had_just_started_is_judged_once_it_has_ended(ours):
    table, dependent = escalated(), held_by_us(DEPENDENT)
    table.ledger.write([Attempt("cancel-and-requeue", "job 1", 1, table.now)] * ours)
    for _ in range(2):
        assert table.look(NODES, [job("1", phase=Phase.COMPLETING, restarts=1), dependent]) == []
    done = table.look(NODES, [replace(CANCELLED, cancelled_by_us=True), dependent])
    assert done == [("cancel-and-requeue", "1")] * ours


def test_a_hold_that_may_be_a_persons_is_left_after_a_crash_and_they_are_told():
    table = escalated()
    assert table.look(NODES, [pending(restarts=2, held=True, holder=Holder.OTHER)]) == []
    assert [event.action for event in table.events if event.needs_person] == ["abandoned"]


def test_a_person_is_told_of_a_job_that_was_forgotten_half_way():
    table = escalated()
    table.look(NODES, [])
    assert [event.action for event in table.events if event.needs_person] == ["abandoned"]


def test_a_job_that_no_cure_helps_is_reported_and_left():
    table = escalated()
    table.look(NODES, [stalled()])
    for _ in range(2):
        assert table.look(NODES, [stalled(restarts=2)], later=4000) == []
    assert table.reports["still-unplaceable"].needs_person


@pytest.mark.parametrize("mode", ["report", "off"])
def test_nothing_is_held_or_cancelled_without_leave(mode):
    table = Table(f'[repairs]\ncancel_and_requeue = "{mode}"')
    table.look(NODES, [stalled(), DEPENDENT])
    assert table.look(NODES, [stalled(), DEPENDENT]) == table.look(NODES, [stalled(), DEPENDENT]) == []
    assert table.reports["still-unplaceable"].needs_person


@pytest.mark.parametrize("facts", [{"misfit": "too few nodes have 64 CPUs"}, {"restarts": 0, "misfit": None}])
def test_a_job_that_no_node_could_run_is_only_reported(facts):
    table = Table("")
    tasks = [stalled(f"1_{task}", array="1", **facts) for task in range(3)]
    assert table.look(NODES, tasks) == []
    assert [report.name for report in table.decided.verdict.reports] == ["unplaceable"]


def test_nothing_is_done_to_a_job_whose_needs_are_unknown_or_that_a_person_holds():
    assert Table("").look(NODES, [stalled(misfit=None), stalled("2", None, holder=Holder.OTHER)]) == []


def failed_launch(run, at, **facts):
    return stalled(stall=Stall.LAUNCH_FAILED, restarts=run, submitted_at=at, **facts)


def test_a_job_is_kept_off_a_node_only_when_that_fails_a_second_launch():
    table = Table("")
    for run, avoided in ((1, ()), (2, ("n-1",))):
        drained = node("n-1", closure=Closure(Closer.SCHEDULER, "", table.now, cause=Cause.SCRIPT_FAILED))
        table.look([drained, NODES[1]], [failed_launch(run, table.now)])
        assert [call.avoid for call in table.calls] == [avoided]


def test_the_node_where_it_was_last_seen_is_blamed_if_none_was_closed():
    table = Table("")
    for run in (1, 2):
        table.look(NODES, [failed_launch(run, table.now, past_run=PastRun(("n-2",), None))])
    assert table.calls[0].avoid == ("n-2",)


def test_a_job_that_fails_everywhere_sits_out_the_delay_and_then_spends_its_budget():
    table, restarted = Table(""), []
    for run in (1, 2, 3):
        assert table.look(NODES, [failed_launch(run, table.now)]) == [("release", "1")]
        restarted.append(bool(table.look(NODES, [pending(restarts=run, in_requeue_delay=True)])))
        table.look(NODES, [job("1", "n-1", restarts=run)])
    assert restarted == [True, False, False]
    assert table.look(NODES, [failed_launch(4, table.now)]) == []
    assert table.refusals == {Ground.BUDGET}


def test_a_hold_of_ours_is_released_when_it_expires_and_no_sooner():
    table, held = Table(""), held_by_us(pending(), "n-1", NOW + 60)
    assert table.look(NODES, [held]) == []
    assert table.look(NODES, [held], later=60) == [("release", "1")]
