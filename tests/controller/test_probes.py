"""Probing hosts, on loopback."""

import os
import socket
import subprocess
import threading
from contextlib import ExitStack, contextmanager

import pytest

from nodetender.controller import probes
from nodetender.controller.probes import probe_hosts
from nodetender.model.decisions import Probe
from nodetender.model.heartbeats import ProbeAnswer, ProbeReply


@contextmanager
def silent_port():
    with socket.socket() as full:
        full.bind(("0.0.0.0", 0))
        full.listen(0)  # with its queue full, the kernel drops further SYNs
        with socket.create_connection(("127.0.0.1", full.getsockname()[1])):
            yield full.getsockname()[1]


def test_a_host_accepts_refuses_or_is_silent():
    with (
        socket.create_server(("127.0.0.1", 0)) as listening,
        socket.socket() as closed,
        silent_port() as silent,
    ):
        closed.bind(("127.0.0.1", 0))
        asked = [Probe("localhost", port) for port in (listening.getsockname()[1], closed.getsockname()[1])]
        asked.append(Probe("127.0.0.1", silent))
        replies = probe_hosts(asked, 0.3)
    assert [replies[each].answer for each in asked] == [
        ProbeAnswer.ACCEPTED,
        ProbeAnswer.REFUSED,
        ProbeAnswer.SILENT,
    ]
    assert replies[asked[0]] == ProbeReply(ProbeAnswer.ACCEPTED, "127.0.0.1", local=True)


def test_the_daemon_never_sees_the_connection():
    with socket.create_server(("127.0.0.1", 0)) as listening:
        probe = Probe(*listening.getsockname())
        assert probe_hosts([probe], 1)[probe].answer is ProbeAnswer.ACCEPTED
        listening.settimeout(0.5)
        with pytest.raises(TimeoutError):
            listening.accept()


def test_a_name_that_does_not_resolve_is_not_called_silent():
    probe = Probe("n1.invalid", 6818)  # the tests' own guard fails the look-up, which so reaches no server
    assert probe_hosts([probe], 1) == {probe: ProbeReply(ProbeAnswer.NO_ROUTE)}


def test_a_look_up_that_hangs_costs_only_its_own_host(monkeypatch):
    release = threading.Event()
    monkeypatch.setattr(probes, "_LOOKUP_SECONDS", 0.2)
    monkeypatch.setattr(
        probes, "_look_up", lambda name: release.wait() and () if name == "slow" else ("127.0.0.1",)
    )
    with socket.create_server(("127.0.0.1", 0)) as listening, ExitStack() as stack:
        stack.callback(release.set)
        asked = [Probe(name, listening.getsockname()[1]) for name in ("slow", "quick")]
        assert list(probe_hosts(asked, 1)) == asked[1:]


def test_however_many_are_silent_the_sockets_stay_within_their_budget(monkeypatch):
    begin, before, peak = probes._begin, len(os.listdir("/proc/self/fd")), []  # noqa: PTH208

    def counting(*arguments):
        peak.append(len(os.listdir("/proc/self/fd")) - before)  # noqa: PTH208
        return begin(*arguments)

    monkeypatch.setattr(probes, "_begin", counting)
    with silent_port() as port:
        replies = probe_hosts([Probe(f"127.0.{n // 200}.{n % 200 + 1}", port) for n in range(700)], 0.3)
    assert [reply.answer for reply in replies.values()] == [ProbeAnswer.SILENT] * 700
    assert max(peak) <= probes.MOST_SOCKETS + 2


def test_children_that_other_threads_start_meanwhile_spoil_no_answer():
    """Between its fork and its exec, each has a copy of our sockets."""
    done = threading.Event()

    def start_children():
        while not done.is_set():
            subprocess.run(["true"], start_new_session=True, check=True)

    with socket.socket() as closed, ExitStack() as stack:
        closed.bind(("0.0.0.0", 0))
        (starter := threading.Thread(target=start_children)).start()
        stack.callback(starter.join)
        stack.callback(done.set)
        asked = [Probe(f"127.0.0.{n}", closed.getsockname()[1]) for n in range(1, 100)]
        for _ in range(100):
            assert [reply.answer for reply in probe_hosts(asked, 5).values()] == [ProbeAnswer.REFUSED] * 99
