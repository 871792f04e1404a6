"""What we write into a job's AdminComment. Its owner can read that, and only operators can change it."""

import math
import re
from collections.abc import Iterable
from dataclasses import astuple

from nodetender.model.evacuations import Eviction, Occasion, Progress
from nodetender.model.jobs import Claim, Interruptions
from nodetender.schedulers.slurm.marks import read_mark, with_mark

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


def was_moved(comment: str) -> bool:
    return read_mark(comment, _MOVED) is not None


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
