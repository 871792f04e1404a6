"""What we write into a job's AdminComment. Its owner can read that, and only operators can change it."""

import math
import re
from collections.abc import Iterable

from nodetender.model.jobs import Claim, Interruptions
from nodetender.schedulers.slurm.marks import read_mark, with_mark

_HOLD = "held-until"
_INTERRUPTED = "interrupted"

_MOST_CLAIMS = 8  # Slurm limits the comment's length
_MERGED = "others"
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


def read_interruptions(comment: str) -> Interruptions:
    value = read_mark(comment, _INTERRUPTED)
    found = value and re.match(r"(\d{1,9})x,last-run=(\d{1,9})", value)
    return Interruptions(int(found[1]), int(found[2]) - 1) if found else _NEVER_INTERRUPTED


def with_interruption(comment: str, run: int, cause: str) -> str:
    before = read_interruptions(comment)
    if run <= before.last_run:
        return comment
    return with_mark(comment, _INTERRUPTED, f"{before.count + 1}x,last-run={run + 1},why={as_word(cause)}")


def as_word(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.]+", "-", text).strip("-")[:80] or "-"
