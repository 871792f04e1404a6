"""Launching: a node that is powering up gets an instance, and then that instance's address.

If its pool cannot launch, it gives its job back so that the job can go elsewhere.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from nodetender.hostlists import fold
from nodetender.model.actions import Actions
from nodetender.model.calls import GiveAddress, MarkSingleUse, PowerUp, Provision, Resend
from nodetender.model.decisions import Action, Decision, LookAgain, Report, Target, TargetKind, note
from nodetender.model.instances import SLOWEST_LISTING, Instance, Offering, Refusal
from nodetender.model.jobs import Job
from nodetender.model.members import Member
from nodetender.model.nodes import Node, Power, Purpose
from nodetender.model.ports import ProviderError
from nodetender.model.records import InstanceRecord, Launch, Outcome, Write
from nodetender.model.snapshot import SchedulerView, Snapshot
from nodetender.model.state import Topic
from nodetender.rules import supply
from nodetender.rules.lost_nodes import take_down
from nodetender.rules.machines import is_at, is_left_over, is_vouched_for
from nodetender.rules.offerings import best_first
from nodetender.rules.spending import is_capped
from nodetender.rules.supply import Supply, nodes_of, obstacle, rest_of, supply_of
from nodetender.rules.sync_instances import launched
from nodetender.settings.tables import Settings

_LAUNCHES_AT_ONCE = 4  # in one pool

_PAUSE_AFTER_UNKNOWN = 10  # the first call may still be at work
_PAUSE_AFTER_THROTTLED = 1
_LONGEST_PAUSE = 60
_MOST_TRIES = 5

_ADDRESS_SECONDS = 120


def launch_wanted_nodes(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    begun: set[str] = set()  # the jobs for which another pool is choosing the zone in this pass
    for name, pool in settings.pools.items():
        if stopped := snapshot.memo(Topic.POOL_STOPPED, name):
            why = (
                f"launching is stopped: {stopped.text}. Mend that, then run `nodetender reset-breaker {name}`"
            )
            yield Report("pool-stopped", Target.of_pool(name), why, needs_person=True)
        # Until the provider has been counted, a node that is powering up may have an instance that the ledger
        # lost.
        if snapshot.scheduler is None or not snapshot.provider(pool.provider).counted:
            continue
        supply = supply_of(snapshot, settings, name)
        if supply.obstacle:
            yield from _give_back(snapshot, snapshot.scheduler, supply)
            # A cap must cost no job, and one that cannot be given back would end at the boot time-out.
            exempt = is_capped(snapshot, name) and not snapshot.memo(Topic.POOL_STOPPED, name)
            kept = (
                node for node in supply.unserved if exempt and not _may_give_back(snapshot.scheduler, node)
            )
            supply = replace(supply, unserved=list(kept))
        if supply.unserved:
            yield from _launch(snapshot, snapshot.scheduler, settings, supply, begun)


def _launch(
    snapshot: Snapshot, scheduler: SchedulerView, settings: Settings, supply: Supply, begun: set[str]
) -> Iterator[Decision]:
    name, pool = supply.pool, settings.pools[supply.pool]
    offerings = [each for each in best_first(snapshot, settings, name) if not rest_of(snapshot, name, each)]
    if not offerings:
        return
    if len(supply.unserved) > max(supply.room, 0):
        why = f"it is at max_instances ({pool.cap}); further nodes wait for room"
        yield Report("pool-full", Target.of_pool(name), why)
    calls = _LAUNCHES_AT_ONCE - sum(launch.pool == name for launch in snapshot.ledger.launches.values())
    room, alone, together = supply.room, list[Node](), defaultdict[str, list[Node]](list)
    # Ignored nodes will be refused, and must not use up the room.
    for node in sorted(supply.unserved, key=lambda node: snapshot.memo(Topic.IGNORED, node.name) is not None):
        job = next((job for job in scheduler.jobs_on(node.name) if job.one_zone and job.nodes[1:]), None)
        (together[job.id] if job else alone).append(node)
    for id, nodes in together.items():
        job, ready = scheduler.jobs[id], calls > 0 and len(nodes) <= room and id not in begun
        if ready and (offering := _in_one_zone(snapshot, settings, name, job, offerings)):
            begun.add(id)
            room, calls = room - len(nodes), calls - 1
            steps = [step for node in nodes if (step := _preparation(node, name, pool.single_use))]
            yield from steps or (_provision(node, name, offering, id) for node in nodes)
    for node in alone[: max(min(room, calls * pool.launch_batch), 0)]:
        yield _preparation(node, name, pool.single_use) or _provision(node, name, offerings[0])


def _in_one_zone(
    snapshot: Snapshot, settings: Settings, pool: str, job: Job, offerings: Sequence[Offering]
) -> Offering | None:
    """In the zone where most of the nodes that the job has already are. None if it has to wait."""
    ledger = snapshot.ledger
    nodes = [snapshot.node(name) for name in job.nodes if name in settings.pool_of]
    # With ResumeRate, Slurm powers a job's nodes up a few at a time.
    if not all(node and node.powered and node.name not in ledger.launching for node in nodes):
        return None
    known = {each.zone for each in snapshot.offerings[pool]}
    records = (ledger.backing.get(name) for name in job.nodes)
    zones = Counter(r.offering.zone for r in records if r and r.alive and r.offering.zone in known)
    near = (each for each in offerings if not zones or each.zone == zones.most_common(1)[0][0])
    return next((each for each in near if not rest_of(snapshot, pool, each, job.id)), None)


def _preparation(node: Node, pool: str, single_use: bool) -> Action | None:
    target = Target.of_node(node.name, pool=pool)
    if node.single_use != single_use:
        # The prolog reads no settings, so the node itself must say so before it boots.
        why = "its instances serve one job each" if single_use else "its pool is no longer single-use"
        return Action(Actions.MARK_SINGLE_USE, target, why, MarkSingleUse(node, single_use), asked_for=True)
    if node.address is not None:
        # The prolog would take it for the new instance's, and let the job start too soon.
        why = f"{node.address} was the address of an earlier instance"
        return Action(Actions.CLEAR_ADDRESS, target, why, GiveAddress(node, node.name), asked_for=True)
    return None


def _provision(node: Node, pool: str, offering: Offering, job: str | None = None) -> Action:
    target, call = Target.of_node(node.name, pool=pool), Provision(node.name, pool, offering, job)
    return Action(Actions.LAUNCH, target, "the scheduler wants it", call, asked_for=True, retry_delay=None)


def _may_give_back(scheduler: SchedulerView, node: Node) -> bool:
    """A job that cannot be requeued would end there. It may as well wait for the next try."""
    return all(job.requeueable for job in scheduler.jobs_on(node.name))


def _give_back(snapshot: Snapshot, scheduler: SchedulerView, supply: Supply) -> Iterator[Decision]:
    for node in supply.unserved:
        if _may_give_back(scheduler, node):
            target = Target.of_node(node.name, pool=supply.pool)
            why = supply.obstacle or ""
            yield take_down(
                snapshot, node, target, why, Actions.DOWN_UNLAUNCHED, reason=Purpose.PARKED.reason(why)
            )


# A pool keeps its first `min_instances` nodes running.


def keep_minimum(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    for name, pool in settings.pools.items():
        if obstacle(snapshot, name):
            continue
        nodes = nodes_of(snapshot, settings, name)
        usable = (
            node for node in nodes if not node.drained_by_others and not node.drained_for(Purpose.SET_ASIDE)
        )
        for node in islice(usable, pool.min_instances):
            free = not (node.busy or node.leaving or node.drain) and node.name not in snapshot.ledger.backing
            if node.power is Power.OFF and free:
                why = f"pool {name} keeps at least {pool.min_instances} running"
                yield Action(Actions.POWER_UP, Target.of_node(node.name, pool=name), why, PowerUp(node))


# What a provider's answer to a launch means.


def record_answer(
    snapshot: Snapshot, launch: Launch, answer: Sequence[Instance] | ProviderError
) -> list[Write]:
    if isinstance(answer, ProviderError):
        return list(_failure(snapshot, launch, answer))
    writes: list[Write] = [replace(launch, answered_at=snapshot.now, outcome=Outcome.DONE, open=False)]
    claimed: set[str] = set()
    for instance in answer:
        key = launch.provider, instance.id
        # A listing may have shown it first, and knows better.
        if key not in snapshot.ledger.instances and key not in snapshot.ledger.closed:
            writes.append(launched(snapshot, launch, instance, claimed))
        why = f"the scheduler wants it; it is {instance.id}" + (
            f" ({launch.offering})" if str(launch.offering) else ""
        )
        target = Target(
            TargetKind.NODE, instance.node or instance.id, instance.node, instance.id, launch.pool
        )
        writes.append(target.event(snapshot.now, "launch", why, Outcome.DONE))
    if unserved := set(launch.nodes) - {instance.node for instance in answer}:
        writes += supply.after_refusal(snapshot, launch, Refusal.CAPACITY, f"none left for {fold(unserved)}")
    else:
        writes += supply.after_success(snapshot, launch)
    return writes


def _failure(snapshot: Snapshot, launch: Launch, error: ProviderError) -> Iterator[Write]:
    if error.refusal and _is_in_doubt(snapshot, launch):
        yield replace(launch, answered_at=snapshot.now, outcome=Outcome.UNKNOWN, tries=1)
        return
    outcome = error.refusal or Outcome.UNKNOWN
    again = outcome == launch.outcome
    unresolved = error.refusal in (None, Refusal.THROTTLED)
    tries = launch.tries + 1 if again else 1
    yield replace(launch, answered_at=snapshot.now, outcome=outcome, tries=tries, open=unresolved)
    if not again:
        why = f"the scheduler wants {fold(launch.nodes)}"
        result = Outcome.FAILED if error.refusal else Outcome.UNKNOWN
        detail = f"{error.refusal}: {error}" if error.refusal else str(error)
        yield Target.of_pool(launch.pool).event(snapshot.now, "launch", why, result, detail)
    if error.refusal and not unresolved:
        yield from supply.after_refusal(snapshot, launch, error.refusal, str(error))
    elif error.refusal is None and tries >= _MOST_TRIES:
        why = f"{tries} calls in a row failed without a known error, the last with: {error}"
        yield from supply.after_refusal(snapshot, launch, Refusal.OTHER, why)


def _is_in_doubt(snapshot: Snapshot, launch: Launch) -> bool:
    """True if an earlier call with this token got no answer. A refusal of this one says nothing about it."""
    unanswered = launch.sent_at > launch.created_at and launch.outcome != Refusal.THROTTLED
    return unanswered and snapshot.now - launch.created_at < SLOWEST_LISTING


# A launch whose outcome is unknown is resolved, never replaced: by a listing, or by its own token.


def resolve_launches(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    for launch in snapshot.ledger.launches.values():
        if Target.of_launch(launch) not in snapshot.in_flight:
            yield from _resolve(snapshot, settings, launch)


def _resolve(snapshot: Snapshot, settings: Settings, launch: Launch) -> Iterator[Decision]:
    backing, now = snapshot.ledger.backing, snapshot.now
    unseen = [node for node in launch.nodes if node not in backing or backing[node].token != launch.token]
    if not unseen:
        why = f"the provider lists all that was launched for {fold(launch.nodes)}"
        event = Target.of_pool(launch.pool).event(now, "launch", why, Outcome.DONE)
        yield note(replace(launch, outcome=Outcome.DONE, open=False), event)
        return
    last_heard = max(launch.sent_at, launch.answered_at or 0)
    throttled = launch.outcome == Refusal.THROTTLED
    listed_since = any(r.began_at > last_heard for r in snapshot.provider(launch.provider).readings)
    if (
        snapshot.scheduler is None
        or launch.provider not in settings.providers
        or not (throttled or listed_since)
    ):
        return
    nodes = (snapshot.node(name) for name in unseen if name in settings.pool_of)
    wanted = any(node and node.power is Power.POWERING_UP for node in nodes)
    rest = rest_of(snapshot, launch.pool, launch.offering)
    if not wanted or (rest and rest.refusal) or snapshot.memo(Topic.POOL_STOPPED, launch.pool):
        if now - last_heard >= SLOWEST_LISTING:  # whatever turns up later is an orphan
            why = f"nothing came of the launch for {fold(unseen)}"
            yield note(replace(launch, open=False), Target.of_pool(launch.pool).event(now, "gave-up", why))
    else:
        pause = _PAUSE_AFTER_THROTTLED if throttled else _PAUSE_AFTER_UNKNOWN
        wait = last_heard + min(pause * 2 ** min(launch.tries - 1, 6), _LONGEST_PAUSE) - now
        yield LookAgain(wait, launch.provider) if wait > 0 else _resend(launch, now)


def _resend(launch: Launch, now: float) -> Action:
    sent = replace(launch, sent_at=now)
    why = f"it is not known what became of the launch for {fold(launch.nodes)}"
    target = Target.of_launch(launch)
    return Action(Actions.RESEND, target, why, Resend(sent), (sent,), continues=True, retry_delay=None)


# The scheduler knows each node by the address of the instance behind it.


def give_addresses(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    shares_files = settings.repairs.membership == "act" and (settings.hosts or settings.exports)
    published = snapshot.membership.published if snapshot.membership else frozenset()
    for name, record in snapshot.ledger.backing.items():
        node = snapshot.node(name)
        if node is None or not node.powered or not record.alive or is_left_over(node, record):
            continue
        if node.down and node.power is Power.POWERING_UP:
            continue  # given up on; an address that keeps failing must not stand in the way of that
        if name not in settings.pool_of and not (node.elastic and node.address is None):
            continue  # the name has left its pool, and may be another machine's by now
        if record.address is None:
            if snapshot.now - record.launched_at < _ADDRESS_SECONDS:
                yield LookAgain(1, record.provider)
        elif record.address not in (node.address, name) and _may_be_moved(snapshot, node, record):
            # A booting node takes its address in the scheduler as the sign that it may mount.
            if shares_files and record.up_at is None and Member(name, record.address) not in published:
                continue
            why = f"{record.id} is at {record.address}"
            call = GiveAddress(node, record.address)
            yield Action(Actions.ADDRESS, Target.of_node(name, record), why, call, asked_for=True)


def _may_be_moved(snapshot: Snapshot, node: Node, record: InstanceRecord) -> bool:
    """True if the node may be given this address. A wrong one would cut Slurm off from its jobs."""
    if not is_vouched_for(snapshot, record):
        return False
    at_work = node.power is Power.ON and node.busy and node.address is not None
    return not (at_work and any(is_at(each, node) for each in snapshot.live_by_node.get(node.name, ())))
