"""What nodetender writes into Slurm's text fields: Comment, AdminComment, Extra and Reason."""

import json
import math
import re
from collections.abc import Iterable
from dataclasses import astuple

from nodetender.model.evacuations import Eviction, Occasion, Progress
from nodetender.model.jobs import Claim, Interruptions, Moved
from nodetender.model.nodes import OUR_PREFIX, Cause, DrainedBy, DrainReason, Purpose
from nodetender.model.reports import NodeReport, decode_report

KEEP_DRAIN = "keep-drain"
SINGLE_USE = "single-use"
QUESTION = "question"
REPORT = "report"

WAITS_FOR = "waits-for"  # the dependency that it had when we held it
_HOLD = "held-until"
_INTERRUPTED = "interrupted"
_MOVED = "moved"
_CANCELLING = "cancel-and-requeue"
_EVICTION = "evacuation"
_EVICTION_LAYOUT = "{},from={},why={},restarts={},since={},by={},started={},nodes={}"
_EVICTION_VALUE = re.compile(_EVICTION_LAYOUT.format(r"(\w+)", r"([^,]+)", r"([\w-]+)", *[r"(\d{1,12})"] * 5))

_MOST_CLAIMS = 8  # Slurm limits the comment's length
_MERGED = "others"
_CANCEL_SECONDS = 5  # a cancellation further from our mark than this was somebody else's
_NEVER_INTERRUPTED = Interruptions()

_KEY = "nodetender"
_MEMBER = re.compile(rf'"{_KEY}"\s*:\s*"([^"\\]*)"')

_JSON_OPENING = re.compile(r"(?:\[\s*)?\{")
_MARKS = '"nodetender-marks":"'
_NO_MARKS = re.compile(f'{_MARKS} ",?')

_REGISTRATION = (
    r"Low (?:RealMemory|CPUs|TmpDisk|socket\*core(?:\*thread)? count)(?: \(.*\))?"
    r"|\S+ count (?:reported lower than configured|too low)(?: \(.*\))?"
)

NOT_RESPONDING = "Not responding"
_CAUSES = (
    (r"(?:Kill task failed|Job step not running)(?: \(JobId=\S+(?: StepId=\S+)?\))?", Cause.KILL_FAILED),
    (NOT_RESPONDING, Cause.UNRESPONSIVE),
    (r"ResumeTimeout reached", Cause.BOOT_TIMEOUT),
    (r"Node unexpectedly rebooted", Cause.REBOOTED),
    (rf"(?:{_REGISTRATION})(?:, ?(?:{_REGISTRATION}))*", Cause.INVALID_REGISTRATION),
    (r"Prolog error|Epilog error|Prolog/Epilog failure", Cause.SCRIPT_FAILED),
    (
        r"Job env setup error|Duplicate jobid|batch job complete failure|SlurmdSpoolDir is full",
        Cause.LAUNCH_FAILED,
    ),
)
_SLURM_GCP = ("Preempted instance", "Instance terminated")
REBOOT_TIMED_OUT = "reboot timed out"
_REBOOT_NOTES = ("reboot issued", "reboot complete", REBOOT_TIMED_OUT)


def read_mark(comment: str, name: str) -> str | None:
    """The mark's value; "" if it has none, and None if the mark is absent."""
    found = _pattern(name).search(comment) if comment else None
    return found and (found[1] or "")


def with_mark(comment: str, name: str, value: str | None) -> str:
    """The comment with the mark set, or taken out if `value` is None. A value holds no white space."""
    rest = _NO_MARKS.sub("", _pattern(name).sub("", comment)).strip()
    if value is None:
        return rest
    mark = f" nodetender:{name}{'=' if value else ''}{value}"
    return _within_json(rest, mark) or (rest + mark).lstrip()


def _within_json(comment: str, mark: str) -> str | None:
    """CycleCloud keeps a JSON list of objects in AdminComment, and `azslurm cost` drops a job without one.

    So there the marks are one more member's text. With spaces around them, they are read as anywhere else.
    """
    opening = _JSON_OPENING.match(comment)
    if opening is None or _json(comment) is None or json.dumps(mark) != f'"{mark}"':
        return None
    head, tail = opening[0], comment[opening.end() :]
    if tail.startswith(_MARKS):
        return head + _MARKS + mark + tail.removeprefix(_MARKS)
    return f'{head}{_MARKS}{mark} "{"" if tail.lstrip().startswith("}") else ","}{tail}'


def _pattern(name: str) -> re.Pattern[str]:
    return re.compile(rf"(?:^| )nodetender:{name}(?:=(\S*))?(?!\S)")


# What we write into a job's AdminComment. Its owner can read that, and only operators can change it.


def read_claims(comment: str) -> tuple[Claim, ...]:
    if not (value := read_mark(comment, _HOLD)):
        return ()
    return tuple(Claim(key, int(until)) for until, key in re.findall(r"(\d{1,12})@([^,]+)", value))


def with_claims(comment: str, claims: Iterable[Claim]) -> str:
    ordered = sorted(claims, key=lambda claim: (claim.key != _MERGED, claim.until))
    if len(ordered) > _MOST_CLAIMS:  # nobody releases the merged claim: it expires
        ordered[:2] = [Claim(_MERGED, max(claim.until for claim in ordered[:2]))]
    value = ",".join(f"{math.ceil(claim.until)}@{claim.key}" for claim in ordered)
    return with_mark(comment, _HOLD, value or None)


