"""Counting interruptions, and moving jobs to another partition."""

from dataclasses import replace

import pytest

from nodetender.errors import NodetenderError
from nodetender.model.calls import Move, MoveBack, NoteInterruption, UnmarkMove
from nodetender.model.instances import InstanceState
from nodetender.model.jobs import Holder, Interruptions, JobsById, PastRun, Phase, Stall
from nodetender.model.nodes import DrainedBy, DrainReason, Power, Purpose
from nodetender.model.records import Memo
from nodetender.model.state import BackOff, Topic
from nodetender.settings.loading import parse_settings
from tests.rules.builders import MOVED, NOW, POOL, Table, instance, job, node, ours, record

FALLBACK = '[jobs]\nfallback = { "sp" = "od" }\n'
AT_ONCE = FALLBACK + "fallback_after_interruptions = 1\n"
NODES = [node("sp-1"), node("od-1")]
ON_DEMAND = [node(f"od-{n}", Power.OFF, free_cpus=4) for n in (1, 2, 3)]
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
    table.look([node(busy=True)], [job("1", "sp-1")], later=0)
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
    lost = [node(name, down=True, drain=ours(Purpose.LOST)) for name in names]
    assert on_jobs(table, lost, [requeued(submitted_at=table.now)]) == [("restart", "1")]
    assert len(interruptions(table)) == 1


def test_a_job_given_back_for_lack_of_capacity_moves_without_counting_as_interrupted():
    table = Table(POOL + FALLBACK, STOPPED)
    table.look([node(power=Power.POWERING_UP, busy=True)], [job("1", "sp-1", phase=Phase.CONFIGURING)])
    table.look([node(power=Power.POWERING_DOWN), node("od-1", Power.OFF)], [requeued()])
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
        evacuated(moved=MOVED, partitions=("od",)),
        evacuated(partitions=("other",)),
        replace(evacuated(), phase=Phase.RUNNING, nodes=("sp-1",)),
    ],
    ids=["once is not enough", "held by a person", "moved already", "no fallback", "running"],
)
def test_other_jobs_stay(seen):
    assert Table(FALLBACK).look(NODES, [seen]) == []


def test_no_job_is_moved_to_where_there_is_no_capacity_either():
    assert Table(FALLBACK).look([down(name="od-1", power=Power.OFF)], [evacuated()]) == []


def test_the_cap_counts_moved_jobs_until_they_end():
    table, moved = (
        Table(FALLBACK + "max_fallback_jobs = 2"),
        job("9", "od-1", partitions=("od",), moved=MOVED),
    )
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
    table, starved = (
        ArrayTable(f"{FALLBACK}max_fallback_jobs = 2\n{scope}"),
        [down(power=Power.OFF), *ON_DEMAND],
    )
    assert table.look(starved, [waiting_tasks(1, 100_000)]) == [("fallback", "7_1"), ("fallback", "7_2")]
    moved = [job(f"7_{task}", phase=Phase.PENDING, partitions=("od",), moved=MOVED) for task in (1, 2)]
    assert table.look(starved, [*moved, waiting_tasks(3, 100_000)]) == []
    assert "fallback-full" in table.reports


def test_a_declined_task_that_is_still_in_its_group_is_not_asked_about_again_at_once():
    table, starved = ArrayTable(FALLBACK + "max_fallback_jobs = 2"), [down(power=Power.OFF), *ON_DEMAND]
    asked = [name for _ in range(4) for _, name in table.look(starved, [waiting_tasks(1, 3)])]
    assert asked == ["7_1", "7_2", "7_3"]


def test_a_move_that_stalls_the_job_is_undone_for_good():
    table = Table(FALLBACK)
    table.look(NODES, [evacuated()])
    stalled = evacuated(partitions=("od",), held=True, holder=Holder.SCHEDULER, stall=Stall.UNPLACEABLE)
    table.look(NODES, [stalled])
    assert table.calls == [MoveBack(stalled, ("sp",))]
    assert table.look(NODES, [evacuated(times=3)], later=9000) == []


def waiting(id="1", **facts):
    return job(
        id, **{"phase": Phase.PENDING, "waits_for_nodes": True, "cpus": 2, "submitted_at": NOW - 60, **facts}
    )


DRY, WET = down(power=Power.OFF), node(power=Power.OFF, free_cpus=4)
BUSY = node("od-1", busy=True, free_cpus=2)
AWAY = waiting(partitions=("od",), moved=MOVED)


