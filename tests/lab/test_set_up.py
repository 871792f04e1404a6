"""What tests and labs are given to start from."""

import socket
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from nodetender.errors import UsageError
from nodetender_lab.settings_file import settings_file
from nodetender_lab.slurm_releases import find_release
from nodetender_lab.spec import Pool, Spec


def test_tests_may_connect_to_loopback_only():
    # Only the announcement of a connection is made, so nothing is sent even if the guard is broken.
    with socket.socket() as unused:
        sys.audit("socket.connect", unused, ("127.0.0.1", 80))
        with pytest.raises(PermissionError, match="only loopback"):
            sys.audit("socket.connect", unused, ("192.0.2.1", 80))


def test_an_unknown_slurm_release_is_refused_with_the_choices():
    with pytest.raises(UsageError, match=r"no Slurm 19\.05.*24\.11, .*26\.05"):
        find_release("19.05")


def test_what_only_slurm_has_is_refused_on_grid_engine():
    with pytest.raises(UsageError, match="only a lab on Slurm can have accounting, configless"):
        Spec(scheduler="gridengine", accounting=True, configless=True)


@pytest.mark.parametrize(
    ("argument", "refusal"),
    [("--simulated", "needs the real lab"), ("stale-exports-gridengine", "is for scenarios on Slurm")],
)
def test_the_demo_refuses_a_real_site_where_there_can_be_none(argument, refusal):
    program = Path(sys.executable).with_name("nodetender")
    done = subprocess.run([program, "demo", "--real-site", argument], capture_output=True, text=True)
    assert done.returncode == 2
    assert f"--real-site {refusal}" in done.stderr


def test_the_settings_of_a_spec_are_merged_into_the_labs_own():
    extra = {"pools": {"a-1": {"launch_batch": 7}}, "jobs": {"fallback": {"sp-*": "od-*"}}, "hosts": {}}
    spec = Spec(pools=(Pool("a-1", "n[1-2]", {"single_use": True}),), settings={**extra, "providers": None})
    pool = {"nodes": "n[1-2]", "provider": "lab", "single_use": True, "launch_batch": 7}
    assert tomllib.loads(settings_file(spec)) == {**extra, "pools": {"a-1": pool}}
