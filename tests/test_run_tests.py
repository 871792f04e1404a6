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


@pytest.mark.parametrize("rerun", ["", "0"])
def test_a_rerun_is_named_last_and_can_be_forbidden(tmp_path, rerun):
    (tmp_path / ".venv").symlink_to(sys.prefix)
    (tmp_path / "conftest.py").write_text("from tests.conftest import pytest_terminal_summary\n")
    (tmp_path / "test_it.py").write_text(FLAKY)
    log = tmp_path / "log"
    env = {"PYTHONPATH": str(CHECKOUT), "RERUN": rerun, "RERUN_LOG": str(log), "NODETENDER_LAB_SLURM": ""}
    argv = [CHECKOUT / "scripts/run-tests", "0", "-n0"]
    done = subprocess.run(argv, cwd=tmp_path, env=os.environ | env, capture_output=True, text=True)

    if rerun == "0":
        assert (done.returncode, "once more" in done.stdout, log.exists()) == (1, False, False)
    else:
        assert done.returncode == 0
        assert (
            log.read_text()
            == "RERUN: these failed at first, and the rerun passed:\n    test_it.py::test_shaky\n"
        )
        assert done.stdout.endswith(log.read_text())
