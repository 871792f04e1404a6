"""Keeping the ledger's instances in step with the providers' listings and with the settings."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import inf

from nodetender.model.decisions import Note, Target, note
from nodetender.model.instances import PREEMPTED, SLOWEST_LISTING, Instance, InstanceState
from nodetender.model.nodes import Node, Power
from nodetender.model.records import Forget, InstanceRecord, Launch, Memo, Price
from nodetender.model.snapshot import CLOCK_SLACK, ProviderView, SchedulerView, Snapshot
from nodetender.model.state import Topic
from nodetender.rules.machines import doubted_end, fresh_answer, is_anothers, is_at
from nodetender.rules.spending import tallies
from nodetender.rules.stopped_instances import is_kept
from nodetender.settings.tables import Settings
from nodetender.text import DAY

_REAPPEARED = "it was taken for gone, and is listed again"


def record_sightings(snapshot: Snapshot, settings: Settings) -> Iterator[Note]:
    for record in snapshot.ledger.instances.values():
        view = snapshot.provider(record.provider)
        if (
            record.terminate_at is not None
            and (seen := view.sighting(record.id))
            and snapshot.is_still_ending(seen[0])
        ):
            continue
        if updated := _follow(record, view, snapshot.now) if record.exists else _undo_end(snapshot, record):
            yield updated
    for provider, view in snapshot.providers.items():
        claimed: set[str] = set()
        for instance, seen_at in view.sightings.values():
            known = (provider, instance.id) in snapshot.ledger.instances
            if not known and not _is_listed_elsewhere(snapshot, settings, provider, instance):
                yield from _first_sight(snapshot, provider, instance, seen_at, claimed)


def _is_listed_elsewhere(snapshot: Snapshot, settings: Settings, provider: str, instance: Instance) -> bool:
    """True if another provider owns it: two may be set up over one account."""
    others = [name for name in settings.providers if name != provider]
    rows = (snapshot.ledger.instances.get((name, instance.id)) for name in others)
    if any(row and row.node == instance.node for row in rows):
        return True
    launch = snapshot.ledger.launches.get(instance.token or "")
    pool = settings.pools.get(settings.pool_of.get(instance.node or "") or instance.pool or "")
    owner = launch.provider if launch else pool.provider if pool else min(settings.providers)
    if owner not in others:
        return False
    view = snapshot.provider(owner)
    return launch is not None or view.census is None or view.sighting(instance.id) is not None


def launched(snapshot: Snapshot, launch: Launch, instance: Instance, claimed: set[str]) -> InstanceRecord:
    """The row of an instance that a launch made. `claimed` gathers the nodes given one in this pass."""
    node = instance.node or ""
    backs_node = node in launch.nodes and node not in snapshot.ledger.backing and node not in claimed
    claimed.add(node)
    record = InstanceRecord(
        provider=launch.provider,
        id=instance.id,
        state=InstanceState.PENDING,
        launched_at=launch.created_at,
        recorded_at=snapshot.now,
        node=instance.node,
        pool=launch.pool,
        token=launch.token,
        offering=launch.offering,
        backs_node=backs_node,
        prices=(),
    )
    return _as_seen(record, instance, snapshot.now)


def _first_sight(
    snapshot: Snapshot, provider: str, instance: Instance, seen_at: float, claimed: set[str]
) -> Iterator[Note]:
    closed = snapshot.ledger.closed.get((provider, instance.id))
    launch = snapshot.ledger.launches.get(instance.token or "")
    if earlier := taken_up(snapshot, provider, instance):
        why = f"provider {provider} lists it"
        event = Target.of_instance(earlier).event(snapshot.now, "adopted", why)
        yield note(
            _as_seen(earlier, instance, snapshot.now), Forget(Memo(Topic.UNWATCHED, earlier.id, 0)), event
        )
    elif closed:
        if instance.state is not InstanceState.TERMINATED and _has_reappeared(snapshot, closed, seen_at):
            yield _reopen(snapshot, closed, instance, seen_at, claimed)
    elif launch and launch.provider == provider:
        yield note(launched(snapshot, launch, instance, claimed))
    elif instance.state is not InstanceState.TERMINATED:
        stranger = InstanceRecord(
            provider=provider,
            id=instance.id,
            state=instance.state,
            launched_at=instance.launched_at or seen_at,
            recorded_at=snapshot.now,
            node=instance.node,
            pool=instance.pool,
            token=instance.token,
            offering=instance.offering,
            prices=(),
        )
        if _was_given_up_unlisted(snapshot, instance):
            # Its node was up on it, which makes it ours whichever installation's id it bears.
            gone = replace(
                stranger, state=InstanceState.TERMINATED, backs_node=True, up_at=stranger.launched_at
            )
            yield _reopen(snapshot, gone, instance, seen_at, claimed)
        elif _may_be_ours(snapshot, instance):
            yield note(_as_seen(stranger, instance, snapshot.now))


def _was_given_up_unlisted(snapshot: Snapshot, instance: Instance) -> bool:
    """True if a node was taken down with no row, and this is the machine that it ran on then."""
    machine = snapshot.recall(Topic.UNBACKED, instance.node or "")
    if machine is None or instance.address is None or instance.address != machine.address:
        return False
    if instance.launched_at is None:
        return not is_anothers(snapshot, instance)
    return instance.launched_at <= (machine.booted_at or 0) + CLOCK_SLACK


def _may_be_ours(snapshot: Snapshot, instance: Instance) -> bool:
    """True if it bears our id or none, or runs one of our nodes: the id is lost with state_dir."""
    if not is_anothers(snapshot, instance):
        return True
    node = snapshot.node(instance.node)
    if node is None or node.name in snapshot.ledger.backing or node.name in snapshot.ledger.launching:
        return False
    # One that was launched since the node booted has only taken its address.
    too_young = (instance.launched_at or 0) > (node.booted_at or inf) + CLOCK_SLACK
    return node.power is Power.ON and is_at(instance, node) and not (instance.state.ended or too_young)


def _has_reappeared(snapshot: Snapshot, closed: InstanceRecord, seen_at: float) -> bool:
    if closed.recorded_at > snapshot.now + CLOCK_SLACK:
        return True  # the clock has been set back, so no listing would count for as long as the jump
    if closed.missing_since is not None:
        return seen_at > (closed.ended_at or 0)
    # After an end that the provider confirmed, a listing that says otherwise is most likely stale.
    if seen_at <= closed.recorded_at:
        return False
    probe = doubted_end(snapshot, closed)
    sharers = (r for r in snapshot.ledger.instances.values() if r.alive and r.address == closed.address)
    if probe and fresh_answer(snapshot, probe) and not any(sharers):
        return True
    return seen_at > closed.recorded_at + SLOWEST_LISTING


def _reopen(
    snapshot: Snapshot, closed: InstanceRecord, instance: Instance, seen_at: float, claimed: set[str]
) -> Note:
    now = snapshot.now
    back = replace(
        closed, open=True, backs_node=False, orphan_since=None, terminate_at=None, recorded_at=seen_at
    )
    back = _as_seen(replace(back, ended_at=None, end_reason=None), instance, now)
    event = Target.of_instance(back).event(now, "reappeared", _REAPPEARED)
    if closed.exists:
        return note(back, event)  # only its provider had left the settings
    given_up = [Memo(Topic.GIVEN_UP, closed.id, now, now + DAY)] if closed.backs_node else []
    node, ledger = snapshot.node(closed.node), snapshot.ledger
    if (
        given_up
        and node
        and not node.powered
        and not any(node.name in names for names in (ledger.backing, ledger.launching, claimed))
    ):
        # It could register as that node at any moment, so the node must be drained before it goes.
        claimed.add(node.name)
        return note(replace(back, backs_node=True), event, *given_up)
    return note(replace(back, orphan_since=seen_at), event, *given_up)


def _undo_end(snapshot: Snapshot, record: InstanceRecord) -> Note | None:
    """An end is taken back if a later listing contradicts it, and the node has not been given up."""
    sighting, node = snapshot.provider(record.provider).sighting(record.id), snapshot.node(record.node)
    if sighting is None or sighting[0].state.ended or sighting[1] <= record.recorded_at:
        return None
    if node is None or node.power is not Power.ON or node.down:
        return None
    back = _as_seen(replace(record, ended_at=None, recorded_at=sighting[1]), sighting[0], snapshot.now)
    return note(back, Target.of_instance(back).event(snapshot.now, "reappeared", _REAPPEARED))


def _follow(record: InstanceRecord, view: ProviderView, now: float) -> Note | None:
    sighting, census = view.sighting(record.id), view.census
    if sighting and sighting[1] >= record.recorded_at:
        updated = _as_seen(record, sighting[0], now)
        if updated is record:
            return None
        updated = replace(updated, recorded_at=sighting[1])  # so that an older census cannot take it back
        if record.alive and not updated.alive:
            return note(updated, Target.of_instance(record).event(now, "ended", updated.end_reason or ""))
        return note(updated)
    if census and census.complete and census.began_at > record.recorded_at and record.missing_since is None:
        return note(replace(record, missing_since=census.began_at, recorded_at=census.began_at))
    return None


def _as_seen(record: InstanceRecord, instance: Instance, now: float) -> InstanceRecord:
    same = (record.state, record.address, record.trouble) == (
        instance.state,
        instance.address,
        instance.trouble,
    )
    if same and record.alive and not (record.missing_since or record.ended_at or record.end_reason):
        return record  # as nearly all are
    ended_at, reason = record.ended_at, record.end_reason
    if instance.state.ended:
        plausible = instance.ended_at and record.launched_at - DAY <= instance.ended_at <= now + DAY
        ended_at = ended_at or (instance.ended_at if plausible else now)
        if instance.reason == PREEMPTED and "preempt" not in (reason or ""):
            reason = PREEMPTED  # the cloud was first, though we had asked for its end before we knew
        stopped = instance.state is InstanceState.STOPPED
        reason = reason or instance.reason or ("stopped" if stopped else "terminated by somebody else")
    elif instance.state is not InstanceState.UNKNOWN and record.terminate_at is None:
        ended_at = reason = None  # it may have been started again
    updated = replace(
        record,
        state=instance.state,
        address=instance.address or record.address,
        trouble=instance.trouble,
        missing_since=None,
        ended_at=ended_at,
        end_reason=reason,
    )
    return record if updated == record else updated


# An instance that no launch of ours accounts for is either a node's, and adopted, or an orphan.


def adopt(snapshot: Snapshot, settings: Settings) -> Iterator[Note]:
    if snapshot.scheduler is None:
        return
    strangers: dict[str | None, list[InstanceRecord]] = defaultdict(list)
    for record in snapshot.ledger.instances.values():
        if record.exists and not record.backs_node and record.terminate_at is None:
            strangers[record.node].append(record)
    for name, records in strangers.items():
        node, pool = snapshot.node(name), settings.pool_of.get(name or "")
        backer = snapshot.ledger.backing.get(name or "")
        chosen = None
        if node and backer is None:
            chosen = _instance_of(node, [r for r in records if _may_back(settings, node, r)])
            chosen = chosen or _kept(snapshot, settings, records)
        elif node and backer:
            chosen = _successor(node, backer, records)
        if node and chosen:
            booted_at = min(max(node.booted_at or inf, chosen.launched_at), snapshot.now)
            up_at = chosen.up_at or (booted_at if node.power is Power.ON else None)
            adopted = replace(
                chosen, backs_node=True, orphan_since=None, pool=pool or chosen.pool, up_at=up_at
            )
            why = f"it carries the cluster's tag and is node {name}, but the ledger had no launch for it"
            replaced = [replace(backer, backs_node=False)] if backer else []
            yield note(*replaced, adopted, Target.of_instance(adopted).event(snapshot.now, "adopted", why))
        if node or not pool:  # a pool node that the scheduler hides may yet be in use
            for record in records:
                sighting = snapshot.provider(record.provider).sighting(record.id)
                if sighting and record is not chosen and record.orphan_since is None:
                    yield note(replace(record, orphan_since=sighting[1]))


def _may_back(settings: Settings, node: Node, record: InstanceRecord) -> bool:
    """True if it can be the node's instance. A node that has left its pool keeps the one that it runs on."""
    pool = settings.pools.get(settings.pool_of.get(node.name, ""))
    return (pool is not None and pool.provider == record.provider) or is_at(record, node)


