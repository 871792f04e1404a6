"""Judging a node's silence: whether there is one, and what stands against fencing the node.

The rule that fences and the guard's door both ask here.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

from nodetender.model.heartbeats import NOTICE_SECONDS, TOGETHER_SECONDS, Contact, ProbeAnswer, WatchedHost
from nodetender.model.nodes import REBOOTABLE, Cause, DrainedBy, Node, Power, Purpose
from nodetender.model.records import Memo
from nodetender.model.snapshot import Snapshot
from nodetender.model.state import SilentNode, Topic
from nodetender.rules.drain_reasons import was_overwritten
from nodetender.rules.node_faults import most_failing
from nodetender.settings.tables import Settings

_FRESH_SECONDS = 10
_WITNESS_SECONDS = 3
_STILL_AT_WORK = (*REBOOTABLE, Purpose.MOUNT, Purpose.RETIRING, Purpose.NOTICE)


def hosts_to_watch(snapshot: Snapshot, settings: Settings) -> Mapping[str, WatchedHost]:
    """Every powered node, since even one that is none of our business shows that the network works."""
    if snapshot.scheduler is None or snapshot.port is None or settings.repairs.silent_nodes == "off":
        return {}
    hosts = {
        f"witness {name}": WatchedHost(name, snapshot.port, excused=True)
        for name in settings.silent.witnesses
    }
    on = Power.ON
    for name, node in snapshot.scheduler.nodes.items():
        if node.power is on and node.understood and node.port:
            signs = node.booted_at, node.report and node.report.written_at
            hosts[name] = WatchedHost(
                node.address or name, node.port, node.busy, is_excused(snapshot, node), signs
            )
    return hosts


LOST_POWER = "it lost its power"  # as a node's reason says


def is_excused(snapshot: Snapshot, node: Node) -> bool:
    """True if the node may be silent on purpose, or is out of service already with no job to save."""
    if node.rebooting or node.in_maintenance or snapshot.memo(Topic.IGNORED, node.name):
        return True
    if node.drain is None or node.drained_because(Cause.UNRESPONSIVE):
        return False
    schedulers = node.drain.by is DrainedBy.SCHEDULER and not was_overwritten(snapshot, node)
    return not (node.busy and (schedulers or node.drained_for(*_STILL_AT_WORK)))


class Doubt(StrEnum):
    """What stands against taking a silent node for dead."""

    EXCUSED = "it is drained, ignored, rebooting or in maintenance"
    UNPROBED = "no probe has just found it silent"
    NEVER_HEARD = "it has never answered a probe, and the scheduler still hears it"
    OUTAGE = "too many nodes went silent with it"
    UNCOVERED = "not every other node has been probed since"
    TOO_SOON = "it has not been silent for [silent] after"
    NO_WITNESS = "no other host answers, so the fault may be in the head node's network"


@dataclass(frozen=True, slots=True)
class Silence:
    node: Node
    since: float
    known: SilentNode  # as the ledger has it, or is to have it
    contact: Contact | None  # None until it has been probed since the controller started

    @property
    def memo(self) -> Memo:
        return Topic.SILENT.memo(self.node.name, self.since, self.known)


class Silences:
    """Those of one snapshot."""

    def __init__(self, snapshot: Snapshot, settings: Settings) -> None:
        self._snapshot, self._settings = snapshot, settings
        self._notice = min(NOTICE_SECONDS, settings.silent.after)

    def of(self, node: Node) -> Silence | None:
        heartbeats, memo = self._snapshot.heartbeats, self._snapshot.memo(Topic.SILENT, node.name)
        contact = heartbeats.contacts.get(node.name) if heartbeats else None
        if heartbeats is None or node.power is not Power.ON or (contact and contact.answer.heard):
            return None
        known = Topic.SILENT.read_if_whole(memo)
        if (
            memo
            and known
            and known.booted_at == node.booted_at
            and not (contact and (contact.heard_at or 0) > memo.at)
        ):
            return Silence(node, memo.at, known, contact)
        if contact and (contact.lasted >= self._notice or self._snapshot.unreachable(node)):
            return Silence(node, contact.since, SilentNode(contact.heard_at, node.booted_at), contact)
        return None

    def against_fencing(self, node: Node) -> Doubt | None:
        if is_excused(self._snapshot, node):
            return Doubt.EXCUSED
        if doubt := self._against_either(node):
            return doubt
        heartbeats = self._snapshot.heartbeats
        assert heartbeats
        contact = heartbeats.contacts[node.name]
        if contact.counted < self._settings.silent.after:
            return Doubt.TOO_SOON
        return Doubt.NO_WITNESS if heartbeats.heard_any_at < contact.probed_at - _WITNESS_SECONDS else None

    def is_switched_off(self, node: Node) -> bool:
        """True if its power control has said so during this silence. Whatever ran on it has then ended."""
        power, heartbeats = self._snapshot.power.get(node.name), self._snapshot.heartbeats
        if power is None or power.value is not False or heartbeats is None or self._against_either(node):
            return False
        return power.began_at >= heartbeats.contacts[node.name].since

    def is_reported(self, node: Node) -> bool:
        """True if `silent_nodes` tells a person of this node, by itself or as part of an outage."""
        silence = self.of(node) if self._settings.repairs.silent_nodes != "off" else None
        return bool(
            silence and self.is_believed(node, silence.contact) and not is_excused(self._snapshot, node)
        )

    def silent_with(self, silence: Silence) -> int:
        """How many nodes went silent together with this one, itself included."""
        times, since = self._beginnings, silence.since
        return bisect_right(times, since + TOGETHER_SECONDS) - bisect_left(times, since - TOGETHER_SECONDS)

    def is_outage(self, silence: Silence) -> bool:
        return self.silent_with(silence) > self.most

    def is_in_outage(self, node: Node) -> bool:
        silence = self.of(node)
        return silence is not None and self.is_reported(node) and self.is_outage(silence)

    def is_believed(self, node: Node, contact: Contact | None) -> bool:
        """False if a firewall may be all that keeps our probes from it."""
        silence = self.of(node)
        heard_at = (contact and contact.heard_at) or (silence and silence.known.heard_at)
        return bool(heard_at) or self._snapshot.unreachable(node)

    @cached_property
    def most(self) -> float:
        assert self._snapshot.scheduler
        return most_failing(self._snapshot.scheduler, self._settings.drains)

    def _against_either(self, node: Node) -> Doubt | None:
        snapshot, silence = self._snapshot, self.of(node)
        contact = silence.contact if silence else None
        if silence is None or contact is None or contact.answer is not ProbeAnswer.SILENT:
            return Doubt.UNPROBED
        if contact.lasted < self._notice or snapshot.now - contact.probed_at > _FRESH_SECONDS:
            return Doubt.UNPROBED
        if not self.is_believed(node, contact):
            return Doubt.NEVER_HEARD
        if self.is_outage(silence):
            return Doubt.OUTAGE
        assert snapshot.heartbeats
        return Doubt.UNCOVERED if snapshot.heartbeats.covered_at < contact.since else None

    @cached_property
    def _beginnings(self) -> Sequence[float]:
        """Of the silences that nothing explains, however short."""
        snapshot, times = self._snapshot, []
        for name, contact in snapshot.heartbeats.unheard.items() if snapshot.heartbeats else ():
            node, record = snapshot.node(name), snapshot.ledger.backing.get(name)
            if node is None or is_excused(snapshot, node) or (record and not record.alive):
                continue
            if self.is_believed(node, contact):
                times.append(silence.since if (silence := self.of(node)) else contact.since)
        return sorted(times)
