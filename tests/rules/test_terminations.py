import pytest

from nodetender.model.instances import InstanceState
from nodetender.model.jobs import Phase
from nodetender.model.members import Member, MembershipView
from nodetender.model.nodes import Cause, Power, Purpose
from nodetender.rules.membership import live_members
from tests.rules.builders import (
    NOW,
    POOL,
    Table,
    address_of,
    instance,
    job,
    node,
    ours,
    record,
    schedulers,
    theirs,
)

TERMINATE = [("terminate", "i-sp-1")]
OFF = [node(power=Power.OFF)]


def test_an_instance_is_terminated_when_its_node_is_released_and_only_a_listing_confirms_it():
    table = Table(POOL, record())
    released = [node(power=Power.POWERING_DOWN)]
    assert table.look(released, [], [instance()]) == TERMINATE
    assert table.look(released, [], [instance()]) == []
    assert table.look(released, [], [instance()], later=15) == TERMINATE
    assert table.rows["i-sp-1"].ended_at is None
    table.look(released, [], [instance(state=InstanceState.TERMINATED)])
    assert table.rows["i-sp-1"].end_reason == "the scheduler powered its node down"


@pytest.mark.parametrize(
    "cluster",
    [
        pytest.param((None, [], [instance()]), id="the scheduler is away"),
        pytest.param(([], [], [instance()]), id="the node is not listed"),
        pytest.param(([node(power=Power.OFF, understood=False)], [], [instance()]), id="an unknown state"),
        pytest.param((OFF, [], None), id="the listing failed"),
        pytest.param((OFF, [], []), id="the listing is empty"),
        pytest.param((OFF, [job("1", "sp-1")], [instance()]), id="a job still runs"),
        pytest.param((OFF, [job("1", "sp-1", phase=Phase.UNKNOWN)], [instance()]), id="an unknown job state"),
        pytest.param(([node()], [], [instance()]), id="idle, but open to jobs"),
        pytest.param(([node(drain=theirs())], [], [instance()]), id="drained by a person"),
        pytest.param(([node(down=True, reachable=False)], [], [instance()]), id="down, but running"),
        pytest.param(
            (
                [node(drain=ours(Purpose.RETIRING))],
                [job("1", "sp-1", phase=Phase.COMPLETING)],
                [instance()],
            ),
            id="retiring, with a job that is ending",
        ),
    ],
)
def test_nothing_is_terminated_when(cluster):
    table = Table(POOL, record())
    for _ in range(3):
        assert "terminate" not in dict(table.look(*cluster, later=100))


def test_a_troubled_instance_is_closed_first_and_terminated_once_idle():
    table = Table(POOL, record())
    troubled = [instance(trouble="status check failed")]
    assert table.look([node()], [], troubled) == [("retire", "sp-1")]
    assert table.look([node(drain=ours(Purpose.RETIRING))], [], troubled) == TERMINATE


def test_a_troubled_instance_goes_even_if_the_scheduler_found_it_silent_first():
    silent = [node(down=True, reachable=False, drain=schedulers(Cause.UNRESPONSIVE))]
    table = Table(POOL, record())
    assert table.look(silent, [], [instance()]) == []
    assert table.look(silent, [], [instance(trouble="status check failed")]) == [("retire", "sp-1")]


def test_a_persons_drain_keeps_a_troubled_instance():
    drained = [node(down=True, reachable=False, drain=theirs())]
    assert Table(POOL, record()).look(drained, [], [instance(trouble="status check failed")]) == []


@pytest.mark.parametrize(("power", "listing"), [(Power.OFF, [instance()]), (Power.POWERING_DOWN, None)])
def test_a_node_whose_instance_outlives_its_power_down_is_closed_first(power, listing):
    table = Table(POOL, record())
    assert table.look([node(power=power)], [], listing) == [("retire", "sp-1")]
    assert table.calls[0].reason == "nodetender: retiring: the scheduler powered its node down"
    assert table.look([node(power=power, drain=ours(Purpose.RETIRING))], [], [instance()]) == TERMINATE


def test_a_node_in_maintenance_is_not_closed_for_that():
    assert (
        Table(POOL, record()).look([node(power=Power.OFF, in_maintenance=True)], [], [instance()])
        == TERMINATE
    )