def _instance_of(node: Node, candidates: Sequence[InstanceRecord]) -> InstanceRecord | None:
    """Which of the instances with the node's name is the node. Their addresses decide between them."""
    if node.power is Power.POWERING_UP:
        return next((r for r in candidates if r.alive and r.orphan_since is None), None)
    if node.power is not Power.ON:
        return None
    if node.address is not None:
        candidates = [record for record in candidates if record.address == node.address]
    # A stopped namesake may have left its address to an instance that the listing does not show yet.
    candidates = [record for record in candidates if record.alive]
    return candidates[0] if len(candidates) == 1 else None


def _kept(
    snapshot: Snapshot, settings: Settings, candidates: Sequence[InstanceRecord]
) -> InstanceRecord | None:
    """The stopped instance that is kept, and so goes on holding its node's name."""
    record, *others = candidates
    return (
        record if not others and record.orphan_since is None and is_kept(snapshot, settings, record) else None
    )


def _successor(
    node: Node, backer: InstanceRecord, candidates: Sequence[InstanceRecord]
) -> InstanceRecord | None:
    """An old ledger names an instance that is gone, while the node runs, or boots, on a later one."""
    if backer.alive and backer.missing_since is None:
        return None
    if backer.exists and node.power is not Power.ON:
        return None  # a new instance may be missing from the listing, and a stopped one may be kept
    if node.power is Power.ON:
        candidates = [record for record in candidates if is_at(record, node)]
    return _instance_of(node, [record for record in candidates if record.missing_since is None])


