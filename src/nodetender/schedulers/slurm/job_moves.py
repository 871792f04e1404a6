"""Moving pending jobs between partitions."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache

from nodetender.model.job_calls import JobCall, Move, MoveBack
from nodetender.model.jobs import Holder, Job, Phase
from nodetender.model.ports import SchedulerError
from nodetender.programs import ProgramError, run_program
from nodetender.schedulers.slurm import job_marks
from nodetender.schedulers.slurm.job_edits import JobEdits
from nodetender.schedulers.slurm.job_needs import Needs, read_needs
from nodetender.schedulers.slurm.partitions import Partition, misfit_in, read_partitions
from nodetender.text import printable

_OPT_OUT = re.compile(r"(?<![\w-])no-fallback(?![\w-])")


def move(edits: JobEdits, moves: Sequence[Move]) -> None:
    partitions, groups = cache(lambda: read_partitions(edits.tools)), cache(_groups_of)

    def objection(call: Move) -> str | None:
        needs = read_needs(edits.tools, call.job.id)
        try:
            return _objection(call, needs, partitions(), groups)
        except (ValueError, ArithmeticError) as error:
            raise SchedulerError(f"cannot tell whether it may move: {printable(str(error), 120)}") from None

    edits.require(moves, _still_waits)
    edits.decline(moves, objection)
    edits.update(moves, lambda call: f"partition={','.join(call.partitions)}")
    edits.annotate(
        moves, lambda call, text: job_marks.with_move(text, call.job.partitions, call.partitions, call.cause)
    )


def move_back(edits: JobEdits, moves: Sequence[MoveBack]) -> None:
    edits.require(moves, lambda call, job: _still_waits(call, job) and job.stall)
    edits.update(moves, lambda call: f"partition={','.join(call.partitions)}")
    edits.annotate(moves, lambda _, text: job_marks.without_move(text))
    edits.command(moves, "release")


def _still_waits(call: JobCall, job: Job) -> bool:
    return (
        job.phase is Phase.PENDING
        and job.partitions == call.job.partitions
        and job.holder is not Holder.OTHER
    )


def _objection(
    call: Move, needs: Needs, partitions: Mapping[str, Partition], groups: Callable[[str], Sequence[str]]
) -> str | None:
    if _OPT_OUT.search(needs.comment):
        return "its owner has opted out"
    if needs.reservation:
        return "it is tied to a reservation"
    for name in call.partitions:
        if name in partitions and (ground := partitions[name].shuts_out(needs, call.job.user, groups)):
            return ground
    return misfit_in(partitions, call.partitions, needs)


def _groups_of(user: str) -> list[str]:
    """Through `id`, because a directory service can hang. An unknown user is in no group."""
    try:
        finished = run_program(["/usr/bin/id", "--groups", "--name", "--zero", "--", user], timeout=5)
    except ProgramError as error:
        raise SchedulerError(f"cannot tell the groups of {user}: {error}") from None
    return [name for name in finished.stdout.split("\0") if name]
