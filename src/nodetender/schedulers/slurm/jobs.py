"""Jobs, from `squeue`. No field here carries a user's text: a newline in a job's name can forge a record."""

import os
import re
from collections.abc import Collection, Sequence

from nodetender import hostlists
from nodetender.model.jobs import Claim, Holder, Job, Phase, Stall
from nodetender.model.ports import SchedulerError
from nodetender.schedulers.slurm import job_marks
from nodetender.schedulers.slurm.marks import read_mark
from nodetender.schedulers.slurm.tools import SlurmTools, moment, new_fence
from nodetender.text import printable

_FIELDS = (
    "JobID",
    "ArrayJobID",
    "ArrayTaskID",
    "HetJobID",
    "State",
    "UserName",
    "Partition",
    "NodeList",
    "BatchFlag",
    "Requeue",
    "RestartCnt",
    "PriorityLong",
    "SubmitTime",
    "EligibleTime",
    "StartTime",
    "EndTime",
    "exit_code",
    "Dependency",  # Slurm rebuilds it from what it parsed, so none of the owner's wording is left
    "Reason",  # last, as the only one that may hold the separator
)
_DETAILS = ("BatchHost", "NumCPUs")  # which only an evacuation needs

_PENDING = "EXPEDITING PENDING REQUEUED REQUEUE_FED REQUEUE_HOLD RESV_DEL_HOLD SPECIAL_EXIT"
_ENDED = "BOOT_FAIL CANCELLED COMPLETED DEADLINE FAILED NODE_FAIL OUT_OF_MEMORY PREEMPTED REVOKED TIMEOUT"
_PHASES = {
    **dict.fromkeys(_PENDING.split(), Phase.PENDING),
    **dict.fromkeys(("CONFIGURING", "POWER_UP_NODE"), Phase.CONFIGURING),
    **dict.fromkeys(("RUNNING", "SUSPENDED", "STOPPED", "SIGNALING", "RESIZING"), Phase.RUNNING),
    **dict.fromkeys(("COMPLETING", "STAGE_OUT"), Phase.COMPLETING),
    **dict.fromkeys(_ENDED.split(), Phase.ENDED),
}

_WANTS_NODES = ("Resources", "Priority", "None", "BeginTime", "ReqNodeNotAvail", "NodeDown", "Nodes required")

_STALLS = {
    "BadConstraints": Stall.UNPLACEABLE,
    "launch failed requeued held": Stall.LAUNCH_FAILED,
    "user env retrieval failed requeued held": Stall.LAUNCH_FAILED,
}

_DEPENDENCY = re.compile(r"after\w*:(\d+(?:_\d+)?)")  # a whole array reads "7_*"
_JUDGEMENT = re.compile(r"after(?:not)?ok:(\d+)_\*")
_MOST_NAMED = 2000  # beyond this, listing them all is quicker


def read_jobs(
    tools: SlurmTools, requeue_delay: int, *filters: str, each_task: bool = True, details: bool = False
) -> dict[str, Job]:
    """Jobs that have ended stay listed for MinJobAge, which is how we learn their exit codes.

    Without `each_task`, an array's tasks that never started are one job, with an id such as "7_3-100".
    """
    # A site's own tools may put anything into AdminComment, so it ends at a fence that it cannot contain.
    fence, names = new_fence(), (*_DETAILS, *_FIELDS) if details else _FIELDS
    layout = ",".join(f"{field}:|" for field in names) + f"{fence}=,admin_comment:{fence}"
    options = ["--noheader", "--all", "--states=all", *["--array"] * each_task, f"--Format={layout}"]
    finished = tools.attempt("squeue", *options, *filters)
    if finished.status == 0:
        return parse_jobs(finished.stdout, fence, requeue_delay, tools.now(), names)
    if filters and "Invalid job id" in finished.stderr:  # the one job that was asked for is forgotten
        return {}
    raise SchedulerError(f"squeue failed: {finished.complaint}")


def read_named_jobs(
    tools: SlurmTools, requeue_delay: int, ids: Collection[str], *, details: bool = False
) -> dict[str, Job]:
    """At least these jobs, as far as Slurm still knows them."""
    named = [f"--jobs={','.join(ids)}"] if len(ids) <= _MOST_NAMED else []
    return read_jobs(tools, requeue_delay, *named, details=details)


def parse_jobs(
    output: str, fence: str, requeue_delay: int, now: float, names: Sequence[str] = _FIELDS
) -> dict[str, Job]:
    *records, rest = output.split(f"{fence}\n")
    if rest.strip():
        raise SchedulerError(f"squeue was cut short at: {printable(rest, 120)}")
    jobs = {}
    for record in records:
        try:
            line, comment = record.split(f"|{fence}=")
            fields = dict(zip(names, line.split("|", len(names) - 1), strict=True))
            job = _job(fields, "" if comment == "(null)" else comment, requeue_delay, now)
        except ValueError:
            raise SchedulerError(
                f"squeue printed a line that is not a job: {printable(record, 120)}"
            ) from None
        jobs[job.id] = job
    return jobs