# The ledger follows the settings when pools and providers are renamed, reshaped or removed.


def follow_settings(snapshot: Snapshot, settings: Settings) -> Iterator[Note]:
    unwatched = (
        each for each in snapshot.ledger.instances.values() if each.provider not in settings.providers
    )
    yield from map(note, tallies(snapshot, unwatched))
    for record in snapshot.ledger.instances.values():
        pool = settings.pool_of.get(record.node or "")
        if record.provider not in settings.providers:
            yield _drop(snapshot.now, replace(record, tallied_until=snapshot.now))
        elif not record.backs_node or pool == record.pool:
            continue
        elif pool is not None:
            yield note(replace(record, pool=pool))
        elif snapshot.scheduler and _has_lost_its_node(snapshot.scheduler, record):
            why = f"its node {record.node} is in no pool any more, and is gone or is another machine now"
            event = Target.of_instance(record).event(snapshot.now, "released", why)
            yield note(replace(record, backs_node=False), event)
    for launch in snapshot.ledger.launches.values():
        # Until then its instances may turn up under the provider's new name.
        if launch.provider not in settings.providers and snapshot.now - launch.sent_at >= SLOWEST_LISTING:
            yield note(replace(launch, open=False))


def taken_up(snapshot: Snapshot, provider: str, instance: Instance) -> InstanceRecord | None:
    """The row that an instance had before its provider was renamed, or left the settings for a while."""
    memo = snapshot.memo(Topic.UNWATCHED, instance.id)
    dropped = Topic.UNWATCHED.read_if_whole(memo)
    if memo is None or dropped is None or instance.node not in (None, dropped.node):
        return None
    record = replace(dropped, provider=provider, state=instance.state, recorded_at=snapshot.now)
    if provider != dropped.provider:  # its time until then is on the bill of the row that was closed
        since_then = replace(dropped.prices[-1], since=memo.at) if dropped.prices else Price(memo.at)
        record = replace(record, prices=(Price(record.launched_at, billed=False), since_then))
    launch = snapshot.ledger.launching.get(record.node or "")
    taken = record.node in snapshot.ledger.backing or (launch is not None and launch.token != record.token)
    # An instance that was missed when the provider came back may have been given a successor since.
    later = (each for each in snapshot.ledger.memos[Topic.UNWATCHED].values() if each.at > memo.at)
    succeeded = any(
        r and r.node == record.node and r.backs_node for r in map(Topic.UNWATCHED.read_if_whole, later)
    )
    return replace(record, backs_node=record.backs_node and not (taken or succeeded))


def _has_lost_its_node(scheduler: SchedulerView, record: InstanceRecord) -> bool:
    node = scheduler.nodes.get(record.node or "")
    if node is None:
        return record.exists
    return node.power is Power.ON and record.up_at is not None and node.address not in (None, record.address)


def _drop(now: float, record: InstanceRecord) -> Note:
    """Close the row of an instance whose provider has gone. A memo keeps it for whichever lists it next."""
    if not record.exists:
        return note(replace(record, open=False))
    why = f"its provider {record.provider} is no longer in the settings"
    return note(
        replace(record, state=InstanceState.UNKNOWN, missing_since=now, open=False),
        Topic.UNWATCHED.memo(record.id, now, record, text=why),
        Target.of_instance(record).event(now, "dropped", why),
    )
