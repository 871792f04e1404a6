"""The next moves for a node: close it, evict its jobs while their dependents are held, and give it up."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from nodetender.evacuation.evicting import Evicting, Knowledge
from nodetender.evacuation.moves import Move, Wait
from nodetender.evacuation.timing import AFTERMATH, LAST_SECONDS
from nodetender.model.evacuations import Evacuation, Occasion
from nodetender.model.job_calls import Hold, Release
from nodetender.model.job_holds import dependents_of
from nodetender.model.jobs import Holder, Job, Phase
from nodetender.model.node_calls import Close, MarkDown, Retire
from nodetender.model.nodes import Node, Power, Purpose
from nodetender.model.snapshot import SchedulerView

_MANY_CLAIMS = 8


@dataclass(frozen=True, slots=True)
class Step:
    moves: tuple[Move, ...] = ()
    due: float | None = None  # look again by then; None if nothing is left to wait for
    requeues_ahead: bool = False

    @property
    def finished(self) -> bool:
        return not self.moves and self.due is None


def next_step(evacuation: Evacuation, view: SchedulerView, known: Knowledge, now: float) -> Step:
    node = view.nodes.get(evacuation.node)
    if node and not node.understood:
        return Step(due=now + 1)
    # With the node still open, a requeued job could land on it again.
    if node and not evacuation.called_off and (closing := close(node, _purpose(evacuation), evacuation)):
        return Step((closing,), now)
    step = evict_jobs(evacuation, view, known, now)
    last_moment = now >= evacuation.deadline - LAST_SECONDS
    if node and last_moment and now < evacuation.deadline and (down := _go_down(node, view, evacuation)):
        return replace(step, moves=(*step.moves, down))
    if node and (last_moment or not (step.moves or step.requeues_ahead)):
        return replace(step, moves=(*step.moves, *_give_up(node, evacuation)))
    return step


def evict_jobs(evacuation: Evacuation, view: SchedulerView, known: Knowledge, now: float) -> Step:
    """The part of a step that concerns jobs."""
    moves: list[Move] = []
    waits: list[Wait] = []
    to_hold: dict[str, Job] = {}
    requeues_ahead = False
    for job in _jobs_concerned(evacuation.node, view, known):
        dependents = dependents_of(view.components_of(job), view.waiting_on(job))
        unguarded = any(dependent.holder is None for dependent in dependents)
        for step in Evicting(evacuation, view, known, now, job, bool(dependents), unguarded).steps():
            requeues_ahead = requeues_ahead or job.requeueable
            if isinstance(step, Move):
                moves.append(step)
            else:
                waits.append(step)
                to_hold.update((dependent.id, dependent) for dependent in dependents if step.may_end)
    if any(wait.may_end for wait in waits):
        moves += _holds(evacuation, list(to_hold.values()), now)
    else:
        why = "no job that it waits for is about to be cut short"
        moves += [
            Move("release", Release(job, evacuation.node), why) for job in view.held_for(evacuation.node)
        ]
    return Step(tuple(moves), min((wait.until for wait in waits), default=None), requeues_ahead)


def close(node: Node, purpose: Purpose, evacuation: Evacuation) -> Move | None:
    """A node that somebody else has closed counts as closed, and keeps their reason."""
    # Draining a node that is off would outlive the machine, and one that is booting would lose its jobs.
    if node.power is not Power.ON or node.rebooting:
        return None
    if node.closure and not node.closed_for(Purpose.NOTICE, Purpose.EVACUATING):
        return None
    if node.closed_for(purpose) and not closed_before_boot(node):
        return None
    return Move("close", Close(node, purpose.reason(_detail(evacuation))), evacuation.why)


def closed_before_boot(node: Node) -> bool:
    """The machine that its closure was about has been restarted or replaced since."""
    since = node.closure.since if node.closure else None
    return since is not None and node.booted_at is not None and node.booted_at > since + 1


def _purpose(evacuation: Evacuation) -> Purpose:
    return Purpose.BY_HAND if evacuation.occasion is Occasion.BY_HAND else Purpose.EVACUATING


def _detail(evacuation: Evacuation) -> str:
    by_hand = evacuation.occasion is Occasion.BY_HAND
    return evacuation.why if by_hand else f"{evacuation.occasion}: {evacuation.why}"


def _jobs_concerned(name: str, view: SchedulerView, known: Knowledge) -> list[Job]:
    # The jobs of a node that is not on are those of its next machine.
    node = view.nodes.get(name)
    here = view.jobs_on(name) if node and node.power is Power.ON else []
    ids = [job.leader or job.id for job in here] + [*view.evicted_by(name), *sorted(known.warned_locally)]
    return [view.jobs[each] for each in dict.fromkeys(ids) if each in view.jobs]


def _holds(evacuation: Evacuation, dependents: Sequence[Job], now: float) -> Iterator[Move]:
    until = int(max(evacuation.deadline, now)) + AFTERMATH
    for job in dependents:
        # Among many claims, ours may have been merged with others.
        ours = (c for c in job.claims if c.key == evacuation.node or len(job.claims) >= _MANY_CLAIMS)
        lasts = any(claim.until >= until - AFTERMATH / 2 for claim in ours)
        if job.holder is None or (job.holder is Holder.US and not lasts):
            why = "a job that it waits for is about to be cut short"
            yield Move("hold", Hold(job, evacuation.node, until), why)


def _go_down(node: Node, view: SchedulerView, evacuation: Evacuation) -> Move | None:
    """The scheduler would wait for the dead node to confirm that its jobs have ended."""
    only_ending = {job.phase for job in view.jobs_on(node.name)} == {Phase.COMPLETING}
    if evacuation.loses_power and only_ending and node.closure and node.power is Power.ON and not node.down:
        return Move("down", MarkDown(node, node.closure.text), "its jobs must not wait for it to answer")
    return None


def _give_up(node: Node, evacuation: Evacuation) -> Iterator[Move]:
    """Only now: the node goes as soon as it is idle, and with it an agent that had more to do."""
    ends = not evacuation.survives and not evacuation.called_off
    if ends and node.elastic and node.power is Power.ON and node.closed_for(Purpose.EVACUATING):
        call = Retire(node, Purpose.RETIRING.reason(_detail(evacuation)))
        yield Move("retire", call, "so that its drain does not outlive this machine")
