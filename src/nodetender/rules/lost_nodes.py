"""When an instance has ended, its node is given up at once, so that its jobs run elsewhere.

The steps are: mark it down, which requeues its jobs; then power it down. `parking` returns the name.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from nodetender.model.actions import Actions, ActionType
from nodetender.model.calls import Drain, MarkDown, PowerDown
from nodetender.model.decisions import (
    Action,
    Decision,
    Inference,
    LookAgain,
    Probe,
    Report,
    Target,
    TargetKind,
    note,
)
from nodetender.model.instances import SLOWEST_LISTING, InstanceState
from nodetender.model.nodes import Node, Power, Purpose
from nodetender.model.records import Forget, InstanceRecord, Repair
from nodetender.model.snapshot import Reading, Snapshot
from nodetender.model.state import TAKING_DOWN, TakingDown, Topic, UnlistedMachine
from nodetender.rules.drain_reasons import NOT_OURS, kept_reason
from nodetender.rules.interruptions import interrupt_jobs
from nodetender.rules.isolation import each
from nodetender.rules.supply import nodes_of
from nodetender.settings.tables import Settings
from nodetender.text import DAY, counted

_REASON = Purpose.LOST.reason("its instance has ended")  # the same for all, so that one command serves many
_KEEN_SECONDS = 20


def take_down_lost_nodes(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    for name, record in snapshot.ledger.backing.items():
        node = None if record.alive else snapshot.node(name)
        if node is None or is_past_first_step(snapshot, node):
            continue
        if node.power is not Power.ON and not _waits_in_vain(snapshot, node, record):
            continue
        if not may_have_been_started(snapshot, node, record) and not snapshot.memo(Topic.KEPT, record.id):
            ours = record.terminate_at is not None  # and then the termination has said why
            why = f"its instance {record.id} has ended" + f": {record.end_reason}" * (not ours)
            yield take_down(snapshot, node, Target.of_node(name, record), why)


def _waits_in_vain(snapshot: Snapshot, node: Node, record: InstanceRecord) -> bool:
    """True if the node is powering up on an instance that stopped in its boot, and its jobs can be requeued.

    One that only stopped must be terminated first, and that is safe only once the node cannot start a job.
    """
    assert snapshot.scheduler
    stopped_in_boot = record.exists and record.up_at is None and record.terminate_at is None
    jobs = snapshot.scheduler.jobs_on(node.name)
    return node.power is Power.POWERING_UP and stopped_in_boot and all(job.requeueable for job in jobs)


def may_have_been_started(snapshot: Snapshot, node: Node, record: InstanceRecord) -> bool:
    """True unless the latest listing confirms the instance's stop, and no boot has followed it."""
    readings = snapshot.provider(record.provider).readings
    latest = max(readings, key=lambda reading: reading.began_at, default=None)
    confirmed = latest is not None and record.id in latest.instances
    booted_since = node.reachable and (node.booted_at or 0) > (record.ended_at or snapshot.now)
    return record.exists and not node.down and (booted_since or not confirmed)


def is_past_first_step(snapshot: Snapshot, node: Node) -> bool:
    """True once the node is DOWN. Until then each pass proposes that, so the guard can slow the repeats."""
    return node.down and node.name in snapshot.ledger.repairs_of(TAKING_DOWN)


def take_down(
    snapshot: Snapshot,
    node: Node,
    target: Target,
    why: str,
    what: ActionType = Actions.DOWN,
    *,
    reason: str = _REASON,
    inference: Inference | None = None,
) -> Action:
    """Mark down a pool node that has no live instance, and begin the repair that powers it down."""
    kept = kept_reason(node.drain)
    row = taking_down(snapshot, node, what, target.pool)
    jobs = interrupt_jobs(snapshot, node.name, snapshot.ledger.backing.get(node.name))
    call = MarkDown(node, reason if kept is None else kept)
    return Action(what, target, why, call, (row, *jobs), inference=inference)


def taking_down(snapshot: Snapshot, node: Node, first: ActionType, pool: str | None) -> Repair:
    """The row from which `finish_taking_down` goes on."""
    assert first.key
    return TAKING_DOWN.row(node.name, "down", snapshot.now, snapshot.now, TakingDown(first.key, pool))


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
        yield from _next_step(
            snapshot, node, Target.of_node(node.name, record, TAKING_DOWN.read(row).pool), row
        )


def _next_step(snapshot: Snapshot, node: Node, target: Target, row: Repair) -> Iterator[Decision]:
    key, kept = TAKING_DOWN.read(row).key, kept_reason(node.drain or node.erased_drain)
    if node.leaving and (node.down or not node.powered):
        if snapshot.now - row.started_at < _KEEN_SECONDS:
            yield LookAgain(1)
    elif node.powered and node.down:
        down = PowerDown(node, keep_drain=kept is not None)
        yield Action(Actions.POWER_DOWN.under(key), target, "no instance is behind it", down, continues=True)
    elif not node.powered and kept:
        # Had its owner resumed it meanwhile, the reason would be gone too.
        yield Action(
            Actions.KEEP_DRAIN.under(key),
            target,
            NOT_OURS,
            Drain(node, kept),
            after=(Forget(row),),
            continues=True,
        )
    else:
        # Either it is done, or it never went down; then the rule that began this decides afresh.
        yield note(Forget(row))
        yield LookAgain(0)