@pytest.mark.parametrize(
    ("nodes", "jobs", "moved"),
    [
        (ON_DEMAND[:1], [waiting("1"), waiting("2", priority=9)], ["2"]),
        (ON_DEMAND, [waiting("1", node_count=2, cpus=8), waiting("2"), waiting("3")], ["1", "2"]),
        (ON_DEMAND, [waiting("1", cpus=12)], ["1"]),
        (ON_DEMAND, [waiting("1", cpus=13), waiting("2")], ["2"]),
        ([BUSY], [waiting("1", cpus=3), waiting("2")], ["2"]),
        ([replace(BUSY, free_cpus=0)], [waiting()], []),
        ([replace(ON_DEMAND[0], drain=ours(Purpose.PARKED))], [waiting()], []),
        (ON_DEMAND[:1], [waiting(), waiting("2", partitions=("od",))], []),
        ([*ON_DEMAND, node("sp-2")], [requeued()], []),
    ],
    ids=[
        "by priority",
        "several nodes",
        "tasks that take three",
        "too large",
        "a shared node",
        "full",
        "drained",
        "its own jobs first",
        "a node is free at home",
    ],
)
def test_for_lack_of_capacity_only_those_move_that_can_start_there_now(nodes, jobs, moved):
    assert Table(FALLBACK).look([DRY, *nodes], jobs) == [("fallback", id) for id in moved]


def test_no_more_move_than_the_other_pool_may_launch():
    table = Table(FALLBACK + POOL.replace("sp", "od") + "max_instances = 2")
    assert len(on_jobs(table, [DRY, *ON_DEMAND], [waiting(id) for id in "123"])) == 2


def test_a_moved_job_that_still_waits_goes_back_once_and_moves_again_only_to_an_idle_node():
    table = Table(FALLBACK)
    assert table.look([DRY, BUSY], [waiting()]) == [("fallback", "1")]
    assert table.look([WET, BUSY], [AWAY]) + table.look([DRY, BUSY], [AWAY], later=60) == []
    table.look([WET, BUSY], [AWAY])
    assert table.calls == [MoveBack(AWAY, ("sp",))]
    assert [table.look([DRY, BUSY], [waiting(restarts=1)], later=600) for _ in range(3)] == [[]] * 3
    assert table.look([DRY, ON_DEMAND[0]], [waiting(restarts=1)]) == [("fallback", "1")]
    assert [table.look([WET, BUSY], [AWAY], later=600) for _ in range(3)] == [[]] * 3


@pytest.mark.parametrize(
    "jobs",
    [
        [replace(AWAY, moved=replace(MOVED, cause="2 interruptions"))],
        [replace(AWAY, waits_for_nodes=False, held=True, holder=Holder.OTHER)],
        [replace(AWAY, phase=Phase.CONFIGURING, waits_for_nodes=False, nodes=("od-1",))],
        [replace(AWAY, phase=Phase.UNKNOWN, waits_for_nodes=False)],
        [replace(AWAY, cpus=5)],
        [AWAY, waiting("2")],
    ],
    ids=["moved for its interruptions", "held", "starting", "unknown", "too large", "another waits at home"],
)
def test_other_moved_jobs_stay_where_they_are(jobs):
    table = Table(FALLBACK)
    assert table.look([WET, BUSY], jobs) + table.look([WET, BUSY], jobs, later=60) == []


def test_a_job_that_an_earlier_release_moved_goes_back_too():
    data = {"from": ["sp"], "to": ["od"], "restarts": 0, "sound": True, "tries": 1}
    assert Table(FALLBACK, Memo(Topic.FALLBACK, "1", NOW - 60, data=data)).look([WET], [AWAY]) == [
        ("move-back", "1")
    ]


@pytest.mark.parametrize(
    "mark", [replace(MOVED, cause="2 interruptions"), None], ids=["marked", "mark overwritten"]
)
def test_a_job_that_its_owner_moves_back_falls_back_again_after_as_many_new_interruptions(mark):
    table = Table(FALLBACK)
    assert table.look(NODES, [evacuated()]) == [("fallback", "1")]
    table.look(NODES, [evacuated(partitions=("od",), moved=mark)])
    table.look(NODES, [evacuated(moved=mark)])
    assert table.calls == ([UnmarkMove(evacuated(moved=mark))] if mark else [])
    assert table.look(NODES, [evacuated()], later=600) + table.look(NODES, [evacuated(times=3)]) == []
    assert table.look(NODES, [evacuated(times=4)]) == [("fallback", "1")]


def test_a_job_for_which_no_zone_has_room_moves_although_smaller_ones_can_be_launched():
    refused = Topic.BACK_OFF.memo("sp for job 1", NOW, BackOff(30, "", "sp", "1"))
    jobs = [requeued("1", one_zone=True), requeued("2")]
    assert on_jobs(Table(POOL + FALLBACK, refused), [WET, *ON_DEMAND], jobs) == [("fallback", "1")]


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
