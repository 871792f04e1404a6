"""The scheduler knows each node by the address of the instance behind it."""

from collections.abc import Iterator

from nodetender.model.decisions import Action, Decision, LookAgain, Target
from nodetender.model.members import Member
from nodetender.model.node_calls import GiveAddress
from nodetender.model.nodes import Node, Power
from nodetender.model.records import InstanceRecord
from nodetender.model.snapshot import Snapshot
from nodetender.rules.machines import is_at, is_vouched_for
from nodetender.rules.pools.power_down import is_left_over
from nodetender.settings.root import Settings

_KEEN_SECONDS = 120


def give_addresses(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    shares_files = settings.repairs.membership == "act" and (settings.hosts or settings.exports)
    published = snapshot.membership.published if snapshot.membership else frozenset()
    for name, record in snapshot.ledger.backing.items():
        node = snapshot.node(name)
        if node is None or not node.powered or not record.alive or is_left_over(node, record):
            continue
        if node.down and node.power is Power.WANTED:
            continue  # given up on; an address that keeps failing must not stand in the way of that
        if name not in settings.pool_of and not (node.elastic and node.address is None):
            continue  # the name has left its pool, and may be another machine's by now
        if record.address is None:
            if snapshot.now - record.launched_at < _KEEN_SECONDS:
                yield LookAgain(1, record.provider)
        elif record.address not in (node.address, name) and _may_be_moved(snapshot, node, record):
            # A booting node takes its address in the scheduler as the sign that it may mount.
            if shares_files and record.up_at is None and Member(name, record.address) not in published:
                continue
            why = f"{record.id} is at {record.address}"
            call = GiveAddress(node, record.address)
            yield Action("address", Target.of_node(name, record), why, "launches", call, asked_for=True)


def _may_be_moved(snapshot: Snapshot, node: Node, record: InstanceRecord) -> bool:
    """The wrong address would cut the scheduler off from the node's jobs."""
    if not is_vouched_for(snapshot, record):
        return False
    at_work = node.power is Power.ON and node.busy and node.address is not None
    return not (at_work and any(is_at(each, node) for each in snapshot.live_by_node.get(node.name, ())))
