import pytest

from nodetender.model.calls import Drain, MarkDown
from nodetender.model.decisions import Probe
from nodetender.model.instances import InstanceState
from nodetender.model.jobs import Phase
from nodetender.model.nodes import Power, Purpose
from nodetender.model.records import Memo
from nodetender.model.state import Topic
from tests.rules.builders import (
    NOW,
    POOL,
    Table,
    address_of,
    instance,
    job,
    node,
    ours,
    probed,
    record,
    theirs,
)

BUSY = [node(busy=True)], [job("1", "sp-1")]
RECLAIMED = [instance(state=InstanceState.TERMINATED, reason="preempted")]


def test_a_lost_node_goes_down_then_off_then_back_into_the_pool():
    table = Table(POOL, record())
    assert table.look(*BUSY, RECLAIMED) == [("down", "sp-1")]
    lost = {"down": True, "drain": ours(Purpose.LOST)}
    requeued = job("1", phase=Phase.PENDING, restarts=1, in_requeue_delay=True)
    assert table.look([node(**lost)], [requeued]) == [("power-down", "sp-1"), ("restart", "1")]
    released = [node(power=Power.POWERING_DOWN, **lost)]
    assert table.look(released) == []
    assert table.look(released) == [("return", "sp-1")]
    assert table.rows["i-sp-1"].end_reason == "preempted"


def test_a_persons_reason_is_kept_and_their_drain_restored():
    table = Table(POOL, record())
    table.look([node(drain=theirs())], [], RECLAIMED)
    assert [(type(call), call.reason) for call in table.calls] == [(MarkDown, "bad DIMM")]
    table.look([node(power=Power.POWERING_DOWN, erased_drain=theirs())])
    assert [(type(call), call.reason) for call in table.calls] == [(Drain, "bad DIMM")]
    assert table.look([node(power=Power.OFF, drain=theirs())]) == []


def test_a_drain_that_its_owner_ended_meanwhile_is_not_restored():
    table = Table(POOL, record())
    table.look([node(drain=theirs())], [], RECLAIMED)
    assert table.look([node(power=Power.OFF)]) == []


def test_the_end_of_an_earlier_instance_of_that_name_and_address_means_nothing():
    table = Table(POOL, record())
    earlier = instance(id="i-earlier", state=InstanceState.TERMINATED)
    assert table.look(*BUSY, [earlier, instance()]) == []


@pytest.mark.parametrize("listing", [None, [], [instance(state=InstanceState.UNKNOWN)]])
def test_a_failed_empty_or_unintelligible_listing_takes_no_node_down(listing):
    table = Table(POOL, record())
    for _ in range(3):
        assert table.look(*BUSY, listing, later=600, probes=probed(table, True, "sp-1")) == []


@pytest.mark.parametrize("listing", [None, []])
def test_an_instance_last_seen_stopped_is_spared_while_its_node_answers_and_no_listing_confirms_it(listing):
    table = Table(POOL, record(state=InstanceState.STOPPED, ended_at=NOW - 60))
    for _ in range(3):
        assert table.look(*BUSY, listing, probes=probed(table, True, "sp-1")) == []


@pytest.mark.parametrize(("booted", "taken"), [(-900, [("down", "sp-1")]), (-10, [])])
def test_a_stop_does_not_count_if_the_node_has_booted_since(booted, taken):
    stopped = instance(state=InstanceState.STOPPED, ended_at=NOW - 60)
    assert Table(POOL, record()).look([node(busy=True, booted_at=NOW + booted)], BUSY[1], [stopped]) == taken


def test_an_instance_that_stopped_and_left_the_listing_is_lost_once_its_node_is_silent():
    table = Table(POOL, record(state=InstanceState.STOPPED, ended_at=NOW - 60))
    assert table.look(*BUSY, [], probes=probed(table, False, "sp-1")) == [("presume-lost", "i-sp-1")]
    assert table.look(*BUSY, []) == [("down", "sp-1")]


@pytest.mark.parametrize("facts", [{"understood": False}, {"in_maintenance": True}, {"rebooting": True}])
def test_a_node_in_an_unknown_state_in_maintenance_or_being_rebooted_is_left_alone(facts):
    assert Table(POOL, record()).look([node(**facts)], [], RECLAIMED) == []


def test_an_unlisted_instance_whose_host_is_silent_is_lost():
    table = Table(POOL, record())
    assert table.look(*BUSY, []) == []
    assert table.decided.probes == {Probe(address_of("sp-1"), 6818)}
    assert table.look(*BUSY, [], probes=probed(table, False, "sp-1")) == [("presume-lost", "i-sp-1")]
    assert table.look(*BUSY, []) == [("down", "sp-1")]


def test_a_silent_host_is_not_lost_while_its_instance_is_listed_or_the_listing_is_partial():
    table = Table(POOL, record())
    silent = [node(reachable=False)]
    assert table.look(silent, [], [instance()]) == []
    assert table.look(silent, [], [], complete=False) == []


def test_unreachable_means_nothing_just_after_the_scheduler_was_away():
    table = Table(POOL, record())
    silent = [node(reachable=False, down=True)]
    assert table.look(silent, [], [], scheduler_back_at=NOW) == []
    assert table.look(silent, [], [], later=150, scheduler_back_at=NOW) == [("presume-lost", "i-sp-1")]


def test_an_unlisted_node_that_the_scheduler_has_not_pinged_since_its_resume_keeps_its_job():
    table, just_resumed = Table(POOL, record()), ([node(busy=True, reachable=False)], [job("1", "sp-1")], [])
    assert table.look(*just_resumed) == []
    assert table.look(*just_resumed, probes=probed(table, True, "sp-1")) == []


