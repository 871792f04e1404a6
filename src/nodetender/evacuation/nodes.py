"""What an evacuation does to its node: drain it, mark it down at the last moment, and retire it."""

from nodetender.model.calls import Drain, MarkDown, Retire
from nodetender.model.evacuations import Evacuation, Occasion
from nodetender.model.nodes import Node, Power, Purpose


def drain_call(node: Node, evacuation: Evacuation, purpose: Purpose | None = None) -> Drain | None:
    """The call that drains the node, if it needs one. Somebody else's drain serves, and is kept."""
    purpose = purpose or (Purpose.BY_HAND if evacuation.occasion is Occasion.BY_HAND else Purpose.EVACUATING)
    # Draining a node that is off would outlive the machine, and one that is booting would lose its jobs.
    if not _may_change(node) or node.rebooting or evacuation.called_off:
        return None
    if evacuation.occasion is Occasion.FAULT:
        return None  # the controller has drained it, and a person's resume is to stand
    if node.drain and not node.drained_for(Purpose.NOTICE, Purpose.EVACUATING):
        return None
    if node.drained_for(purpose) and not drained_before_boot(node):
        return None
    return Drain(node, purpose.reason(_detail(evacuation)))


def drained_before_boot(node: Node) -> bool:
    """True if the machine has been restarted or replaced since the node was drained."""
    since = node.drain.since if node.drain else None
    return since is not None and node.booted_at is not None and node.booted_at > since + 1


def mark_down_call(node: Node, evacuation: Evacuation) -> MarkDown | None:
    """The call that marks it down, or the scheduler would wait for a dead node to confirm its jobs' ends."""
    only_ending = node.completing and not node.allocated_cpus
    if evacuation.loses_power and only_ending and node.drain and _may_change(node) and not node.down:
        return MarkDown(node, node.drain.text)
    return None


def retire_call(node: Node, evacuation: Evacuation) -> Retire | None:
    """The call that retires it, so that its drain does not outlive the machine."""
    ends = not evacuation.survives and not evacuation.called_off
    # Its provisioner would launch one machine while the node is powering down, and another afterwards.
    if (
        ends
        and node.elastic
        and not node.replaced_in_place
        and _may_change(node)
        and node.drained_for(Purpose.EVACUATING)
    ):
        return Retire(node, Purpose.RETIRING.reason(_detail(evacuation)))
    return None


def _may_change(node: Node) -> bool:
    return node.understood and node.power is Power.ON


def _detail(evacuation: Evacuation) -> str:
    by_hand = evacuation.occasion is Occasion.BY_HAND
    return evacuation.why if by_hand else f"{evacuation.occasion}: {evacuation.why}"
