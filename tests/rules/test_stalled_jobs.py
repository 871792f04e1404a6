"""Jobs that the scheduler holds by itself, and our own holds."""

from dataclasses import replace

import pytest

from nodetender.controller.guard import RefusalReason
from nodetender.model.jobs import Claim, Holder, PastRun, Phase, Stall
from nodetender.model.nodes import Cause, DrainedBy, DrainReason
from nodetender.model.records import Attempt, Memo, Repair
from nodetender.model.state import Topic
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
    judge = replace(DEPENDENT, afterok_arrays=("1",))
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


@pytest.mark.parametrize(
    ("step", "data"), [("released", {}), ("resubmitting", {"runs": 1}), ("unheard of", {"restarts": 1})]
)
def test_a_damaged_row_costs_only_its_own_job(step, data):
    table = Table("", Repair("cure", "1", step, NOW, NOW, data))
    assert table.look(NODES, [stalled(), DEPENDENT, stalled("3")]) == [("release", "3")]
    assert table.reports["rule-failed"].target.name == "1"


def test_a_row_with_a_key_from_a_later_release_is_carried_on():
    table = Table("", Repair("cure", "1", "released", NOW, NOW, {"restarts": 1, "new": True}))
    assert table.look(NODES, [stalled()]) == [("prepare-requeue", "1")]


def failed_launch(run, at, **facts):
    return stalled(stall=Stall.LAUNCH_FAILED, restarts=run, submitted_at=at, **facts)


def test_a_launch_that_fails_between_the_reading_of_the_nodes_and_of_the_jobs_still_blames_its_node():
    table, held = Table(""), stalled(stall=Stall.LAUNCH_FAILED, restarts=1, submitted_at=NOW)
    assert table.look([node("n-1")], [held], later=0.5) == []
    drained = node("n-1", drain=DrainReason(DrainedBy.SCHEDULER, "", NOW, cause=Cause.SCRIPT_FAILED))
    table.look([drained], [held], later=1)
    assert [each.why for each in table.decided.verdict.allowed] == [
        "the scheduler holds it because its launch failed on n-1"
    ]


def test_a_job_is_kept_off_a_node_only_when_that_fails_a_second_launch():
    table = Table("")
    for run, avoided in ((1, ()), (2, ("n-1",))):
        drained = node(
            "n-1", drain=DrainReason(DrainedBy.SCHEDULER, "", table.now, cause=Cause.SCRIPT_FAILED)
        )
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
    assert table.refusals == {RefusalReason.BUDGET}


def seconds_until_started(table, run, nodes=NODES, others=()):
    """From a failure until the job is let start, or None. It fails too quickly to be seen running."""
    failed_at = table.now
    assert table.look(nodes, [failed_launch(run, failed_at)], later=3) == [("release", "1")]
    waiting = pending(restarts=run, in_requeue_delay=True, submitted_at=failed_at)
    while table.now - failed_at < 120:
        if ("restart", "1") in table.look(nodes, [waiting, *others], later=1):
            return table.now - failed_at
    return None


def succeeded(name, at, state="COMPLETED"):
    return job("9", name, phase=Phase.ENDED, state=state, started_at=at)


def closed_by_a_launch(name, at):
    return node(name, drain=DrainReason(DrainedBy.SCHEDULER, "", at, cause=Cause.SCRIPT_FAILED))


def spent():
    table = Table("")
    for run in (1, 2, 3):
        seconds_until_started(table, run)
    return table, failed_launch(4, table.now)


def test_each_try_waits_longer_than_the_last():
    table = Table("")
    assert [seconds_until_started(table, run) for run in (1, 2, 3)] == [4, 16, 31]


@pytest.mark.parametrize(("worked", "seconds"), [("n-1", None), ("n-2", 16)])
def test_a_job_that_closed_a_second_node_sits_out_the_delay_unless_that_node_works_again(worked, seconds):
    table = Table("")
    seconds_until_started(table, 1)
    failed_at = table.now
    table.look([NODES[0], closed_by_a_launch("n-2", failed_at)], [failed_launch(2, failed_at)], later=1)
    queue = [pending(restarts=2, in_requeue_delay=True, submitted_at=failed_at), succeeded(worked, table.now)]
    started = [table.now - failed_at for _ in range(100) if table.look(NODES, queue, later=1)]
    assert next(iter(started), None) == seconds


def test_a_job_whose_tries_are_spent_is_released_once_another_succeeds_on_its_nodes():
    table, held = spent()
    assert table.look(NODES, [held], later=3000) == []
    assert table.refusals == {RefusalReason.BUDGET}
    assert table.look(NODES, [held, succeeded("n-2", table.now)]) == [("release", "1")]
    assert table.look(NODES, [pending(restarts=4, in_requeue_delay=True)]) == [("restart", "1")]


@pytest.mark.parametrize(
    ("name", "started", "state"),
    [("n-1", -1, "COMPLETED"), ("n-1", 1, "FAILED"), ("other-1", 1, "COMPLETED"), ("n-3", 1, "COMPLETED")],
    ids=["started before", "failed", "in another partition", "on a node closed since"],
)
def test_other_jobs_that_prove_nothing_release_nothing(name, started, state):
    table, held = spent()
    nodes = [*NODES, node("other-1"), closed_by_a_launch("n-3", NOW - 500)]
    assert table.look(nodes, [held, succeeded(name, table.now + started, state)], later=60) == []


def test_a_job_that_closes_nodes_waits_for_one_of_those_to_work():
    table, held = spent()
    table.look([closed_by_a_launch("n-1", table.now), NODES[1]], [held])
    assert table.look(NODES, [held, succeeded("n-2", table.now)], later=60) == []
    assert table.look(NODES, [held, succeeded("n-1", table.now)]) == [("release", "1")]


def test_on_a_busy_cluster_a_job_that_always_fails_gets_few_late_tries_and_far_apart():
    (table, held), released = spent(), []
    began = table.now
    for _ in range(200):
        if ("release", "1") in table.look(NODES, [held, succeeded("n-1", table.now + 1)], later=20):
            released.append(table.now - began)
            held = failed_launch(held.restarts + 1, table.now)
    assert released == [20, 620, 1220]
    assert table.refusals == {RefusalReason.BUDGET}


def test_a_damaged_memo_costs_only_its_own_job():
    table = Table("", Memo("launch retried", "1", NOW, data={"run": 1, "pause": "soon"}))
    queue = [pending(restarts=1, in_requeue_delay=True), replace(failed_launch(1, NOW), id="3")]
    assert table.look(NODES, queue) == [("release", "3")]
    assert table.reports["rule-failed"].target.name == "1"


def test_a_hold_of_ours_is_released_when_it_expires_and_no_sooner():
    table, held = Table(""), held_by_us(pending(), "n-1", NOW + 60)
    assert table.look(NODES, [held]) == []
    assert table.look(NODES, [held], later=60) == [("release", "1")]
