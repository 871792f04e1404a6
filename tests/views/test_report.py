from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nodetender.model.instances import Offering
from nodetender.model.records import FleetSize, Incident, LostRun
from nodetender.views.report import Rank, report
from nodetender.web.incident_counts import IncidentCounts
from tests.rules.builders import NOW, POOL, Table, record
from tests.views.site import drain, incident, reclaim
from tests.views.week import DAY, HOUR, LARGE, SMALL, week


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


def test_a_week_with_a_mass_reclaim_gives_the_figures_that_paper_does():
    start = NOW - 10 * DAY
    found = report(Table(POOL, *week(start)).ledger, start, start + 7 * DAY, by="user")
    out = found.availability

    assert [(row.name, row.incidents, row.node_hours, row.gpu_hours) for row in out.causes] == [
        ("drained by others", 0, 168, 672),
        ("maintenance", 10, 20, 0),
        ("power lost", 2, 8, 0),
        ("failed health check", 2, 5, 40),
        ("reclaimed", 240, pytest.approx(2.4), 0),
    ]
    assert [(row.name, row.node_hours) for row in out.worst_nodes[:4]] == [
        ("gpu1", 168),
        ("gpu2", 5),
        ("n301", 5),
        ("n300", 3),
    ]
    expected = 4960 * 168 + 240 * (18 + 36) / HOUR
    assert (out.share, out.share_without_planned) == pytest.approx(
        (1 - 203.4 / expected, 1 - 183.4 / expected), abs=1e-12
    )
    assert (out.incidents, out.still_open) == (254, 11)
    assert (out.time_to_detect.incidents, out.time_to_detect.longest_seconds) == (244, 2)
    assert (out.time_to_repair.median_seconds, out.time_to_repair.longest_seconds) == (34, 6 * HOUR - 2)
    assert sum(bar.node_hours for bar in out.chart) == pytest.approx(203.4)
    assert [
        (row.pool, row.instance_type, row.jobs_interrupted, row.node_hours_lost)
        for row in found.interruptions
    ] == [
        ("sp", "small", 180, 0.75),
        ("sp", "large", 60, 0.25),
        (None, None, 1, 80),
    ]
    assert [(row.name, row.node_hours_lost) for row in found.losses] == [("user1", 80.5), ("user2", 0.5)]
    assert (found.jobs_not_run_again, found.recovery.median_seconds, found.recovery.longest_seconds) == (
        1,
        139,
        259,
    )


@given(st.integers(0, 7 * DAY))
@settings(max_examples=10)
def test_the_parts_of_a_period_add_up_wherever_it_is_cut(cut):
    ledger = Table(POOL, *week(NOW)).ledger
    parts = [report(ledger, NOW + since, NOW + until) for since, until in ((0, cut), (cut, 7 * DAY))]
    assert sum(each.availability.node_hours_out for each in parts) == pytest.approx(203.4)
    assert sum(each.availability.incidents for each in parts) == 254
    assert sum(each.node_hours_lost for each in parts) == pytest.approx(81)


def test_availability_is_given_only_for_the_time_in_which_the_nodes_were_counted():
    earlier = incident(1, NOW - 20 * HOUR, "n1", out=HOUR)
    assert last_day(earlier).availability.share is None
    found = last_day(earlier, FleetSize(NOW - 2 * HOUR, 2), incident(2, NOW - HOUR, "n1", out=None))
    assert found.outages[0].startswith("Availability was 75% since ")
    assert found.availability.node_hours_out == 2


def test_a_month_that_is_under_way_ends_now():
    ledger = Table(POOL, FleetSize(NOW - DAY, 1), incident(1, NOW - HOUR, "n1", out=None)).ledger
    assert report(ledger, NOW - 2 * HOUR, NOW + DAY, now=NOW).availability.share == 0.5


def test_the_metrics_come_to_the_same_sums_however_the_rows_arrive():
    table, rows = Table(POOL), list(week(NOW))
    counts = IncidentCounts(table.ledger)
    for row in rows:
        if isinstance(row, Incident):
            table.ledger.write(
                [replace(row, cause="not responding", returned_at=None, ending=None, open=True)]
            )
        elif isinstance(row, LostRun):
            table.ledger.write([replace(row, restarted_at=None, open=True)])
    counts.catch_up(["sp"])
    table.ledger.write(rows)
    for _ in range(2):
        counts.catch_up(["sp"])
    totals = counts.totals
    assert (totals["job_interruptions", "sp"], totals["lost_node_seconds", ""]) == (240, 80 * HOUR)
    assert (totals["incidents", "reclaimed"], totals["incidents", "not responding"]) == (240, 0)
    assert totals["out_of_service_seconds", "failed health check"] == 5 * HOUR
    assert counts.still_out == {"drained by others": 1}
