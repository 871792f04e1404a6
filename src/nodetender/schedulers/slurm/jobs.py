"""Jobs, from `squeue`. No field here carries a user's text: a newline in a job's name can forge a record."""

import os
import time

from nodetender import hostlists
from nodetender.model.jobs import Job, Phase
from nodetender.model.ports import SchedulerError
from nodetender.schedulers.slurm.tools import SlurmTools, moment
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
    "Reason",  # last, as the only one that may hold the separator
)

_ENDED = "BOOT_FAIL CANCELLED COMPLETED DEADLINE FAILED NODE_FAIL OUT_OF_MEMORY PREEMPTED REVOKED TIMEOUT"
_PHASES = {
    **dict.fromkeys(("PENDING", "REQUEUED", "REQUEUE_HOLD", "SPECIAL_EXIT", "RESV_DEL_HOLD"), Phase.PENDING),
    **dict.fromkeys(("CONFIGURING", "POWER_UP_NODE"), Phase.CONFIGURING),
    **dict.fromkeys(("RUNNING", "SUSPENDED", "STOPPED", "SIGNALING", "RESIZING"), Phase.RUNNING),
    **dict.fromkeys(("COMPLETING", "STAGE_OUT"), Phase.COMPLETING),
    **dict.fromkeys(_ENDED.split(), Phase.ENDED),
}

_WANTS_NODES = ("Resources", "Priority", "None", "BeginTime", "ReqNodeNotAvail", "NodeDown", "Nodes required")


def read_jobs(tools: SlurmTools, requeue_delay: int, *filters: str) -> dict[str, Job]:
    """Jobs that have ended stay listed for MinJobAge, which is how we learn their exit codes."""
    layout = ",".join(f"{field}:|" for field in _FIELDS)
    output = tools.run(
        "squeue", "--noheader", "--all", "--array", "--states=all", f"--Format={layout}", *filters
    )
    return parse_jobs(output, requeue_delay, time.time())


def parse_jobs(output: str, requeue_delay: int, now: float) -> dict[str, Job]:
    jobs = {}
    for line in output.splitlines():
        try:
            values = line.removesuffix("|").split("|", len(_FIELDS) - 1)
            job = _job(dict(zip(_FIELDS, values, strict=True)), requeue_delay, now)
        except ValueError:
            raise SchedulerError(f"squeue printed a line that is not a job: {printable(line, 120)}") from None
        jobs[job.id] = job
    return jobs


def _job(fields: dict[str, str], requeue_delay: int, now: float) -> Job:
    phase = _PHASES.get(fields["State"], Phase.UNKNOWN)
    pending, ended = phase is Phase.PENDING, phase is Phase.ENDED
    submitted, eligible = moment(fields["SubmitTime"]), moment(fields["EligibleTime"])
    restarts = int(fields["RestartCnt"])
    held = pending and fields["PriorityLong"] == "0"
    deferred = eligible is None or eligible > now
    # A requeue resets SubmitTime. Any other distance to EligibleTime is somebody's own choice.
    delayed = bool(restarts and submitted and eligible and abs(eligible - submitted - requeue_delay) <= 1)
    # One task has the same raw id as its array, and a command on that id would hit every task.
    task = fields["ArrayTaskID"]
    return Job(
        id=fields["JobID"] if task == "N/A" else f"{fields['ArrayJobID']}_{task}",
        phase=phase,
        state=fields["State"],
        user=fields["UserName"],
        partitions=tuple(fields["Partition"].split(",")),
        nodes=hostlists.expand(fields["NodeList"]) if fields["NodeList"] and not pending else (),
        leader=None if fields["HetJobID"] in ("N/A", "0") else fields["HetJobID"],
        requeueable=fields["BatchFlag"] != "0" and fields["Requeue"] == "1",
        restarts=restarts,
        held=held,
        in_requeue_delay=pending and deferred and delayed,
        waits_for_nodes=pending and not held and not deferred and fields["Reason"].startswith(_WANTS_NODES),
        submitted_at=submitted,
        started_at=None if pending else moment(fields["StartTime"]),
        ended_at=moment(fields["EndTime"]) if ended else None,
        exit_code=_exit_code(fields["exit_code"]) if ended else None,
    )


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
