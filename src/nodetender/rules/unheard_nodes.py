"""A node whose host answers, and which the scheduler cannot use all the same: finding out why, and saying so.

None is fenced for this, since its jobs may be working on.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from nodetender import hostlists
from nodetender.hostlists import fold
from nodetender.model.decisions import Decision, QueryDaemon, QueryPower, Report, Target, TargetKind
from nodetender.model.heartbeats import NOTICE_SECONDS, Contact, DaemonState, ProbeAnswer
from nodetender.model.nodes import Node, Power
from nodetender.model.reports import Verdict
from nodetender.model.snapshot import Snapshot
from nodetender.rules.node_faults import count_and_name, health_of
from nodetender.rules.silence import is_excused
from nodetender.settings.tables import Settings

_MOST_FINDINGS = 2
_MOST_EXAMINED = 32  # more have one cause, and get one report
_UNHEARD_NODES = Target(TargetKind.CLUSTER, "unheard nodes")
_TWO_COPIES = "Its jobs run on, and would run twice once the scheduler has given up on the node"


@dataclass(frozen=True, slots=True)
class Diagnosis:
    name: str
    text: str
    lasting: bool = True  # it will not pass by itself


def report_unheard_nodes(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    suspects = list(_suspects(snapshot))
    reports = []
    for node, contact in suspects[:_MOST_EXAMINED]:
        if contact.answer is ProbeAnswer.ACCEPTED and node.port:
            yield QueryDaemon(node.name, contact.address, node.port)
        if node.name in settings.power_of:
            yield QueryPower(node.name)
        if found := diagnose(snapshot, settings, node):
            record, pool = snapshot.ledger.backing.get(node.name), settings.pool_of.get(node.name)
            target = Target.of_node(node.name, record, pool)
            reports.append(Report(found.name, target, found.text, needs_person=found.lasting))
    if len(suspects) <= _MOST_EXAMINED:
        yield from reports
    elif reports:
        yield _outage([node.name for node, _ in suspects], reports)


def _outage(names: Sequence[str], reports: Sequence[Report]) -> Report:
    """Only a few were examined, and each finding is given with the nodes that it is true of."""
    found = defaultdict(list)
    for report in reports:
        found[report.why].append(report.target.name)
    findings = " ".join(f"{fold(nodes)}: {why}." for why, nodes in list(found.items())[:_MOST_FINDINGS])
    why = f"{count_and_name(names)} answer, but not as they should. Of those examined, {findings[:-1]}"
    return Report("outage", _UNHEARD_NODES, why, reports[0].needs_person, covers=frozenset(names))


def _suspects(snapshot: Snapshot) -> Iterator[tuple[Node, Contact]]:
    if snapshot.scheduler is None or snapshot.heartbeats is None:
        return
    nodes, shared = snapshot.scheduler.nodes, snapshot.heartbeats.shared_addresses
    accepted = ProbeAnswer.ACCEPTED
    for name, contact in snapshot.heartbeats.contacts.items():
        node = nodes.get(name)
        if node is None or (contact.answer is accepted and node.reachable and name not in shared):
            continue
        if _is_suspect(snapshot, node, contact):
            yield node, contact


def _is_suspect(snapshot: Snapshot, node: Node, contact: Contact) -> bool:
    assert snapshot.heartbeats
    record = snapshot.ledger.backing.get(node.name)
    ending = record is not None and (not record.alive or record.terminate_at is not None)
    if ending or node.power is not Power.ON or not contact.answer.heard or is_excused(snapshot, node):
        return False
    if contact.answer is ProbeAnswer.REFUSED:
        # A firewall that rejects our probes does so from the first.
        return contact.lasted >= NOTICE_SECONDS and (contact.accepted or snapshot.unreachable(node))
    return snapshot.unreachable(node) or node.name in snapshot.heartbeats.shared_addresses


def diagnose(snapshot: Snapshot, settings: Settings, node: Node) -> Diagnosis | None:
    contact = snapshot.heartbeats.contacts.get(node.name) if snapshot.heartbeats else None
    if contact is None or not _is_suspect(snapshot, node, contact):
        return None
    if whose := _whose_address(snapshot, node, contact):
        text = (
            f"another machine answers at its address {contact.address}: {whose}. Correct its NodeAddr or its "
            "entry in DNS or /etc/hosts"
        )
        return Diagnosis("wrong-machine", text, lasting=not node.elastic or node.down)
    jobs = f". {_TWO_COPIES}" if node.busy else ""
    if node.down and (health := health_of(node)) and health.verdict is Verdict.DIRTY:
        jobs = f". A job that the scheduler has given up still runs there: {health.gist}"
    if contact.answer is ProbeAnswer.REFUSED:
        text = f"its host is up, but slurmd is not running{jobs}. On the node: `systemctl start slurmd`"
        return Diagnosis("slurmd-down", text, contact.lasted >= settings.silent.after or not node.reachable)
    asked = snapshot.daemons.get(node.name)
    state = asked.value.state if asked and asked.value else None
    if state is DaemonState.REJECTS:
        text = (
            "slurmd runs, but cannot authenticate us: munged is dead there, its key differs, or the clock "
            f"is minutes off{jobs}. `munge -n | ssh {node.name} unmunge` tells which"
        )
        return Diagnosis("bad-credentials", text)
    if state is DaemonState.HANGS:
        text = f"its kernel answers, but slurmd hangs{jobs}. On the node: `systemctl restart slurmd`"
        return Diagnosis("slurmd-hangs", text)
    return None


def _whose_address(snapshot: Snapshot, node: Node, contact: Contact) -> str | None:
    """How we know that what answers is not this node."""
    assert snapshot.heartbeats
    assert snapshot.scheduler
    if (owner := snapshot.nodes_by_address.get(contact.address)) is not None:
        return None if owner == node.name else f"the provider lists it for {owner}"
    if (
        (power := snapshot.power.get(node.name))
        and power.value is False
        and contact.since <= power.began_at < contact.probed_at
    ):
        return "its power control says that it is off, unless [power] names the wrong device"
    asked = snapshot.daemons.get(node.name)
    if asked is None or asked.value is None or asked.value.state is not DaemonState.ANSWERS:
        return None
    host = asked.value.host_name
    if named := next(
        (each for each in (host, host.partition(".")[0]) if each in snapshot.scheduler.nodes), None
    ):
        return None if named == node.name else f"it is {named}"
    others = [name for name in snapshot.heartbeats.shared_addresses.get(node.name, ()) if name != node.name]
    return f"it calls itself {host}, and {hostlists.fold(others)} has that address too" if others else None
