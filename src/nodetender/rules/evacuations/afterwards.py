"""What becomes of an evacuated node: its instance is retired, and our drain ends with the machine."""

from collections.abc import Iterator

from nodetender.evacuation.marks import awaits_rerun
from nodetender.evacuation.nodes import closed_before_boot
from nodetender.evacuation.timing import STALE_NOTICE
from nodetender.model.decisions import Action, Decision, Target
from nodetender.model.node_calls import Reopen
from nodetender.model.nodes import OUR_PREFIX, Node, Power, Purpose
from nodetender.model.snapshot import Snapshot
from nodetender.rules.pools.power_down import terminate
from nodetender.settings.root import Settings


def retire_evacuated(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    scheduler = snapshot.scheduler
    for name, record in snapshot.ledger.backing.items():
        node = snapshot.node(name)
        if not scheduler or not node or not node.closure or not node.closed_for(Purpose.EVACUATING):
            continue
        notice = node.current_report and node.current_report.notice
        pool = settings.pools.get(record.pool or "")
        if (pool and pool.keep_stopped) or not notice or notice.survives or not scheduler.is_idle(node):
            continue
        # Until that job is requeued, the agent has work to do and its dependents are held.
        evicted = (scheduler.jobs[id] for id in scheduler.evicted_by(name))
        if not any(awaits_rerun(scheduler, job) for job in evicted):
            yield from terminate(snapshot, record, node.closure.text.removeprefix(OUR_PREFIX), "evacuations")


def reopen_outlived(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    for node in snapshot.scheduler.nodes.values() if snapshot.scheduler else ():
        if node.closure and node.understood and (why := _outlived(snapshot, settings, node)):
            target = Target.of_node(node.name, snapshot.ledger.backing.get(node.name))
            yield Action("reopen", target, why, "evacuations", Reopen(node))


def _outlived(snapshot: Snapshot, settings: Settings, node: Node) -> str | None:
    in_pool = node.name in settings.pool_of or node.name in snapshot.ledger.backing
    if node.power is Power.OFF and not in_pool and not node.busy:  # a pool returns its own names
        gone = node.closed_for(Purpose.NOTICE, Purpose.EVACUATING, Purpose.RETIRING)
        return "the machine that it was closed for is gone" if gone else None
    if node.power is not Power.ON or not node.closed_for(Purpose.NOTICE, Purpose.EVACUATING):
        return None
    notice = node.report and node.report.notice
    # After an ordinary reboot the notice still stands. Only the agent can tell, and reopens the node if not.
    in_force = notice and (
        node.current_report or (notice.kind != "shutdown" and (notice.deadline or 0) > snapshot.now)
    )
    if in_force or not node.reachable or node.leaving:
        return None
    if closed_before_boot(node):
        return "it has booted again since it was evacuated"
    # Times are whole seconds, so a boot just after the drain does not show.
    since = node.closure and node.closure.since
    idle_for_long = since and snapshot.now - since > STALE_NOTICE and not node.busy
    return "no notice stands for it" if idle_for_long and node.closed_for(Purpose.EVACUATING) else None
