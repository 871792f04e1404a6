"""Counting interruptions, and moving jobs to another partition."""

from dataclasses import replace

import pytest

from nodetender.errors import NodetenderError
from nodetender.model.calls import Move, MoveBack, NoteInterruption
from nodetender.model.instances import InstanceState
from nodetender.model.jobs import Holder, Interruptions, JobsById, PastRun, Phase, Stall
from nodetender.model.nodes import DrainedBy, DrainReason, Power, Purpose
from nodetender.model.records import Memo
from nodetender.model.state import Topic
from nodetender.settings.loading import parse_settings
from tests.rules.builders import NOW, POOL, Table, instance, job, node, ours, record

FALLBACK = '[jobs]\nfallback = { "sp" = "od" }\n'
AT_ONCE = FALLBACK + "fallback_after_interruptions = 1\n"
NODES = [node("sp-1"), node("od-1")]
RECLAIMED = [instance(state=InstanceState.TERMINATED, reason="preempted")]
STOPPED = Memo(Topic.POOL_STOPPED, "sp", NOW)


def requeued(id="1", restarts=1, **facts):
    usual = {"in_requeue_delay": True, "submitted_at": NOW}
    return job(id, phase=Phase.PENDING, restarts=restarts, **{**usual, **facts})


def evacuated(id="1", times=2, **facts):
    return requeued(id, times, interruptions=Interruptions(times, times - 1), **facts)


def down(since=NOW, **facts):
    return node(down=True, drain=DrainReason(DrainedBy.OTHER, "health check failed", since), **facts)


def on_jobs(table, *cluster, **how):
    table.look(*cluster, **how)
    return [(a.name, a.target.name) for a in table.decided.verdict.allowed if a.target.kind == "job"]


def interruptions(table):
    return [event for event in table.events if event.action == "interrupted"]


def test_a_job_is_moved_before_it_is_restarted_and_then_told_why():
    table, lost = Table(POOL + AT_ONCE, record()), [node(down=True, drain=ours(Purpose.LOST))]
    table.look([node(busy=True)], [job("1", "sp-1")], RECLAIMED)
    assert on_jobs(table, lost, [requeued(takes_notes=True)]) == [("fallback", "1")]
    assert on_jobs(table, lost, [requeued(partitions=("od",), takes_notes=True)]) == [("restart", "1")]
    running = job("1", "od-1", partitions=("od",), restarts=1, takes_notes=True)
    table.look(lost, [running])
    assert NoteInterruption(running, 0, "node lost: preempted") in table.calls


def test_the_owner_is_told_although_no_fallback_is_set():
    table, lost = Table(""), requeued(past_run=PastRun(("sp-1",), NOW - 100), takes_notes=True)
    table.look([down()], [lost])
    assert on_jobs(table, [down()], [lost]) == [("restart", "1")]
    assert on_jobs(table, [down()], [replace(lost, in_requeue_delay=False)]) == [("note", "1")]
    assert len(interruptions(table)) == 1


def test_an_agents_notes_count_even_after_a_tool_has_overwritten_them():
    table = Table(FALLBACK)
    assert table.look(NODES, [evacuated(times=1)]) == []
    lost = requeued(restarts=2, past_run=PastRun(("sp-1",), NOW - 100))
    table.look([down()], [lost])
    table.look([down()], [lost])
    assert table.calls == [Move(lost, ("od",), "2 interruptions")]


@pytest.mark.parametrize(
    ("left", "began"),
    [(node(), NOW - 100), (down(since=NOW + 30), NOW - 100), (down(), None)],
    ids=["own requeue or priority preemption", "the node went down later", "it never ran"],
)
def test_other_requeues_are_no_interruptions(left, began):
    table, seen = Table(AT_ONCE), requeued(restarts=9, past_run=PastRun(("sp-1",), began))
    assert table.look([left], [seen], later=40) == table.look([left], [seen]) == []
    assert not interruptions(table)


def test_a_job_that_requeued_itself_just_before_its_instance_ended_is_not_counted():
    table = Table(POOL + AT_ONCE, record())
    table.look([node(busy=True)], [job("1", "sp-1")], [instance()])
    table.look([node()], [requeued()], RECLAIMED)
    assert on_jobs(table, [down(since=table.now)], [requeued()]) == [("restart", "1")]
    assert not interruptions(table)


def test_a_job_that_loses_two_nodes_at_once_is_interrupted_once():
    table, names = Table(POOL + FALLBACK, record(), record("sp-2")), ("sp-1", "sp-2")
    ended = [instance(name, InstanceState.TERMINATED) for name in names]
    table.look([node(name, busy=True) for name in names], [job("1", *names)], ended)
    assert on_jobs(table, [], [requeued()]) == [("restart", "1")]
    assert len(interruptions(table)) == 1


def test_a_job_given_back_for_lack_of_capacity_moves_without_counting_as_interrupted():
    table = Table(POOL + FALLBACK, STOPPED)
    table.look([node(power=Power.POWERING_UP, busy=True)], [job("1", "sp-1", phase=Phase.CONFIGURING)])
    table.look([node(power=Power.POWERING_DOWN)], [requeued()])
    assert Move(requeued(), ("od",), "no capacity") in table.calls
    assert not interruptions(table)


