"""Records that cannot be understood. Each makes its own job or node unknown, and nothing else."""

from collections.abc import Mapping
from dataclasses import replace

from nodetender.model.jobs import Job, Phase
from nodetender.model.nodes import Node
from nodetender.text import printable

_NAMELESS = "unreadable-"


class GarbledField(ValueError):
    def __init__(self, field: str, text: str | None) -> None:
        super().__init__(f"it has no {field}" if text is None else f'its {field} is "{printable(text, 40)}"')


def sentence(kind: str, name: str | None, error: Exception) -> str:
    """As in: job 7 could not be understood: its RestartCnt is "x"."""
    subject = f"{kind} {printable(name, 60)}" if name else f"a {kind}"
    cause = str(error) if isinstance(error, GarbledField) else printable(repr(error), 80)
    return f"{subject} could not be understood: {cause}"


def nameless_id(number: int) -> str:
    """The id of a job whose own cannot be read. No command may be given it."""
    return f"{_NAMELESS}{number}"


def is_nameless(id: str) -> bool:
    return id.startswith(_NAMELESS)


def fill_in_jobs(jobs: dict[str, Job], before: Mapping[str, Job], nodes: Mapping[str, Node]) -> list[str]:
    """Add to `jobs` what garbled records do not tell, so that no job seems gone and no node idle.

    Such a job keeps the nodes and the restarts that it had `before`, and failing that gets the busy nodes
    that no other job holds. Returns a sentence for each of those records.
    """
    garbled = [job for job in jobs.values() if job.garbled]
    sentences = list(dict.fromkeys(job.garbled for job in garbled))
    if nameless := next((job for job in garbled if is_nameless(job.id)), None):
        # It may be any job that has left the listing without ending.
        garbled += [
            Job(job.id, Phase.UNKNOWN, job.state, job.user, raw_id=job.raw_id, garbled=nameless.garbled)
            for job in before.values()
            if job.id not in jobs and job.phase is not Phase.ENDED and not (job.tasks or is_nameless(job.id))
        ]
    unaccounted = _unaccounted(jobs, nodes) if garbled else ()
    for job in garbled:
        last, held = before.get(job.id), job.nodes
        if nodes.keys().isdisjoint(held) and job.state != "PENDING":
            held = (
                last.nodes if last and last.holds_nodes and not is_nameless(job.id) else unaccounted or held
            )
        jobs[job.id] = replace(job, nodes=held, restarts=max(job.restarts, last.restarts if last else 0))
    return sentences


def _unaccounted(jobs: Mapping[str, Job], nodes: Mapping[str, Node]) -> tuple[str, ...]:
    held = {name for job in jobs.values() if job.holds_nodes for name in job.nodes}
    return tuple(name for name, node in nodes.items() if node.busy and name not in held)
