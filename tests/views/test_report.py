import pytest

from nodetender.model.instances import Offering
from nodetender.views.report import Rank, report
from tests.rules.builders import NOW, POOL, Table, record
from tests.views.site import drain, reclaim

HOUR = 3600
SMALL, LARGE = Offering("small", "a", "spot"), Offering("large", "a", "spot")


def last_day(*rows):
    return report(Table(POOL, *rows).ledger, NOW - 24 * HOUR, NOW)


def test_interruptions_are_added_up_by_pool_and_type():
    ended = {"launched_at": NOW - 3 * HOUR, "ended_at": NOW - HOUR, "end_reason": "preempted"}
    found = last_day(
        record("sp-1", offering=SMALL, **ended),
        record(
            "sp-2",
            offering=Offering("small", "b", "spot"),
            **ended | {"end_reason": "evacuating: preemption"},
        ),
        record("sp-3", offering=LARGE, launched_at=NOW - 100 * HOUR),
        *reclaim(NOW - HOUR, "sp-1", "1", offering=SMALL, seconds=4),
        *reclaim(NOW - HOUR, "sp-2", "2", offering=SMALL, seconds=40, nodes=2),
        *reclaim(NOW - 30 * HOUR, "sp-3", "3"),
    )
    small, large = found.interruptions

    assert (small.instance_type, small.instances, small.preempted, small.jobs_interrupted) == (
        "small",
        2,
        2,
        2,
    )
    assert (small.instance_hours, small.node_hours_lost) == (4, 3)
    assert (large.instance_hours, large.jobs_interrupted) == (24, 0)
    assert (found.recovery.jobs, found.recovery.median_seconds, found.recovery.longest_seconds) == (2, 4, 40)


def test_a_job_that_lost_two_nodes_at_once_lost_its_work_once():
    first = reclaim(NOW - 100, "sp-1", nodes=2)
    second = reclaim(NOW - 98, "sp-2", nodes=2, counted=False)
    again = reclaim(NOW - 50, "sp-3", nodes=2, lost=36, run=1)
    found = last_day(*first, *second, *again)
    assert (found.jobs_interrupted, found.node_hours_lost) == (2, pytest.approx(2.02))


def test_orphan_hours_count_only_what_lies_in_the_period():
    long_ago = NOW - 50 * HOUR
    found = last_day(
        record("sp-1", launched_at=long_ago, orphan_since=long_ago, ended_at=NOW - 22 * HOUR),
        record("sp-2", launched_at=long_ago, orphan_since=NOW - HOUR),
        record("sp-3", launched_at=long_ago, orphan_since=long_ago, ended_at=long_ago + 1),
        record("sp-4"),
    )
    assert (found.orphans, found.orphan_hours) == (2, 3)


def test_drains_rank_nodes_users_and_commands_and_count_each_drain_once():
    drains = last_day(
        drain(NOW, "gpu1", *[("user1", "solver --rank 1")] * 64),
        drain(NOW, "gpu2", ("user2", "python3 train.py --seed 1")),
        drain(NOW, "gpu2", ("user2", "python3 train.py --seed 2")),
        drain(NOW, "gpu2", cause="mount"),
    ).drains

    assert drains.nodes == (Rank("gpu2", 3), Rank("gpu1", 1))
    assert drains.users == (Rank("user2", 2), Rank("user1", 1))
    assert drains.commands == (Rank("python3 train.py", 2), Rank("solver", 1))
    assert drains.causes == (Rank("kill failed", 3), Rank("mount", 1))


def test_an_empty_ledger_gives_a_report_of_nothing():
    assert last_day().summary == ("No job was interrupted.",)
