"""The story of a node, a job, an instance or a pool: how it is, what happened, and why nothing did."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from nodetender.errors import NodetenderError
from nodetender.ledger import queries
from nodetender.ledger.queries import InstanceHistory, Selection
from nodetender.ledger.store import Ledger
from nodetender.model.decisions import TargetKind
from nodetender.model.records import Event
from nodetender.settings.mistakes import suggestion
from nodetender.views import conditions, describe
from nodetender.views.present import CurrentState
from nodetender.views.sentences import Moment, Tone, full_stop, in_turn

_MOST_INSTANCES = 20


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


def story(present: CurrentState, ledger: Ledger, name: str, last: int) -> Story:
    """Raises NoStory for a name that neither the scheduler nor the ledger knows."""
    for kind, which, listed in (
        (TargetKind.NODE, Selection(nodes=[name]), name in present.nodes or name in present.settings.pool_of),
        (TargetKind.JOB, Selection(jobs=_job_ids(present, name)), bool(describe.parts_of(present, name))),
        (TargetKind.INSTANCE, Selection(instance=name), False),
        (TargetKind.POOL, Selection(pool=name), name in present.settings.pools),
    ):
        if not name.strip() or not name.isprintable() or (kind is TargetKind.POOL and not listed):
            break
        events = list(queries.events(ledger, which, last=last + 1).values())
        instances = queries.history(ledger, which, last=_MOST_INSTANCES)
        if listed or events or instances:
            return _story(present, kind, name, events, instances, last)
    if present.troubles:
        raise NoStory(f"nothing is known of {name!r}; {present.troubles[0]}")
    hint = suggestion(name, [*present.nodes, *present.settings.pools])
    if "[" in name or "," in name:
        hint = "; `why` takes one name, and `nodetender events --node` a host list"
    raise NoStory(f"neither the scheduler nor the ledger knows a node, job or instance {name!r}{hint}")


def _job_ids(present: CurrentState, name: str) -> list[str]:
    return [name, *(job.id for job in describe.parts_of(present, name))]


def _story(
    present: CurrentState,
    kind: TargetKind,
    name: str,
    events: Sequence[Event],
    instances: Sequence[InstanceHistory],
    last: int,
) -> Story:
    portrait = describe.portrait(present, kind, name, instances)
    own = set(_bearing_on(present, kind, name, instances))

    def about_it(findings: Iterable[conditions.TargetCondition]) -> Iterator[str]:
        for finding in findings:
            if (finding.kind, finding.target) in own:
                itself = finding.target == name or finding.kind == TargetKind.CLUSTER
                yield finding.why if itself else f"{finding.kind} {finding.target}: {finding.why}"

    notes = chain(
        about_it(chain(conditions.being_repaired(present), conditions.left_alone(present))),
        describe.restraints(present, kind, name),
        conditions.warnings(present),
    )
    runs = () if kind is TargetKind.POOL else _runs(kind, own, instances)
    moments = sorted(chain(runs, in_turn(events)), key=lambda each: each.at)
    related = chain(*((event.node, event.job, event.instance) for event in reversed(events)))
    return Story(
        kind=kind,
        name=name,
        now=tuple(map(full_stop, portrait)),
        needs_person=_sentences(about_it(conditions.needing_a_person(present))),
        notes=_sentences(notes),
        related=tuple(dict.fromkeys(other for other in related if other and other != name))[:12],
        moments=tuple(moments[-last:]),
        complete=len(moments) <= last,
    )


def _bearing_on(
    present: CurrentState, kind: TargetKind, name: str, instances: Sequence[InstanceHistory]
) -> Iterator[tuple[TargetKind, str]]:
    """The targets whose conditions explain this one's: a job's nodes, a node's instance and its pool."""
    yield kind, name
    yield from (
        (TargetKind.CLUSTER, c.target) for c in present.standing.alerts if c.kind == TargetKind.CLUSTER
    )
    nodes = [name] if kind is TargetKind.NODE else []
    for job in describe.parts_of(present, name) if kind is TargetKind.JOB else ():
        yield TargetKind.JOB, job.id
        nodes += job.nodes if job.holds_nodes else ()
    for node in nodes:
        yield from ((TargetKind.NODE, node), (TargetKind.POOL, present.settings.pool_of.get(node, "")))
    yield from (
        (TargetKind.INSTANCE, e.record.id) for e in instances if e.record.open and e.record.node in nodes
    )


def _runs(
    kind: TargetKind, own: set[tuple[TargetKind, str]], instances: Sequence[InstanceHistory]
) -> Iterator[Moment]:
    for entry in instances:
        place = f"{entry.record.node} ({entry.record.id})"
        for run in entry.runs:
            if kind is not TargetKind.JOB or (TargetKind.JOB, run.job) in own:
                yield Moment(run.started_at, f"Job {run.job} of {run.user} was given {place}.", about=run.job)
                if run.ended_at:
                    code = "" if run.exit_code is None else f", with exit code {run.exit_code}"
                    tone = Tone.GOOD if run.exit_code == 0 and run.state == "COMPLETED" else Tone.PLAIN
                    text = f"Job {run.job} left {entry.record.node} as {run.state}{code}."
                    # The scheduler rounds its times down, which could put a short job's end before its boot.
                    yield Moment(max(run.ended_at, entry.record.up_at or 0), text, tone, about=run.job)


def _sentences(texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(full_stop(text[:1].upper() + text[1:]) for text in dict.fromkeys(texts))
