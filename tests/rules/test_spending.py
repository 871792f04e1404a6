"""The prices in instances' rows, and the caps."""

from dataclasses import replace
from datetime import datetime

import pytest

from nodetender.ledger import queries
from nodetender.model.costs import known_cost
from nodetender.model.instances import InstanceState, Offering
from nodetender.model.jobs import Interruptions, Phase
from nodetender.model.nodes import Power, Purpose
from nodetender.model.records import Price
from nodetender.rules import spending
from tests.rules.builders import NOW, POOL, Table, instance, job, node, ours, record

SPOT, ON_DEMAND = Offering("a", "", "spot"), Offering("a", "", "on-demand")
RESERVED = replace(ON_DEMAND, template="held")
PRICES = "price = 0.3\non_demand_price = 1\n"
BY_TYPE = PRICES + "prices = { a = { spot = 0.2, on_demand = 0.9 }, held = { on_demand = 0 } }"
ENDED = instance(state=InstanceState.TERMINATED)
LAUNCHED = record().launched_at


@pytest.mark.parametrize(
    ("settings", "offerings", "told", "prices"),
    [
        ("", [SPOT], {}, ()),
        ("on_demand_price = 1", [SPOT], {}, ()),
        ("price = 0.3", [ON_DEMAND, SPOT], {}, ()),
        ("price = 0.3", [ON_DEMAND], {}, (0.3, 0.3)),
        ("price = 0.3", [Offering()], {}, (0.3, None)),
        (PRICES, [SPOT], {}, (0.3, 1)),
        (PRICES, [ON_DEMAND, SPOT], {}, (1, 1)),
        (PRICES, [SPOT], {"price": 0.0}, (0, 1)),
        ("", [Offering()], {"price": 0.1, "on_demand_price": 0.5}, (0.1, 0.5)),
        (BY_TYPE, [SPOT], {}, (0.2, 0.9)),
        (BY_TYPE, [Offering(market="spot")], {"offering": SPOT}, (0.2, 0.9)),
        (BY_TYPE, [RESERVED], {}, (0, 0.9)),
    ],
)
def test_a_row_has_its_price_from_the_launch_on_or_has_none(settings, offerings, told, prices):
    table = Table(POOL + settings, record(offering=offerings[0], prices=()), offerings=tuple(offerings))
    table.look([node()], [], [instance(**told)])
    assert table.rows["i-sp-1"].prices == (prices and (Price(LAUNCHED, *prices),))


def test_a_change_of_price_is_a_step_and_a_listing_that_fails_or_gives_none_is_not():
    table = Table(POOL, record(prices=()))
    for listing in ([instance(price=1)], [instance(price=1)], None, [instance()], [instance(price=2)]):
        table.look([node()], [], listing)
    assert table.rows["i-sp-1"].prices == (Price(LAUNCHED, 1), Price(NOW + 25, 2))


@pytest.mark.parametrize(("seen", "prices"), [(instance(), (Price(NOW + 5, 0.3, 1),)), (ENDED, None)])
def test_the_past_of_a_row_from_a_release_that_kept_no_prices_stays_unknown(seen, prices):
    table = Table(POOL + PRICES, record())
    table.look([node()], [], [seen])
    assert table.rows["i-sp-1"].prices == prices


def spent_this_month(table):
    snapshot = table.snapshot()
    return sum(spending.spent(snapshot, spending.first_days(table.now)["month"]).values())


def test_an_instance_costs_nothing_while_it_is_stopped_and_is_tallied_once():
    table = Table(POOL + "price = 1\nkeep_stopped = true", record(prices=(), launched_at=NOW))
    for state in (
        InstanceState.RUNNING,
        InstanceState.STOPPED,
        InstanceState.RUNNING,
        InstanceState.TERMINATED,
    ):
        table.look([node()], [], [instance(state=state)], later=3600)
    table.look([], [], [], later=3600)
    row = table.rows["i-sp-1"]
    assert (row.open, known_cost(row, 0, table.now), spent_this_month(table)) == (False, 3, 3)


