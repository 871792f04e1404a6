"""Which machine is behind a node, and whether it lives, by what the providers and a probe say now."""

from collections.abc import Sequence
from dataclasses import dataclass

from nodetender.model.decisions import Probe
from nodetender.model.instances import SLOWEST_LISTING, Instance, installation_of
from nodetender.model.nodes import Node, Power
from nodetender.model.records import InstanceRecord
from nodetender.model.snapshot import Snapshot
from nodetender.settings.tables import Settings

_FRESH_PROBE_SECONDS = 60  # a probe is repeated every few seconds, unless thousands are wanted at once


@dataclass(frozen=True, slots=True)
class Liveness:
    gone: bool
    why: str = ""  # why it is not known to be gone; empty while a probe is awaited
    probes: Sequence[Probe] = ()  # those that this verdict rests on, or waits for


def is_at(instance: Instance | InstanceRecord, node: Node) -> bool:
    """True if the instance bears the node's name, and the scheduler reaches the node at its address."""
    return instance.node == node.name and instance.address == (node.address or node.name)


def is_anothers(snapshot: Snapshot, instance: Instance | InstanceRecord) -> bool:
    """True if another installation launched it. One that carries no installation's id is ours."""
    return installation_of(instance.token) not in (None, snapshot.installation)


def is_vouched_for(snapshot: Snapshot, record: InstanceRecord) -> bool:
    """True if a provider lists the instance, or it is too new to be listed."""
    too_new_to_be_listed = record.up_at is None and snapshot.now - record.launched_at < SLOWEST_LISTING
    return snapshot.provider(record.provider).counted and (
        record.missing_since is None or too_new_to_be_listed
    )


def liveness(snapshot: Snapshot, settings: Settings, node: Node) -> Liveness:
    """A node's machine is gone if no provider lists it as alive and it does not answer.

    The ledger only supplies an address to try, and says whether a brief probe will do.
    """
    record, pool = snapshot.ledger.backing.get(node.name), settings.pool_of.get(node.name)
    provider = record.provider if record else pool and settings.pools[pool].provider
    if provider and not snapshot.provider(provider).readable:
        return Liveness(False, f"provider {provider} cannot be read")
    for instance in snapshot.live_by_node.get(node.name, ()):
        perhaps = None in (node.address, instance.address) and not is_anothers(snapshot, instance)
        if perhaps or is_at(instance, node):
            return Liveness(False, f"its provider lists {instance.id} as {instance.state}")
    if node.port is None:
        unheard = snapshot.unreachable(node)
        return Liveness(unheard, "" if unheard else "the scheduler still hears from it")
    addresses = [node.address or node.name]
    if node.address is None and record and record.address:
        addresses.append(record.address)
    # What answers at an address that has passed to another node's instance is not this node.
    addresses = [each for each in addresses if snapshot.nodes_by_address.get(each, node.name) == node.name]
    if not addresses:
        return Liveness(True)
    brief = (
        (not record.alive and record.missing_since is None)
        if record
        else node.given_up_by_provisioner and not pool
    )
    probes = [Probe(address, node.port, brief) for address in addresses]
    answers = {probe.address: fresh_answer(snapshot, probe) for probe in probes}
    if answering := [address for address, answered in answers.items() if answered]:
        return Liveness(False, f"it answers at {answering[0]}", probes)
    return Liveness(False in answers.values(), "", probes)


def fresh_answer(snapshot: Snapshot, probe: Probe) -> bool | None:
    result = snapshot.probes.get(probe)
    return result.answered if result and snapshot.now - result.began_at <= _FRESH_PROBE_SECONDS else None


def doubted_end(snapshot: Snapshot, closed: InstanceRecord) -> Probe | None:
    """The probe that would show that an instance lives, though its provider once confirmed its end."""
    return Probe(closed.address, snapshot.port) if closed.address and snapshot.port else None


def is_left_over(node: Node, record: InstanceRecord) -> bool:
    """True if the node was powered down and up again since this instance served it."""
    used = record.up_at is not None or record.terminate_at is not None
    return node.power is Power.POWERING_UP and used
