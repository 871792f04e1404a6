"""Clouds limit how many ids one request may carry."""

from collections.abc import Iterable


def batches(ids: Iterable[str], size: int) -> list[list[str]]:
    ordered = list(ids)
    return [ordered[start : start + size] for start in range(0, len(ordered), size)]