def test_a_job_moves_when_another_provisioner_has_every_unbooted_node_down():
    waiting = requeued(restarts=0, in_requeue_delay=False, waits_for_nodes=True)
    nodes = [down(power=Power.OFF), node("sp-2", Power.OFF), node("od-1", Power.OFF)]
    assert Table(FALLBACK).look(nodes, [waiting], later=20) == []
    assert Table(FALLBACK).look(nodes[::2], [waiting], later=20) == [("fallback", "1")]


@pytest.mark.parametrize(
    "seen",
    [
        evacuated(times=1),
        evacuated(held=True, holder=Holder.OTHER),
        evacuated(moved=True),
        evacuated(partitions=("other",)),
        replace(evacuated(), phase=Phase.RUNNING, nodes=("sp-1",)),
    ],
    ids=["once is not enough", "held by a person", "its owner moved it back", "no fallback", "running"],
)
def test_other_jobs_stay(seen):
    assert Table(FALLBACK).look(NODES, [seen]) == []


def test_no_job_is_moved_to_where_there_is_no_capacity_either():
    assert Table(FALLBACK).look([down(name="od-1", power=Power.OFF)], [evacuated()]) == []


def test_the_cap_counts_moved_jobs_until_they_end():
    table, moved = Table(FALLBACK + "max_fallback_jobs = 2"), job("9", "od-1", moved=True)
    assert table.look(NODES, [moved, evacuated("1"), evacuated("2")]) == [("fallback", "1")]
    others = [evacuated("1", partitions=("od",)), evacuated("2")]
    assert table.look(NODES, [moved, *others]) == []
    assert "fallback-full" in table.reports
    assert table.look(NODES, [replace(moved, phase=Phase.ENDED), *others]) == [("fallback", "2")]


def test_a_declined_job_makes_room_for_the_next_and_is_asked_about_ever_less_often():
    table, both = Table(FALLBACK + "max_fallback_jobs = 1"), [evacuated("1"), evacuated("2")]
    assert table.look(NODES, both) + table.look(NODES, both) == [("fallback", "1"), ("fallback", "2")]
    assert sum(len(table.look(NODES, both[:1], later=60)) for _ in range(60)) == 3


class ArrayTable(Table):
    def snapshot(self, *cluster, **how):
        snapshot = super().snapshot(*cluster, **how)
        return replace(
            snapshot, scheduler=replace(snapshot.scheduler, jobs=JobsById(snapshot.scheduler.jobs))
        )


def waiting_tasks(first, last):
    facts = {"array": "7", "tasks": range(first, last + 1), "waits_for_nodes": True}
    return job(f"7_[{first}-{last}]", phase=Phase.PENDING, **facts)


@pytest.mark.parametrize("scope", ["", '[scope]\npartitions = ["sp"]'])
def test_the_cap_counts_an_arrays_tasks_one_by_one(scope):
    table, starved = ArrayTable(f"{FALLBACK}max_fallback_jobs = 2\n{scope}"), [down(power=Power.OFF)]
    assert table.look(starved, [waiting_tasks(1, 100_000)]) == [("fallback", "7_1"), ("fallback", "7_2")]
    moved = [job(f"7_{task}", phase=Phase.PENDING, partitions=("od",), moved=True) for task in (1, 2)]
    assert table.look(starved, [*moved, waiting_tasks(3, 100_000)]) == []
    assert "fallback-full" in table.reports


def test_a_declined_task_that_is_still_in_its_group_is_not_asked_about_again_at_once():
    table, starved = ArrayTable(FALLBACK + "max_fallback_jobs = 2"), [down(power=Power.OFF)]
    asked = [name for _ in range(4) for _, name in table.look(starved, [waiting_tasks(1, 3)])]
    assert asked == ["7_1", "7_2", "7_3"]


def test_a_move_that_stalls_the_job_is_undone_for_good():
    table = Table(FALLBACK)
    table.look(NODES, [evacuated()])
    stalled = evacuated(partitions=("od",), held=True, holder=Holder.SCHEDULER, stall=Stall.UNPLACEABLE)
    table.look(NODES, [stalled])
    assert table.calls == [MoveBack(stalled, ("sp",))]
    assert table.look(NODES, [evacuated(times=3)], later=9000) == []


def test_a_star_carries_over_and_a_full_name_comes_first():
    jobs = parse_settings('[jobs]\nfallback = { "sp-*" = "od-*", "sp-x" = "big", "*.spot" = "any" }').jobs
    names = ["sp-gpu", "sp-x", "a.spot", "aXspot", "wasp-1"]
    assert [jobs.fallback_of(name) for name in names] == ["od-gpu", "big", "any", "aXspot", "wasp-1"]


@pytest.mark.parametrize(
    "entry", ['"sp" = "od-*"', '"sp" = "sp"', '"*-*" = "od"', '"sp" = "a,b"', '"sp" = ""']
)
def test_a_fallback_that_makes_no_sense_is_refused(entry):
    with pytest.raises(NodetenderError, match="fallback"):
        parse_settings(f"[jobs]\nfallback = {{ {entry} }}")
