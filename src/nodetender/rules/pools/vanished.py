"""An instance that is merely not listed counts as lost only when its host cannot be reached either."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from nodetender.model.decisions import (
    Action,
    Decision,
    Inference,
    Kind,
    LookAgain,
    Probe,
    Report,
    Target,
    note,
)
from nodetender.model.instances import SLOWEST_LISTING, InstanceState
from nodetender.model.nodes import Node, Power
from nodetender.model.records import InstanceRecord, Memo, Topic
from nodetender.model.snapshot import Reading, Snapshot
from nodetender.rules.pools.lost_nodes import is_past_first_step, take_down
from nodetender.rules.pools.supply import nodes_of
from nodetender.settings.root import Settings
from nodetender.text import DAY, counted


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
        serving = node is not None and node.power is Power.ON and (node.busy or node.closure is None)
        if (record.terminate_at is not None and not serving) or not record.backs_node or not in_use:
            yield from _confirm_expected_end(snapshot, record, record.missing_since, census)
        elif node:
            decisions = list(_judge(snapshot, node, record, record.missing_since))
            spared[record.provider] += node.powered and not any(isinstance(d, Action) for d in decisions)
            yield from decisions
    for provider, count in spared.items():
        if count:
            why = f"its listing leaves out {counted(count, 'instance')} whose nodes may be alive; left alone"
            yield Report("unlisted", Target(Kind.PROVIDER, provider), why)


def take_down_unbacked_nodes(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    """Pool nodes that are on, with no row at all: the ledger was lost, or they are older than it."""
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
                down = take_down(snapshot, node, target, why, "lost_nodes", inference=Inference.VANISHED)
                machine = {"address": node.address, "booted_at": node.booted_at}
                memo = Memo(Topic.UNBACKED, node.name, snapshot.now, snapshot.now + DAY, data=machine)
                yield replace(down, before=(*down.before, memo))
            elif node.address and node.port:
                yield Probe(node.address, node.port)


def _confirm_expected_end(
    snapshot: Snapshot, record: InstanceRecord, missing_since: float, census: Reading
) -> Iterator[Decision]:
    """No job hangs on this, and should it be listed again its row is reopened."""
    if census.began_at <= missing_since:
        yield LookAgain(1, record.provider)
        return
    ended = _ended(record, snapshot.now, "it left the provider's listing")
    yield note(ended, Target.of_instance(record).event(snapshot.now, "ended", ended.end_reason or ""))
    yield LookAgain(0)


def _judge(
    snapshot: Snapshot, node: Node, record: InstanceRecord, missing_since: float
) -> Iterator[Decision]:
    booting = node.power is Power.WANTED and record.up_at is None
    if booting and snapshot.now - record.launched_at < SLOWEST_LISTING:
        return  # silent by nature, and perhaps not listed yet
    if record.address and node.port:
        yield Probe(record.address, node.port)
    if _is_silent(snapshot, node, record.address, missing_since):
        why = "the provider no longer lists it, and it does not answer"
        writes = (_ended(record, snapshot.now, "vanished: no longer listed, and unreachable"),)
        inference = Inference.VANISHED if node.powered and record.alive else None
        yield Action(
            "presume-lost", Target.of_instance(record), why, "lost_nodes", None, writes, inference=inference
        )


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
