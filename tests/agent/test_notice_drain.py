"""The drain that a shutdown leaves, as the next boot's agent finds it."""

import math
import time
from types import SimpleNamespace

import pytest

from nodetender.agent.notice_drain import NoticeDrain
from nodetender.agent.notices import NoticeReading
from nodetender.agent.own_node import boot_id
from nodetender.agent.processes import boot_time
from nodetender.model.nodes import DrainedBy, DrainReason, Node, Purpose
from nodetender.model.reports import NodeReport, NoticeReport


def tend(written_by, registered_at):
    """Returns the calls made, and the seconds until the next look."""
    shut_down_at = boot_time() - 30
    node = Node(
        "n1",
        booted_at=registered_at,
        drain=DrainReason(
            DrainedBy.US, Purpose.EVACUATING.reason("shutdown"), shut_down_at, Purpose.EVACUATING
        ),
        report=NodeReport(written_by, int(shut_down_at), notice=NoticeReport("shutdown", time.time(), True)),
    )
    calls = []
    scheduler = SimpleNamespace(perform=lambda batch: calls.extend(batch) or [None])
    reporter = SimpleNamespace(set_notice=lambda node, notice: True)
    pause = NoticeDrain(scheduler, SimpleNamespace(read=lambda: node), reporter, acts=True).tend(
        NoticeReading(), node
    )
    return [type(call).__name__ for call in calls], pause


@pytest.mark.parametrize(
    ("written_by", "registered_at", "outcome"),
    [
        ("the last boot", boot_time() - 900, ([], 5)),  # the agent is up before slurmd
        ("the last boot", boot_time(), (["Resume"], math.inf)),
        (boot_id(), boot_time() - 900, ([], math.inf)),  # this machine is still on its way down
    ],
    ids=["before slurmd registers", "after", "in the shutdown"],
)
def test_a_shutdown_is_over_once_the_machine_has_booted_again(written_by, registered_at, outcome):
    assert tend(written_by, registered_at) == outcome
