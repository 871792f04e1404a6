"""Who closed a node, judged by its Reason. The signature proves nothing: slurmd signs as root."""

import re

from nodetender.model.nodes import OUR_PREFIX, Cause, Closer, Closure, Purpose

_REGISTRATION = (
    r"Low (?:RealMemory|CPUs|TmpDisk|socket\*core(?:\*thread)? count)(?: \(.*\))?"
    r"|\S+ count (?:reported lower than configured|too low)(?: \(.*\))?"
)

_CAUSES = (
    (r"(?:Kill task failed|Job step not running)(?: \(JobId=\S+(?: StepId=\S+)?\))?", Cause.KILL_FAILED),
    (r"Not responding", Cause.UNRESPONSIVE),
    (r"ResumeTimeout reached", Cause.BOOT_TIMEOUT),
    (r"Node unexpectedly rebooted", Cause.REBOOTED),
    (rf"(?:{_REGISTRATION})(?:, ?(?:{_REGISTRATION}))*", Cause.INVALID_REGISTRATION),
    (r"Prolog error|Epilog error|Prolog/Epilog failure", Cause.SCRIPT_FAILED),
    (
        r"Job env setup error|Duplicate jobid|batch job complete failure|SlurmdSpoolDir is full",
        Cause.LAUNCH_FAILED,
    ),
)
REBOOT_TIMED_OUT = "reboot timed out"
_REBOOT_NOTES = ("reboot issued", "reboot complete", REBOOT_TIMED_OUT)


def closure_from(reason: str, since: float | None) -> Closure:
    """Slurm appends to a reason with " : ". It is ours, or Slurm's, only if every part is accounted for."""
    # What is appended to the blank reason of a node that we reopened begins with the colon.
    first, *appended = reason.removeprefix(": ").split(" : ")
    if all(_cause(part) or part in _REBOOT_NOTES for part in appended):
        if purpose := _purpose(first):
            return Closure(Closer.US, reason, since, purpose=purpose)
        # Somebody who rebooted it with nextstate=DOWN wants it to stay down.
        if (cause := _cause(first)) and "reboot complete" not in appended:
            return Closure(Closer.SCHEDULER, reason, since, cause=cause)
    return Closure(Closer.OTHER, reason, since)


def as_reason(text: str) -> str:
    """Our own reason, kept from looking as if somebody had appended to it."""
    return " ".join(text.split()).replace(" : ", ": ") if text.startswith(OUR_PREFIX) else text


def _purpose(text: str) -> Purpose | None:
    return next((purpose for purpose in Purpose if text.startswith(purpose.reason("").rstrip())), None)


def _cause(text: str) -> Cause | None:
    return next((cause for pattern, cause in _CAUSES if re.fullmatch(pattern, text)), None)
