"""Asking hosts directly whether they are there, by TCP connections that are never completed.

slurmd logs two errors for a connection that brings no message. With TCP_QUICKACK off, Linux holds back the
handshake's last ACK for 200 ms, and a close with SO_LINGER at 0 sends RST in its place. So the host's kernel
answers, and slurmd never sees the connection. That takes no privilege.
"""

import errno
import select
import socket
import struct
import time
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import lru_cache

from nodetender.model.decisions import Probe
from nodetender.model.heartbeats import ProbeAnswer, ProbeReply

MOST_SOCKETS = 250  # for one call. Three may be under way, and a process may usually have 1,024 files open

_BURST = 25  # connections begun between two looks at the answers, each of which must be closed within 200 ms
_LOOKUP_THREADS = 8
_LOOKUP_SECONDS = 2
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)
_ANSWERS = {
    0: ProbeAnswer.ACCEPTED,
    errno.ECONNREFUSED: ProbeAnswer.REFUSED,
    errno.ETIMEDOUT: ProbeAnswer.SILENT,
    errno.EHOSTUNREACH: ProbeAnswer.SILENT,
    errno.ENETUNREACH: ProbeAnswer.NO_ROUTE,
}

_Attempt = tuple[Probe, str]  # with one of its host's numeric addresses


def probe_hosts(probes: Collection[Probe], seconds: float) -> Mapping[Probe, ProbeReply]:
    """Each host has `seconds` to answer. One of which nothing could be found out is left out."""
    addresses = _resolve({probe.address for probe in probes})
    replies = {p: ProbeReply(ProbeAnswer.NO_ROUTE) for p in probes if addresses.get(p.address) == ()}
    attempts = deque((probe, address) for probe in probes for address in addresses.get(probe.address, ()))
    unknown = set()
    for (probe, address), error in _connect(attempts, seconds):
        answer = _ANSWERS.get(error)
        if answer is None:
            unknown.add(probe)
        elif probe not in replies or answer > replies[probe].answer:
            replies[probe] = (
                ProbeReply(answer, address, _is_local(address)) if answer.heard else ProbeReply(answer)
            )
    return {probe: reply for probe, reply in replies.items() if probe not in unknown or reply.answer.heard}


def _connect(attempts: deque[_Attempt], seconds: float) -> Iterator[tuple[_Attempt, int]]:
    """Gives each attempt's error number, or 0."""
    # Not epoll, which goes on watching a closed socket while another thread's new child still has a copy.
    poll = select.poll()
    waiting: dict[int, tuple[socket.socket, _Attempt, float]] = {}  # by descriptor, the oldest first

    def finish(descriptor: int, error: int | None = None) -> tuple[_Attempt, int]:
        connection, attempt, _ = waiting.pop(descriptor)
        poll.unregister(descriptor)
        with connection:
            return attempt, error or connection.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)

    while attempts or waiting:
        for _ in range(min(_BURST, len(attempts), MOST_SOCKETS - len(waiting))):
            attempt = attempts.popleft()
            begun = _begin(attempt[1], attempt[0].port)
            if isinstance(begun, int):
                yield attempt, begun
            else:
                poll.register(begun, select.POLLOUT)
                waiting[begun.fileno()] = begun, attempt, time.monotonic() + seconds
        now = time.monotonic()  # before the look, so that a delay of ours is not taken for silence
        may_begin = not waiting or (attempts and len(waiting) < MOST_SOCKETS)
        pause = 0 if may_begin else max(next(iter(waiting.values()))[2] - now, 0)
        yield from [finish(descriptor) for descriptor, _ in poll.poll(pause * 1000)]
        while waiting and next(iter(waiting.values()))[2] <= now:
            yield finish(next(iter(waiting)), errno.ETIMEDOUT)


def _begin(address: str, port: int) -> socket.socket | int:
    """A socket that is connecting, or else the outcome."""
    try:
        connection = socket.socket(_family(address), socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
    except OSError as error:
        return error.errno or errno.EIO
    try:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 0)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
        outcome = connection.connect_ex((address, port))
    except OSError as error:
        outcome = error.errno or errno.EIO
    if outcome == errno.EINPROGRESS:
        return connection
    connection.close()
    return outcome


def _resolve(hosts: Collection[str]) -> Mapping[str, tuple[str, ...]]:
    """A name whose look-up takes too long is left out, and holds up no other."""
    found: dict[str, tuple[str, ...]] = {host: (host,) for host in hosts if _is_numeric(host)}
    if names := [host for host in hosts if host not in found]:
        pool = ThreadPoolExecutor(_LOOKUP_THREADS)
        lookups = {pool.submit(_look_up, name): name for name in names}
        pending = set(lookups)
        while pending and (done := wait(pending, _LOOKUP_SECONDS).done):
            found |= {lookups[each]: each.result() for each in done}
            pending -= done
        pool.shutdown(wait=False, cancel_futures=True)
    return found


def _look_up(name: str) -> tuple[str, ...]:
    try:
        return tuple(str(each[0]) for *_, each in socket.getaddrinfo(name, None, type=socket.SOCK_STREAM))
    except (OSError, UnicodeError):
        return ()


def _family(address: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def _is_numeric(host: str) -> bool:
    try:
        socket.inet_pton(_family(host), host)
    except OSError:
        return False
    return True


@lru_cache(maxsize=65536)
def _is_local(address: str) -> bool:
    """The kernel reaches one of its own addresses from that very address. No packet is sent."""
    with suppress(OSError), socket.socket(_family(address), socket.SOCK_DGRAM) as trial:
        trial.connect((address, 9))
        return trial.getsockname()[0] in (address, "127.0.0.1")
    return True
