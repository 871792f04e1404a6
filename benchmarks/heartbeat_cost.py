"""What it costs to watch many busy nodes: the heartbeat's real sockets, and its share of each pass.

The nodes are addresses on loopback with one listener behind them, so the kernel's work for both ends is
charged to us. A few are silent.
"""

import argparse
import socket
import time
from contextlib import closing

from nodetender.controller.heartbeat import Heartbeat
from nodetender.controller.probes import probe_hosts
from nodetender.controller.world import World
from nodetender.model.nodes import Node
from nodetender.model.snapshot import SchedulerView, Snapshot
from nodetender.rules.silence import hosts_to_watch
from nodetender.rules.silent_nodes import fence_silent_nodes, replace_unheard_instances
from nodetender.rules.unheard_nodes import report_unheard_nodes
from nodetender.settings.tables import Settings
from nodetender.threads import Threads

SILENT = 10


def nodes_on(port, silent_port, count):
    for n in range(count):
        address, own_port = f"127.1.{n // 250}.{n % 250 + 1}", silent_port if n < SILENT else port
        yield Node(f"n{n}", address=address, port=own_port, busy=True)


def watch(nodes, seconds):
    """Gives the share of a core, and how many probes were sent."""
    settings, view, sent = Settings(), SchedulerView("hpc", {node.name: node for node in nodes}, {}), []

    def probe(probes, patience):
        sent.append(len(probes))
        return probe_hosts(probes, patience)

    with closing(Threads()) as threads:
        heartbeat = Heartbeat(
            World(None, {}, None, probe, threads, time.time, str), settings.silent.after, lambda: None
        )
        began, cpu, pass_at = time.time(), time.process_time(), 0
        while (now := time.time()) < began + seconds:
            if now >= pass_at:
                snapshot = Snapshot(now, scheduler=view, port=6818, heartbeats=heartbeat.view())
                for rule in (fence_silent_nodes, replace_unheard_instances, report_unheard_nodes):
                    list(rule(snapshot, settings))
                heartbeat.watch(hosts_to_watch(snapshot, settings))
                pass_at = now + settings.interval
            threads.wait(min(heartbeat.poll(), pass_at) - time.time())
        assert len(heartbeat.view().unheard) == SILENT
        return (time.process_time() - cpu) / (time.time() - began), sum(sent)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=10_000)
    parser.add_argument("--seconds", type=float, default=120)
    options = parser.parse_args()
    with (
        socket.create_server(("0.0.0.0", 0), backlog=1024) as slurmd,
        socket.create_server(("0.0.0.0", 0), backlog=0) as full,
    ):
        silent_port = full.getsockname()[1]
        with socket.create_connection(("127.0.0.1", silent_port)):  # with its queue full, SYNs are dropped
            share, sent = watch(
                list(nodes_on(slurmd.getsockname()[1], silent_port, options.nodes)), options.seconds
            )
    rate = sent / options.seconds
    print(f"{options.nodes:,} busy nodes: {share:.1%} of a core, at {rate:.0f} probes a second;", end=" ")
    print(f"each is probed every {max(options.nodes / max(rate - SILENT, 1), 2):.0f} s")


if __name__ == "__main__":
    main()
