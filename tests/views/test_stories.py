from dataclasses import replace

import pytest

from nodetender.controller.deciding import not_done
from nodetender.model.actions import Actions
from nodetender.model.decisions import Target
from nodetender.model.jobs import AccountedRun, Phase
from nodetender.model.nodes import Cause, MaintenanceWindow
from nodetender.model.records import Alert, Memo, Outcome, Run
from nodetender.model.state import Topic
from nodetender.views.stories import NoStory, story
from tests.rules.builders import NOW, POOL, Table, job, node, record, schedulers, theirs
from tests.views.site import present, reclaim


def tell(table, name, *cluster, last=30):
    return story(present(table, *cluster), table.ledger, name, last)


def test_a_job_that_the_scheduler_has_forgotten_still_has_its_story():
    run = Run("site", "i-sp-1", "7", 0, "user1", "REQUEUED", NOW - 500, NOW - 99)
    told = tell(
        Table(POOL, record(), run, *reclaim(NOW - 100, lost=400), *reclaim(NOW - 50, "sp-2", "8")), "7"
    )

    assert told.now == ("The scheduler no longer lists job 7.",)
    assert [moment.text for moment in told.moments] == [
        "Job 7 of user1 was given sp-1 (i-sp-1).",
        "Job 7 of user1 was interrupted after 7 min: its node sp-1 was reclaimed by the cloud. "
        "It was requeued.",
        "Job 7 started again on sp-40, 6 s after it was interrupted.",
    ]


def test_an_instance_tells_why_it_ended():
    told = tell(Table(POOL, record(ended_at=NOW - 400, end_reason="preempted")), "i-sp-1")
    assert told.now[0].endswith("ended 10 min later: preempted.")


def test_an_array_is_told_by_its_tasks():
    jobs = [job("7_1", "sp-1", array="7"), job("7_2", "sp-2", array="7"), job("70", "sp-3")]
    told = tell(Table(POOL, *reclaim(NOW, job="7_2")), "7", [], jobs)
    assert told.now == ("Job 7 of user1 has 2 parts: 2 RUNNING.",)
    assert told.moments[0].about == "7_2"


@pytest.mark.parametrize(
    ("settings", "rows", "facts", "reason"),
    [
        ("", [], {"drain": theirs()}, "never undoes another's drain"),
        ("", [], {"in_maintenance": True}, "maintenance reservation"),
        ('[scope]\nnodes = "other"', [], {}, "outside [scope]"),
        (
            '[repairs]\ndrains = "off"',
            [],
            {"drain": schedulers(Cause.KILL_FAILED)},
            "off in the settings: drains",
        ),
        ("", [Memo(Topic.IGNORED, "sp-1", NOW, text="firmware")], {}, "unignore`: firmware"),
        ("", [Memo(Topic.PAUSED, "", NOW)], {}, "Paused since"),
        ("", [Alert("pool-stopped", "pool", "sp", "quota is used up", NOW, True)], {}, "Pool sp: quota"),
    ],
)
def test_it_says_why_nothing_is_done(settings, rows, facts, reason):
    told = tell(Table(POOL + settings, *rows), "sp-1", [node(**facts)])
    assert reason in " ".join(told.notes + told.needs_person)


def test_a_job_is_told_what_is_not_done_about_its_node():
    refused = Alert(
        "down", "node", "sp-1", not_done(Actions.DOWN, "it is lost", "the breaker has tripped"), NOW, False
    )
    told = tell(Table(POOL, refused), "7", [node()], [job("7", "sp-1")])
    assert told.notes == (
        "Node sp-1: it is lost. nodetender would mark it down, but the breaker has tripped.",
    )


def test_a_refusal_in_the_past_is_part_of_the_story():
    refusal = Target.of_node("sp-1").event(NOW, "down", "it is lost", Outcome.REFUSED, "the node is ignored")
    told = tell(Table(POOL, refusal), "sp-1")
    assert (
        told.moments[0].text == "sp-1 is lost. nodetender did not mark it down, because the node is ignored."
    )


