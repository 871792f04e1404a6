from dataclasses import replace
from itertools import pairwise

import pytest

from nodetender.model.calls import Provision, Resend
from nodetender.model.instances import InstanceState, Offering, Refusal
from nodetender.model.jobs import Phase
from nodetender.model.nodes import Cause, Power, Purpose
from nodetender.model.ports import ProviderError
from nodetender.model.records import Launch, Memo
from nodetender.model.snapshot import ProviderView
from nodetender.model.state import Topic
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


def test_a_launch_that_always_fails_without_a_known_error_rests_its_offering_and_stops_no_pool():
    table, sent_at = Table(POOL, launch(), offerings=(SPOT_A,)), []
    for _ in range(60):
        if "resend" in dict(table.look(POWERING_UP, [], [], later=10)):
            sent_at.append(table.now - NOW)
            answer(table, table.calls[0].launch, ProviderError("exit 1"))
    assert sent_at == [10, 20, 40, 80, 140, 200, 320, 560]
    assert "exit 1" in table.reports["launch-refused"].why
    assert "pool-stopped" not in table.reports


@pytest.mark.parametrize(
    ("reply", "next_offering"),
    [
        (ProviderError("", Refusal.CAPACITY), SPOT_B),
        ([], SPOT_B),
        (ProviderError("", Refusal.QUOTA), SPOT_B),
        (ProviderError("", Refusal.OTHER), SPOT_B),
        (ProviderError("", Refusal.CONFIG), SPOT_B),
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


@pytest.mark.parametrize("refusal", [Refusal.QUOTA, Refusal.OTHER])
def test_a_refusal_that_may_pass_is_told_and_tried_again_ever_more_slowly_until_it_has_passed(refusal):
    table, tried_at = Table(offerings=(SPOT_A,)), []
    while table.now < NOW + 6000:
        if "launch" in dict(table.look(POWERING_UP, later=30)):
            tried_at.append(table.now)
            answer(table, launch(), ProviderError("32 vCPUs at most", refusal))
        assert len(tried_at) == 1 or "32 vCPUs at most" in table.reports["launch-refused"].why
    assert [later - first for first, later in pairwise(tried_at)] == [60, 120, 240, 480, 960, 1800, 1800]
    table.now = tried_at[-1] + 1800
    answer(table, replace(launch(), sent_at=table.now), [instance()])
    table.look()
    assert not table.reports


def test_a_quota_holds_in_every_zone_but_not_for_another_type():
    table = Table(offerings=(SPOT_A, replace(SPOT_A, zone="2"), SPOT_B))
    answer(table, launch(), ProviderError("", Refusal.QUOTA))
    table.look(POWERING_UP)
    assert table.calls[0].offering == SPOT_B


def test_a_rest_that_a_release_began_is_kept():
    table = Table(
        POOL,
        Memo(Topic.BACK_OFF, "sp spot a", NOW, data={"seconds": 600, "quota": True}),
        offerings=(SPOT_A, SPOT_B),
    )
    table.look(POWERING_UP)
    assert table.calls[0].offering == SPOT_B


def test_a_pool_stops_for_good_once_every_offering_is_invalid():
    table = Table(offerings=(SPOT_A, SPOT_B))
    answer(table, launch(), ProviderError("no such type", Refusal.CONFIG))
    table.look(POWERING_UP)
    assert (set(table.reports), table.calls[0].offering) == ({"launch-refused"}, SPOT_B)
    answer(table, launch(offering=SPOT_B), ProviderError("no such image", Refusal.CONFIG))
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


ZONES = tuple(Offering("a", zone, "spot") for zone in "xy")
THREE = [node(f"sp-{n}", Power.POWERING_UP, busy=True) for n in (1, 2, 3)]
WIDE = job("7", "sp-1", "sp-2", "sp-3", phase=Phase.CONFIGURING, one_zone=True)


def provisions(table, nodes, *instances):
    table.look(nodes, [WIDE], instances)
    return [(call.node, call.offering.zone, call.job) for call in table.calls if isinstance(call, Provision)]


def test_a_job_that_wants_one_zone_is_refused_without_holding_up_others_or_being_requeued():
    table, nodes = Table(offerings=ZONES), [*THREE, node("sp-4", Power.POWERING_UP)]
    for offering in ZONES:
        assert provisions(table, nodes) == [
            *((name, offering.zone, "7") for name in WIDE.nodes),
            ("sp-4", "x", None),
        ]
        refused = replace(launch(*WIDE.nodes, offering=offering), job="7")
        answer(table, refused, ProviderError("", Refusal.CAPACITY))
    assert table.look(nodes, [WIDE]) == [("launch", "sp-4")]
    table.now += 30
    assert provisions(table, THREE)[0] == ("sp-1", "x", "7")


@pytest.mark.parametrize(
    ("settings", "last"),
    [
        ("max_instances = 2", THREE[2]),
        ("", node("sp-3", Power.OFF, busy=True)),
        ("", replace(THREE[2], address="192.0.2.9")),
    ],
    ids=["too little room", "one is not powering up yet", "one has an old address"],
)
def test_no_part_of_such_a_job_is_launched_before_all_can_be(settings, last):
    assert provisions(Table(POOL + settings, offerings=ZONES), [*THREE[:2], last]) == []


def test_such_a_job_gets_the_rest_in_the_zone_of_the_node_that_it_has():
    table = Table(POOL, record(offering=ZONES[1]), offerings=ZONES)
    assert provisions(table, [node(busy=True), *THREE[1:]], instance()) == [
        ("sp-2", "y", "7"),
        ("sp-3", "y", "7"),
    ]
