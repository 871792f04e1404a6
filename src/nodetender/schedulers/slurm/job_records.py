"""A job from its row in `squeue`. Free text stands between fences: a newline in it could forge a row."""

import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TypeVar

from nodetender.model.jobs import Claim, Holder, Job, Phase, Stall
from nodetender.schedulers.garbled import GarbledField, sentence
from nodetender.schedulers.slurm import fields as field
from nodetender.schedulers.slurm import marks
from nodetender.schedulers.slurm.marks import read_mark
from nodetender.text import printable

T = TypeVar("T")

FIELDS = (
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
    "NumCPUs",
    "NumNodes",
    "ReqSwitch",
    "Dependency",  # Slurm rebuilds it from what it parsed, so none of the owner's wording is left
    "Reason",  # last, as the only one that may hold the separator
)
DETAILS = ("BatchHost",)  # which only an evacuation needs
SEVERAL_TASKS = "_*"  # ends the id of a row that stands for an array's pending tasks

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
_ID = re.compile(r"[0-9]{1,10}")
_LEADER = re.compile(r"N/A|[0-9]{1,10}")
_TASKS = re.compile(r"N/A|[0-9][0-9,:.%-]*")
_RANGE = re.compile(r"([0-9]{1,7})-([0-9]{1,7})(?::([1-9][0-9]{0,6}))?(?:%[0-9]+)?")
_FURTHER_REASON = re.compile(r",(?! )")
_FLAG = re.compile(r"[0-9]{1,5}")
_COUNT = re.compile(r"[0-9]{1,10}")
_STATE = re.compile(r"[A-Z_]{1,30}")
_EXIT_CODE = re.compile(r"(?:-?[0-9]{1,10}|[0-9]{1,3}:[0-9]{1,3})?")


def parse_job(record: str, fence: str, requeue_delay: int, now: float, names: Sequence[str] = FIELDS) -> Job:
    """Never raises. A record that cannot be understood gives a job in Phase.UNKNOWN, perhaps with no id."""
    line, fenced, texts = record.partition(f"|{fence}=")
    comment, _, account = ("" if text == "(null)" else text for text in texts.partition(f"{fence}+"))
    fields = dict(zip(names, line.split("|", len(names) - 1), strict=False))
    try:
        if len(fields) < len(names) or not fenced:
            raise GarbledField((*names, "AdminComment")[len(fields)], None)
        return _job(fields, comment, account, requeue_delay, now)
    except Exception as error:
        return _unknown_job(fields, error)


def _id(fields: Mapping[str, str]) -> str:
    """One task has the same raw id as its array, and a command on that id would hit every task."""
    task = field.text(fields, "ArrayTaskID", _TASKS)
    if task == "N/A":
        return field.text(fields, "JobID", _ID)
    return field.text(fields, "ArrayJobID", _ID) + (f"_{task}" if _ID.fullmatch(task) else SEVERAL_TASKS)


def _unknown_job(fields: Mapping[str, str], error: Exception) -> Job:
    """With only what tells which job it is, where it is, and what it waits for."""

    def readable(read: Callable[[], T], otherwise: T) -> T:
        try:
            return read()
        except Exception:
            return otherwise

    def text(name: str, pattern: re.Pattern[str] | None = None) -> str:
        return readable(lambda: field.text(fields, name, pattern), "")

    # Of a job that is in no array, ArrayJobID repeats the id.
    id = readable(lambda: _id(fields), text("ArrayJobID", _ID) if text("ArrayTaskID") == "N/A" else "")
    dependency = fields.get("Dependency", "")
    return Job(
        id=id,
        phase=Phase.UNKNOWN,
        state=text("State", _STATE) or "UNKNOWN",
        user=text("UserName"),
        raw_id=text("JobID", _ID) or ("" if "_" in id else id),
        partitions=tuple(filter(None, text("Partition").split(","))),
        nodes=readable(lambda: field.hosts(fields, "NodeList"), ()),
        leader=text("HetJobID", _ID).lstrip("0") or None,
        array=id.partition("_")[0] if "_" in id else None,
        restarts=readable(lambda: field.number(fields, "RestartCnt"), 0),
        depends_on=tuple(_DEPENDENCY.findall(dependency)),
        afterok_arrays=tuple(_JUDGEMENT.findall(dependency)),
        singleton="singleton" in dependency,
        garbled=sentence("job", id or text("JobID", _ID), error),
    )


