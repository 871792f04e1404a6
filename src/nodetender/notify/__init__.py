"""Telling people."""

from contextlib import AbstractContextManager, nullcontext

from nodetender.settings.root import Settings


def notifying(settings: Settings) -> AbstractContextManager[object]:
    return nullcontext()
