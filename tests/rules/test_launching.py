from dataclasses import replace

import pytest

from nodetender.model.calls import Resend
from nodetender.model.instances import InstanceState, Offering, Refusal
from nodetender.model.jobs import Phase
from nodetender.model.nodes import Cause, Power, Purpose
from nodetender.model.ports import ProviderError
from nodetender.model.records import Launch
from nodetender.model.snapshot import ProviderView
from nodetender.rules.launches import record_answer
from tests.rules.builders import NOW, POOL, Table, instance, job, node, ours, record, schedulers, theirs

POWERING_UP = [node(power=Power.POWERING_UP)]
SPOT_A, SPOT_B, ON_DEMAND = (
    Offering("a", "", "spot"),
    Offering("b", "", "spot"),
    Offering("a", "", "on-demand"),
)


def launch(*nodes, offering=SPOT_A):
    return Launch("t-1", "site", "sp", nodes or ("sp-1",), offering, {}, NOW, NOW)


def answer(table, sent, reply):
    table.ledger.write(record_answer(table.snapshot(), sent, reply))


def test_unresolved_launches_and_stopped_instances_count_against_the_cap():
    stopped = record("sp-9", state=InstanceState.STOPPED, backs_node=False)
    table = Table(POOL + "max_instances = 3", launch(), stopped)
    taken = table.look([node(f"sp-{n}", Power.POWERING_UP) for n in (1, 2, 3)], [], None)
    assert taken == [("launch", "sp-2")]


def test_nothing_is_launched_before_the_provider_has_been_counted():
    assert Table().look(POWERING_UP, providers={"site": ProviderView()}) == []


def test_a_booting_instance_is_adopted_rather_than_launched_again():
    assert Table().look(POWERING_UP, [], [instance()]) == [("address", "sp-1")]


def test_an_earlier_instances_address_is_cleared_and_the_single_use_mark_set_before_the_launch():
    table = Table(POOL + "single_use = true")
    assert table.look([node(power=Power.POWERING_UP, address="192.0.2.9")]) == [("mark", "sp-1")]
    marked = node(power=Power.POWERING_UP, single_use=True)
    assert table.look([replace(marked, address="192.0.2.9")]) == [("clear-address", "sp-1")]
    assert table.look([marked]) == [("launch", "sp-1")]


def test_a_launch_of_unknown_outcome_is_resolved_by_a_listing_that_shows_its_token():
    table = Table(POOL, launch())
    assert table.look(POWERING_UP, [], [instance(token="t-1")]) == [("address", "sp-1")]
    assert not table.ledger.view().launches


def test_a_launch_of_unknown_outcome_is_resent_with_its_own_token_but_not_while_listings_fail():
    table = Table(POOL, launch())
    assert table.look(POWERING_UP, [], []) == []
    assert table.look(POWERING_UP, [], None, later=60) == []
    table.look(POWERING_UP, [], [])
    assert [(type(call), call.launch.token) for call in table.calls] == [(Resend, "t-1")]


def test_a_launch_that_always_fails_without_a_known_error_stops_the_pool():
    table = Table(POOL, launch())
    calls = 0
    for _ in range(12):
        if "resend" in dict(table.look(POWERING_UP, [], [], later=60)):
            calls += 1
            answer(table, table.calls[0].launch, ProviderError("exit 1"))
    assert calls == 5
    assert table.reports["pool-stopped"].needs_person


@pytest.mark.parametrize(
    ("reply", "next_offering"),
    [
        (ProviderError("", Refusal.CAPACITY), SPOT_B),
        ([], SPOT_B),
        (ProviderError("", Refusal.QUOTA), ON_DEMAND),
    ],
)
def test_the_next_offering_is_tried_at_once_and_the_first_again_later(reply, next_offering):
    table = Table(offerings=(SPOT_A, SPOT_B, ON_DEMAND))
    answer(table, launch(), reply)
    table.look(POWERING_UP, later=0)
    assert table.calls[0].offering == next_offering
    table.look(POWERING_UP, later=600)
    assert table.calls[0].offering == SPOT_A


def test_without_capacity_jobs_are_given_back_unless_that_would_end_them():
    table = Table(offerings=(SPOT_A,))
    answer(table, launch(), ProviderError("", Refusal.CAPACITY))
    nodes = [node("sp-1", Power.POWERING_UP), node("sp-2", Power.POWERING_UP), node("sp-3", Power.OFF)]
    jobs = [
        job("1", "sp-1", phase=Phase.CONFIGURING),
        job("2", "sp-2", phase=Phase.CONFIGURING, requeueable=False),
    ]
    assert table.look(nodes, jobs) == [("down", "sp-1"), ("park", "sp-3")]


@pytest.mark.parametrize("refusal", [Refusal.QUOTA, Refusal.CONFIG])
def test_a_quota_or_settings_error_stops_the_pool_for_good(refusal):
    table = Table(offerings=(SPOT_A, SPOT_B))
    answer(table, launch(), ProviderError("no such image", refusal))
    assert "launch" not in dict(table.look(POWERING_UP, later=86400))
    assert "no such image" in table.reports["pool-stopped"].why


def fail_to_boot(table, *names):
    table.ledger.write(record(name, up_at=None, launched_at=table.now) for name in names)
    timed_out = [node(name, Power.OFF, down=True, drain=schedulers(Cause.BOOT_TIMEOUT)) for name in names]
    taken = table.look(timed_out, [], list(map(instance, names)), later=60)
    assert {("terminate", f"i-{name}") for name in names} <= set(taken)


def test_three_launches_in_a_row_that_never_boot_stop_the_pool_but_one_large_batch_does_not():
    table = Table()
    fail_to_boot(table, "sp-1", "sp-2", "sp-3", "sp-4")
    fail_to_boot(table, "sp-5")
    assert "pool-stopped" not in table.reports
    fail_to_boot(table, "sp-6")
    assert "never booted" in table.reports["pool-stopped"].why


@pytest.mark.parametrize("drain", [schedulers(Cause.BOOT_TIMEOUT), ours(Purpose.PARKED), ours(Purpose.LOST)])
def test_a_powered_down_node_does_not_stay_closed(drain):
    assert Table().look([node(power=Power.OFF, down=True, drain=drain)]) == [("return", "sp-1")]


@pytest.mark.parametrize("drain", [theirs(), ours(Purpose.SET_ASIDE)])
@pytest.mark.parametrize("settings", [POOL, POOL + "max_instances = 0", POOL + "min_instances = 1"])
def test_a_powered_down_node_that_waits_for_a_person_is_never_touched(settings, drain):
    assert Table(settings).look([node(power=Power.OFF, down=True, drain=drain)]) == []


def test_a_full_pool_closes_its_spare_nodes_and_opens_no_more_than_it_has_room_for():
    table = Table(POOL + "max_instances = 1", record())
    spare = ["sp-2", "sp-3"]
    assert table.look([node(), *(node(name, Power.OFF) for name in spare)], [], [instance()]) == [
        ("park", name) for name in spare
    ]
    parked = [
        node(name, Power.OFF, drain=ours(Purpose.PARKED, "pool sp is at max_instances")) for name in spare
    ]
    waiting = [job("2", phase=Phase.PENDING, waits_for_nodes=True)]
    assert table.look(parked, waiting, [instance(state=InstanceState.TERMINATED)]) == [("return", "sp-2")]
    assert ("prompt", "2") in table.look(parked[1:], waiting)
