"""A node in service that has lost a required mount would fail every job that it is given."""

from collections.abc import Iterator

from nodetender.model.checks import MOUNT_PERIOD
from nodetender.model.decisions import Decision
from nodetender.model.node_calls import Close
from nodetender.model.nodes import Purpose
from nodetender.rules.nodes import questions
from nodetender.rules.nodes.cases import Visit
from nodetender.rules.nodes.troubles import health_of

_SLACK_SECONDS = 10


def tend_failing_mount(visit: Visit) -> Iterator[Decision]:
    node, health = visit.node, health_of(visit.node)
    assert health
    # Long enough for every other agent to have noticed too, if it is the server that has failed.
    grace = MOUNT_PERIOD + visit.settings.drains.mount_timeout + _SLACK_SECONDS
    if node.dies_if_closed and node.name not in visit.settings.pool_of:
        why = f"{health.gist}. It is not drained, because another tool would then terminate it"
        yield visit.report("mount", why, needs_person=visit.now - visit.case.opened_at >= grace)
    elif visit.now - visit.case.opened_at < grace:
        yield visit.report("mount", f"{health.gist}. It will be drained if that lasts")
    elif not questions.answer(visit):
        yield from questions.await_answer(visit)
    else:
        call = Close(node, Purpose.MOUNT.reason(f"{', '.join(health.failed_mounts)} has failed"))
        yield visit.action("drain", health.gist, call)
