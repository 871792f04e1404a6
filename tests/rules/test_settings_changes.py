"""Pools and providers are reshaped, renamed and removed under a running cluster."""

from dataclasses import replace

import pytest

from nodetender.model.instances import InstanceState, Offering
from nodetender.model.nodes import Power, Purpose
from nodetender.model.records import Launch
from tests.rules.builders import NOW, POOL, Table, instance, job, node, ours, record

BUSY = [node(busy=True)], [job("1", "sp-1")], [instance()]
RELEASED = [node(power=Power.POWERING_DOWN)], [], [instance()]
TERMINATE = [("terminate", "i-sp-1")]
PROVIDER = POOL.partition("[pools.sp]")[0]
OTHER = '[providers.other]\nkind = "command"\ncommand = ["false"]\n'
CHANGES = {
    "shrunk": POOL.replace("1-40", "2-40"),
    "grown": POOL.replace("1-40", "1-90"),
    "renamed": POOL.replace("pools.sp", "pools.spot"),
    "removed": PROVIDER,
    "moved": POOL.replace("1-40", "2-40") + '[pools.b]\nnodes = "sp-1"\nprovider = "site"',
    "provider renamed": POOL.replace("site", "cloud"),
    "given another provider": OTHER + POOL.replace('provider = "site"', 'provider = "other"'),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("rows", [[record()], []], ids=["ledger kept", "ledger lost"])
def test_a_job_runs_on_and_its_instance_is_retired_afterwards(change, rows):
    table = Table(CHANGES[change], *rows)
    assert [action for _ in range(10) for action in table.look(*BUSY, later=3600)] == []
    assert set(table.reports) == ({"left-pool"} if change in ("shrunk", "removed") else set())
    assert table.look(*RELEASED) == TERMINATE


@pytest.mark.parametrize("change", ["shrunk", "removed", "renamed"])
def test_its_loss_is_still_repaired(change):
    table = Table(CHANGES[change], record())
    assert table.look(*BUSY[:2], [instance(state=InstanceState.TERMINATED)]) == [("down", "sp-1")]


def test_an_instance_whose_node_has_left_both_the_pool_and_the_scheduler_is_reaped_after_the_grace():
    table, cluster = Table(CHANGES["shrunk"], record()), ([node("sp-2", Power.OFF)], [], [instance()])
    assert table.look(*cluster) == []
    assert table.look(*cluster, later=60) == TERMINATE


def test_it_is_not_while_the_scheduler_shows_a_job_on_that_name():
    table = Table(CHANGES["shrunk"], record())
    assert [action for _ in range(3) for action in table.look([], *BUSY[1:], later=600)] == []


def test_an_instance_whose_node_the_scheduler_hides_is_spared_and_reported():
    table = Table(POOL, record())
    assert [action for _ in range(3) for action in table.look([], [], [instance()], later=600)] == []
    assert table.reports["unexplained"].target.name == "i-sp-1"


def test_an_instance_whose_provider_is_removed_is_reported_until_the_provider_is_back():
    table = Table("", record())
    for _ in range(2):
        assert table.look(*RELEASED, later=86400) == []
        assert table.reports["unwatched"].needs_person
    back = Table(POOL)
    back.ledger, back.now = table.ledger, table.now
    assert back.look(*BUSY) == []
    assert back.reports == {}
    assert back.look(*RELEASED) == TERMINATE


def test_a_renamed_pool_counts_its_old_instances_and_launches_against_its_cap():
    launch = Launch("tok", "site", "sp", ("sp-2",), Offering(), {}, NOW, NOW)
    table = Table(CHANGES["renamed"] + "max_instances = 2", record(), launch)
    assert (
        table.look(
            [node(), node("sp-2", Power.POWERING_UP), node("sp-3", Power.POWERING_UP)], [], [instance()]
        )
        == []
    )


@pytest.mark.parametrize("change", ["renamed", "provider renamed"])
def test_a_launch_under_way_is_not_made_twice(change):
    table = Table(CHANGES[change], Launch("tok", "site", "sp", ("sp-1",), Offering(), {}, NOW, NOW))
    assert table.look([node(power=Power.POWERING_UP)], [], []) == []
    assert table.look([node(power=Power.POWERING_UP)], [], [instance(token="tok")]) == [("address", "sp-1")]


@pytest.mark.parametrize("address", ["192.0.2.99", None])
def test_a_name_that_has_gone_to_a_machine_outside_the_pools_is_not_given_the_old_address(address):
    table = Table(CHANGES["shrunk"], record())
    assert [
        action
        for _ in range(3)
        for action in table.look([node(address=address)], [], [instance()], later=600)
    ] == []
    assert any(report.needs_person for report in table.reports.values())


def test_under_a_providers_new_name_an_instance_is_all_that_it_was():
    row = record(terminate_at=NOW, end_reason="why", offering=Offering(market="spot"))
    table = Table(CHANGES["provider renamed"], row)
    table.look(None, [], None)
    assert table.look(*RELEASED) == TERMINATE
    taken_up = replace(table.ledger.view().backing["sp-1"], prices=None, tallied_until=None)
    assert taken_up == replace(row, provider="cloud", recorded_at=table.now)
    assert table.reports == {}


def test_a_node_that_has_left_its_pool_is_not_reopened_while_its_instance_lives():
    retiring = node(power=Power.OFF, drain=ours(Purpose.RETIRING))
    assert Table(CHANGES["shrunk"], record()).look([retiring], [], None) == []
