"""An instance works out the same node name as the controller. test_end_to_end.py runs the rest."""

import os
import subprocess
from importlib.resources import files

import pytest
from typer.testing import CliRunner

from nodetender.cli.main import app


def script(kind):
    return files("nodetender") / f"providers/{kind}/boot.sh"


def ask_name(rig, truth):
    environment = {
        "PATH": os.defpath,
        "NODETENDER_BOOT_TRIES": "1",
        **rig.stand_in.boot_environment(truth.id),
    }
    command = ["sh", str(script(rig.settings["kind"])), "--name"]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)


def test_each_instance_finds_the_name_that_the_controller_has_for_it(cloud_rig):
    nodes = (
        "sp-9",
        "sp-10",
        "sp-11",
        "gpu008",
        "gpu009",
        "gpu010",
        "login",
        "r1n2",
        "r2n2",
        "sp-1",
        "a-nt0123abcd",
    )
    made = cloud_rig.launch(*nodes)
    assert tuple(ask_name(cloud_rig, cloud_rig.truth(each)).stdout.strip() for each in made) == nodes


def test_a_node_list_that_spans_many_tags_is_put_together_in_order(ec2):
    made = ec2.launch(*(f"a-rather-long-partition-name-{n}" for n in range(1, 200, 2)))
    for each in (made[0], made[7], made[-1]):
        assert ask_name(ec2, ec2.truth(each)).stdout == f"{each.node}\n"


def test_an_instance_that_was_launched_by_hand_takes_no_name(cloud_rig):
    done = ask_name(cloud_rig, cloud_rig.cloud.add(None, cluster=None))
    assert (done.returncode, done.stdout) == (1, "")
    assert "did nodetender launch it?" in done.stderr


@pytest.mark.parametrize("kind", ["ec2", "gce"])
def test_the_command_line_prints_the_script(kind):
    assert CliRunner().invoke(app, ["boot-script", kind]).stdout == script(kind).read_text()
