"""Who is probed when, and from when a silence counts."""

from collections import Counter

import pytest

from nodetender.controller.heartbeat import PROBES_A_SECOND, Heartbeat
from nodetender.controller.world import World
from nodetender.model.heartbeats import ProbeAnswer, ProbeReply, WatchedHost


class Network:
    """Hosts whose addresses are their names with "@" before them."""

    def __init__(self, busy=0, idle=0):
        self.now, self.silent, self.local, self.sweeps, self.failing = 1000.0, set(), set(), [], False
        self.hosts = {f"b{n}": WatchedHost(f"b{n}", 1, busy=True) for n in range(busy)}
        self.hosts |= {f"i{n}": WatchedHost(f"i{n}", 1) for n in range(idle)}
        self.heartbeat = Heartbeat(
            World(None, {}, None, self.probe, self, lambda: self.now, str), 60, lambda: None
        )
        self.watch()

    def watch(self, **changes):
        self.hosts = self.hosts | {
            name: self.hosts[name]._replace(**change) for name, change in changes.items()
        }
        self.heartbeat.watch(self.hosts)

    def submit(self, work, then):
        then(OSError("too many open files") if self.failing else work())

    def probe(self, probes, seconds):
        self.sweeps.append([probe.address for probe in probes])
        names = {probe: probe.address.lstrip("@") for probe in probes}
        return {
            probe: ProbeReply(ProbeAnswer.SILENT)
            if name in self.silent
            else ProbeReply(ProbeAnswer.ACCEPTED, f"@{name}", name in self.local)
            for probe, name in names.items()
        }

    def run(self, seconds):
        """Gives how often each host was probed."""
        self.sweeps.clear()
        for _ in range(seconds):
            self.now += 1
            self.heartbeat.poll()
        return Counter(address.lstrip("@") for sweep in self.sweeps for address in sweep)

    def contact(self, name):
        return self.heartbeat.view().contacts[name]


def test_busy_nodes_are_probed_most_often():
    assert Network(busy=1, idle=1).run(60) == {"b0": 30, "i0": 6}


def test_a_large_cluster_stays_within_the_budget_and_a_silent_node_in_it_is_probed_every_second():
    network = Network(busy=3000, idle=3000)
    network.run(20)
    counts = network.run(60)
    assert max(map(len, network.sweeps)) == PROBES_A_SECOND
    assert counts["b7"] >= 4 * counts["i7"] > 0
    network.silent.add("b7")
    network.run(30)
    assert network.run(10)["b7"] == 10
    assert network.heartbeat.view().covered_at >= network.contact("b7").since


def test_a_silence_counts_from_the_first_probe_that_is_missed_and_the_last_answer_is_kept():
    network = Network(busy=2)
    network.run(9)
    cut_at = network.now
    network.silent.add("b0")
    network.run(20)
    contact = network.contact("b0")
    assert contact.heard_at <= cut_at < contact.since == contact.counted_from <= cut_at + 2


def test_another_host_is_asked_beside_every_probe_of_a_silent_one():
    network = Network(busy=1, idle=5)
    network.silent.add("b0")
    network.run(30)
    assert network.heartbeat.view().heard_any_at == network.contact("b0").probed_at == network.now


def test_the_head_nodes_own_slurmd_is_no_witness():
    network = Network(busy=2)
    network.silent, network.local = {"b0"}, {"b1"}
    network.run(30)
    assert network.heartbeat.view().heard_any_at == 0


def test_a_name_is_looked_up_again_only_when_its_host_stops_accepting():
    network = Network(busy=1)
    network.run(6)
    assert network.sweeps == [["b0"], ["@b0"], ["@b0"]]
    network.silent.add("b0")
    network.run(3)
    assert network.sweeps == [["@b0"], ["b0"], ["b0"]]


def another_comes_back(network):
    network.silent.remove("b1")


def the_probes_fail(network):
    network.failing = True
    network.run(10)
    network.failing = False


def its_excuse_ends(network):
    network.watch(b0={"excused": True})
    network.watch(b0={"excused": False})


@pytest.mark.parametrize(
    "event",
    [
        another_comes_back,
        the_probes_fail,
        its_excuse_ends,
        lambda network: network.watch(b0={"signs_of_life": "a new report"}),
        lambda network: network.watch(b0={"port": 2}),
    ],
)
def test_the_count_begins_anew_when_the_silence_may_have_had_another_cause(event):
    network = Network(busy=3)
    network.run(4)
    network.silent = {"b0", "b1"}
    network.run(50)
    assert network.contact("b0").counted > 45
    event(network)
    network.run(5)
    assert 0 < network.contact("b0").counted <= 5
