import pytest

from nodetender.model.nodes import Cause
from nodetender.model.reports import NodeReport
from nodetender.views.sequels import sequel
from tests.rules.builders import NOW, Table, node, schedulers


@pytest.mark.parametrize(
    ("settings", "remedy"),
    [
        ('[drains]\nreboot_nodes = "n-1"', "reboot it once it is idle"),
        ("", "leave it to a person, since it is not in [drains] reboot_nodes"),
    ],
)
def test_a_question_to_an_agent_is_previewed_with_all_that_may_follow(settings, remedy):
    table = Table(settings)
    table.look([node("n-1", drain=schedulers(Cause.KILL_FAILED), report=NodeReport("boot", NOW))])
    [ask] = table.decided.verdict.allowed
    assert list(sequel(ask, table.decided.snapshot, table.settings)) == [
        "have its agent kill what ended jobs left behind",
        "return it to service once it has been clean for 30 s",
        f"if it stays faulty, {remedy}",
    ]
