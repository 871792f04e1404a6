"""Which node a machine is."""

import pytest

from nodetender.agent import own_node
from nodetender.agent.own_node import OwnNode, Slurmd, boot_id, is_another_machine
from nodetender.agent.processes import boot_time
from nodetender.evacuation.evacuator import AnotherMachine, NoSuchNode
from nodetender.model.nodes import Node
from nodetender.model.reports import NodeReport

BOOT = boot_time()
SLURMD = Slurmd(1, BOOT + 40, None)
FOREIGN = "192.0.2.9"  # only ever bound to, which fails


def report(boot, after):
    return NodeReport(boot, BOOT + after)


@pytest.mark.parametrize(
    ("facts", "another"),
    [
        ({"address": "127.0.0.1", "booted_at": BOOT + 900}, False),
        ({"address": FOREIGN, "booted_at": BOOT + 900}, True),
        ({"address": FOREIGN, "booted_at": BOOT + 1}, False),  # behind NAT
        ({"address": FOREIGN, "booted_at": BOOT + 41}, False),  # and with slurmd -b
        ({"address": FOREIGN, "booted_at": BOOT + 900, "report": report(boot_id(), 901)}, False),
        ({"address": FOREIGN, "booted_at": BOOT + 1, "report": report("its twin's", 50)}, True),
        ({"elastic": True, "booted_at": BOOT + 900, "report": report(boot_id(), 50)}, True),
        ({"elastic": True, "booted_at": BOOT - 900}, False),  # we have yet to register
        ({"booted_at": BOOT + 200}, False),  # a server whose clock is slow
    ],
)
def test_a_successor_is_told_from_this_machine(facts, another):
    assert is_another_machine(Node("n1", **facts), SLURMD) is another


@pytest.mark.parametrize(
    ("arguments", "name"),
    [("-D -N n1", "n1"), ("-DvvNn1.x", "n1.x"), ("-bN n1 -f x", "n1"), ("-D --conf Feature=-N", None)],
)
def test_slurmds_own_option_is_read_in_each_spelling(arguments, name):
    assert own_node._name_in(["slurmd", *arguments.split()]) == name


class Cluster:
    def __init__(self, *hosts):
        self.hosts = hosts

    def names_of_this_host(self):
        return self.hosts

    def read_node_state(self, name):
        return Node(name) if name in ("n1", "n2", "n3", "n1.lab") else None

    read_node = read_node_state


@pytest.fixture
def machine(monkeypatch, tmp_path):
    def machine(slurmd=None, recorded=None):
        monkeypatch.setattr(own_node, "find_slurmd", lambda: slurmd)
        monkeypatch.setattr(own_node, "NAME_FILE", tmp_path / "node")
        if recorded:
            (tmp_path / "node").write_text(recorded)

    return machine


@pytest.mark.parametrize(
    ("option", "recorded", "hosts", "name"),
    [
        ("n1", "n2\n", ["n3"], "n1"),
        (None, "n2\r\n", ["n3"], "n2"),
        (None, "n1,n2", ["n3"], "n3"),
        (None, None, ["ip-10-0-0-1", "n1.lab"], "n1.lab"),
    ],
)
def test_slurmd_outranks_the_boot_scripts_file_which_outranks_the_host_name(
    machine, option, recorded, hosts, name
):
    machine(Slurmd(1, BOOT, option), recorded)
    assert OwnNode(Cluster(*hosts)).read().name == name


def test_a_name_that_slurm_does_not_know_is_not_made_up_for_by_another_nodes(machine):
    machine(Slurmd(1, BOOT, "n9"))
    with pytest.raises(NoSuchNode, match="no node n9"):
        OwnNode(Cluster("n1")).read()


@pytest.mark.parametrize("option", ["n2", None])
def test_a_name_that_was_copied_with_an_image_is_another_machines(machine, option):
    machine(Slurmd(1, BOOT, option))
    with pytest.raises(AnotherMachine, match="slurmd here serves n2"):
        OwnNode(Cluster("n2"), "n1").read()
