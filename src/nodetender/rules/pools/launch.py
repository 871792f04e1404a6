"""A node that the scheduler wants gets an instance, or gives its job back so that it can go elsewhere."""

from collections.abc import Iterator

from nodetender.model.calls import Provision
from nodetender.model.decisions import Action, Decision, Report, Target
from nodetender.model.instances import Offering
from nodetender.model.node_calls import GiveAddress, MarkSingleUse
from nodetender.model.nodes import Purpose
from nodetender.model.records import Topic
from nodetender.model.snapshot import SchedulerView, Snapshot
from nodetender.rules.pools.lost_nodes import take_down
from nodetender.rules.pools.supply import Supply, supply_of
from nodetender.settings.pools import PoolSettings
from nodetender.settings.root import Settings

_LAUNCHES_AT_ONCE = 4  # in one pool


def launch_wanted_nodes(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    for name, pool in settings.pools.items():
        if stopped := snapshot.memo(Topic.POOL_STOPPED, name):
            why = (
                f"launching is stopped: {stopped.text}. Mend that, then run `nodetender reset-breaker {name}`"
            )
            yield Report("pool-stopped", Target.of_pool(name), why, needs_person=True)
        # Until the provider has been counted, a wanted node may have an instance that the ledger lost.
        if snapshot.scheduler is None or not snapshot.provider(pool.provider).counted:
            continue
        supply = supply_of(snapshot, settings, name)
        if supply.obstacle or supply.offering is None:
            yield from _give_back(snapshot, snapshot.scheduler, supply)
        else:
            yield from _launch(snapshot, pool, supply, supply.offering)


def _launch(snapshot: Snapshot, pool: PoolSettings, supply: Supply, offering: Offering) -> Iterator[Decision]:
    if len(supply.unserved) > max(supply.room, 0):
        why = f"it is at max_instances ({pool.cap}); further nodes wait for room"
        yield Report("pool-full", Target.of_pool(supply.pool), why)
    under_way = sum(launch.pool == supply.pool for launch in snapshot.ledger.launches.values())
    room = min(supply.room, (_LAUNCHES_AT_ONCE - under_way) * pool.launch_batch)
    # Ignored nodes will be refused, and must not use up the room.
    unserved = sorted(supply.unserved, key=lambda node: snapshot.memo(Topic.IGNORED, node.name) is not None)
    for node in unserved[: max(room, 0)]:
        target = Target.of_node(node.name, pool=supply.pool)
        if node.single_use != pool.single_use:
            # The prolog reads no settings, so the node itself must say so before it boots.
            why = (
                "its instances serve one job each" if pool.single_use else "its pool is no longer single-use"
            )
            yield Action(
                "mark", target, why, "launches", MarkSingleUse(node, pool.single_use), asked_for=True
            )
        elif node.address is not None:
            # The prolog would take it for the new instance's, and let the job start too soon.
            why = f"{node.address} was the address of an earlier instance"
            yield Action(
                "clear-address", target, why, "launches", GiveAddress(node, node.name), asked_for=True
            )
        else:
            call = Provision(node.name, supply.pool, offering)
            yield Action(
                "launch", target, "the scheduler wants it", "launches", call, asked_for=True, patience=None
            )


def _give_back(snapshot: Snapshot, scheduler: SchedulerView, supply: Supply) -> Iterator[Decision]:
    for node in supply.unserved:
        # A job that cannot be requeued would end here. It may as well wait for the next try.
        if all(job.requeueable for job in scheduler.jobs_on(node.name)):
            target = Target.of_node(node.name, pool=supply.pool)
            why = supply.obstacle or ""
            yield take_down(snapshot, node, target, why, "launches", reason=Purpose.PARKED.reason(why))
