"""What an evacuation does to its node: close it, set it down at the last moment, and give it up."""

from nodetender.model.evacuations import Evacuation, Occasion
from nodetender.model.node_calls import Close, MarkDown, Retire
from nodetender.model.nodes import Node, Power, Purpose


def close(node: Node, evacuation: Evacuation, purpose: Purpose | None = None) -> Close | None:
    """A node that somebody else has closed counts as closed, and keeps their reason."""
    purpose = purpose or (Purpose.BY_HAND if evacuation.occasion is Occasion.BY_HAND else Purpose.EVACUATING)
    # Draining a node that is off would outlive the machine, and one that is booting would lose its jobs.
    if not _may_change(node) or node.rebooting or evacuation.called_off:
        return None
    if node.closure and not node.closed_for(Purpose.NOTICE, Purpose.EVACUATING):
        return None
    if node.closed_for(purpose) and not closed_before_boot(node):
        return None
    return Close(node, purpose.reason(_detail(evacuation)))


def closed_before_boot(node: Node) -> bool:
    """The machine that its closure was about has been restarted or replaced since."""
    since = node.closure.since if node.closure else None
    return since is not None and node.booted_at is not None and node.booted_at > since + 1


def go_down(node: Node, evacuation: Evacuation) -> MarkDown | None:
    """The scheduler would wait for the dead node to confirm that its jobs have ended."""
    only_ending = node.completing and not node.allocated_cpus
    if evacuation.loses_power and only_ending and node.closure and _may_change(node) and not node.down:
        return MarkDown(node, node.closure.text)
    return None


def give_up(node: Node, evacuation: Evacuation) -> Retire | None:
    """So that its drain does not outlive the machine. It goes once it is idle, and its agent with it."""
    ends = not evacuation.survives and not evacuation.called_off
    if ends and node.elastic and _may_change(node) and node.closed_for(Purpose.EVACUATING):
        return Retire(node, Purpose.RETIRING.reason(_detail(evacuation)))
    return None


def _may_change(node: Node) -> bool:
    return node.understood and node.power is Power.ON


def _detail(evacuation: Evacuation) -> str:
    by_hand = evacuation.occasion is Occasion.BY_HAND
    return evacuation.why if by_hand else f"{evacuation.occasion}: {evacuation.why}"
