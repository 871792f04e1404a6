"""scripts/run-tests, on a project whose one cluster test fails the first time."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[1]
FLAKY = """
import pathlib, pytest

@pytest.mark.cluster
def test_shaky():
    seen = pathlib.Path("seen").exists()
    pathlib.Path("seen").touch()
    assert seen
"""


def run_tests(project, tests, *arguments, rerun=""):
    (project / ".venv").symlink_to(sys.prefix)
    (project / "conftest.py").write_text("from tests.conftest import pytest_terminal_summary\n")
    (project / "test_it.py").write_text(tests)
    env = {
        "PYTHONPATH": str(CHECKOUT),
        "RERUN": rerun,
        "RERUN_LOG": str(project / "log"),
        "NODETENDER_LAB_SLURM": "",
    }
    argv = [CHECKOUT / "scripts/run-tests", *arguments]
    return subprocess.run(argv, cwd=project, env=os.environ | env, capture_output=True, text=True)


@pytest.mark.parametrize("rerun", ["", "0"])
def test_a_rerun_is_named_last_and_can_be_forbidden(tmp_path, rerun):
    done, log = run_tests(tmp_path, FLAKY, "0", "-n0", rerun=rerun), tmp_path / "log"

    if rerun == "0":
        assert (done.returncode, "once more" in done.stdout, log.exists()) == (1, False, False)
    else:
        assert done.returncode == 0
        assert (
            log.read_text()
            == "RERUN: these failed at first, and the rerun passed:\n    test_it.py::test_shaky\n"
        )
        assert done.stdout.endswith(log.read_text())


def test_a_failure_that_load_cannot_explain_is_not_lost_in_another_workers_rerun(tmp_path):
    done = run_tests(tmp_path, FLAKY + "\ndef test_broken():\n    assert False\n", "2")
    assert (done.returncode, "once more" in done.stdout) == (1, False)
