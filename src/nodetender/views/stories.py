"""The story of a node, a job, an instance or a pool: how it is, what happened, and why nothing did."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from nodetender.errors import NodetenderError
from nodetender.ledger import queries
from nodetender.ledger.queries import InstanceHistory, Selection
from nodetender.ledger.store import Ledger
from nodetender.model.decisions import TargetKind
from nodetender.model.records import Event
from nodetender.settings.mistakes import suggestion
from nodetender.views import conditions, describe
from nodetender.views.incidents import IncidentReport, accounts, woven
from nodetender.views.job_ids import Accounting, QuotedJob, quoted_job
from nodetender.views.next_steps import next_step, with_step
from nodetender.views.present import CurrentState
from nodetender.views.sentences import Moment, Tone, capitalised, full_stop

_MOST_INSTANCES = 20
_MOST_RELATED = 12
_SPARE_EVENTS = 4  # for each moment, since some events are not told


class NoStory(NodetenderError):
    pass


@dataclass(frozen=True, slots=True)
class Story:
    kind: TargetKind
    name: str
    now: tuple[str, ...]  # how it is
    needs_person: tuple[str, ...]
    notes: tuple[str, ...]  # what is under way, and what is not done and why
    related: tuple[str, ...]  # names with a story of their own
    moments: tuple[Moment, ...]
    complete: bool  # false if earlier moments are left out
    incidents: tuple[int, ...] = ()  # the open ones first, and then the latest
    unseen: str = ""  # says that the ledger could not be consulted, and why


@dataclass(frozen=True, slots=True)
class _Recorded:
    events: Sequence[Event]
    instances: Sequence[InstanceHistory]
    accounts: Sequence[IncidentReport]
    whole: bool

    @classmethod
    def of(cls, ledger: Ledger, which: Selection, last: int) -> "_Recorded":
        most = _SPARE_EVENTS * last + 1
        events = list(queries.events(ledger, which, last=most).values())
        told = accounts(ledger, which, most=last + 1, jobs=which.jobs)
        return cls(events, queries.history(ledger, which, last=_MOST_INSTANCES), told, len(events) < most)

    def __bool__(self) -> bool:
        return bool(self.events or self.instances or self.accounts)


def story(
    present: CurrentState, ledger: Ledger, name: str, last: int, accounting: Accounting | None = None
) -> Story:
    """Raises NoStory for a name that neither the scheduler nor the ledger knows."""
    trouble = ""
    if name.strip() and name.isprintable():
        recorded = _Recorded.of(ledger, Selection(nodes=[name]), last)
        if recorded or name in present.nodes or name in present.settings.pool_of:
            return _story(present, TargetKind.NODE, name, recorded, last)
        job = quoted_job(present, ledger, name, accounting)
        recorded, trouble = _Recorded.of(ledger, Selection(job.since, jobs=job.ids), last), job.trouble
        if recorded or job.listed or job.accounted:
            return _job_story(present, ledger, job, recorded, last)
        if recorded := _Recorded.of(ledger, Selection(instance=name), last):
            return _story(present, TargetKind.INSTANCE, name, recorded, last)
        if name in present.settings.pools:
            return _story(
                present, TargetKind.POOL, name, _Recorded.of(ledger, Selection(pool=name), last), last
            )
    raise NoStory(_nothing_known(present, name, trouble))


def _nothing_known(present: CurrentState, name: str, accounting_trouble: str) -> str:
    hint = suggestion(name, [*present.nodes, *present.settings.pools])
    if "[" in name or "," in name:
        hint = "; `why` takes one name, and `nodetender events --node` a host list"
    if present.unseen and present.scheduler:
        return f"the scheduler lists no {name!r}, and its past cannot be seen: {present.unseen}{hint}"
    if present.troubles:
        return f"nothing is known of {name!r}; {present.troubles[0]}"
    if accounting_trouble:
        hint = f", and the scheduler's accounting cannot be read: {accounting_trouble}"
    return f"neither the scheduler nor the ledger knows a node, job or instance {name!r}{hint}"


def _story(present: CurrentState, kind: TargetKind, name: str, recorded: _Recorded, last: int) -> Story:
    of_rows = [each for account in recorded.accounts for each in (*account.of_node(), *account.of_jobs())]
    related: list[str | None] = []
    if kind is not TargetKind.POOL:
        of_rows += _runs(recorded, None)
        related += (
            each for entry in recorded.instances[-1:] for each in (entry.record.node, entry.record.id)
        )
        related += (entry.record.pool for entry in recorded.instances[-1:])
    if kind is TargetKind.NODE and present.scheduler:
        related += present.settings.pool_of.get(name), *(job.id for job in present.scheduler.jobs_on(name))
    own = {(kind, name), *_bearing_on(present, [name] if kind is TargetKind.NODE else [], recorded)}
    portrait = describe.portrait(present, kind, name, recorded.instances)
    return _told(present, (kind, name), portrait, own, related, of_rows, recorded, last)


def _job_story(
    present: CurrentState, ledger: Ledger, job: QuotedJob, recorded: _Recorded, last: int
) -> Story:
    of_rows = [each for account in recorded.accounts for each in account.of_jobs()]
    of_rows += list(_runs(recorded, job.ids)) or _accounted_runs(job, recorded)
    of_rows = [each for each in of_rows if each.at >= (job.since or 0)]
    nodes = [node for part in job.listed if part.holds_nodes for node in part.nodes]
    own = {*((TargetKind.JOB, id) for id in (job.name, *job.ids)), *_bearing_on(present, nodes, recorded)}
    portrait = list(describe.job_portrait(present, job))
    if job.since and queries.events(ledger, Selection(until=job.since, jobs=job.ids), first=1):
        portrait.append(f"An earlier job had this id too; `nodetender events --job {job.name}` includes it")
    hit = (each.incident for each in recorded.accounts)
    related = [*nodes, *(name for each in hit for name in (each.node, each.instance, each.pool))]
    related += (present.settings.pool_of.get(node) for node in nodes)
    name = job.listed[0].id if len(job.listed) == 1 and not job.listed[0].tasks else job.name
    return _told(present, (TargetKind.JOB, name), portrait, own, related, of_rows, recorded, last)


def _told(
    present: CurrentState,
    subject: tuple[TargetKind, str],
    portrait: Iterable[str],
    own: Collection[tuple[TargetKind, str]],
    related: Iterable[str | None],
    of_rows: Sequence[Moment],
    recorded: _Recorded,
    last: int,
) -> Story:
    kind, name = subject

    def about_it(findings: Iterable[conditions.TargetCondition], *, urgent: bool = False) -> Iterator[str]:
        for each in findings:
            if (each.kind, each.target) in own:
                why = with_step(
                    each.why, next_step(each.name, each.kind, each.why, each.target) if urgent else ""
                )
                itself = each.target == name or each.kind == TargetKind.CLUSTER
                yield why if itself else f"{each.kind} {each.target}: {why}"

    notes = chain(
        about_it(chain(conditions.being_repaired(present), conditions.left_alone(present))),
        describe.restraints(present, kind, name),
        conditions.warnings(
            replace(present, troubles=tuple(t for t in present.troubles if t != present.unseen))
        ),
    )
    hidden = "Whatever else nodetender recorded" if recorded else "What nodetender recorded about it"
    moments = woven(of_rows, recorded.events)
    related = chain(
        related, *((event.node, event.job, event.instance) for event in reversed(recorded.events))
    )
    return Story(
        kind=kind,
        name=name,
        now=tuple(map(full_stop, portrait)),
        needs_person=_sentences(about_it(conditions.needing_a_person(present), urgent=True)),
        notes=_sentences(notes),
        related=tuple(dict.fromkeys(other for other in related if other and other != name))[:_MOST_RELATED],
        moments=tuple(moments[-last:]),
        complete=len(moments) <= last and recorded.whole,
        incidents=tuple(each.incident.id for each in recorded.accounts[:last]),
        unseen=full_stop(f"{hidden} cannot be seen: {present.unseen}") if present.unseen else "",
    )


def _bearing_on(
    present: CurrentState, nodes: Collection[str], recorded: _Recorded
) -> Iterator[tuple[TargetKind, str]]:
    """The targets whose conditions explain those of these nodes: the cluster, their pools and instances."""
    alerts = present.standing.alerts
    yield from ((TargetKind.CLUSTER, each.target) for each in alerts if each.kind == TargetKind.CLUSTER)
    for node in nodes:
        yield from ((TargetKind.NODE, node), (TargetKind.POOL, present.settings.pool_of.get(node, "")))
    records = (entry.record for entry in recorded.instances)
    yield from ((TargetKind.INSTANCE, each.id) for each in records if each.open and each.node in nodes)


def _runs(recorded: _Recorded, jobs: Collection[str] | None) -> Iterator[Moment]:
    """Of pool instances. The end of a run that an incident cut short is the incident's to tell."""
    lost = {(run.job, run.run) for account in recorded.accounts for run in account.runs}
    for entry in recorded.instances:
        place = f"{entry.record.node} ({entry.record.id})"
        for run in entry.runs:
            if jobs is None or run.job in jobs:
                yield Moment(run.started_at, f"Job {run.job} of {run.user} was given {place}.", about=run.job)
                if run.ended_at and (run.job, run.restarts) not in lost:
                    # The scheduler rounds its times down, which could put a short job's end before its boot.
                    at = max(run.ended_at, entry.record.up_at or 0)
                    yield _end(at, run.job, entry.record.node or "", run.state, run.exit_code)


def _accounted_runs(job: QuotedJob, recorded: _Recorded) -> Iterator[Moment]:
    lost = [run for account in recorded.accounts for run in account.runs]
    told = {int(at) for run in lost for at in (run.restarted_at,) if at}
    for run in job.accounted if len({each.job for each in job.accounted}) == 1 else ():
        if run.started_at and int(run.started_at) not in told:
            yield Moment(run.started_at, f"Job {run.job} started on {run.nodes}.", about=run.job)
        if (
            run.started_at
            and run.ended_at
            and all(abs(each.started_at - run.started_at) > 1 for each in lost)
        ):
            yield _end(run.ended_at, run.job, run.nodes, run.state, run.exit_code)


def _end(at: float, job: str, nodes: str, state: str, exit_code: int | None) -> Moment:
    code = describe.exit_in_words(state, exit_code)
    tone = Tone.GOOD if exit_code == 0 and state == "COMPLETED" else Tone.PLAIN
    return Moment(at, f"Job {job} left {nodes} as {state}{code}.", tone, about=job)


def _sentences(texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(full_stop(capitalised(text)) for text in dict.fromkeys(texts))
