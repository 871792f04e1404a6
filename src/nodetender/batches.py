"""Clouds, command lines and SQL statements all limit how many names one request may carry."""

from collections.abc import Iterable
from typing import TypeVar

T = TypeVar("T")

# The kernel limits one argument of a command to 128 KiB, and an old SQLite a statement to 999 values.
_USUAL = 500


def batches(items: Iterable[T], size: int = _USUAL) -> list[list[T]]:
    ordered = list(items)
    return [ordered[start : start + size] for start in range(0, len(ordered), size)]