def test_an_instance_whose_provider_is_renamed_is_billed_once():
    table = Table(POOL + "price = 1", record(prices=(Price(NOW, 1),), launched_at=NOW))
    table.settings = Table(POOL.replace("site", "cloud") + "price = 1").settings
    for _ in range(2):
        table.look([node()], [], [instance()], later=3600)
    rows = [entry.record for entry in queries.history(table.ledger)]
    assert (sorted(known_cost(row, 0, table.now) for row in rows), spent_this_month(table)) == ([1, 1], 2)


MIDNIGHT = datetime(2027, 1, 31).astimezone().timestamp()
WANTED = [node("sp-2", Power.POWERING_UP), node("sp-3", Power.OFF)]


def capped(settings):
    """An instance that costs 1 an hour has been running a job since midnight."""
    table = Table(
        POOL + "price = 1\n" + settings, record(prices=(), launched_at=MIDNIGHT, recorded_at=MIDNIGHT)
    )
    table.now = MIDNIGHT
    return table


def at(table, hour, nodes=WANTED, jobs=()):
    cluster = [node(busy=True), *nodes], [job("1", "sp-1"), *jobs], [instance()]
    return table.look(*cluster, later=MIDNIGHT + hour * 3600 - table.now)


@pytest.mark.parametrize(
    "cap",
    [
        "max_spend_per_day = 10",
        "max_spend_per_month = 10",
        "[spend]\nmax_per_day = 10",
        "[spend]\nmax_per_month = 10",
    ],
)
def test_a_cap_warns_then_stops_launches_spares_the_running_job_and_ends_with_its_period(cap):
    table = capped(cap)
    assert (at(table, 7.9), set(table.reports)) == ([("launch", "sp-2")], set())
    assert (at(table, 8), set(table.reports)) == ([("launch", "sp-2")], {"spend-warning"})
    assert (at(table, 10), set(table.reports)) == ([("down", "sp-2"), ("park", "sp-3")], {"spend-cap"})
    assert table.reports["spend-cap"].needs_person
    parked = [node("sp-3", Power.OFF, drain=ours(Purpose.PARKED, "pool sp is at a spending cap"))]
    assert at(table, 23.9, parked) == []
    assert (at(table, 24.1, parked), set(table.reports)) == ([("return", "sp-3")], set())


def test_what_has_ended_counts_towards_its_own_days_and_the_month():
    table = capped("max_spend_per_day = 30\nmax_spend_per_month = 40")
    for hour, seen in ((0.1, instance()), (60, ENDED), (61, ENDED)):
        table.look([], [], [seen], later=MIDNIGHT + hour * 3600 - table.now)
    days = spending.first_days(table.now)
    assert [spending.spent(table.snapshot(), day)["sp"] for day in days.values()] == [12, 36]
    assert "40.00 a month" in table.reports["spend-warning"].why


def test_a_job_that_has_its_node_and_cannot_be_requeued_is_launched_for_despite_the_cap():
    lone = job("2", "sp-2", phase=Phase.CONFIGURING, requeueable=False)
    assert at(capped("max_spend_per_day = 1"), 2, WANTED[:1], [lone]) == [("launch", "sp-2")]


@pytest.mark.parametrize("way", ['sp = "od"', 'od = "sp"'])
@pytest.mark.parametrize("cap", ["max_spend_per_day = 5", "[spend]\nmax_per_day = 5"])
def test_at_a_cap_no_job_falls_back_from_the_pool_or_into_it(cap, way):
    hit = job("2", phase=Phase.PENDING, partitions=(way[:2],), restarts=2, interruptions=Interruptions(2, 1))
    for hour, moves in ((4, True), (5, False)):
        table = capped(f"{cap}\n[jobs]\nfallback = {{ {way} }}")
        assert (("fallback", "2") in at(table, hour, [node("od-1")], [hit])) is moves


def test_a_person_is_told_of_instances_that_a_cap_cannot_count():
    table = Table(POOL + "max_spend_per_day = 10", record(prices=()))
    table.look([node()], [], [instance()])
    assert "1 instance with no price" in table.reports["unpriced"].why
