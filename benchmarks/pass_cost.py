"""What one pass of the real controller costs on a real slurmctld, child commands included."""

import argparse
import sys
from contextlib import contextmanager
from pathlib import Path

from benchmarks import fleet, peer
from nodetender_lab.cluster import Lab
from nodetender_lab.daemon import Daemon

QUERY = """
import sqlite3, sys
with sqlite3.connect("/var/lib/nodetender/ledger.sqlite") as ledger:
    print(*ledger.execute(sys.argv[1]).fetchone() or ())
"""
UNREADABLE = "SELECT why FROM concerns WHERE name = 'unreadable'"
FILL_EVENTS = """
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {}),
    named(i, node) AS (SELECT i, 'big-' || (i % 10000) FROM n)
INSERT INTO events (at, action, kind, target, why, outcome, detail, node, needs_person, facts)
SELECT i, 'launch', 'node', node, 'the scheduler wants it', 'done', '', node, 0, json_object() FROM named
"""


def query(lab, sql):
    return lab.run(sys.executable, "-c", QUERY, sql).stdout


def measure(lab, process, rounds=6):
    """CPU seconds a pass, peak memory, and the number of writes to the ledger meanwhile."""

    def after(more):
        goal = fleet.passes(lab) + more
        lab.wait_until("it has made its passes", lambda: fleet.passes(lab) >= goal, 600)
        return fleet.cpu_seconds(process), int(query(lab, "SELECT coalesce(sum(count), 0) FROM writes"))

    earlier, before = after(2), after(3)
    while before[1] != earlier[1]:  # it is still adopting
        earlier, before = before, after(3)
    now = after(rounds)
    for _ in range(5):
        if now[1] == before[1]:
            break
        before, now = now, after(rounds)  # it has begun to find that no node has a slurmd
    return (now[0] - before[0]) / rounds, fleet.peak_megabytes(process), now[1] - before[1]


def program_of(python):
    return str(Path(python).with_name("nodetender"))


def measure_each(lab, pythons, what, *, fresh=False):
    """One controller after the other, on the same cluster. Gives each one's CPU seconds a pass.

    The other checkout goes first, since a ledger of this one may be too new for it. `fresh` deletes that.
    """
    if fresh:
        lab.run("sh", "-c", "rm -f /var/lib/nodetender/ledger.sqlite*")
    costs = {}
    for python in pythons:
        controller = Daemon(lab.head, [program_of(python), "run"], lab.head.folder / "nodetender.log")
        controller.start()
        costs[python], megabytes, writes = measure(lab, controller.process)
        assert not query(lab, UNREADABLE).strip(), controller.log_tail()  # such a pass would be cheap
        controller.stop()
        whose = "" if python == sys.executable else f" ({python})"
        print(
            f"{what}{whose}: {costs[python]:.2f} s of CPU a pass, {megabytes:.0f} MB, {writes} writes",
            flush=True,
        )
    return costs


def compare(costs):
    for python, cost in costs.items():
        if python != sys.executable:
            print(f"    {costs[sys.executable] / cost:.0%} of the cost of {python}", flush=True)


def powered_down(size, pythons):
    nodes = f"big-[1-{size}]"
    with Lab(fleet.spec(nodes, [f"NodeName={nodes} State=CLOUD", f"PartitionName=big Nodes={nodes}"])) as lab:
        fleet.list_instances(lab, {})
        compare(measure_each(lab, pythons, f"{size:,} powered-down nodes"))


def peer_powered_down(size, pythons, rounds=3):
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


def busy(size, pythons):
    """The jobs are the tasks of pending arrays, which Slurm keeps in one record for each array."""
    with live_cluster(size) as lab:
        for _ in range(5 * size // 1000):
            lab.submit("true", "--partition=big", "--array=1-1000")
        measure_live(lab, size, pythons, "tasks of pending arrays")


def separate(size, pythons):
    """Each job is a record of its own. Slurm makes one of each task that is changed apart from its array."""
    with live_cluster(size) as lab:
        for _ in range(5 * size // 1000):
            array = lab.submit("true", "--partition=big", "--array=1-1000")
            lab.run("scontrol", "update", f"jobid={array}_[1-999]", "nice=1", timeout=900)
        records = lab.run("squeue", "--noheader", "--array", "--format=%A", timeout=900).stdout.split()
        assert len(set(records)) == 5 * size + 1
        measure_live(lab, size, pythons, "separate jobs")


@contextmanager
def live_cluster(size):
    """Every node has a live instance and a share of an allocation. No slurmd runs, and none is asked for."""
    nodes = f"big-[1-{size}]"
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
        fleet.list_instances(lab, addresses)
        yield lab


def measure_live(lab, size, pythons, jobs):
    lab.run(program_of(pythons[0]), "unpause")  # creates the ledger
    query(lab, FILL_EVENTS.format(100 * size))
    what = f"{size:,} live instances, {5 * size:,} {jobs}, {100 * size:,} events"
    compare(measure_each(lab, pythons, what))
    assert len(lab.history()) == size


def array(pythons, tasks=100_000):
    """What one pending array adds to a pass over a small cluster."""
    conf = ["NodeName=big-1 State=CLOUD", "PartitionName=big Nodes=big-1"]
    conf += [f"MaxArraySize={tasks + 1}", f"MaxJobCount={2 * tasks}"]
    with Lab(fleet.spec("big-1", conf, settings={"interval": "2s"})) as lab:
        fleet.list_instances(lab, {})
        without = measure_each(lab, pythons, "No job", fresh=True)
        lab.submit("true", "--partition=big", "--begin=now+1day", f"--array=1-{tasks}")
        costs = measure_each(lab, pythons, f"A pending array of {tasks:,}", fresh=True)
    print(f"    The array adds {costs[sys.executable] - without[sys.executable]:.3f} s", flush=True)


if __name__ == "__main__":
    parts = (powered_down, peer_powered_down, busy, separate)
    names = [part.__name__ for part in (*parts, array)]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[1000, 10000])
    parser.add_argument("--only", choices=names, nargs="+", default=names)
    parser.add_argument(
        "--against",
        metavar="PYTHON",
        type=Path,
        help="the Python of an earlier checkout, outside /home, /root, /tmp and /var, to measure too",
    )
    options = parser.parse_args()
    if options.against and not Path(program_of(options.against)).exists():
        parser.error(f"there is no {program_of(options.against)}")
    pythons = [str(options.against.absolute()), sys.executable] if options.against else [sys.executable]
    for part in parts:
        for size in options.sizes if part.__name__ in options.only else ():
            part(size, pythons)
    if "array" in options.only:
        array(pythons)