def _job(fields: dict[str, str], comment: str, requeue_delay: int, now: float) -> Job:
    phase = _PHASES.get(fields["State"], Phase.UNKNOWN)
    pending, ended = phase is Phase.PENDING, phase is Phase.ENDED
    submitted, eligible = moment(fields["SubmitTime"]), moment(fields["EligibleTime"])
    restarts = int(fields["RestartCnt"])
    claims, reason = job_marks.read_claims(comment), fields["Reason"]
    failed = "(failed)" in fields["Dependency"] and read_mark(comment, job_marks.WAITS_FOR) is not None
    on_hold = fields["PriorityLong"] == "0" and not ended
    if on_hold and reason != "JobHeldUser" and job_marks.is_our_requeue(comment, submitted):
        reason = "BadConstraints"  # its priority stays 0, while Slurm soon gives another reason
    holder = _holder(reason, claims, failed_since_hold=failed) if on_hold else None
    held = pending and holder is not None
    dependency = "" if ended or fields["Dependency"] == "(null)" else fields["Dependency"]
    deferred = eligible is None or eligible > now
    # A requeue resets SubmitTime. Any other distance to EligibleTime is somebody's own choice.
    delayed = bool(restarts and submitted and eligible and abs(eligible - submitted - requeue_delay) <= 1)
    cancelled, ended_at = fields["State"] == "CANCELLED", moment(fields["EndTime"]) if ended else None
    # One task has the same raw id as its array, and a command on that id would hit every task.
    task, batch_host = fields["ArrayTaskID"], fields.get("BatchHost", "n/a")
    suspended = fields["State"] == "SUSPENDED"
    return Job(
        id=fields["JobID"] if task == "N/A" else f"{fields['ArrayJobID']}_{task}",
        phase=phase,
        state=fields["State"],
        user=fields["UserName"],
        raw_id=fields["JobID"],
        partitions=tuple(fields["Partition"].split(",")),
        nodes=hostlists.expand(fields["NodeList"]) if fields["NodeList"] and not pending else (),
        leader=None if fields["HetJobID"] in ("N/A", "0") else fields["HetJobID"],
        array=None if task == "N/A" else fields["ArrayJobID"],
        has_script=fields["BatchFlag"] != "0",
        batch_host=None if batch_host == "n/a" else batch_host,
        cpus=int(cpus) if (cpus := fields.get("NumCPUs", "")).isdecimal() else 0,
        suspended=suspended,
        stopped=fields["State"] in ("SIGNALING", "STOPPED"),
        requeueable=fields["BatchFlag"] != "0" and fields["Requeue"] == "1",
        restarts=restarts,
        priority=int(fields["PriorityLong"]),
        held=held,
        holder=holder,
        claims=claims,
        stall=_stall(reason) if held else None,
        depends_on=tuple(_DEPENDENCY.findall(dependency)) if dependency else (),
        judges=tuple(_JUDGEMENT.findall(dependency)) if dependency else (),
        dependency=dependency,
        singleton="singleton" in dependency,
        takes_notes=True,
        interruptions=job_marks.read_interruptions(comment),
        eviction=job_marks.read_eviction(comment) if comment else None,
        moved=job_marks.was_moved(comment),
        not_before=eligible if pending and deferred else None,
        in_requeue_delay=pending and deferred and delayed,
        waits_for_nodes=pending and not held and not deferred and reason.startswith(_WANTS_NODES),
        submitted_at=submitted,
        started_at=None if pending else moment(fields["StartTime"]),
        time_limit_at=moment(fields["EndTime"]) if phase is Phase.RUNNING and not suspended else None,
        ended_at=ended_at,
        exit_code=_exit_code(fields["exit_code"]) if ended else None,
        cancelled=cancelled,
        cancelled_by_us=cancelled and job_marks.is_our_cancellation(comment, ended_at),
        annotation=comment,
    )


def _holder(reason: str, claims: Collection[Claim], *, failed_since_hold: bool) -> Holder:
    # We hold as the owner would, so that an administrator's later hold shows: it turns into JobHeldAdmin.
    # So does ours, though, if the job's dependency fails while it lasts.
    if claims and (reason == "JobHeldUser" or failed_since_hold):
        return Holder.US
    return Holder.SCHEDULER if _stall(reason) else Holder.OTHER


def _stall(reason: str) -> Stall | None:
    return _STALLS.get(reason.replace("_", " "))


def _exit_code(text: str) -> int | None:
    """Slurm prints a raw wait status or, in later releases, "code:signal"."""
    if ":" in text:
        code, signal = map(int, text.split(":"))
    else:
        status = int(text)
        if not 0 <= status <= 0xFFFF:
            return None
        code, signal = os.WEXITSTATUS(status), os.WTERMSIG(status)
    return 128 + signal if signal else code
