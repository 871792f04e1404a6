"""A node that stays dirty finishes its other jobs, and is then replaced or rebooted."""

from collections.abc import Iterator

from nodetender.model.decisions import Action, Decision
from nodetender.model.node_calls import Close, MarkDown, Retire
from nodetender.model.nodes import Purpose
from nodetender.model.reports import Health
from nodetender.rules.nodes import questions, reboots
from nodetender.rules.nodes.cases import Visit
from nodetender.rules.nodes.completing import stuck_jobs
from nodetender.rules.nodes.set_aside import public_account, set_aside_for_budget
from nodetender.text import counted


def climb(visit: Visit, health: Health, *, settled: bool) -> Iterator[Decision]:
    node, report, remedy = visit.node, visit.node.current_report, _remedy(visit)
    assert report
    if node.closure is None:
        yield from _close(visit, health, settled=settled)
    elif settled and visit.case.paid_in != report.boot and visit.budget_is_spent:
        yield set_aside_for_budget(visit, health)
    elif remedy is None:
        why = f"{health.gist}. It returns once that is gone"
        if visit.trouble.policy == "repair":
            why += ", and is not rebooted because it is not in [drains] reboot_nodes"
        yield visit.report("dirty", why, needs_person=settled)
    elif others := _other_jobs(visit, health):
        why = f"{health.gist}. It will be {remedy} when it is idle; it still has {counted(others, 'job')}"
        yield visit.report("dirty", why)
    elif not settled:
        yield visit.report("dirty", f"{health.gist}. It will be {remedy} unless that goes")
    elif not questions.is_confirmed(visit):
        yield questions.ask_again(visit, f"it is inspected once more before it is {remedy}")
    else:
        yield _next_rung(visit, health, report.boot)


def _remedy(visit: Visit) -> str | None:
    name = visit.node.name
    if visit.trouble.policy != "repair":
        return None
    if name in visit.settings.pool_of:
        return "replaced"
    return "rebooted" if name in visit.settings.drains.rebootable else None


def _close(visit: Visit, health: Health, *, settled: bool) -> Iterator[Decision]:
    """For a job that is stuck completing. Until it has been killed, it may be writing its checkpoint."""
    if not settled or not health.unkillable:
        yield visit.report("completing", health.gist, needs_person=settled)
    elif not questions.is_confirmed(visit):
        yield questions.ask_again(visit, "it is inspected once more before it is drained")
    else:
        yield visit.action("drain", health.gist, Close(visit.node, _reason(health)))


def _other_jobs(visit: Visit, health: Health) -> int:
    """Those that must end first. One that is stuck behind an unkillable process never will."""
    scheduler, node = visit.snapshot.scheduler, visit.node
    assert scheduler
    hopeless = stuck_jobs(visit.snapshot, visit.settings, node) if health.unkillable else []
    others = len(scheduler.jobs_on(node.name)) - len(hopeless)
    return others or int(node.busy and not hopeless)


def _next_rung(visit: Visit, health: Health, boot: str) -> Action:
    node, reason = visit.node, _reason(health)
    assert node.closure
    if node.busy:
        why = "the scheduler would wait for ever for a job that cannot be killed"
        return visit.action("down", why, MarkDown(node, reason), before=(visit.row(down_by_us=True),))
    budget = None if visit.case.paid_in == boot else visit.budget
    if node.name in visit.settings.pool_of:
        call = Retire(node, Purpose.RETIRING.reason(public_account(health)))
        return visit.action("replace", health.gist, call, before=(visit.row(paid_in=boot),), budget=budget)
    # The reason makes the reboot ours. And 22.05 would wipe one that tells of an earlier reboot.
    if node.closure.text != reason:
        return visit.action("claim", "it is about to be rebooted, and says so", Close(node, reason))
    return reboots.begin_reboot(visit, health.gist, boot, budget)


def _reason(health: Health) -> str:
    return Purpose.REPAIRING.reason(public_account(health))