# An instance that is merely not listed counts as lost only when its host cannot be reached either.


def judge_missing_instances(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    spared: dict[str, int] = defaultdict(int)
    for record in snapshot.ledger.instances.values():
        census = snapshot.provider(record.provider).census
        if not record.exists or record.missing_since is None or not census or not census.complete:
            continue
        node = snapshot.node(record.node)
        # One that had stopped may have been started again, and be what its node's jobs run on.
        in_use = record.alive or node is None or (node.power is Power.ON and not node.down)
        # A termination may have been refused, and the node resumed.
        serving = node is not None and node.power is Power.ON and (node.busy or node.drain is None)
        if (record.terminate_at is not None and not serving) or not record.backs_node or not in_use:
            yield from _confirm_expected_end(snapshot, record, record.missing_since, census)
        elif node:
            decisions = list(_judge(snapshot, node, record, record.missing_since))
            spared[record.provider] += node.powered and not any(isinstance(d, Action) for d in decisions)
            yield from decisions
    for provider, count in spared.items():
        if count:
            why = f"its listing leaves out {counted(count, 'instance')} whose nodes may be alive; left alone"
            yield Report("unlisted", Target(TargetKind.PROVIDER, provider), why)


def take_down_unbacked_nodes(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    """Mark down silent pool nodes that have no row, as after a lost ledger."""
    ledger = snapshot.ledger
    accounted = {record.node for record in ledger.instances.values() if record.backs_node or record.alive}
    accounted.update(ledger.launching)
    for name, pool in settings.pools.items():
        census = snapshot.provider(pool.provider).census
        if census is None or not census.complete:
            continue
        for node in nodes_of(snapshot, settings, name):
            if node.power is not Power.ON or node.name in accounted or is_past_first_step(snapshot, node):
                continue
            if _is_silent(snapshot, node, node.address, snapshot.now - 2 * settings.interval):
                why = "the provider lists no instance for it, and it does not answer"
                target = Target.of_node(node.name, pool=name)
                down = take_down(snapshot, node, target, why, inference=Inference.VANISHED)
                machine = UnlistedMachine(node.address, node.booted_at)
                memo = Topic.UNBACKED.memo(node.name, snapshot.now, machine, until=snapshot.now + DAY)
                yield replace(down, before=(*down.before, memo))
            elif node.address and node.port:
                yield Probe(node.address, node.port)


def _confirm_expected_end(
    snapshot: Snapshot, record: InstanceRecord, missing_since: float, census: Reading
) -> Iterator[Decision]:
    """Record the end of an unlisted instance on which no job hangs. It is undone if it is listed again."""
    if census.began_at <= missing_since:
        yield LookAgain(1, record.provider)
        return
    ended = _ended(record, snapshot.now, "it left the provider's listing")
    yield note(ended, Target.of_instance(record).event(snapshot.now, "ended", ended.end_reason or ""))
    yield LookAgain(0)


def _judge(
    snapshot: Snapshot, node: Node, record: InstanceRecord, missing_since: float
) -> Iterator[Decision]:
    booting = node.power is Power.POWERING_UP and record.up_at is None
    if booting and snapshot.now - record.launched_at < SLOWEST_LISTING:
        return  # silent by nature, and perhaps not listed yet
    if record.address and node.port:
        yield Probe(record.address, node.port)
    if _is_silent(snapshot, node, record.address, missing_since):
        why = "the provider no longer lists it, and it does not answer"
        writes = (_ended(record, snapshot.now, "vanished: no longer listed, and unreachable"),)
        inference = Inference.VANISHED if node.powered and record.alive else None
        yield Action(Actions.PRESUME_LOST, Target.of_instance(record), why, None, writes, inference=inference)


def _is_silent(snapshot: Snapshot, node: Node, address: str | None, since: float) -> bool:
    unheard = node.power is Power.ON and snapshot.unreachable(node)
    if address is None or node.port is None:
        return unheard or node.power is not Power.ON
    # Slurm also calls a healthy node unreachable from a resume until its next ping. So while the node may
    # still run jobs, only a probe will do.
    if unheard and node.down:
        return True
    result = snapshot.probes.get(Probe(address, node.port))
    return result is not None and result.began_at >= since and not result.answered


def _ended(record: InstanceRecord, now: float, reason: str) -> InstanceRecord:
    return replace(
        record,
        state=InstanceState.TERMINATED,
        ended_at=record.ended_at or now,
        end_reason=record.end_reason or reason,
    )
