"""Which drains `uninstall` releases."""

import pytest

from nodetender.model.nodes import Node, Power, Purpose
from nodetender.model.reports import Health, NodeReport, NoticeReport, Verdict
from nodetender.model.snapshot import SchedulerView
from nodetender.schedulers.slurm.marks import parse_reason
from nodetender.setup.uninstall import plan_clean_up

EVACUATING = Purpose.EVACUATING.reason("x")


def resumed(reason, everything=False, **facts):
    node = Node("n1", drain=parse_reason(reason, None), **facts)
    return any(
        each.calls for each in plan_clean_up(SchedulerView("hpc", {"n1": node}, {}), everything=everything)
    )


@pytest.mark.parametrize(
    ("reason", "facts"),
    [
        ("bad DIMM", {}),
        ("Kill task failed", {}),
        (f"{EVACUATING} : bad DIMM", {}),
        (Purpose.BY_HAND.reason("x"), {}),
        (EVACUATING, {"in_maintenance": True}),
        (EVACUATING, {"rebooting": True}),
        (EVACUATING, {"understood": False}),
    ],
)
def test_what_is_not_ours_alone_is_never_resumed(reason, facts):
    assert not resumed(reason, everything=True, **facts)


@pytest.mark.parametrize(
    ("purpose", "facts"),
    [
        (Purpose.SET_ASIDE, {}),
        (Purpose.SET_ASIDE, {"power": Power.OFF}),
        (Purpose.REPAIRING, {}),
        (Purpose.MOUNT, {}),
        (Purpose.RETIRING, {}),
        (Purpose.LOST, {}),
        (Purpose.NOTICE, {"report": NodeReport("boot", 1, notice=NoticeReport("spot"))}),
        (Purpose.EVACUATING, {"report": NodeReport("boot", 1, health=Health(Verdict.DIRTY, "stuck"))}),
    ],
)
def test_a_node_that_may_be_unfit_is_resumed_only_when_all_are_asked_for(purpose, facts):
    assert not resumed(purpose.reason("x"), **facts)
    assert resumed(purpose.reason("x"), everything=True, **facts)


@pytest.mark.parametrize("purpose", [Purpose.PARKED, Purpose.LOST, Purpose.RETIRING, Purpose.NOTICE])
def test_a_node_whose_instance_is_gone_is_resumed(purpose):
    assert resumed(purpose.reason("x"), power=Power.OFF)
