"""Our own reboot of a node, from the request until it is back to be inspected, or is given up."""

from collections.abc import Iterator
from dataclasses import replace

from nodetender.model.decisions import Action, Budget, Decision, LookAgain, note
from nodetender.model.node_calls import Close, Reboot
from nodetender.model.nodes import BOOT_TIME_JITTER, Purpose
from nodetender.rules.nodes.cases import Step, Visit
from nodetender.rules.nodes.set_aside import set_aside
from nodetender.text import duration

_SLACK_SECONDS = 15  # for the scheduler to send the request
_OVERDUE = Purpose.REPAIRING.reason("waiting for it to boot")


def begin_reboot(visit: Visit, why: str, boot: str, budget: Budget | None) -> Action:
    case = replace(
        visit.case,
        step=Step.REBOOT,
        stepped_at=visit.now,
        paid_in=boot,
        down_by_us=True,
        booted_at=visit.node.booted_at,
    )
    name = visit.node.name
    before, after = case.row(name), replace(case, step=Step.REBOOTING).row(name)
    return visit.action("reboot", why, Reboot(visit.node), before=(before,), after=(after,), budget=budget)


def follow_reboot(visit: Visit) -> Iterator[Decision]:
    node, case, snapshot = visit.node, visit.case, visit.snapshot
    assert snapshot.scheduler
    limit = visit.settings.drains.reboot_timeout or snapshot.scheduler.boot_timeout
    began = max(case.stepped_at, snapshot.scheduler_back_at, snapshot.scheduler.started_at or 0)
    if _is_back(visit) or not node.closed_for(Purpose.REPAIRING):
        yield note(replace(case.afresh(), step=Step.WATCH, stepped_at=visit.now).row(node.name))
        yield LookAgain(0)
    elif case.step == Step.REBOOT and node.rebooting:
        yield visit.note(step=Step.REBOOTING)
    elif visit.now - began > limit + _SLACK_SECONDS:
        if case.step == Step.REBOOT:
            yield set_aside(visit, "the scheduler refused to reboot it")
        else:
            yield set_aside(visit, f"it did not come back within {duration(limit)} of its reboot")
    elif case.step == Step.REBOOT:
        after = (visit.row(step=Step.REBOOTING, stepped_at=visit.now),)
        yield visit.action("reboot", "the first request did not take", Reboot(node), after=after)
    elif node.down and not node.rebooting and node.closure and node.closure.text != _OVERDUE:
        # When its own wait ends, 22.05 drops the drain, and ReturnToService=2 would then open the node.
        yield visit.action("drain", "it must be inspected before it returns", Close(node, _OVERDUE))
    else:
        yield visit.report("rebooting", "it is rebooting, and will be inspected before it returns")


def _is_back(visit: Visit) -> bool:
    node, case = visit.node, visit.case
    if node.rebooting or not node.reachable:
        return False
    if node.report and node.report.boot != case.paid_in:
        return True
    return bool(node.booted_at and case.booted_at and node.booted_at > case.booted_at + BOOT_TIME_JITTER)
