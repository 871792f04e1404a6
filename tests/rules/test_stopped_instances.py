"""Stopped instances that are kept for their disks."""

import pytest

from nodetender.model.instances import InstanceState
from nodetender.model.nodes import Cause, Power, Purpose
from nodetender.rules.terminations import removal
from tests.rules.builders import NOW, POOL, Table, instance, job, node, ours, record, schedulers, theirs

KEEPING = f"{POOL}keep_stopped = true"
STOPPED = [instance(state=InstanceState.STOPPED)]
TERMINATE = ("terminate", "i-sp-1")
CLOSED = {"down": True, "drain": ours(Purpose.STOPPED), "booted_at": NOW - 900}


@pytest.mark.parametrize("rows", [[record()], []], ids=["ledger kept", "ledger lost"])
def test_one_whose_node_a_person_drained_is_kept_whatever_becomes_of_the_node(rows):
    table = Table(POOL, *rows)
    assert table.look([node(drain=theirs())], [], STOPPED) == []
    assert not table.reports["kept"].needs_person
    for later in (
        node(drain=theirs(), down=True, reachable=False),
        node(power=Power.POWERING_DOWN, erased_drain=theirs()),
        node(power=Power.OFF),
        node(power=Power.POWERING_UP),
    ):
        taken = table.look([later], [], STOPPED, later=86400)
        assert {name for name, _ in taken} <= {"drain", "down"}


def test_its_jobs_are_requeued_and_the_persons_reason_stays():
    table = Table(POOL, record())
    assert table.look([node(drain=theirs(), busy=True)], [job("1", "sp-1")], STOPPED) == [("down", "sp-1")]
    assert table.calls[0].reason == "bad DIMM"
    assert table.look([node(drain=theirs(), down=True)], [], STOPPED) == []


@pytest.mark.parametrize(("settings", "kept"), [(POOL, False), (KEEPING, True)])
def test_any_other_is_kept_only_if_its_pool_asks(settings, kept):
    table, down = Table(settings, record()), node(down=True, drain=schedulers(Cause.UNRESPONSIVE))
    assert (TERMINATE not in table.look([down], [], STOPPED)) is kept


def test_the_node_stays_closed_until_its_instance_has_booted_and_then_returns():
    table = Table(KEEPING, record())
    assert table.look([node(booted_at=NOW - 900)], [], STOPPED) == [("down", "sp-1")]
    assert table.calls[0].reason.startswith("nodetender: stopped: ")
    assert table.look([node(**CLOSED)], [], STOPPED, later=86400) == []
    assert table.look([node(power=Power.OFF, **CLOSED)], [], [instance()]) == []
    assert table.look([node(**CLOSED)], [], [instance()]) == []
    assert table.look([node(**CLOSED | {"booted_at": table.now})], [], [instance()]) == [("return", "sp-1")]
    assert table.look([node(booted_at=table.now)], [], [instance()]) == []
    released = [node(power=Power.POWERING_DOWN)], [], [instance()]
    assert [*table.look(*released), *table.look(*released)] == [TERMINATE]


def test_a_person_can_remove_it():
    table = Table(KEEPING, record())
    table.look([node(**CLOSED)], [], STOPPED)
    table.ledger.write([removal("sp-1", record(), "removed by root", table.now)])
    assert TERMINATE in table.look([node(**CLOSED)], [], STOPPED)


def test_once_it_is_terminated_its_name_returns_to_the_pool():
    table, off = Table(KEEPING, record()), [node(power=Power.OFF, **CLOSED)]
    table.look(off, [], STOPPED)
    assert table.look(off, [], [instance(state=InstanceState.TERMINATED)]) == [("return", "sp-1")]


def test_so_it_does_if_the_node_was_still_on():
    table, gone = Table(KEEPING, record()), [instance(state=InstanceState.TERMINATED)]
    table.look([node(**CLOSED)], [], STOPPED)
    table.look([node(**CLOSED)], [], gone)
    table.look([node(**CLOSED)], [], gone)
    released = [node(power=Power.POWERING_DOWN, **CLOSED)]
    assert ("return", "sp-1") in [action for _ in range(3) for action in table.look(released, [], gone)]


@pytest.mark.parametrize("drain", [theirs(), ours(Purpose.STOPPED)])
def test_the_reason_that_the_scheduler_gives_at_its_boot_is_not_taken_for_a_crash(drain):
    table = Table(POOL, record())
    table.look([node(power=Power.OFF, drain=drain)], [], STOPPED)
    booted = node(down=True, drain=schedulers(Cause.REBOOTED), booted_at=table.now)
    assert table.look([booted], [], [instance()]) == [("restore-reason", "sp-1")]
    assert table.calls[0].reason == drain.text


@pytest.mark.parametrize(("listing", "taken"), [(STOPPED, []), ([instance()], [TERMINATE])])
def test_a_drained_nodes_instance_is_listed_once_more_after_its_power_down(listing, taken):
    table, released = Table(POOL, record()), [node(power=Power.POWERING_DOWN, drain=theirs())]
    assert table.look(released, [], [instance()]) == []
    assert table.look(released, [], listing) == taken