@pytest.mark.parametrize("power", [Power.ON, Power.OFF])
def test_a_node_in_an_unknown_state_is_not_retired(power):
    strange = node(power=power, understood=False)
    assert Table(POOL, record()).look([strange], [], [instance(trouble="status check failed")]) == []


def test_a_persons_drain_counts_as_that_closing():
    table, drained = Table(POOL, record()), ([node(power=Power.OFF, drain=theirs())], [], [instance()])
    assert [*table.look(*drained), *table.look(*drained)] == TERMINATE


def test_that_closing_does_not_write_over_a_persons_reason():
    assert Table(POOL, record()).look([node(power=Power.OFF, erased_drain=theirs())], [], None) == []


def test_an_instance_left_over_from_before_a_power_down_is_replaced():
    table = Table(POOL, record())
    wanted = [node(power=Power.POWERING_UP, busy=True)], [job("1", "sp-1", phase=Phase.CONFIGURING)]
    assert table.look(*wanted, [instance()]) == TERMINATE
    assert table.look(*wanted, [instance(state=InstanceState.TERMINATED)]) == [("launch", "sp-1")]


def test_an_orphan_is_terminated_when_seen_twice_a_grace_period_apart():
    table = Table()
    assert table.look(OFF, [], [instance()]) == []
    assert table.look(OFF, [], [instance()], later=59) == []
    assert table.look(OFF, [], None, later=100) == []
    assert table.look(OFF, [], [instance()]) == TERMINATE


def test_after_a_jump_of_the_clock_an_orphan_gets_its_whole_grace_again():
    table = Table()
    table.look(OFF, [], [instance()])
    table.now += 3600
    table.counted_at = table.now
    assert table.look(OFF, [], [instance()]) == []
    assert table.look(OFF, [], [instance()], later=60) == TERMINATE


def test_an_orphan_without_a_pool_tag_gets_the_grace_of_its_nodes_pool():
    table = Table(POOL + 'orphan_grace = "10m"')
    table.look(OFF, [], [instance(pool=None)])
    assert table.look(OFF, [], [instance(pool=None)], later=300) == []
    assert table.look(OFF, [], [instance(pool=None)], later=300) == TERMINATE


@pytest.mark.parametrize(
    "nodes",
    [
        pytest.param([], id="its node is hidden"),
        pytest.param([node(power=Power.OFF, understood=False)], id="its node's state is unknown"),
        pytest.param([node(address="198.51.100.1")], id="its node is on, with no other instance"),
        pytest.param([*OFF, node("other-1", address=address_of("sp-1"))], id="another node has its address"),
    ],
)
def test_an_instance_is_no_orphan_when(nodes):
    table = Table()
    for _ in range(3):
        assert table.look(nodes, [], [instance()], later=100) == []
    assert "stray" in table.reports


def test_of_two_instances_with_one_name_the_one_in_use_is_adopted_and_the_other_reaped():
    table = Table()
    cluster = [node(busy=True)], [job("1", "sp-1")], [instance(id="i-twin", address="192.0.2.99"), instance()]
    assert table.look(*cluster) == []
    assert table.look(*cluster, later=60) == [("terminate", "i-twin")]
    assert table.rows["i-sp-1"].backs_node


def test_a_provider_leaves_the_instances_of_another_providers_pool_alone():
    table = Table(POOL + '[providers.twin]\nkind = "command"\ncommand = ["false"]', record())
    for _ in range(3):
        assert table.look([node()], [], [instance()], later=100) == []
    assert len(table.ledger.view().instances) == 1


def test_a_crowd_of_orphans_trips_the_breaker():
    names = [f"sp-{n}" for n in range(1, 31)]
    table = Table()
    for _ in range(3):
        assert (
            table.look([node(name, Power.OFF) for name in names], [], list(map(instance, names)), later=60)
            == []
        )
    assert "breaker" in table.reports


def test_an_instance_on_its_way_out_leaves_the_files_once_another_has_its_address():
    shared = address_of("sp-1")
    table = Table(
        POOL, record(terminate_at=NOW), record("sp-2", address=shared), record("sp-3", terminate_at=NOW)
    )
    nothing = MembershipView(frozenset(), frozenset(), consistent=True)
    assert live_members(table.snapshot(), table.settings, nothing) == {
        Member("sp-2", shared),
        Member("sp-3", address_of("sp-3")),
    }
