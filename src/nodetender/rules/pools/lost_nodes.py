"""When an instance has ended, its node is given up at once, so that its jobs run elsewhere.

The steps are: mark it down, which requeues its jobs; then power it down. `parking` returns the name.
"""

from collections.abc import Iterator
from functools import partial

from nodetender.model.decisions import Action, Decision, Inference, LookAgain, Target, note
from nodetender.model.node_calls import Close, MarkDown, PowerDown, UnmarkDrain
from nodetender.model.nodes import Closer, Closure, Node, Power, Purpose
from nodetender.model.records import Forget, InstanceRecord, Repair, Topic
from nodetender.model.snapshot import Snapshot
from nodetender.rules.isolation import each
from nodetender.rules.jobs.restarts import interrupt_jobs
from nodetender.settings.root import Settings

TAKING_DOWN = "taking down"

_REASON = Purpose.LOST.reason("its instance has ended")  # the same for all, so that one command serves many
_NOT_OURS = "powering it down clears a drain, and this one is not ours to undo"
_KEEN_SECONDS = 20
_KEPT = (Purpose.SET_ASIDE, Purpose.STOPPED)


def take_down_lost_nodes(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    for name, record in snapshot.ledger.backing.items():
        node = None if record.alive else snapshot.node(name)
        if node is None or is_past_first_step(snapshot, node):
            continue
        if node.power is not Power.ON and not _waits_in_vain(snapshot, node, record):
            continue
        if not may_have_been_started(snapshot, node, record) and not snapshot.memo(Topic.KEPT, record.id):
            why = f"its instance {record.id} has ended ({record.end_reason})"
            yield take_down(snapshot, node, Target.of_node(name, record), why, "lost_nodes")


def _waits_in_vain(snapshot: Snapshot, node: Node, record: InstanceRecord) -> bool:
    """A node that is still wanted has run nothing yet, and simply gets another instance once its own is gone.

    One that only stopped must be terminated first, and that is safe only once the node cannot start a job.
    """
    assert snapshot.scheduler
    stopped_in_boot = record.exists and record.up_at is None and record.terminate_at is None
    jobs = snapshot.scheduler.jobs_on(node.name)
    return node.power is Power.WANTED and stopped_in_boot and all(job.requeueable for job in jobs)


def may_have_been_started(snapshot: Snapshot, node: Node, record: InstanceRecord) -> bool:
    """A stop can be undone, so the latest listing must confirm it, and no boot may have followed it."""
    readings = snapshot.provider(record.provider).readings
    latest = max(readings, key=lambda reading: reading.began_at, default=None)
    confirmed = latest is not None and record.id in latest.instances
    booted_since = node.reachable and (node.booted_at or 0) > (record.ended_at or snapshot.now)
    return record.exists and not node.down and (booted_since or not confirmed)


def is_past_first_step(snapshot: Snapshot, node: Node) -> bool:
    """Until then that step must be proposed in every pass, or the guard could not slow its repeats."""
    return node.down and node.name in snapshot.ledger.repairs_of(TAKING_DOWN)


def take_down(
    snapshot: Snapshot,
    node: Node,
    target: Target,
    why: str,
    repair: str,
    *,
    reason: str = _REASON,
    inference: Inference | None = None,
) -> Action:
    """The first step, for a pool node that has no live instance."""
    kept = kept_reason(node.closure)
    data = {"repair": repair, "pool": target.pool}
    row = Repair(TAKING_DOWN, node.name, "down", snapshot.now, snapshot.now, data)
    jobs = interrupt_jobs(snapshot, node.name, snapshot.ledger.backing.get(node.name), why)
    call = MarkDown(node, reason if kept is None else kept)
    return Action("down", target, why, repair, call, (row, *jobs), inference=inference)


def finish_taking_down(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    if snapshot.scheduler is None:
        return
    rows = snapshot.ledger.repairs_of(TAKING_DOWN).values()
    yield from each(rows, partial(_follow, snapshot), lambda row: Target.of_node(row.subject))


def _follow(snapshot: Snapshot, row: Repair) -> Iterator[Decision]:
    assert snapshot.scheduler
    record = snapshot.ledger.backing.get(row.subject)
    if row.subject not in snapshot.scheduler.nodes or (record and record.alive):
        yield note(Forget(row))
    elif node := snapshot.node(row.subject):
        yield from _next_step(snapshot, node, Target.of_node(node.name, record, row.data.get("pool")), row)


def _next_step(snapshot: Snapshot, node: Node, target: Target, row: Repair) -> Iterator[Decision]:
    repair, kept = row.data.get("repair", "lost_nodes"), kept_reason(node.closure or node.erased_closure)
    if node.leaving and (node.down or not node.powered):
        if snapshot.now - row.started_at < _KEEN_SECONDS:
            yield LookAgain(1)
    elif node.powered and node.down:
        down = PowerDown(node, keep_drain=kept is not None)
        yield Action("power-down", target, "no instance is behind it", repair, down, continues=True)
    elif not node.powered and kept:
        # Had its owner resumed it meanwhile, the reason would be gone too.
        yield Action(
            "keep-drain", target, _NOT_OURS, repair, Close(node, kept), after=(Forget(row),), continues=True
        )
    else:
        # Either it is done, or it never went down; then the rule that began this decides afresh.
        yield note(Forget(row))
        yield LookAgain(0)


def keep_marked_drains(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    """A drain that we powered down is put back from our mark on the node, should the ledger be lost.

    The mark stays while an instance of that name could boot, since that wipes the reason.
    """
    nodes = snapshot.scheduler.nodes.values() if snapshot.scheduler else ()
    marked = [node for node in nodes if node.drain_to_keep and node.understood and not node.leaving]
    if not marked:
        return
    counted = all(view.counted for view in snapshot.providers.values())
    could_boot = {record.node for record in snapshot.ledger.instances.values() if record.exists}
    for node in marked:
        target, closure = Target.of_node(node.name), node.closure
        if node.name in snapshot.ledger.repairs_of(TAKING_DOWN) or (closure and not closure.text):
            continue
        if not node.powered and (erased := kept_reason(node.erased_closure)):
            yield Action("keep-drain", target, _NOT_OURS, None, Close(node, erased))
        elif node.powered or closure is None or (counted and node.name not in could_boot):
            yield Action("unmark", target, "its drain needs no restoring", None, UnmarkDrain(node))


def kept_reason(closure: Closure | None) -> str | None:
    """Its text, if it must outlive the node's instance."""
    theirs = closure and (closure.by is Closer.OTHER or closure.purpose in _KEPT)
    return closure.text if closure and theirs else None
