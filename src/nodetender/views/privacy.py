"""What one user may see where jobs are private. Views are given only this, so none of them can show more."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from nodetender.controller.deciding import UNREADABLE
from nodetender.ledger import incident_queries
from nodetender.ledger.opening import in_memory
from nodetender.ledger.queries import OpenRecords
from nodetender.ledger.store import Ledger
from nodetender.model.jobs import JobsById
from nodetender.views.present import CurrentState

_MOST_RUNS = 1000
_WITHHELD = "jobs are private on this cluster, so only administrators see the whole record"


@contextmanager
def seen_by(user: str, present: CurrentState, ledger: Ledger) -> Iterator[tuple[CurrentState, Ledger]]:
    """The nodes, their own jobs, and the runs that they lost. No free text of the ledger's is among it."""
    scheduler = present.scheduler
    if scheduler:
        jobs = JobsById({id: job for id, job in scheduler.jobs.items() if user and job.user == user})
        nodes = {
            name: replace(node, report=None) if node.report else node
            for name, node in scheduler.nodes.items()
        }
        scheduler = replace(scheduler, nodes=nodes, jobs=jobs, garbled=())
    blind = (replace(a, why="it cannot be read") for a in present.standing.alerts if a.name == UNREADABLE)
    runs = incident_queries.runs_of_user(ledger, user, _MOST_RUNS) if user else []
    incidents = incident_queries.numbered(ledger, {run.incident for run in runs}).values()
    with in_memory() as own:
        own.write([*(replace(each, detail="") for each in incidents), *runs])
        yield replace(present, scheduler=scheduler, standing=OpenRecords(tuple(blind)), unseen=_WITHHELD), own
