"""`nodetender demo --simulated`, and `make demo` where real Slurm cannot run."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FAILURES = (
    "black-hole",
    "leaked-instances",
    "silent-node",
    "silent-shutdown",
    "stale-exports",
    "stuck-requeue",
    "unkillable-task",
)
LINUX_ONLY = ("nodetender_lab.host", "nodetender_lab.freezer", "nodetender.agent.processes")


def demo(*arguments, **more):
    barred = f"import sys; sys.modules.update(dict.fromkeys({LINUX_ONLY}))"
    program = f"{barred}; from nodetender.cli.main import main; main()"
    argv = [sys.executable, "-c", program, "demo", "--simulated", *arguments]
    return subprocess.run(argv, capture_output=True, text=True, **more)


def test_the_failures_are_repaired_with_no_programs_and_nothing_that_needs_linux():
    done = demo(env={"PATH": "/nonexistent"})
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.startswith("This is a simulation.")
    assert all(f"\n{name}  " in done.stdout for name in FAILURES)
    assert done.stdout.count("\nRepaired, in ") == done.stdout.count("simulated time") == len(FAILURES)
    assert "nodetender: Terminated" in done.stdout


@pytest.mark.parametrize("argument", ["--dashboard", "stale-exports-gridengine"])
def test_what_is_not_simulated_is_refused(argument):
    done = demo(argument)
    assert done.returncode == 2
    assert "needs the real lab" in done.stderr


@pytest.mark.parametrize(
    ("machine", "said"),
    [
        ({}, None),
        ({"uname": "echo Darwin"}, "this is not Linux"),
        ({"id": "echo 1000", "sudo": "exit 1"}, "root is not to be had"),
        ({"unshare": "exit 1"}, "namespaces cannot be made"),
    ],
)
def test_make_demo_plays_the_simulation_only_where_it_must_and_says_why(tmp_path, machine, said):
    usual = {"uname": "echo Linux", "id": "echo 0", "unshare": "true", "apt-get": "exit 1"}
    programs = {f"bin/{name}": text for name, text in (usual | machine).items()}
    programs |= {"scripts/set-up": 'echo set-up "$@"', ".venv/bin/nodetender": 'echo nodetender "$@"'}
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    shutil.copy(ROOT / "Makefile", tmp_path)
    for name, text in programs.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)
    env = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}
    argv = ["make", "--silent", "demo", "SCENARIOS=stuck-requeue"]
    lines = subprocess.check_output(
        argv, cwd=tmp_path, env=env, stdin=subprocess.DEVNULL, text=True
    ).splitlines()
    if said:
        assert said in lines[0]
        assert lines[1:] == ["set-up simulation", "nodetender demo --simulated stuck-requeue"]
    else:
        assert lines == ["set-up demo", "nodetender demo stuck-requeue"]
