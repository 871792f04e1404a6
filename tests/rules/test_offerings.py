"""Launching where instances last."""

from dataclasses import replace

import pytest

from nodetender.model.calls import Provision
from nodetender.model.instances import InstanceState, Offering
from nodetender.model.nodes import Power, Purpose
from nodetender.model.reports import NodeReport, NoticeReport
from nodetender.model.snapshot import ProviderView, Reading
from tests.rules.builders import NOW, POOL, Table, instance, job, node, ours, record

A, B, ON_DEMAND = Offering("a", "", "spot"), Offering("b", "", "spot"), Offering("a", "", "on-demand")
WANTED = node("sp-40", Power.POWERING_UP)
BY_PRICE = POOL + 'order = "price"\non_demand_price = 1\nprices = { a = { spot = 0.4 }, b = { spot = 0.3 } }'


def next_launch(table, *nodes, instances=(), later=5, **facts):
    table.look([*nodes, WANTED], [], instances, later=later, **facts)
    return next(call.offering for call in table.calls if isinstance(call, Provision))


def end(table, offering, name="sp-1", reason="preempted", hours=1):
    """Of an instance that has run one job all its life."""
    born = table.now - hours * 3600
    table.ledger.write([record(name, offering=offering, launched_at=born, up_at=born)])
    table.look([node(name, busy=True)], [job(name, name, started_at=born)], [instance(name)])
    table.look([], [], [instance(name, InstanceState.TERMINATED, reason=reason)])


def test_after_a_reclaim_another_offering_comes_first_for_half_an_hour_and_for_longer_after_the_next():
    table = Table(offerings=(A, B, ON_DEMAND))
    end(table, A)
    assert [next_launch(table, later=later) for later in (5, 1700, 100)] == [B, B, A]
    end(table, A, "sp-2")
    assert [next_launch(table, later=later) for later in (3400, 200)] == [B, A]


def test_an_instance_that_ends_otherwise_changes_nothing():
    table = Table(offerings=(A, B))
    end(table, A, reason="terminated by somebody else")
    assert next_launch(table) == A


def test_a_reclaim_buys_no_on_demand_and_of_those_that_had_one_the_longer_lasting_comes_first():
    table = Table(offerings=(A, B, ON_DEMAND))
    end(table, B, hours=20)
    end(table, A, "sp-2")
    assert next_launch(table) == B


def test_one_that_has_lasted_long_does_not_give_way_to_one_that_is_known_to_be_worse():
    table = Table(offerings=(A, B))
    end(table, B)
    table.now += 7200
    end(table, A, "sp-2", hours=40)
    assert next_launch(table) == A


def test_a_reclaim_counts_once_and_from_its_notice_so_that_the_replacement_goes_elsewhere():
    table = Table(POOL, record(offering=A), offerings=(A, B))
    report = NodeReport("boot", NOW, NoticeReport("preemption", NOW + 120, False))
    noticed = node(busy=True, drain=ours(Purpose.EVACUATING), report=report)
    assert next_launch(table, noticed, instances=[instance()]) == B
    table.look([], [], [instance(state=InstanceState.TERMINATED, reason="preempted")])
    assert next_launch(table, later=1800) == A


@pytest.mark.parametrize(("quotes", "first"), [({}, B), ({A: 0.2}, A), ({A: 2, B: 2}, ON_DEMAND)])
def test_by_price_the_cheapest_comes_first_and_the_providers_word_beats_the_settings(quotes, first):
    table = Table(BY_PRICE, offerings=(replace(A, type="unpriced"), ON_DEMAND, A, B))
    reading = Reading(NOW, {}, True, prices=quotes)
    assert next_launch(table, providers={"site": ProviderView(reading, reading, True)}) == first


def test_by_price_the_cheaper_one_loses_for_as_long_as_its_lost_work_makes_it_the_dearer():
    table = Table(BY_PRICE, offerings=(A, B))
    end(table, B, hours=8)  # 8 of 18 hours lost, so that a useful one costs 0.54
    assert [next_launch(table, later=days * 86400) for days in (1, 4)] == [A, B]
