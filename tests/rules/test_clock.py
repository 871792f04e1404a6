"""The head node's clock is set back by an hour."""

from nodetender.model.instances import InstanceState
from nodetender.model.nodes import Power
from nodetender.model.records import Memo
from nodetender.model.state import Topic
from tests.rules.builders import NOW, POOL, Table, instance, node, record

HOUR = 3600


def test_an_end_is_still_noticed():
    table = Table(POOL, record(recorded_at=NOW))
    table.now -= HOUR
    assert table.look([node()], [], [instance(state=InstanceState.TERMINATED)]) == [("down", "sp-1")]


def test_a_termination_that_had_no_effect_is_repeated_at_its_usual_pace():
    table, cluster = Table(POOL, record()), ([node(power=Power.POWERING_DOWN)], [], [instance()])
    assert table.look(*cluster) == [("terminate", "i-sp-1")]
    assert table.look(*cluster, later=-HOUR) == []
    assert table.look(*cluster, later=15) == [("terminate", "i-sp-1")]


def test_a_pause_keeps_its_length():
    table, wanted = Table(POOL, Memo(Topic.PAUSED, "", NOW, NOW + 600)), [node(power=Power.POWERING_UP)]
    assert table.look(wanted, later=-HOUR) == []
    assert table.look(wanted, later=599) == []
    assert table.look(wanted, later=2) == [("launch", "sp-1")]
