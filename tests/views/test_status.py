from dataclasses import replace

import pytest

from nodetender.cli.screens import status_page
from nodetender.controller.deciding import UNREADABLE, not_done
from nodetender.model.actions import Actions
from nodetender.model.nodes import Cause, Power, Purpose
from nodetender.model.records import Alert, Memo, Repair
from nodetender.model.state import NODE_REPAIR, Topic
from nodetender.views.present import NodeState
from nodetender.views.status import status
from tests.rules.builders import NOW, POOL, Table, job, node, ours, record, schedulers, theirs
from tests.views.site import present, reclaim


def look(table, *cluster, **how):
    return status(present(table, *cluster, **how), table.ledger)


def test_each_node_has_one_state_and_the_most_pressing_come_first():
    nodes = [
        node("sp-1", busy=True),
        node("sp-2", Power.OFF),
        node("sp-3", drain=theirs()),
        node("sp-4", drain=schedulers(Cause.UNRESPONSIVE), down=True),
        node("sp-5", drain=ours(Purpose.SET_ASIDE, "three reboots today")),
        node("sp-6", busy=True),
    ]
    found = look(Table(POOL, record("sp-1")), nodes, [job("1", "sp-1")])

    assert [(group.state, group.nodes) for group in found.nodes] == [
        (NodeState.NEEDS_PERSON, "sp-5"),
        (NodeState.DOWN, "sp-4"),
        (NodeState.DRAINED, "sp-3"),
        (NodeState.BUSY, "sp-[1,6]"),
        (NodeState.OFF, "sp-2"),
    ]
    assert [(c.subject, c.why) for c in found.needs_person] == [("sp-5", "set aside: three reboots today")]
    assert (found.pools[0].instances, found.pools[0].max_instances) == (1, 40)


@pytest.mark.parametrize(
    ("change", "rows", "well"),
    [
        ({}, [], True),
        ({"controller_running": False}, [], False),
        ({"controller_running": None}, [], False),
        ({"troubles": ("cannot write the ledger",)}, [], False),
        ({}, [Alert(UNREADABLE, "provider", "site", "no answer", NOW, False)], False),
    ],
)
def test_nothing_needs_a_person_is_said_only_while_a_controller_would_know(change, rows, well):
    table = Table(POOL, *rows)
    found = status(replace(present(table, [node()]), **change), table.ledger)
    assert found.all_well is well
    assert ("Nothing needs a person" in str(status_page(found).text())) is well


def test_a_refused_action_is_shown_with_its_ground():
    refused = Alert(
        "down", "node", "sp-1", not_done(Actions.DOWN, "it is lost", "nodetender is paused"), NOW, False
    )
    found = look(Table(POOL, refused, Memo(Topic.PAUSED, "", NOW, text="upgrade")), [node()])

    assert found.left_alone[0].why == "it is lost. nodetender would mark it down, but nodetender is paused"
    assert found.paused
    assert "until `nodetender unpause`: upgrade" in found.warnings[0]


def test_a_node_under_repair_has_one_line_and_one_whose_repair_is_refused_is_not_under_repair():
    closed = schedulers(Cause.KILL_FAILED)
    table = Table(
        POOL,
        *(Repair(NODE_REPAIR.name, f"sp-{number}", "watch", NOW, NOW) for number in (1, 2, 3)),
        Alert("settling", "node", "sp-1", "it is clean", NOW, False),
        Alert(
            "return",
            "node",
            "sp-2",
            not_done(Actions.RETURN, "it is clean", "its budget is spent"),
            NOW,
            False,
        ),
        Alert("left-out", "node", "sp-3", "no check is set", NOW, True),
    )
    found = look(table, [node(f"sp-{number}", drain=closed) for number in (1, 2, 3)])
    sections = found.being_repaired, found.left_alone, found.needs_person
    assert [[each.subject for each in section] for section in sections] == [["sp-1"], ["sp-2"], ["sp-3"]]


def test_an_ignore_that_has_run_out_is_not_shown():
    assert not look(Table(POOL, Memo(Topic.IGNORED, "sp-1", NOW - 9, NOW - 1)), [node()]).left_alone


def test_it_says_so_when_no_controller_runs():
    assert "No controller is running" in look(Table(), [node()], running=False).warnings[0]


def test_ten_thousand_troubled_nodes_fit_on_a_screen():
    names = [f"rack{number // 40}-{number % 40}" for number in range(10_000)]
    nodes = [node(n, drain=theirs(f"ticket {i}") if i % 7 == 0 else None) for i, n in enumerate(names)]
    table = Table(
        POOL,
        *(Alert("dirty", "node", n, f"pid {i} is stuck", NOW, True) for i, n in enumerate(names[1::9])),
        *(Repair("taking down", name, "down", NOW, NOW) for name in names[2::9]),
        *(event for i, name in enumerate(names[:300]) for event in reclaim(NOW, name, str(i))),
    )
    found = look(table, nodes)
    lines = status_page(found).text().plain.splitlines()

    assert len(lines) <= 30
    assert lines[2] == "Needs a person"
    assert "(1,111 nodes)" in lines[3]
    assert "Marked each of rack0-[0-39]" in found.lately[2].text
    assert not any("pid 0" in line or "ticket 0" in line for line in lines)  # which are one node's details
    assert len(found.needs_person[0].targets) == 1111
