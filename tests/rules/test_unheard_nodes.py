"""Hosts that answer while the scheduler does not hear them. tests/cluster has the causes, on real Slurm."""

import pytest

from nodetender.model.decisions import QueryDaemon, Report
from nodetender.model.heartbeats import (
    Contact,
    DaemonReply,
    DaemonState,
    Heartbeats,
    ProbeAnswer,
    QueryResult,
)
from nodetender.model.snapshot import SchedulerView, Snapshot
from nodetender.rules.unheard_nodes import report_unheard_nodes
from nodetender.settings.tables import Settings
from tests.rules.builders import NOW, node


def decisions_about(count, answer):
    nodes = {each.name: each for each in (node(f"n-{n}", reachable=False) for n in range(1, count + 1))}
    contacts = {
        name: Contact(answer, NOW - 100, NOW, NOW - 100, NOW, True, each.address, each.port)
        for name, each in nodes.items()
    }
    snapshot = Snapshot(
        NOW,
        scheduler=SchedulerView("hpc", nodes, {}),
        heartbeats=Heartbeats(contacts),
        daemons=dict.fromkeys(nodes, QueryResult(NOW, DaemonReply(DaemonState.REJECTS))),
    )
    return list(report_unheard_nodes(snapshot, Settings()))


def test_a_few_nodes_are_each_named():
    found = decisions_about(32, ProbeAnswer.REFUSED)
    assert [(each.name, each.target.name) for each in found] == [
        ("slurmd-down", f"n-{n}") for n in range(1, 33)
    ]


@pytest.mark.parametrize(
    ("answer", "cause", "asked"),
    [(ProbeAnswer.REFUSED, "slurmd is not running", 0), (ProbeAnswer.ACCEPTED, "cannot authenticate", 32)],
)
def test_a_crowd_is_one_outage_and_only_a_sample_is_asked(answer, cause, asked):
    found = decisions_about(200, answer)
    (report,) = [each for each in found if isinstance(each, Report)]
    assert (report.name, report.needs_person, len(report.covers)) == ("outage", True, 200)
    assert "200 nodes (n-[1-200])" in report.why
    assert cause in report.why
    assert sum(isinstance(each, QueryDaemon) for each in found) == asked