def test_a_booting_instance_that_is_not_listed_yet_is_not_lost():
    table = Table(POOL, record(up_at=None, launched_at=NOW, recorded_at=NOW, address=None))
    for _ in range(3):
        assert table.look([node(power=Power.POWERING_UP, reachable=False)], [], [], later=30) == []


def test_an_instance_taken_for_gone_that_reappears_is_terminated_at_once():
    table = Table(POOL, record())
    table.look([node(reachable=False, down=True)], [], [])
    off = [node(power=Power.OFF)]
    table.look(off, [], [])
    assert table.look(off, [], [instance()]) == [("retire", "sp-1")]
    assert table.look([node(power=Power.OFF, drain=ours(Purpose.RETIRING))], [], [instance()], later=0) == [
        ("terminate", "i-sp-1")
    ]


def test_many_vanishing_at_once_trip_the_breaker_while_confirmed_reclaims_go_on():
    names = [f"sp-{n}" for n in range(1, 41)]
    table = Table(POOL, *map(record, names))
    reclaimed = [instance(name, InstanceState.TERMINATED) for name in names[:30]]
    taken = table.look(list(map(node, names)), [], reclaimed, probes=probed(table, False, *names))
    assert sorted(taken) == sorted(("down", name) for name in names[:30])
    assert table.reports["breaker"].needs_person


def test_a_pool_node_that_is_on_with_no_instance_at_all_is_taken_down_only_if_silent():
    table = Table()
    assert table.look([node()], [], [], probes=probed(table, True, "sp-1")) == []
    assert table.look([node()], [], None, probes=probed(table, False, "sp-1")) == []
    assert table.look([node()], [], [], probes=probed(table, False, "sp-1")) == [("down", "sp-1")]


def test_a_node_outside_every_pool_is_never_taken_down():
    assert Table().look([node("static-1", reachable=False)], [], []) == []


def test_a_drain_that_a_person_adds_while_the_node_is_being_taken_down_is_kept():
    table, gone = Table(POOL, record()), [instance(state=InstanceState.TERMINATED)]
    assert table.look([node()], [], gone) == [("down", "sp-1")]
    assert table.look([node(down=True, drain=theirs())], [], gone) == [("power-down", "sp-1")]
    opened = node(power=Power.POWERING_DOWN, erased_drain=theirs())
    assert table.look([opened], [], gone) == [("keep-drain", "sp-1")]
    assert table.calls[0].reason == "bad DIMM"


def test_repeated_tries_to_take_one_node_down_do_not_trip_the_breaker():
    table = Table()
    tries = [table.look([node()], probes=probed(table, False, "sp-1")) for _ in range(50)]
    assert tries.count([("down", "sp-1")]) > table.settings.breaker.max_vanished
    assert "breaker" not in table.reports


def test_a_node_that_will_not_go_down_is_tried_ever_more_slowly_and_a_person_is_told():
    table, gone = Table(POOL, record()), [instance(state=InstanceState.TERMINATED)]
    tries = [table.look([node()], [], gone, later=5) for _ in range(80)]
    assert tries.count([("down", "sp-1")]) == 8
    assert table.reports["no-effect"].needs_person


@pytest.mark.parametrize(("requeueable", "taken"), [(True, [("down", "sp-1")]), (False, [])])
def test_an_instance_said_to_have_stopped_in_its_boot_is_not_terminated_while_a_job_could_start(
    requeueable, taken
):
    table, stopped = Table(POOL, record(up_at=None)), [instance(state=InstanceState.STOPPED)]
    waiting = job("1", "sp-1", phase=Phase.CONFIGURING, requeueable=requeueable)
    assert table.look([node(power=Power.POWERING_UP, busy=True)], [waiting], stopped) == taken
    given_up = node(power=Power.POWERING_UP, down=True, drain=ours(Purpose.LOST))
    assert ("terminate", "i-sp-1") in table.look([given_up], [], stopped)


@pytest.mark.parametrize(("erased", "taken"), [(theirs(), "keep-drain"), (None, "unmark")])
def test_a_persons_drain_is_put_back_even_if_the_ledger_is_lost_after_our_power_down(erased, taken):
    table = Table(POOL, record())
    table.look([node(drain=theirs())], [], RECLAIMED)
    table.look([node(drain=theirs(), down=True)], [], RECLAIMED)
    assert table.calls[0].keep_drain
    released = node(power=Power.POWERING_DOWN, erased_drain=erased, drain_to_keep="bad DIMM")
    assert Table().look([released]) == [(taken, "sp-1")]


@pytest.mark.parametrize("order", [Memo(Topic.PAUSED, "", NOW), Memo(Topic.IGNORED, "sp-1", NOW)])
def test_a_drain_that_our_power_down_erased_is_put_back_whatever_holds_us_back(order):
    table = Table(POOL, order)
    released = node(power=Power.POWERING_DOWN, erased_drain=theirs(), drain_to_keep="bad DIMM")
    assert table.look([released]) == [("keep-drain", "sp-1")]
    assert table.calls[0].reason == "bad DIMM"


def test_a_job_that_is_saving_its_work_while_its_instance_shuts_down_is_left_alone_until_the_host_is_silent():
    table = Table(POOL, record())
    cluster = [node(busy=True)], [job("1", "sp-1")], [instance(state=InstanceState.TERMINATED, ending=True)]
    assert table.look(*cluster, probes=probed(table, True, "sp-1")) == []
    assert table.look(*cluster, probes=probed(table, False, "sp-1")) == [("down", "sp-1")]
