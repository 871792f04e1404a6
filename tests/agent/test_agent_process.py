"""The agent as a process, with no scheduler to be found."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from nodetender_lab.metadata import MetadataService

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
        assert [name for name in ("pydantic", "sqlalchemy", "sqlite") if name in mapped] == []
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
