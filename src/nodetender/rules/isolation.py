"""A record that makes a rule raise costs that record, and a rule that raises costs that rule."""

import traceback
from collections.abc import Callable, Iterable, Iterator
from pathlib import PurePath
from typing import TypeVar

from nodetender.model.decisions import Decision, Report, Target
from nodetender.text import printable

RULE_FAILED = "rule-failed"

T = TypeVar("T")
D = TypeVar("D", bound=Decision)


def each(
    items: Iterable[T], decide: Callable[[T], Iterable[D]], target_of: Callable[[T], Target]
) -> Iterator[D | Report]:
    """Decide about each item. One that raises gets only a report, since half a decision is unsafe."""
    for item in items:
        try:
            decisions: list[D | Report] = list(decide(item))
        except Exception as error:
            decisions = [failure(error, target_of(item))]
        yield from decisions


def failure(error: Exception, target: Target) -> Report:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    cause = printable(f"{type(error).__name__}: {error}", 200)
    why = (
        f"nodetender failed at this ({cause}, at {PurePath(frame.filename).name}:{frame.lineno}), and goes "
        "on with everything else. This is a bug, or a damaged row in the ledger"
    )
    return Report(RULE_FAILED, target, why, needs_person=True)
