"""What `remove` leaves to the controller, and who counts as alive in the head node's files."""

import pytest

from nodetender.model.instances import InstanceState
from nodetender.model.members import ForeignEntry, Member, MembershipView
from nodetender.model.nodes import Power, Purpose
from nodetender.model.records import Memo
from nodetender.model.state import Topic
from nodetender.rules.membership import perhaps_live
from nodetender.rules.terminations import removal
from tests.rules.builders import NOW, POOL, Table, instance, job, node, ours, record, theirs

WITH_HOSTS = f"{POOL}\n[hosts]\n"
LIVE = frozenset({Member("sp-1", "192.0.2.1")})
STALE = Member("sp-1", "192.0.2.99")


def removing(meant=None):
    return Table(POOL, record(), removal("sp-1", meant or record(), "removed by root", NOW))


def files(members=frozenset(), *foreign):
    entries = tuple(ForeignEntry("/etc/hosts", 1, each.node, each.address) for each in foreign)
    return MembershipView(members, members, True, entries)


@pytest.mark.parametrize("drain", [theirs(), ours(Purpose.BY_HAND)])
def test_a_removed_node_is_terminated_once_it_is_closed_and_idle(drain):
    assert removing().look([node(drain=drain)], [], [instance()]) == [("terminate", "i-sp-1")]


@pytest.mark.parametrize(
    ("nodes", "jobs"),
    [
        ([node()], []),
        ([node(drain=theirs())], [job("1", "sp-1")]),
        ([node(drain=theirs(), understood=False)], []),
        (None, []),
    ],
)
def test_a_removed_node_that_is_open_busy_or_unknown_is_left_alone(nodes, jobs):
    assert removing().look(nodes, jobs, [instance()]) == []


def test_a_removal_does_not_pass_to_the_next_instance_of_that_name():
    assert removing(record(id="i-earlier")).look([node(drain=theirs())], [], [instance()]) == []


def test_reopening_a_node_calls_its_removal_off():
    table = removing()
    table.look([node()], [], [instance()], later=100)
    assert table.look([node(drain=theirs())], [], [instance()]) == []


def test_a_booting_node_gets_its_address_only_once_it_is_published():
    table, booting = Table(WITH_HOSTS, record(up_at=None)), [node(power=Power.POWERING_UP)]
    assert table.look(booting, [], [instance()], membership=files()) == [("publish", "hosts and exports")]
    assert table.look(booting, [], [instance()], membership=files(LIVE)) == [("address", "sp-1")]


def test_a_dead_node_leaves_the_files_even_while_the_scheduler_is_away():
    table = Table(WITH_HOSTS, record())
    table.look(None, [], [instance(state=InstanceState.TERMINATED)], membership=files(LIVE))
    assert [call.members for call in table.calls] == [frozenset()]


def test_a_scheduler_that_needs_names_is_told_before_the_name_goes():
    table, ended = Table(WITH_HOSTS, record()), [instance(state=InstanceState.TERMINATED)]
    facts = {"membership": files(LIVE), "view": {"needs_names": True}}
    assert table.look([node()], [], ended, **facts) == [("down", "sp-1")]
    down = node(down=True, drain=ours(Purpose.LOST))
    assert ("publish", "hosts and exports") in table.look([down], [], ended, later=0, **facts)


@pytest.mark.parametrize("nodes", [None, [node()]])
def test_no_member_leaves_while_the_provider_cannot_be_read(nodes):
    assert Table(WITH_HOSTS).look(nodes, [], None, membership=files(LIVE)) == []


@pytest.mark.parametrize(
    ("rows", "seen", "spared"),
    [
        ([record()], node(), False),
        ([], node(power=Power.OFF), False),
        ([], node(), True),  # another tool may have started it
        ([], node(power=Power.OFF, understood=False), True),
        ([record(address=None)], node(power=Power.POWERING_UP), True),
        ([Memo(Topic.IGNORED, "sp-1", NOW)], node(power=Power.OFF), True),
    ],
)
def test_a_foreign_entry_is_stale_only_if_its_node_is_known_to_be_elsewhere(rows, seen, spared):
    table = Table(WITH_HOSTS, *rows)
    assert (
        STALE in perhaps_live(table.snapshot([seen]), table.settings, files(frozenset(), STALE))
    ) == spared
