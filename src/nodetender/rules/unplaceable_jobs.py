"""A requeued job that the scheduler holds as unplaceable, although a node could run it, is cured.

A release comes first. If the job stalls again, it is cancelled and requeued under its own id, with its
dependents held. Either can seem to work for a while, so only a start, or a long quiet, ends the repair.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from nodetender.model.actions import Actions
from nodetender.model.calls import Hold, Release, Resubmit, Unstall
from nodetender.model.decisions import Action, Budget, Decision, LookAgain, Report, Target, note
from nodetender.model.jobs import Holder, Job, Phase, Stall, dependents_of
from nodetender.model.records import Forget, Repair
from nodetender.model.snapshot import SchedulerView, Snapshot
from nodetender.model.state import CURE, Cure, CureStep, encode
from nodetender.rules.interruptions import hasten
from nodetender.rules.isolation import each
from nodetender.settings.tables import Settings
from nodetender.text import DAY

_KEEN_SECONDS = 20
_QUIET_SECONDS = 600
_HOLD_KEY = "repair"  # one for all repairs, so that a dependent of a whole array is held once
_HOLD_SECONDS = 900
_HOLDING_SECONDS = 120  # by then its dependents are held, or cannot be


_FAILURES = {
    CureStep.RESUBMITTED: "a fresh requeue did not help",
    CureStep.GIVEN_UP: "it was not requeued, because its dependents could not be held",
}


def cure_unplaceable_jobs(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    scheduler = snapshot.scheduler
    if scheduler is None:
        return
    rows = snapshot.ledger.repairs_of(CURE)
    guarded = [
        scheduler.jobs[id] for id, row in rows.items() if _is_resubmitting(row) and id in scheduler.jobs
    ]
    components = [part for job in guarded for part in scheduler.components_of(job)]
    dependents = dependents_of(components, scheduler.jobs.values()) if guarded else []
    loose = [job for job in dependents if not _stays_held(job, snapshot.now)]
    yield from _hold_only(snapshot, scheduler, dependents, loose)
    judged = {array for job in scheduler.jobs.values() for array in job.afterok_arrays} if rows else set()

    def advance(row: Repair) -> Iterator[Decision]:
        job = scheduler.jobs.get(row.subject)
        if job is None:
            yield from _forget(snapshot, row)
        elif (
            job.array in judged and job.stall is Stall.UNPLACEABLE and job.restarts == CURE.read(row).restarts
        ):
            yield from _spare_array(job, row)
        elif row.step == CureStep.RESUBMITTING:
            ready = not dependents_of(scheduler.components_of(job), loose)
            yield from _resubmit(snapshot, scheduler, job, row, ready)
        else:
            yield from _watch(snapshot, settings, job, row)

    yield from each(rows.values(), advance, lambda row: Target.of_job(row.subject))
    stalled = [
        job for job in scheduler.jobs.values() if job.stall is Stall.UNPLACEABLE and job.id not in rows
    ]
    yield from _begin(snapshot, scheduler, settings, stalled)


def _is_resubmitting(row: Repair) -> bool:
    """True if its dependents are to be held. A damaged row can never be finished, so none is for that."""
    return CURE.read_if_whole(row) is not None and row.step == CureStep.RESUBMITTING


def _begin(
    snapshot: Snapshot, scheduler: SchedulerView, settings: Settings, stalled: Sequence[Job]
) -> Iterator[Decision]:
    reported: set[str] = set()
    most = settings.jobs.max_releases_per_day

    def begin(job: Job) -> Iterator[Decision]:
        target = Target.of_job(job.id)
        if job.restarts and job.misfit == "":
            row = CURE.row(job.id, CureStep.RELEASED, snapshot.now, snapshot.now, Cure(job.restarts))
            why = "since its requeue the scheduler holds it as unplaceable, although a node could run it"
            budget = Budget(f"cures of job {job.id}", most, DAY, failures_count=False)
            after = (row, hasten(snapshot, job))
            yield Action(Actions.RELEASE, target, why, Unstall(job), after=after, budget=budget)
        elif (job.misfit or not job.restarts) and (job.array or job.id) not in reported:
            reported.add(job.array or job.id)  # one task speaks for its array
            why = f"no node could run it: {job.misfit or 'the scheduler says so, and it has never run'}"
            yield Report("unplaceable", target, why, needs_person=job.restarts > 0)

    return each(stalled, begin, lambda job: Target.of_job(job.id))


def _watch(snapshot: Snapshot, settings: Settings, job: Job, row: Repair) -> Iterator[Decision]:
    now, target = snapshot.now, Target.of_job(job.id)
    if job.phase is not Phase.PENDING or job.restarts != CURE.read(row).restarts:
        started = (
            job.holds_nodes or (job.nodes and not job.cancelled) or job.restarts != CURE.read(row).restarts
        )
        yield note(
            Forget(row), *([target.event(now, "cured", "it has been given nodes again")] if started else [])
        )
    elif job.stall is not Stall.UNPLACEABLE:
        if now - row.stepped_at > _QUIET_SECONDS:
            yield note(Forget(row))
        elif now - row.stepped_at < _KEEN_SECONDS:
            yield LookAgain(1)
    elif job.misfit:
        yield note(Forget(row))  # the nodes have changed, so this is no longer the scheduler's mistake
    elif row.step != CureStep.RELEASED:
        why = f"the scheduler still holds it as unplaceable: {_FAILURES[CureStep(row.step)]}"
        yield Report("still-unplaceable", target, why, needs_person=True)
    elif job.deferred:
        why = (
            "the scheduler holds it as unplaceable, and the cure waits, since it would forget its start time"
        )
        yield Report("still-unplaceable", target, why, needs_person=True)
    elif job.misfit is not None:
        yield from _escalate(snapshot, settings, job, row)


def _escalate(snapshot: Snapshot, settings: Settings, job: Job, row: Repair) -> Iterator[Decision]:
    target, why = Target.of_job(job.id), "a release did not cure it; only a cancellation and a requeue can"
    if job.requeueable:
        begun = replace(row, step=CureStep.RESUBMITTING, stepped_at=snapshot.now)
        budget = Budget(f"cancellations of job {job.id}", settings.jobs.max_releases_per_day, DAY)
        yield Action(Actions.PREPARE_REQUEUE, target, why, before=(begun,), budget=budget)
    if not job.requeueable or settings.repairs.cancel_and_requeue != "act":
        yield Report("still-unplaceable", target, why, needs_person=True)


def _spare_array(job: Job, row: Repair) -> Iterator[Decision]:
    """Report the task and leave it: an array remembers a cancellation for good, whatever follows."""
    if row.step == CureStep.RESUBMITTING:
        yield note(replace(row, step=CureStep.RELEASED))
    why = (
        f"a release did not cure it, and cancelling it would fail array {job.array} for the jobs that depend "
        "on its success. Restart the scheduler and release it, or have them depend on the tasks instead"
    )
    yield Report("still-unplaceable", Target.of_job(job.id), why, needs_person=True)


def _resubmit(
    snapshot: Snapshot, scheduler: SchedulerView, job: Job, row: Repair, ready: bool
) -> Iterator[Decision]:
    now, target, run = snapshot.now, Target.of_job(job.id), CURE.read(row).restarts
    done = CURE.row(job.id, CureStep.RESUBMITTED, row.started_at, now, Cure(run + 1))
    after = (done, hasten(snapshot, job))
    stalled = job.stall is Stall.UNPLACEABLE
    # If the owner's cancellation beat ours, our mark is stuck on the ended job. But that call was overtaken,
    # and an overtaken call leaves no attempt behind.
    attempted = (
        CURE.read(row).attempted or (Actions.CANCEL_AND_REQUEUE.name, str(target)) in snapshot.ledger.attempts
    )
    cut_short = job.cancelled_by_us and attempted
    if cut_short or (stalled and job.restarts == run and ready and not job.deferred):
        why = "it keeps its id and its dependents, and loses what its last run left behind"
        yield Action(
            Actions.CANCEL_AND_REQUEUE,
            target,
            why,
            Resubmit(job),
            after=after,
            continues=True,
        )
    elif stalled and job.restarts > run:
        why = "it has been requeued, and is still held"
        yield Action(Actions.RELEASE_REQUEUED, target, why, Unstall(job), after=after, continues=True)
    elif job.restarts > run:
        yield note(*after)
        if job.held and job.holder is Holder.OTHER:
            why = "its cure was cut short, and it is held. Release it, unless somebody meant that hold"
            yield note(target.event(now, "abandoned", why, needs_person=True))
        yield LookAgain(0)
    elif job.phase is Phase.COMPLETING:
        # Our mark frees it, so it may have started just before we cancelled it. Only its end will tell, and
        # by then the attempt is forgotten.
        if attempted and not CURE.read(row).attempted:
            yield note(replace(row, data=encode(Cure(run, attempted=True))))
        yield LookAgain(2)
    elif not stalled:  # its owner cancelled it, or a person stepped in
        yield note(Forget(row))
        yield LookAgain(0)
    elif job.deferred:
        yield note(replace(row, step=CureStep.RELEASED))
    elif now - row.stepped_at > _HOLDING_SECONDS:
        yield note(replace(row, step=CureStep.GIVEN_UP, stepped_at=now))


def _forget(snapshot: Snapshot, row: Repair) -> Iterator[Decision]:
    yield note(Forget(row))
    if row.step == CureStep.RESUBMITTING:
        why = "the scheduler forgot it in the middle of a cancel-and-requeue; it may need submitting again"
        yield note(Target.of_job(row.subject).event(snapshot.now, "abandoned", why, needs_person=True))


def _stays_held(job: Job, now: float) -> bool:
    if job.holder is not Holder.US:
        return job.held
    return any(claim.key == _HOLD_KEY and claim.until - now > _HOLDING_SECONDS for claim in job.claims)


def _hold_only(
    snapshot: Snapshot, scheduler: SchedulerView, dependents: Sequence[Job], loose: Sequence[Job]
) -> Iterator[Action]:
    """Hold these dependents and release all others. One that saw its job cancelled would start, or never."""
    for job in loose:
        call, why = (
            Hold(job, _HOLD_KEY, snapshot.now + _HOLD_SECONDS),
            "a job that it waits for is being repaired",
        )
        yield Action(Actions.HOLD, Target.of_job(job.id), why, call, continues=True)
    needed = {job.id for job in dependents}
    for job in scheduler.jobs.values():
        ours = job.claims and any(claim.key == _HOLD_KEY for claim in job.claims)
        if ours and job.id not in needed and job.phase is not Phase.ENDED:
            why = "the repair of the job that it waits for is over"
            yield Action(
                Actions.RELEASE_OUR_HOLD, Target.of_job(job.id), why, Release(job, _HOLD_KEY), continues=True
            )
