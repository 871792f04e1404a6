"""`add`, when the scheduler is quicker."""

from nodetender.commands import add
from nodetender.commands.guarded import Overtaken
from nodetender.model.nodes import Power
from tests.rules.builders import Table, node


def test_a_named_node_that_the_scheduler_powers_up_meanwhile_counts_as_added(monkeypatch):
    table = Table()
    looks = iter(table.snapshot([node(power=power)]) for power in (Power.OFF, Power.POWERING_UP))

    def overtaken(*_):
        raise Overtaken("it changed")

    monkeypatch.setattr(add, "look_in_full", lambda _: (next(looks), None))
    monkeypatch.setattr(add, "carry_out", overtaken)
    assert add.add_nodes(table.settings, "sp", 1, "sp-1", "root", waits=False).already == ["sp-1"]
