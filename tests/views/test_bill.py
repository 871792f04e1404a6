"""A month's bill, beside the same month worked out by hand."""

import csv
import json
from dataclasses import replace
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodetender.ledger import queries
from nodetender.ledger.opening import in_memory
from nodetender.model.instances import InstanceState
from nodetender.model.records import Price, Run
from nodetender.views.bill import bill
from tests.rules.builders import record
from tests.views.site import HOSTILE, Site, incident, lost_run

BEGIN = datetime(2026, 6, 1).astimezone().timestamp()
MONTH = "--since", "2026-06-01", "--until", "2026-07-01"


def hour(number):
    return None if number is None else BEGIN + number * 3600


def row(name, launched, up, ended, *prices, **facts):
    steps = tuple(Price(hour(since), *amounts) for since, *amounts in prices)
    times = {"launched_at": hour(launched), "up_at": hour(up), "ended_at": hour(ended)}
    return record(name, state=InstanceState.TERMINATED, open=False, prices=steps, **times, **facts)


def run(node, job, user, began, ended, cpus, account=None, restarts=0):
    return Run(
        "site",
        f"i-{node}",
        job,
        restarts,
        user,
        "COMPLETED",
        hour(began),
        hour(ended),
        0,
        False,
        account,
        cpus,
    )


def interrupted(job, at):
    return lost_run(incident(1, hour(at)), job)


ROWS = [
    # It costs 2 an hour until hour 6, then 4; on demand it would cost 10. In all, 6 x 2 + 6 x 4 = 36.
    row("sp-1", 0, 1, 12, (0, 2, 10), (6, 4, 10)),  # hour 0-1 is its boot: 2. Hour 10-12 is idle: 8
    run("sp-1", "1", "user1", 0, 8, 12, "physics"),  # 1-4 alone: 6. 4-6 at 3/4: 3. 6-8 at 3/4: 6. So 15
    run("sp-1", "2", "user2", 4, 10, 4, "biology"),  # 4-6 at 1/4: 1. 6-8 at 1/4: 2. 8-10 alone: 8. So 11
    # It is reclaimed under job 3: half an hour of boot costs 1.5, and 4 lost hours cost 12.
    row("sp-2", 100, 100.5, 104.5, (100, 3, 10), end_reason="preempted"),
    run("sp-2", "3", "user2", 100.5, 104.6, 16, "physics"),
    interrupted("3", 104.6),
    # The job runs again on demand, into July. Its boot costs 10, and June has 9 hours of it: 90.
    row("od-1", 710, 711, 730, (710, 10, 10), pool="od"),
    run("od-1", "3", "user2", 711, 730, 16, "physics", restarts=1),
    # It came from May, and June has 2 hours of its job: 2.
    row("sp-3", -50, -49, 2, (-50, 1, 10)),
    run("sp-3", "4", "user1", -49, 2, 16),
    # An orphan that was found late: 5 hours cost 5.
    row("sp-4", 200, None, 205, (200, 1, 10), backs_node=False, orphan_since=hour(204)),
]
SPEND = 36 + 13.5 + 100 + 2 + 5
HOURS = 12 + 4.5 + 10 + 2 + 5


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("bill"))
    site.write(*ROWS)
    return site


@pytest.mark.parametrize(
    ("by", "spend"),
    [
        ("user", {"user2": 11 + 12 + 90, "user1": 15 + 2, "(no job)": 2 + 8 + 1.5 + 10 + 5}),
        ("account", {"physics": 15 + 12 + 90, "biology": 11, "(no account)": 2, "(no job)": 26.5}),
        ("pool", {"od": 100, "sp": 56.5}),
        ("node", {"od-1": 100, "sp-1": 36, "sp-2": 13.5, "sp-4": 5, "sp-3": 2}),
    ],
)
def test_each_split_of_a_month_is_as_worked_out_by_hand_and_adds_up_to_the_total(site, by, spend):
    rows = list(csv.DictReader(site.run("report", *MONTH, "--by", by, "--csv").stdout.splitlines()))
    assert [(each[by], float(each["spend"])) for each in rows] == list(spend.items())
    assert sum(spend.values()) == SPEND


def test_the_total_has_its_uses_and_its_saving(site):
    assert json.loads(site.run("report", *MONTH, "--json").stdout)["bill"]["total"] == pytest.approx(
        {"name": "total", "instance_hours": HOURS, "unpriced_hours": 0, "uncompared_hours": 0, "spend": SPEND}
        | {"work": 15 + 11 + 90 + 2, "lost_work": 12, "idle": 8, "boots": 2 + 1.5 + 10, "orphans": 5}
        | {"on_demand": HOURS * 10, "saving": HOURS * 10 - SPEND}
    )
    text = site.run("report", *MONTH, "--by", "user").stdout
    assert "would have cost 335.00: a saving of 178.50, or 53%" in text
    assert "total 33.5 156.50 178.50 12.00 8.00 13.50 5.00" in " ".join(text.split())


def test_an_unknown_price_is_unknown_in_every_form_and_never_0(tmp_path):
    site = Site(tmp_path)
    site.write(replace(row("sp-1", 0, 1, 3), prices=None), run("sp-1", "1", "user1", 1, 3, None, HOSTILE))
    assert "What they cost is unknown" in site.run("report", *MONTH).stdout
    assert [json.loads(site.run("history", "--json").stdout)[0][key] for key in ("price", "cost")] == [
        None,
        None,
    ]
    site.write(row("sp-2", 0, 0, 4, (2, 5)), run("sp-2", "2", "user2", 0, 4, 1))
    text = " ".join(site.run("report", *MONTH, "--by", "user").stdout.split())
    assert "The price of 5.0 is unknown; the rest cost about 10.00. The saving is unknown" in text
    assert "user2 4.0 10.00* unknown" in text
    assert "user1 2.0 unknown unknown" in text
    _, theirs, _ = csv.DictReader(site.run("report", *MONTH, "--by", "account", "--csv").stdout.splitlines())
    assert (theirs["account"][:5], theirs["spend"], theirs["saving"], theirs["unpriced_hours"]) == (
        "'=1+1",
        "",
        "",
        "2.0",
    )


moments = st.integers(0, 48).map(lambda half_hours: half_hours / 2)


@given(
    st.lists(st.tuples(moments, moments, st.sampled_from([None, 1, 2.5, 64])), max_size=8), moments, moments
)
def test_however_jobs_overlap_the_users_and_the_parts_of_a_period_add_up(spans, up, cut):
    with in_memory() as ledger:
        runs = (run("sp-1", str(n), f"user{n % 3}", *span) for n, span in enumerate(spans))
        ledger.write([row("sp-1", 0, up, 20, (0, 2), (7, 3)), *runs, interrupted("1", 30)])
        parts = [bill(ledger, hour(since), hour(until), "user") for since, until in ((0, cut), (cut, 24))]
    assert sum(each.spend for part in parts for each in part.rows) == pytest.approx(7 * 2 + 13 * 3)


def test_every_page_of_a_long_history_is_billed(monkeypatch):
    monkeypatch.setattr(queries, "_PAGE", 2)
    with in_memory() as ledger:
        ledger.write(ROWS)
        assert bill(ledger, hour(0), hour(720)).total.work == pytest.approx(118)
