import pytest

from nodetender.commands.controls import Controls
from nodetender.controller import guard
from nodetender.controller.deciding import announce
from nodetender.controller.guard import RefusalReason
from nodetender.errors import UsageError
from nodetender.model.actions import Actions
from nodetender.model.decisions import Action, Budget, Target
from nodetender.model.instances import InstanceState
from nodetender.model.nodes import Power, Purpose
from nodetender.model.records import Outcome
from tests.rules.builders import POOL, Table, instance, job, node, ours, record

LOST = [node()], [], [instance(state=InstanceState.TERMINATED)]
DOWN = [("down", "sp-1")]


def controls(table):
    return Controls(table.settings, table.ledger, table.now, "root")


@pytest.mark.parametrize(
    ("scope", "taken"),
    [
        ('nodes = "sp-[2-9]"', []),
        ('partitions = ["other"]', []),
        ("partitions = []", []),
        ('nodes = "sp-1"', DOWN),
        ('partitions = ["sp"]', DOWN),
    ],
)
def test_nothing_is_done_outside_the_scope(scope, taken):
    assert Table(f"{POOL}[scope]\n{scope}", record()).look(*LOST) == taken


@pytest.mark.parametrize(("partition", "allowed"), [("sp", True), ("od", False)])
def test_a_pending_job_is_in_scope_if_all_the_nodes_it_could_get_are(partition, allowed):
    table = Table('[scope]\nnodes = "sp-1,od-1"')
    snapshot = table.snapshot([node("sp-1"), node("od-1"), node("od-2")], [job("1", partitions=(partition,))])
    action = Action(Actions.RESTART, Target.of_job("1"), "why")
    assert bool(guard.review([action], [], snapshot, table.settings).allowed) is allowed


@pytest.mark.parametrize(("mode", "refusals"), [("report", {RefusalReason.REPORT_ONLY}), ("off", set())])
def test_a_repair_can_be_only_reported_or_switched_off(mode, refusals):
    table = Table(f'{POOL}[repairs]\nlost_nodes = "{mode}"', record())
    assert table.look(*LOST) == []
    assert table.refusals == refusals


def test_an_ignored_node_and_its_instance_are_left_alone_until_the_time_is_up():
    table = Table(POOL, record())
    controls(table).ignore("sp-[1-3]", "testing", "1h")
    released = [node(power=Power.POWERING_DOWN)], [], [instance()]
    assert table.look(*released) == []
    assert table.look(*released, later=3600) == [("terminate", "i-sp-1")]


def test_unignore_frees_only_the_nodes_it_names():
    table = Table()
    controls(table).ignore("sp-[1-2]")
    controls(table).unignore("sp-2")
    assert table.look([node("sp-1", Power.POWERING_UP), node("sp-2", Power.POWERING_UP)]) == [
        ("launch", "sp-2")
    ]


def test_a_pause_begins_nothing_and_lets_a_repair_finish():
    table = Table(POOL, record())
    table.look(*LOST)
    controls(table).pause()
    nodes = [node(down=True, drain=ours(Purpose.LOST)), node("sp-2", Power.POWERING_UP)]
    assert table.look(nodes) == [("power-down", "sp-1")]
    controls(table).unpause()
    assert table.look(nodes[1:]) == [("launch", "sp-2")]


def test_after_a_reset_the_breaker_lets_through_what_it_held():
    names = [f"sp-{n}" for n in range(1, 9)]
    table = Table(POOL, *map(record, names))
    silent = [node(name, reachable=False, down=True) for name in names]
    assert table.look(silent) == table.look(silent[:1] + [node(name) for name in names[1:]], later=3600) == []
    controls(table).reset_breaker()
    assert len(table.look(silent)) == 8


def test_an_action_without_effect_is_repeated_ever_more_slowly_and_a_person_is_told():
    table = Table(POOL, record(address="192.0.2.77"))
    cluster = [node()], [], [instance(address="192.0.2.77")]
    assert sum(bool(table.look(*cluster, later=2)) for _ in range(200)) == 8
    assert table.reports["no-effect"].needs_person


def test_a_budget_allows_so_many_in_its_window():
    table = Table()
    action = Action(Actions.ASK, Target.of_node("n"), "why", budget=Budget("tries", 2, 100), retry_delay=None)
    allowed = []
    for _ in range(5):
        table.now += 30
        verdict = guard.review([action], [], table.snapshot(), table.settings)
        table.ledger.write(write for each in verdict.allowed for write in each.before)
        allowed.append(len(verdict.allowed))
    assert allowed == [1, 1, 0, 0, 1]


def test_a_refusal_is_announced_once_even_across_a_spell_of_blindness():
    table = Table(POOL, record())
    controls(table).pause()
    for cluster in (LOST, LOST, (None,), LOST):
        table.look(*cluster)
        table.ledger.write(announce(table.decided.snapshot, table.decided.verdict))
    assert [event.detail for event in table.events if event.outcome == Outcome.REFUSED] == [
        RefusalReason.PAUSED
    ]


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (lambda c: c.ignore("sp-[1"), "not a host list"),
        (lambda c: c.ignore("sp-1", span="soon"), "not a duration"),
        (lambda c: c.reset_breaker("spp"), "did you mean 'sp'"),
    ],
)
def test_a_mistyped_control_says_what_is_wrong_and_changes_nothing(command, words):
    table = Table()
    with pytest.raises(UsageError, match=words):
        command(controls(table))
    assert table.events == []