def _job(fields: Mapping[str, str], comment: str, account: str, requeue_delay: int, now: float) -> Job:
    id, state = _id(fields), fields["State"]
    phase = _PHASES.get(state)
    if phase is None:
        raise GarbledField("State", state)
    pending, ended = phase is Phase.PENDING, phase is Phase.ENDED
    submitted, eligible = field.time(fields, "SubmitTime"), field.time(fields, "EligibleTime")
    restarts, priority = field.number(fields, "RestartCnt"), field.number(fields, "PriorityLong")
    claims, reason = marks.read_claims(comment), fields["Reason"]
    if id.endswith(SEVERAL_TASKS):
        reason = reason.partition(",")[0]  # those of tasks with records of their own follow
    dependency = field.text(fields, "Dependency")
    failed = "(failed)" in dependency and read_mark(comment, marks.WAITS_FOR) is not None
    on_hold = priority == 0 and not ended
    holder = _holder(reason, claims, failed_since_hold=failed) if on_hold else None
    held = pending and holder is not None
    dependency = "" if ended or dependency == "(null)" else dependency
    deferred = eligible is None or eligible > now
    # A requeue resets SubmitTime. Any other distance to EligibleTime is somebody's own choice.
    delayed = bool(restarts and submitted and eligible and abs(eligible - submitted - requeue_delay) <= 1)
    cancelled, ended_at = state == "CANCELLED", field.time(fields, "EndTime") if ended else None
    leader, batch_host = field.text(fields, "HetJobID", _LEADER), fields.get("BatchHost", "n/a")
    nodes = () if pending else field.hosts(fields, "NodeList")
    suspended, has_script = state == "SUSPENDED", field.text(fields, "BatchFlag", _FLAG) != "0"
    if has_script and phase is Phase.RUNNING and batch_host not in ("n/a", *nodes):
        raise GarbledField("BatchHost", batch_host)  # the job would be warned from afar, with no exit gate
    return Job(
        id=id,
        phase=phase,
        state=state,
        user=field.text(fields, "UserName"),
        raw_id=field.text(fields, "JobID", _ID),
        partitions=tuple(field.text(fields, "Partition").split(",")),
        nodes=nodes,
        leader=None if leader in ("N/A", "0") else leader,
        array=fields["ArrayJobID"] if "_" in id else None,
        has_script=has_script,
        batch_host=None if batch_host == "n/a" else field.text(fields, "BatchHost"),
        cpus=_count(fields["NumCPUs"]),
        node_count=_count(fields["NumNodes"]) or 1,
        one_zone=_count(fields["ReqSwitch"]) == 1,
        account=printable(account, 100),
        suspended=suspended,
        stopped=state in ("SIGNALING", "STOPPED"),
        requeueable=field.text(fields, "Requeue", _FLAG) == "1" and has_script,
        restarts=restarts,
        priority=priority,
        held=held,
        holder=holder,
        claims=claims,
        stall=_stall(reason) if held else None,
        depends_on=tuple(_DEPENDENCY.findall(dependency)) if dependency else (),
        afterok_arrays=tuple(_JUDGEMENT.findall(dependency)) if dependency else (),
        dependency=dependency,
        singleton="singleton" in dependency,
        takes_notes=True,
        interruptions=marks.read_interruptions(comment),
        eviction=marks.read_eviction(comment) if comment else None,
        moved=marks.read_move(comment) if comment else None,
        not_before=eligible if pending and deferred else None,
        in_requeue_delay=pending and deferred and delayed,
        waits_for_nodes=pending and not held and not deferred and reason.startswith(_WANTS_NODES),
        reason=printable(reason, 200) if pending and reason != "None" else "",
        submitted_at=submitted,
        started_at=None if pending else field.time(fields, "StartTime"),
        time_limit_at=field.time(fields, "EndTime") if phase is Phase.RUNNING and not suspended else None,
        ended_at=ended_at,
        exit_code=exit_code_in(field.text(fields, "exit_code", _EXIT_CODE)) if ended else None,
        cancelled=cancelled,
        cancelled_by_us=cancelled and marks.is_our_cancellation(comment, ended_at),
        annotation=comment,
        tasks=_tasks(fields) if id.endswith(SEVERAL_TASKS) else (),
    )


def _count(text: str) -> int:
    """The least of a range, or 0. A count that cannot be read is no reason to leave a job unrepaired."""
    found = _COUNT.match(text)
    return int(found[0]) if found else 0


def _tasks(fields: Mapping[str, str]) -> Sequence[int]:
    """From "1-99" or "1-99:2", unless the row's reasons show that it takes in other records."""
    found = _RANGE.fullmatch(fields["ArrayTaskID"])
    if found is None or _FURTHER_REASON.search(fields["Reason"]):
        return ()
    return range(int(found[1]), int(found[2]) + 1, int(found[3] or 1))


def _holder(reason: str, claims: Collection[Claim], *, failed_since_hold: bool) -> Holder:
    # We hold as the owner would, so that an administrator's later hold shows: it turns into JobHeldAdmin.
    # So does ours, though, if the job's dependency fails while it lasts.
    if claims and (reason == "JobHeldUser" or failed_since_hold):
        return Holder.US
    return Holder.SCHEDULER if _stall(reason) else Holder.OTHER


def _stall(reason: str) -> Stall | None:
    return _STALLS.get(reason.replace("_", " "))


def exit_code_in(text: str) -> int | None:
    """Slurm prints a raw wait status or, in later releases, "code:signal"; from 23.02, nothing if unset."""
    if not text:
        return None
    if ":" in text:
        code, signal = map(int, text.split(":"))
    else:
        status = int(text)
        if not 0 <= status <= 0xFFFF:
            return None
        code, signal = os.WEXITSTATUS(status), os.WTERMSIG(status)
    return 128 + signal if signal else code
