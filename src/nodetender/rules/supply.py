"""What a pool can launch now: its room, the offerings that are not resting, and whether it is stopped."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from nodetender.model.decisions import Report, Target
from nodetender.model.instances import Offering, Refusal
from nodetender.model.nodes import Node, Power
from nodetender.model.records import Forget, Launch, Memo, Write
from nodetender.model.snapshot import Snapshot
from nodetender.model.state import BackOff, Topic
from nodetender.rules.spending import is_capped
from nodetender.settings.tables import Settings
from nodetender.text import duration

# The first rest and the longest, in seconds. An instance that has ended uses quota for a while.
_RESTS = {
    Refusal.CAPACITY: (30, 600),
    Refusal.QUOTA: (60, 1800),
    Refusal.OTHER: (60, 1800),
    Refusal.CONFIG: (600, 3600),
}
_IN_WORDS = {
    Refusal.CAPACITY: "no capacity",
    Refusal.QUOTA: "no quota left",
    Refusal.OTHER: "launches are refused",
    Refusal.CONFIG: "invalid settings",
}
_REMEMBERED = 600  # how long after a back-off the next one is still twice as long


@dataclass(frozen=True)
class Supply:
    pool: str
    room: int  # instances that may still be launched
    unserved: Sequence[Node]  # powering up, with neither an instance nor a launch
    obstacle: str | None  # why nothing can be launched, whatever the room


def supply_of(snapshot: Snapshot, settings: Settings, pool: str) -> Supply:
    ledger = snapshot.ledger
    pool_of = settings.pool_of  # a row may still bear its pool's old name
    existing = sum(pool_of.get(r.node or "", r.pool) == pool and r.exists for r in ledger.instances.values())
    launching = sum(
        pool_of.get(node, launch.pool) == pool and node not in ledger.backing
        for node, launch in ledger.launching.items()
    )
    unserved = [
        node
        for node in nodes_of(snapshot, settings, pool)
        if node.power is Power.POWERING_UP
        and not node.down
        and node.name not in ledger.backing
        and node.name not in ledger.launching
    ]
    return Supply(
        pool=pool,
        room=settings.pools[pool].cap - existing - launching,
        unserved=unserved,
        obstacle=obstacle(snapshot, pool),
    )


def obstacle(snapshot: Snapshot, pool: str) -> str | None:
    if snapshot.memo(Topic.POOL_STOPPED, pool):
        return f"pool {pool} is stopped"
    if is_capped(snapshot, pool):
        return f"pool {pool} is at a spending cap"
    rests = [rest_of(snapshot, pool, offering) for offering in snapshot.offerings[pool]]
    if not all(rests):
        return None
    refused = all(rest and rest.refusal for rest in rests)
    return f"pool {pool} is refused launches for now" if refused else f"pool {pool} has no capacity for now"


def nodes_of(snapshot: Snapshot, settings: Settings, pool: str) -> Iterator[Node]:
    """The pool's nodes whose state is known."""
    listed = snapshot.scheduler.nodes if snapshot.scheduler else {}
    return (node for name in settings.pools[pool].nodes if (node := listed.get(name)) and node.understood)


def stop(snapshot: Snapshot, pool: str, why: str) -> Memo:
    return Memo(Topic.POOL_STOPPED, pool, snapshot.now, text=why)


# An offering that has failed rests, and for twice as long if it fails again.


def rest_of(snapshot: Snapshot, pool: str, offering: Offering, job: str | None = None) -> BackOff | None:
    """While it lasts. With a job, that of its launch for all its nodes or none."""
    memo = snapshot.memo(Topic.BACK_OFF, subject_of(pool, offering, job))
    rest = Topic.BACK_OFF.read_if_whole(memo)
    return rest if memo and rest and snapshot.now < memo.at + rest.seconds else None


