"""What keeps a node out whatever its agent may say."""

from nodetender.model.decisions import Action, Report
from nodetender.model.node_calls import Reopen
from nodetender.model.nodes import Cause, Power, Purpose
from nodetender.rules.nodes.cases import Visit

_DOWN_BY_NATURE = (Cause.UNRESPONSIVE, Cause.BOOT_TIMEOUT, Cause.REBOOTED)
_BY_HAND = "resume it when it is mended"


def find_obstacle(visit: Visit) -> Action | Report | None:
    node = visit.node
    if node.power is not Power.ON:
        return _powered_down(visit)
    if node.misregistered or node.closed_because(Cause.INVALID_REGISTRATION):
        why = (
            "it has less than the scheduler's configuration promises, which no resume can mend. Mend the "
            "node or its line in slurm.conf (`slurmd -C` prints what it has), restart slurmd, then resume it"
        )
        return visit.report("misregistered", why, needs_person=True)
    if not node.reachable:
        why = "it does not respond, and stays out until it does"
        return visit.report("unresponsive", why, needs_person=visit.snapshot.unreachable(node))
    if visit.trouble.policy == "report":
        why = f"nodetender cannot tell whether the cause is gone; {_BY_HAND}, or see [drains.reasons]"
        return visit.report("left-out", why, needs_person=True)
    if _needs_sites_check(visit) and not visit.settings.drains.check:
        why = f"only a check of the site's own can vouch for it; set [drains] check, or {_BY_HAND}"
        return visit.report("left-out", why, needs_person=True)
    return None


def _needs_sites_check(visit: Visit) -> bool:
    # A node that is drained already keeps its reason when it crashes. Only its being down tells.
    crashed = (
        visit.node.down and not visit.case.down_by_us and not visit.node.closed_because(*_DOWN_BY_NATURE)
    )
    return crashed or visit.trouble.policy == "check"


def _powered_down(visit: Visit) -> Action | Report:
    node = visit.node
    if node.elastic and node.power is Power.OFF and node.closed_for(Purpose.REPAIRING, Purpose.MOUNT):
        return visit.action("return", "the machine that this was about is gone", Reopen(node))
    # A cloud node that is in no pool has another tool to look after its power.
    why = "it is not powered up, so it cannot be inspected"
    return visit.report("left-out", why, needs_person=node.power is Power.OFF and not node.elastic)