def test_a_repair_names_its_trouble_once():
    steps = [("dirty", "pid 9 is stuck"), ("settling", "it is clean")]
    events = [
        Target.of_node("sp-1").event(
            NOW, name, f"Kill task failed: {why}", Outcome.REPORTED, fault="Kill task failed"
        )
        for name, why in steps
    ]
    told = tell(Table(POOL, *events), "sp-1")
    assert [moment.text for moment in told.moments] == [
        "sp-1: Kill task failed: pid 9 is stuck.",
        "sp-1 is clean.",
    ]


def test_a_long_story_keeps_its_end_and_says_that_it_is_cut():
    told = tell(Table(POOL, *reclaim(NOW)), "sp-1", last=2)
    assert [moment.action for moment in told.moments] == ["incident", "recovered"]
    assert not told.complete


def test_an_unknown_name_is_refused_with_the_nearest():
    with pytest.raises(NoStory, match="did you mean 'gpu-1'"):
        tell(Table(), "gpu1", [node("gpu-1")])


@pytest.mark.parametrize("quoted", ["17", "17_3", "17_[1-9]", "17_3.batch", "21"])
def test_a_forgotten_task_is_found_by_any_of_its_ids(quoted):
    told = tell(Table(POOL, *reclaim(NOW, job="17_3", raw_id="21"), *reclaim(NOW, "sp-2", "170_3")), quoted)
    assert {moment.about for moment in told.moments} == {"17_3"}


def test_a_component_is_found_by_its_place():
    parts = [job(id, f"sp-{id}", leader="9") for id in ("10", "9")]
    assert tell(Table(), "9+1", [], parts).now == (
        "Job 10 of user1 is RUNNING on sp-10.",
        "It is component 9+1.",
    )
    assert tell(Table(POOL, *reclaim(NOW, job="10")), "9+1").moments[0].about == "10"


@pytest.mark.parametrize(
    ("rows", "jobs"),
    [
        (reclaim(NOW - 100, "sp-2"), []),
        (reclaim(NOW - 100, "sp-2", user="user2", run=3), []),
        ([], [job("7", "sp-2", submitted_at=NOW - 200)]),
    ],
    ids=["its runs count from nought again", "another owner", "submitted since"],
)
def test_of_two_jobs_with_one_id_the_newest_is_told(rows, jobs):
    told = tell(Table(POOL, *reclaim(NOW - 90 * 86400), *rows), "7", [], jobs)
    assert not any("sp-1" in moment.text for moment in told.moments)
    assert told.now[-1].startswith("An earlier job had this id too")


def test_a_job_that_was_interrupted_twice_days_apart_is_one_job():
    told = tell(Table(POOL, *reclaim(NOW - 5 * 86400), *reclaim(NOW, "sp-2", run=1)), "7")
    assert len(told.incidents) == 2


def test_the_accounting_tells_of_the_newest_job_and_its_requeues():
    runs = [
        AccountedRun("7", "7", "user2", "COMPLETED", "n9", NOW - 10**7, NOW - 10**7, NOW - 10**7 + 5, 0),
        AccountedRun("7", "7", "user1", "NODE_FAIL", "n1", NOW - 900, NOW - 800, NOW - 500, 0),
        AccountedRun("7", "7", "user1", "FAILED", "n2", NOW - 500, NOW - 300, NOW - 200, 3),
    ]
    table = Table()
    told = story(present(table), table.ledger, "7", 30, lambda _: runs)
    assert told.now[0].startswith("Job 7 of user1 ended as FAILED on n2 at ")
    assert [moment.text for moment in told.moments] == [
        "Job 7 started on n1.",
        "Job 7 left n1 as NODE_FAIL.",
        "Job 7 started on n2.",
        "Job 7 left n2 as FAILED, with exit code 3.",
    ]


def test_a_job_that_waits_for_reserved_nodes_is_told_when_the_maintenance_is():
    table, waiting = (
        Table(),
        job("7", phase=Phase.PENDING, reason="ReqNodeNotAvail, Reserved for maintenance"),
    )
    now = present(table, [], [waiting])
    coming = [MaintenanceWindow("firmware", NOW + 7200, None, frozenset({"sp-1"}))]
    told = story(replace(now, scheduler=replace(now.scheduler, maintenance=coming)), table.ledger, "7", 30)
    assert told.now[1].startswith("It waits because a node that it needs is out of service or reserved;")
    assert told.now[2].startswith("Maintenance reservation firmware on sp-1 begins in 2 h")
