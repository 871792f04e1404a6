"""Telling people. Each stream of messages to each endpoint has a thread and an outbox of its own."""

import socket
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext

from nodetender.ledger.opening import open_for_reading
from nodetender.ledger.store import Ledger
from nodetender.notify.alerts import Alerts
from nodetender.notify.digest import Digest
from nodetender.notify.endpoints import admin_endpoints, owner_endpoint
from nodetender.notify.owners import LossLetters, OwnerLetters
from nodetender.notify.sender import Sender, Start
from nodetender.settings.tables import Settings

_PARTING_SECONDS = 0.5  # the controller waits this long at most; what is unsent stays in the outbox


def notifying(settings: Settings) -> AbstractContextManager[object]:
    """Raises NodetenderError if the endpoints are of no use. Nothing runs until the result is entered."""
    endpoints = admin_endpoints(settings.notify)
    streams = (Alerts, Digest) if settings.notify.digest_every else (Alerts,)
    sender = sender_name(settings)
    couriers = [Sender(settings, sender, stream, to) for to in endpoints for stream in streams]
    if owners := owner_endpoint(settings.notify):
        couriers.append(Sender(settings, sender, OwnerLetters, owners))
        if settings.notify.tell_interrupted:
            couriers.append(Sender(settings, sender, LossLetters, owners))
    if not couriers:
        return nullcontext()
    ledger = open_for_reading(settings)
    return _running(couriers, ledger, Start.of(ledger))


def sender_name(settings: Settings) -> str:
    return f"nodetender on {settings.cluster or socket.gethostname().partition('.')[0]}"


@contextmanager
def _running(couriers: Sequence[Sender], ledger: Ledger, start: Start) -> Iterator[None]:
    stop = threading.Event()
    threads = [threading.Thread(target=c.run, args=(ledger, start, stop), daemon=True) for c in couriers]
    with ledger:
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            stop.set()
            deadline = time.monotonic() + _PARTING_SECONDS
            for thread in threads:
                thread.join(deadline - time.monotonic())
