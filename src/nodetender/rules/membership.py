"""The hosts block and the exports file list the live instances, and nothing else."""

from collections.abc import Iterator

from nodetender.hostlists import fold
from nodetender.model.actions import Actions
from nodetender.model.calls import Publish
from nodetender.model.decisions import Action, Decision, Report, Target, TargetKind
from nodetender.model.instances import InstanceState
from nodetender.model.members import Member, MembershipView
from nodetender.model.nodes import Node, Power
from nodetender.model.records import InstanceRecord
from nodetender.model.snapshot import Snapshot
from nodetender.model.state import Topic
from nodetender.rules.machines import is_vouched_for, liveness
from nodetender.settings.tables import Settings

FILES = Target(TargetKind.FILE, "hosts and exports")

_LAST_SECONDS = 60  # in case nodetender may not mark the node down


def publish_members(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    view = snapshot.membership
    if view is None:
        return
    for problem in view.problems:
        yield Report("damaged", Target(TargetKind.FILE, problem.path), problem.text, needs_person=True)
    for record in snapshot.ledger.backing.values():
        if not record.alive and (node := _if_in_service(snapshot, record)):
            yield from liveness(snapshot, settings, node).probes
    members = live_members(snapshot, settings, view)
    if not view.consistent or not (members == view.members == view.published):
        yield Action(Actions.PUBLISH, FILES, _changes(view, members), Publish(members))
    if snapshot.scheduler is not None:
        spared = perhaps_live(snapshot, settings, view) if view.foreign else frozenset()
        for entry in view.foreign:
            if Member(entry.node, entry.address or "") not in spared:
                place = f"at {entry.address}, where it is not" if entry.address else "which does not resolve"
                why = f"it names {entry.node}, {place}; `nodetender tidy` removes it"
                target = Target(TargetKind.FILE, f"{entry.path}:{entry.line} {entry.node}")
                yield Report("stale-entry", target, why)


def live_members(snapshot: Snapshot, settings: Settings, view: MembershipView) -> frozenset[Member]:
    """Who belongs in the files. Removing an export cuts a live mount, so only the known dead leave."""
    backing = snapshot.ledger.backing
    # An instance that we have asked to go, or that is no longer listed, may have passed its address on.
    alive = {
        name: r
        for name, r in backing.items()
        if r.alive and (is_vouched_for(snapshot, r) or Member(name, r.address or "") in view.members)
    }
    ranked = sorted(alive.values(), key=lambda record: (not _may_have_ended(record), record.launched_at))
    holder = {record.address: record for record in ranked}
    live = {
        Member(name, r.address)
        for name, r in alive.items()
        if r.address and (holder[r.address] is r or not _may_have_ended(r))
    }
    taken = {member.address for member in live}
    kept = {m for m in view.members - live if m.address not in taken and _may_be_live(snapshot, settings, m)}
    ignored = {m.node for m in view.members | live if snapshot.memo(Topic.IGNORED, m.node)}
    changed = {member for member in live | kept if member.node not in ignored}
    return frozenset(changed | {member for member in view.members if member.node in ignored})


def perhaps_live(snapshot: Snapshot, settings: Settings, view: MembershipView) -> frozenset[Member]:
    """The live members, and what other people's entries say of nodes that are not known to be elsewhere."""
    foreign = (Member(entry.node, entry.address or "") for entry in view.foreign)
    return live_members(snapshot, settings, view) | {
        member for member in foreign if _is_in_doubt(snapshot, member)
    }


def _may_have_ended(record: InstanceRecord) -> bool:
    unknown = record.state is InstanceState.UNKNOWN or record.missing_since is not None
    return unknown or record.terminate_at is not None


def _is_in_doubt(snapshot: Snapshot, member: Member) -> bool:
    """True if the node may be running with no instance of ours, as when another tool started it."""
    if snapshot.memo(Topic.IGNORED, member.node):
        return True
    if record := snapshot.ledger.backing.get(member.node):
        return record.alive and record.address is None
    node = snapshot.scheduler.nodes.get(member.node) if snapshot.scheduler else None
    return node is not None and (node.powered or not node.understood)


def _may_be_live(snapshot: Snapshot, settings: Settings, member: Member) -> bool:
    record = snapshot.ledger.backing.get(member.node)
    if record and record.address == member.address:
        return not record.alive and _may_work_on(snapshot, settings, record)
    if record and record.alive and is_vouched_for(snapshot, record):
        node = snapshot.node(member.node)
        return node is not None and node.power is Power.ON and node.busy and node.address == member.address
    # The ledger, which may be an old one, knows nothing of this address.
    if snapshot.scheduler is None:
        return True
    node = snapshot.scheduler.nodes.get(member.node)
    if node is None:
        return False
    if node.power is Power.POWERING_UP and node.address == member.address:
        return True  # it has been given its address, and may have mounted already
    return not node.understood or (node.power is Power.ON and node.address in (None, member.address))


def _may_work_on(snapshot: Snapshot, settings: Settings, ended: InstanceRecord) -> bool:
    """True if an instance that is said to have ended may still work: it is neither given up nor silent."""
    booting = snapshot.node(ended.node)
    if booting and booting.power is Power.POWERING_UP and not booting.down and ended.terminate_at is None:
        return booting.address == ended.address  # a host that boots is silent, and may be up at any moment
    node, view = _if_in_service(snapshot, ended), snapshot.scheduler
    if node is None:
        return False
    # Its name stays for the one pass in which a scheduler that needs it is told.
    needed = view and view.needs_names and snapshot.now - (ended.ended_at or 0) < _LAST_SECONDS
    return bool(needed) or not liveness(snapshot, settings, node).gone


def _if_in_service(snapshot: Snapshot, record: InstanceRecord) -> Node | None:
    """Its node, unless that is known to be down or off. One that cannot be read is taken to be in service."""
    node = snapshot.node(record.node) or Node(record.node or "", address=record.address, port=snapshot.port)
    return node if node.power is Power.ON and not node.down else None


def _changes(view: MembershipView, members: frozenset[Member]) -> str:
    changes = (("joined", members - view.published), ("left", view.members - members))
    said = [f"{fold(member.node for member in group)} {verb}" for verb, group in changes if group]
    return " and ".join(said) or "the files no longer say what they should"