def read_eviction(comment: str) -> Eviction | None:
    found = _EVICTION_VALUE.match(read_mark(comment, _EVICTION) or "")
    if found is None:
        return None
    progress, node, occasion, *numbers = found.groups()
    try:
        return Eviction(Progress(progress), node, Occasion(occasion), *map(int, numbers))
    except ValueError:
        return None


def with_eviction(comment: str, eviction: Eviction | None) -> str:
    return with_mark(comment, _EVICTION, _EVICTION_LAYOUT.format(*astuple(eviction)) if eviction else None)


def read_interruptions(comment: str) -> Interruptions:
    value = read_mark(comment, _INTERRUPTED)
    found = value and re.match(r"(\d{1,9})x,last-run=(\d{1,9}),why=(.*)", value)
    if not found:
        return _NEVER_INTERRUPTED
    return Interruptions(int(found[1]), int(found[2]) - 1, as_word(found[3]).replace("-", " "))


def with_interruption(comment: str, run: int, cause: str) -> str:
    before = read_interruptions(comment)
    if run <= before.last_run:
        return comment
    return with_mark(comment, _INTERRUPTED, f"{before.count + 1}x,last-run={run + 1},why={as_word(cause)}")


def read_move(comment: str) -> Moved | None:
    found = re.fullmatch(r"(.+)>(.+),why=(.*)", read_mark(comment, _MOVED) or "")
    if found is None:
        return None
    return Moved(tuple(found[1].split("+")), tuple(found[2].split("+")), as_word(found[3]).replace("-", " "))


def with_move(comment: str, source: Iterable[str], destination: Iterable[str], cause: str) -> str:
    return with_mark(comment, _MOVED, f"{'+'.join(source)}>{'+'.join(destination)},why={as_word(cause)}")


def without_move(comment: str) -> str:
    return with_mark(comment, _MOVED, None)


def is_our_cancellation(comment: str, ended_at: float | None) -> bool:
    """Slurm does not say who cancelled a job, but it does say when."""
    late = _since_cancellation(comment, ended_at)
    return late is not None and abs(late) <= _CANCEL_SECONDS


def _since_cancellation(comment: str, moment: float | None) -> float | None:
    value = read_mark(comment, _CANCELLING)
    return moment - int(value) if moment and value and re.fullmatch(r"\d{1,12}", value) else None


def with_cancellation(comment: str, at: float | None) -> str:
    return with_mark(comment, _CANCELLING, None if at is None else str(int(at)))


def as_word(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.]+", "-", text).strip("-")[:80] or "-"


# The agent's report in a node's Extra, beside whatever the site keeps there.
#
# With `extra_constraints` Slurm reads Extra as a JSON object, so an empty one becomes that and one stays
# that.


def read_report(extra: str) -> NodeReport | None:
    if _KEY not in extra:
        return None
    word = read_mark(extra, REPORT) or ((member := _MEMBER.search(extra)) and member[1])
    return decode_report(word) if word else None


def with_report(extra: str, report: NodeReport) -> str:
    """The site's text is spliced, not printed anew, so that its numbers and its spacing stay as they are."""
    rest = with_mark(extra, REPORT, None) or "{}"
    members = _json(rest)
    if not isinstance(members, dict):
        return with_mark(rest, REPORT, report.encode())
    member = f'"{_KEY}":"{report.encode()}"'
    if _MEMBER.search(rest):
        return _MEMBER.sub(member, rest, count=1)
    return f"{rest.removesuffix('}')}{',' if members else ''}{member}}}"


def _json(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


# Who drained a node, judged by its Reason. The signature proves nothing: slurmd signs as root.


def parse_reason(reason: str, since: float | None) -> DrainReason:
    """Slurm appends to a reason with " : ". It is ours, or Slurm's, only if every part is accounted for."""
    # What is appended to the blank reason of a node that we resumed begins with the colon.
    first, *appended = reason.removeprefix(": ").split(" : ")
    if all(_cause(part) or part in _REBOOT_NOTES for part in appended):
        if purpose := _purpose(first):
            return DrainReason(DrainedBy.US, reason, since, purpose=purpose)
        # Somebody who rebooted it with nextstate=DOWN wants it to stay down.
        if (cause := _cause(first)) and "reboot complete" not in appended:
            return DrainReason(DrainedBy.SCHEDULER, reason, since, cause=cause)
    return DrainReason(
        DrainedBy.OTHER, reason, since, cause=Cause.VM_STOPPED if reason in _SLURM_GCP else None
    )


def as_reason(text: str) -> str:
    """Our own reason, kept from looking as if somebody had appended to it."""
    return " ".join(text.split()).replace(" : ", ": ") if text.startswith(OUR_PREFIX) else text


def _purpose(text: str) -> Purpose | None:
    return next((purpose for purpose in Purpose if text.startswith(purpose.reason("").rstrip())), None)


def _cause(text: str) -> Cause | None:
    return next((cause for pattern, cause in _CAUSES if re.fullmatch(pattern, text)), None)
