"""The read-only dashboard, /metrics and /healthz."""

from contextlib import AbstractContextManager, nullcontext

from nodetender.controller.pulse import Pulse
from nodetender.settings.root import Settings


def serving(settings: Settings, pulse: Pulse) -> AbstractContextManager[object]:
    return nullcontext()
