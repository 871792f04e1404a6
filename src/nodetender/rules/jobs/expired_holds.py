"""No hold of ours is stranded, whoever made it and whatever [repairs] says."""

from collections.abc import Iterator

from nodetender.model.decisions import Action, Decision, Target
from nodetender.model.job_holds import expired_holds
from nodetender.model.jobs import Holder
from nodetender.model.snapshot import Snapshot
from nodetender.settings.root import Settings


def release_expired_holds(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    if snapshot.scheduler is None:
        return
    for call in expired_holds(snapshot.scheduler.jobs.values(), snapshot.now):
        if call.job.holder is Holder.US:
            name, why = "release", "nodetender's hold on it has expired"
        else:
            name, why = "unmark", "it still carries the mark of a hold that is no longer nodetender's"
        yield Action(name, Target.of_job(call.job.id), why, None, call, continues=True)
