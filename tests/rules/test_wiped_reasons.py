"""An instance that boots late makes Slurm wipe its node's reason."""

import pytest

from nodetender.model.instances import InstanceState
from nodetender.model.nodes import Cause, Power, Purpose
from nodetender.model.reports import NodeReport, NoticeReport
from nodetender.schedulers.slurm.marks import parse_reason
from tests.rules.builders import NOW, POOL, Table, instance, node, ours, record, schedulers, theirs

WIPED = node(down=True, drain=theirs(""))


@pytest.mark.parametrize(
    ("drain", "restored"),
    [
        (schedulers(Cause.BOOT_TIMEOUT), "nodetender: lost: "),
        (ours(Purpose.PARKED), "nodetender: lost: "),
        (theirs("bad DIMM"), "bad DIMM"),
    ],
)
def test_the_node_goes_back_to_whoever_had_closed_it(drain, restored):
    table = Table(POOL, record(up_at=None))
    table.look([node(power=Power.OFF, down=True, drain=drain)], [], [instance()])
    assert table.look([WIPED], [], [instance(state=InstanceState.TERMINATED)]) == [("restore-reason", "sp-1")]
    assert table.calls[0].reason.startswith(restored)


def test_where_nobody_knows_who_closed_it_the_node_is_set_aside_for_a_person():
    table = Table(POOL, record())
    table.look([WIPED], [], [instance()])
    assert [call.reason.startswith("nodetender: set aside: ") for call in table.calls] == [True]


def test_a_node_that_a_person_is_powering_down_without_a_reason_is_left_alone():
    assert Table(POOL, record()).look([node(drain=theirs(""), leaving=True)], [], [instance()]) == []


def test_a_node_outside_the_pools_is_left_alone():
    assert Table().look([node("gpu-1", drain=theirs(""))]) == []


def test_an_instance_that_registers_after_it_was_given_up_has_not_come_up():
    table = Table(POOL, record(up_at=None, terminate_at=1))
    table.look([WIPED], [], [instance(state=InstanceState.TERMINATED)])
    assert "up" not in [event.action for event in table.events]


def test_an_adopted_instance_is_not_said_to_have_just_come_up():
    table = Table()
    table.look([node()], [], [instance()])
    assert [event.action for event in table.events] == ["adopted"]
    assert table.rows["i-sp-1"].up_at is not None


def test_a_node_that_was_set_aside_is_closed_again_when_powering_down_opens_it():
    table, drain = Table(), ours(Purpose.SET_ASIDE)
    table.look([node(drain=drain)], [], None)
    assert table.look([node(power=Power.POWERING_DOWN, erased_drain=drain)]) == [("keep-drain", "sp-1")]
    assert table.calls[0].reason == drain.text


def test_a_node_that_a_person_has_resumed_stays_open_though_its_reason_is_left_over():
    table, drain = Table(), ours(Purpose.SET_ASIDE)
    table.look([node(drain=drain)], [], None)
    for power in (Power.ON, Power.POWERING_DOWN):
        assert table.look([node(power=power, erased_drain=drain)], [], None) == []
    assert table.look([node(power=Power.OFF, erased_drain=drain)], [], None) == [("reopen", "sp-1")]


@pytest.mark.parametrize("drain", [ours(Purpose.EVACUATING, "preemption"), theirs("bad DIMM")])
@pytest.mark.parametrize("written", ["Preempted instance", "Instance terminated"])
def test_the_reason_that_slurm_gcp_writes_over_for_a_preempted_vm_is_put_back(drain, written):
    table, report = Table(""), NodeReport("boot", NOW, NoticeReport("preemption", NOW + 30, False))
    table.look([node("vm-1", drain=drain, report=report)])
    overwritten = node("vm-1", down=True, drain=parse_reason(written, NOW + 8), report=report)
    assert table.look([overwritten]) == [("restore-drain", "vm-1")]
    assert table.calls[0].reason == drain.text
    assert Table("").look([overwritten]) == []
