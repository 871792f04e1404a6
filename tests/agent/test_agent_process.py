"""The agent as a process, with no scheduler to be found."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from nodetender.agent.config import hand_over, load_config, take_over
from nodetender_lab.metadata import MetadataService
from tests.agent.private_node import wait_for

PROGRAM = Path(sys.executable).with_name("nodetender")


@pytest.fixture
def start(tmp_path):
    started = []

    def start(url):
        settings = f'[scheduler]\nbin_dir = "{tmp_path}"\n[agent]\ncloud = "gce"\nmetadata_url = "{url}"'
        (tmp_path / "settings.toml").write_text(settings)
        command = [PROGRAM, "--config", tmp_path / "settings.toml", "agent", "--dry-run"]
        started.append(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def test_it_rides_out_a_failing_metadata_service_stays_lean_and_stops_on_term(start):
    with MetadataService() as service:
        service.fail("garbage")
        agent = start(service.url)
        assert any("cannot read the cloud's notices" in line for line in agent.stderr)
        service.mend()
        service.post("preemption", 30)
        assert any("Compute Engine is preempting this VM" in line for line in agent.stderr)
        mapped = Path(f"/proc/{agent.pid}/maps").read_text()
        assert [name for name in ("sqlalchemy", "sqlite") if name in mapped] == []
        agent.terminate()
        assert agent.wait(30) == 0


def test_it_stops_on_a_term_that_the_kernel_hands_to_another_thread(start):
    with MetadataService() as service:
        service.post("preemption", 30)
        agent = start(service.url)
        assert any("cannot find" in line for line in agent.stderr)
        threads = {int(task.name) for task in Path(f"/proc/{agent.pid}/task").iterdir()}
        os.kill(min(threads - {agent.pid}), signal.SIGTERM)
        assert agent.wait(30) == 0


def test_a_bad_metadata_url_is_a_mistake_in_the_settings(start):
    agent = start("127.0.0.1 port 80")
    assert agent.wait(60) == 2
    assert "Traceback" not in agent.stderr.read()


def test_it_takes_new_settings_in_place_and_leaves_nothing_of_the_old_behind(start, tmp_path):
    with MetadataService() as old, MetadataService() as new:
        agent, settings = start(old.url), tmp_path / "settings.toml"

        def reload():
            agent.send_signal(signal.SIGHUP)
            assert any("follows the notices of gce" in line for line in agent.stderr)

        assert any("follows the notices of gce" in line for line in agent.stderr)
        settings.write_text(settings.read_text().replace(old.url, new.url))
        for _ in range(8):
            reload()
        process = psutil.Process(agent.pid)
        # Seven of the threads are health checks, and one of those holds the kernel's log open.
        wait_for(lambda: process.num_threads() <= 11 and process.num_fds() <= 7)
        new.post("preemption", 30)
        assert any("Compute Engine is preempting this VM" in line for line in agent.stderr)
        agent.terminate()
        assert agent.wait(30) == 0


@pytest.mark.parametrize(
    "more", ["", '[jobs]\nfallback = { spot = "od" }\n[agent]\ndefault_signal = "B:USR1"']
)
def test_the_gatekeeper_is_handed_its_settings_and_does_not_read_the_file(tmp_path, more):
    path = tmp_path / "settings.toml"
    path.write_text(
        f'[scheduler]\nconf = "/etc/a b/slurm.conf"\nbin_dir = "/opt/s"\ntimeout = "2.5s"\n{more}'
    )
    given = load_config(path, "json")
    path.unlink()
    taken, node = take_over(hand_over(given, "n1"))
    assert node == "n1"
    for name in ("scheduler_settings", "log_format", "default_signal", "restart_after"):
        assert getattr(taken, name) == getattr(given, name)
