"""What one pass of the real controller costs on a real slurmctld, child commands included."""

import argparse
import sys

from benchmarks import fleet, peer
from nodetender.lab.cluster import Lab

QUERY = """
import sqlite3, sys
with sqlite3.connect("/var/lib/nodetender/ledger.sqlite") as ledger:
    print(*ledger.execute(sys.argv[1]).fetchone() or ())
"""
FILL_EVENTS = """
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {}),
    named(i, node) AS (SELECT i, 'big-' || (i % 10000) FROM n)
INSERT INTO events (at, action, kind, target, why, outcome, detail, node, needs_person, facts)
SELECT i, 'launch', 'node', node, 'the scheduler wants it', 'done', '', node, 0, json_object() FROM named
"""


def query(lab, sql):
    return lab.run(sys.executable, "-c", QUERY, sql).stdout


def measure(lab, rounds=6):
    """CPU seconds a pass, peak memory, and the number of writes to the ledger meanwhile."""
    process = lab.controller.process

    def after(more):
        goal = fleet.passes(lab) + more
        lab.wait_until("it has made its passes", lambda: fleet.passes(lab) >= goal, 600)
        return fleet.cpu_seconds(process), int(query(lab, "SELECT coalesce(sum(count), 0) FROM writes"))

    earlier, before = after(2), after(3)
    while before[1] != earlier[1]:  # it is still adopting
        earlier, before = before, after(3)
    now = after(rounds)
    return (now[0] - before[0]) / rounds, fleet.peak_megabytes(process), now[1] - before[1]


def powered_down(size):
    nodes = f"big-[1-{size}]"
    with Lab(fleet.spec(nodes, [f"NodeName={nodes} State=CLOUD", f"PartitionName=big Nodes={nodes}"])) as lab:
        fleet.list_instances(lab, {})
        lab.controller.start()
        cpu, megabytes, writes = measure(lab)
    print(
        f"{size:,} powered-down nodes: {cpu:.2f} s of CPU a pass, {megabytes:.0f} MB, {writes} writes",
        flush=True,
    )


def peer_powered_down(size, rounds=3):
    with Lab(peer.spec(f"q-dy-c-[1-{size}]")) as lab:
        peer.start_ec2(lab)
        lab.run("sh", "-c", f"echo 'loop_time = 15' >> {peer.ROOT}/clustermgtd.conf")  # only to save waiting
        process = peer.start_clustermgtd(lab).process
        spent = []
        for _ in range(rounds + 1):
            beat = lab.read("heartbeat")
            lab.wait_until(
                "the next loop ends", lambda beat=beat: lab.read("heartbeat") not in (beat, ""), 300
            )
            spent.append(fleet.cpu_seconds(process))
        cpu, megabytes = (spent[-1] - spent[0]) / rounds, fleet.peak_megabytes(process)
    print(
        f"{size:,} powered-down nodes, clustermgtd: {cpu:.2f} s of CPU a loop, {megabytes:.0f} MB", flush=True
    )


def busy(size):
    """Every node has a live instance and a share of an allocation. No slurmd runs, and none is asked for."""
    nodes, jobs, events = f"big-[1-{size}]", 5 * size, 100 * size
    addresses = {f"big-{n}": f"127.1.{n // 250}.{n % 250 + 1}" for n in range(1, size + 1)}
    conf = [f"NodeName={name} NodeAddr={address} State=IDLE" for name, address in addresses.items()]
    conf += [
        f"PartitionName=big Nodes={nodes}",
        "SlurmdTimeout=0",
        "MaxJobCount=100000",
        "MessageTimeout=100",
    ]
    with Lab(fleet.spec(nodes, conf)) as lab:
        # At once, before slurmctld finds out that nobody answers.
        allocate = f"salloc --immediate=60 --partition=big --nodes={size} --no-shell"
        lab.run("sh", "-c", allocate, timeout=900)
        for _ in range(jobs // 1000):
            lab.submit("true", "--partition=big", "--array=1-1000")
        fleet.list_instances(lab, addresses)
        lab.run("nodetender", "unpause")  # creates the ledger
        query(lab, FILL_EVENTS.format(events))
        lab.controller.start()
        cpu, megabytes, writes = measure(lab)
        assert len(lab.history()) == size, lab.controller.log_tail()
    what = f"{size:,} live instances, {jobs:,} jobs, {events:,} events"
    print(f"{what}: {cpu:.2f} s of CPU a pass, {megabytes:.0f} MB, {writes} writes", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[1000, 10000])
    parser.add_argument("--only", choices=["powered_down", "peer_powered_down", "busy"])
    options = parser.parse_args()
    for part in (powered_down, peer_powered_down, busy):
        if options.only in (None, part.__name__):
            for size in options.sizes:
                part(size)
