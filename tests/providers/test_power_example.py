"""examples/power.py behind the real `command` provider, with a file for each BMC."""

import json
import sys
from pathlib import Path

import pytest

from nodetender.model.instances import InstanceState, Refusal
from nodetender.model.ports import ProviderError
from tests.providers.rigs import Rig

EXAMPLE = Path(__file__).parents[2] / "examples/power.py"
IPMITOOL = """
cd "$(dirname "$0")"
[ -e "$2" ] || exit 1
case $5 in
status) echo "Chassis Power is $(cat "$2")" ;;
on) printf on >"$2"; echo "Chassis Power Control: Up/On" ;;
off) printf off >"$2"; echo "Chassis Power Control: Down/Off" ;;
esac
"""


@pytest.fixture
def site(tmp_path):
    rig = Rig()
    rig.bmc = {node: tmp_path / f"{node}-bmc" for node in ("n1", "n2", "n3")}
    for path in rig.bmc.values():
        path.write_text("off")
    (tmp_path / "ipmitool").write_text(IPMITOOL)
    settings = {
        "ipmitool": ["sh", str(tmp_path / "ipmitool")],
        "state": str(tmp_path / "state.json"),
        "nodes": {node: {"bmc": path.name} for node, path in rig.bmc.items()},
    }
    (tmp_path / "power.json").write_text(json.dumps(settings))
    command = [sys.executable, "-IS", str(EXAMPLE), str(tmp_path / "power.json")]
    rig.settings, rig.options = {"kind": "command", "command": command}, {}
    rig.restart()
    return rig


def power(site):
    return [path.read_text() for path in site.bmc.values()]


def test_a_machine_is_switched_on_listed_and_switched_off(site):
    first, second = site.launch("n1", "n2")
    assert power(site) == ["on", "on", "off"]
    assert {(e.node, e.address, e.state) for e in site.census().values()} == {
        (node, node, InstanceState.RUNNING) for node in ("n1", "n2")
    }
    site.terminate(first)
    assert power(site) == ["off", "on", "off"]
    assert site.census(first, second)[first.id].state is InstanceState.TERMINATED


def test_a_repeated_token_gives_the_same_instance_and_does_not_revive_it(site):
    launch = site.plan("n1")
    [made] = site.send(launch)
    site.census()
    site.bmc["n1"].write_text("off")
    site.census()
    assert [each.id for each in site.send(launch)] == [made.id]
    assert power(site) == ["off"] * 3


def test_ending_an_earlier_spell_does_not_switch_off_its_successor(site):
    [earlier] = site.launch("n1")
    site.census()
    site.terminate(earlier)
    site.census()
    [later] = site.launch("n1")
    site.terminate(earlier)
    assert (later.id != earlier.id, power(site)[0]) == (True, "on")


def test_a_machine_that_somebody_else_switched_on_is_neither_taken_nor_listed(site):
    site.bmc["n1"].write_text("on")
    assert [each.node for each in site.launch("n1", "n2")] == ["n2"]
    assert [each.node for each in site.census().values()] == ["n2"]


def test_a_silent_bmc_makes_its_machine_unknown_and_not_lost(site):
    [made] = site.launch("n1")
    site.bmc["n1"].unlink()
    assert site.census(made)[made.id].state is InstanceState.UNKNOWN


def test_a_node_with_no_bmc_is_a_mistake_in_the_settings(site):
    with pytest.raises(ProviderError, match="no BMC is known for n9") as caught:
        site.launch("n1", "n9")
    assert (caught.value.refusal, power(site)) == (Refusal.CONFIG, ["off"] * 3)
