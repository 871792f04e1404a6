"""Debian's own fence agents switch a lab host, through other people's emulators of a BMC."""

import json
import threading
from contextlib import suppress

import psutil
import pytest

from tests.cluster import bmc_emulators
from tests.cluster.bmc_emulators import EMULATORS, PASSWORD
from tests.cluster.silences import assert_runs_again_alone, servers, start_ticking, switched


def watch_arguments(lab):
    """Gives a set that gathers the command lines of all that the controller starts, as any user could."""
    seen, stop, controller = set(), threading.Event(), lab.controller.process

    def look():
        while not stop.wait(0.02):
            for process in controller.children(recursive=True):
                with suppress(psutil.Error):
                    seen.add(" ".join(process.cmdline()))

    (thread := threading.Thread(target=look)).start()
    lab.cleanup.callback(thread.join)
    lab.cleanup.callback(stop.set)
    return seen


@pytest.mark.parametrize("agent", EMULATORS)
def test_a_partitioned_server_is_switched_off_and_on_and_its_password_shows_nowhere(start_lab, agent):
    settings = {"power": bmc_emulators.power_table(agent)}
    lab = start_lab(
        servers("n[1-2]", bmcs=False, agents=True, settings=settings, files=bmc_emulators.files())
    )
    EMULATORS[agent][0](lab)
    arguments = watch_arguments(lab)
    doctor = lab.run("nodetender", "doctor", "--json", check=False).stdout
    checks = {each["check"]: each["status"] for each in json.loads(doctor)}
    assert (checks["power-control"], checks["power-secrets"], switched(lab)) == ("ok", "ok", [])

    assert start_ticking(lab)[1] == "n1"
    lab.inject("unplug", "n1")
    assert_runs_again_alone(lab, timeout=120)
    lab.wait_until("it is back in service", lambda: lab.node("n1").idle, 150)
    assert switched(lab) == [("off", "n1"), ("on", "n1")]

    ledger = "".join(
        path.read_text("latin-1") for path in lab.head.path("/var/lib/nodetender").glob("ledger*")
    )
    assert any(line.endswith(agent) for line in list(arguments))
    assert [
        text[:200] for text in (doctor, lab.controller.log(), ledger, *list(arguments)) if PASSWORD in text
    ] == []