def avoid(
    snapshot: Snapshot,
    pool: str,
    offering: Offering,
    why: str,
    refusal: Refusal = Refusal.CAPACITY,
    job: str | None = None,
) -> Iterator[Write]:
    now, subject = snapshot.now, subject_of(pool, offering, job)
    stored = "" if refusal is Refusal.CAPACITY else str(refusal)
    last = Topic.BACK_OFF.read_if_whole(snapshot.memo(Topic.BACK_OFF, subject))
    if last and rest_of(snapshot, pool, offering, job) and stored in ("", last.refusal):
        return  # several launches were under way at once
    first, longest = _RESTS[refusal]
    seconds = min(2.0 * last.seconds, longest) if last and last.refusal == stored else first
    rest = BackOff(seconds, stored, pool, job or "")
    whom = " ".join(filter(None, (str(offering), job and f"for all the nodes of job {job}")))
    what = f"{whom}: " * bool(whom) + f"{_IN_WORDS[refusal]}: {why}"
    yield Topic.BACK_OFF.memo(subject, now, rest, until=now + seconds + _REMEMBERED, text=what)
    yield Target.of_pool(pool).event(now, "back-off", f"{what}; next try in {duration(seconds)}")


def after_refusal(snapshot: Snapshot, launch: Launch, refusal: Refusal, why: str) -> Iterator[Write]:
    pool, refused = launch.pool, launch.offering
    offerings = snapshot.offerings.get(pool, ())
    alike = [refused]
    if refusal is Refusal.QUOTA:  # it holds in every zone, while another family may have one of its own
        alike += [each for each in offerings if each != refused == replace(each, zone=refused.zone)]
    # That there is no room for one large job must not keep others from what there is.
    job = launch.job if refusal in (Refusal.CAPACITY, Refusal.QUOTA) else None
    for offering in alike:
        yield from avoid(snapshot, pool, offering, why, refusal, job)
    rests = (rest_of(snapshot, pool, each) for each in offerings if each != refused)
    if refusal is Refusal.CONFIG and refused in offerings and all(r and r.refusal == refusal for r in rests):
        yield stop(snapshot, pool, f"the provider refuses its settings (config error): {why}")


def after_success(snapshot: Snapshot, launch: Launch) -> Iterator[Write]:
    """A lack of capacity is remembered all the same: an instance may yet end for it before it boots."""
    for job in {None, launch.job}:
        memo = snapshot.memo(Topic.BACK_OFF, subject_of(launch.pool, launch.offering, job))
        rest = Topic.BACK_OFF.read_if_whole(memo)
        if memo and rest and rest.refusal and memo.at < launch.sent_at:
            yield Forget(memo)


def _rests(snapshot: Snapshot) -> Iterator[tuple[Memo, BackOff]]:
    """Those that are over and still remembered too."""
    for subject in snapshot.ledger.memos.get(Topic.BACK_OFF, {}):
        memo = snapshot.memo(Topic.BACK_OFF, subject)
        if memo and (rest := Topic.BACK_OFF.read_if_whole(memo)):
            yield memo, rest


def jobs_refused(snapshot: Snapshot) -> frozenset[str]:
    """Those for which no zone has had room of late."""
    zones = defaultdict(set)
    for memo, rest in _rests(snapshot):
        if rest.job:
            zones[rest.pool, rest.job].add(memo.subject)
    return frozenset(
        job
        for (pool, job), subjects in zones.items()
        if all(
            subject_of(pool, each, job) in subjects or rest_of(snapshot, pool, each)
            for each in snapshot.offerings.get(pool, ())
        )
    )


def report_refusals(snapshot: Snapshot, settings: Settings) -> Iterator[Report]:
    """Until the offering has launched again, or has not been wanted for a while."""
    refusals = defaultdict(list)
    for memo, rest in _rests(snapshot):
        offerings = snapshot.offerings.get(rest.pool, ()) if rest.refusal else ()
        if any(subject_of(rest.pool, each, rest.job) == memo.subject for each in offerings):
            refusals[rest.pool].append((memo, rest))
    for pool, found in refusals.items():
        if not snapshot.memo(Topic.POOL_STOPPED, pool):
            memo, rest = max(found, key=lambda each: each[0].at)
            more = f"; so do {len(found) - 1} more" if found[1:] else ""
            why = (
                f"{memo.text}. That offering rests for {duration(rest.seconds)} between tries{more}. "
                f"`nodetender reset-breaker {pool}` has it tried at once"
            )
            yield Report("launch-refused", Target.of_pool(pool), why, needs_person=True)


def subject_of(pool: str, offering: Offering, job: str | None = None) -> str:
    return f"{pool} {offering}".rstrip() + (f" for job {job}" if job else "")
