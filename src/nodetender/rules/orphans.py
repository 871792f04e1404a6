"""A tagged instance that backs no node is terminated, once seen so twice, a grace period apart."""

from collections import defaultdict
from collections.abc import Iterator

from nodetender.model.actions import Actions
from nodetender.model.decisions import Decision, Inference, LookAgain, Report, Target, TargetKind, note
from nodetender.model.instances import InstanceState, installation_of
from nodetender.model.nodes import Power
from nodetender.model.records import Forget, InstanceRecord
from nodetender.model.snapshot import SchedulerView, Snapshot
from nodetender.model.state import Topic
from nodetender.rules.machines import doubted_end, is_anothers, is_at
from nodetender.rules.stopped_instances import is_kept
from nodetender.rules.terminations import terminate
from nodetender.settings.tables import ORPHAN_GRACE, Settings
from nodetender.text import counted, duration, first_few


def reap_orphans(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    if snapshot.scheduler is None:
        return
    yield from filter(None, (doubted_end(snapshot, closed) for closed in snapshot.ledger.closed.values()))
    for record in snapshot.ledger.instances.values():
        if record.backs_node or not record.exists:
            continue
        target, sighting = Target.of_instance(record), snapshot.provider(record.provider).sighting(record.id)
        if sighting is None:
            continue
        if doubt := _doubt(snapshot, snapshot.scheduler, settings, record):
            yield Report("stray", target, f"it backs no node that we know of, but {doubt}; left alone")
        elif snapshot.memo(Topic.GIVEN_UP, record.id):
            why = "it was given up for lost, and may still run jobs that have started again elsewhere"
            yield from terminate(snapshot, record, why, Actions.TERMINATE_GIVEN_UP)
        elif record.orphan_since is not None:
            grace = grace_of(settings, record)
            # Time that this controller did not witness may have been a jump of the clock.
            due = max(record.orphan_since, snapshot.provider(record.provider).counted_at) + grace
            if sighting[1] >= due and sighting[1] > record.orphan_since:
                why = f"orphan: it has backed no node for {duration(grace)}"
                yield from terminate(snapshot, record, why, Actions.TERMINATE_ORPHAN, Inference.ORPHANED)
            else:
                yield Report("orphan", target, f"it backs no node, and is terminated after {duration(grace)}")
                if due > snapshot.now:
                    yield LookAgain(due - snapshot.now, record.provider)


def grace_of(settings: Settings, record: InstanceRecord) -> float:
    pool = settings.pools.get(record.pool or settings.pool_of.get(record.node or "", ""))
    return pool.orphan_grace if pool else ORPHAN_GRACE


def _doubt(
    snapshot: Snapshot, scheduler: SchedulerView, settings: Settings, record: InstanceRecord
) -> str | None:
    """Why the instance might be in use. A name or an address proves nothing, but is enough to spare it."""
    if is_kept(snapshot, settings, record):
        return "it is stopped, and is kept"
    named = scheduler.nodes.get(record.node or "")
    if named is None and record.node in settings.pool_of:
        return f"the scheduler does not list {record.node}"
    known = record.up_at is not None or installation_of(record.token) == snapshot.installation
    if named is None and record.pool and record.pool not in settings.pools and not known:
        return f"neither its pool {record.pool} nor its node is this cluster's, so it may be another's"
    for node in filter(None, (named, *scheduler.nodes_at(record.address))):
        if not node.understood:
            return f"{node.name} is in a state that nodetender does not know"
        backer = snapshot.ledger.backing.get(node.name)
        served = backer and backer.alive and is_at(backer, node)
        if node.name in settings.pool_of:
            in_use = node.power is Power.ON and not (
                node.down and scheduler.is_idle(node) and record.orphan_since
            )
        else:
            in_use = node.powered
        if record.alive and in_use and not served:
            return f"it may be what runs {node.name}"
    return None


# Instances that no pool looks after: another installation's, and those left behind by the settings.


def report_other_installations(snapshot: Snapshot, settings: Settings) -> Iterator[Report]:
    for provider, view in snapshot.providers.items():
        others = defaultdict(list)
        for instance, _ in view.sightings.values():
            known = (provider, instance.id) in snapshot.ledger.instances
            if (
                not known
                and instance.state is not InstanceState.TERMINATED
                and is_anothers(snapshot, instance)
            ):
                others[str(installation_of(instance.token))].append(instance.id)
        if others:
            ids = sorted(each for group in others.values() for each in group)
            why = (
                f"{counted(len(ids), 'instance')} with this cluster's name ({first_few(ids, 5)}) came from "
                f"installation {first_few(sorted(others), 3)}, and this is {snapshot.installation}; "
                "left alone. If that is another cluster, give each its own `cluster`. If it is this one "
                "before its state_dir was lost, terminate them by hand or set `installation` to that id"
            )
            yield Report("other-installation", Target(TargetKind.PROVIDER, provider), why, needs_person=True)


def report_left_behind(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    for name, record in snapshot.ledger.backing.items():
        if name not in settings.pool_of and record.exists and record.terminate_at is None:
            why = (
                f"its node {name} is in no pool any more. Its jobs run on, and it is terminated when the "
                f"scheduler powers the node down; `nodetender remove {name}` does not wait for that"
            )
            yield Report("left-pool", Target.of_instance(record), why, needs_person=True)
    views = [snapshot.provider(name) for name in settings.providers]
    for name, memo in snapshot.ledger.memos.get(Topic.UNWATCHED, {}).items():
        if any((provider, name) in snapshot.ledger.instances for provider in settings.providers):
            yield note(Forget(memo))
        elif all(view.counted for view in views):
            why = (
                f"{memo.text}, and no other lists it, so nothing will terminate it. Put the provider back, "
                f"or terminate it by hand and run `nodetender forget {name}`"
            )
            dropped = Topic.UNWATCHED.read_if_whole(memo)
            target = Target(TargetKind.INSTANCE, name, dropped.node if dropped else None, name)
            yield Report("unwatched", target, why, needs_person=True)
