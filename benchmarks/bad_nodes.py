"""How soon a node that goes bad in service is drained, on real Slurm. Needs root.

Usage: python -m benchmarks.bad_nodes [ROUNDS]. nodetender's timings are its defaults, and nvidia-smi is a
stand-in. Each fault comes at a random moment, so that no poll is in step with it.
"""

import random
import statistics
import sys
import time

from nodetender_lab.cluster import Lab
from nodetender_lab.scenarios.black_hole import USERS
from nodetender_lab.spec import Spec
from nodetender_lab.work import Work
from tests.agent.fake_gpus import with_gpus

SETTINGS = {"repairs": {"health": "act", "black_holes": "act"}, "drains": {"max_failing_share": 1}}


def is_drained(lab, node):
    return "DRAIN" in lab.node(node).flags


def seconds_to_drain(lab, node, strike):
    lab.sleep(random.uniform(0, 20))
    began = time.monotonic()
    strike(lab, node)
    while not is_drained(lab, node):
        if time.monotonic() - began > 200:
            raise SystemExit(f"{node} was never drained\n{lab.describe()}")
        time.sleep(0.1)
    return time.monotonic() - began


def lose_gpu(lab, node):
    lab.inject("xid-79", node)


def hang_driver(lab, node):
    lab.run("touch", "/run/gpus/hung", host=node)


def jobs_failed_by_a_black_hole():
    """Two nodes are full of two users' jobs, and the third fails the next, which come at one a second."""
    with Lab(Spec(static_nodes="n[1-3]", cpus=2, settings=SETTINGS)) as lab:
        lab.inject("black-hole", "n3")
        first = [lab.submit(Work(600).script, f"--nodelist={n}", user=u) for n in ("n1", "n2") for u in USERS]
        lab.wait_until("they run", lambda: all(lab.job(job).state == "RUNNING" for job in first))
        lab.sleep(random.uniform(5, 10))
        began = time.monotonic()
        for number in range(40):
            lab.sleep(max(began + number - time.monotonic(), 0))
            lab.submit(Work(600).script, user=USERS[number % 2])
        return sum(job.state == "FAILED" for job in lab.jobs())


def show(what, values, unit):
    spread = f"{min(values):.1f} to {max(values):.1f}"
    print(f"{what}: median {statistics.median(values):.1f} {unit}, {spread}, n = {len(values)}", flush=True)


def main(rounds):
    spec = with_gpus(Spec(static_nodes=f"n[1-{rounds}]", settings=SETTINGS))
    for what, strike in {"Xid 79": lose_gpu, "A hung nvidia-smi": hang_driver}.items():
        with Lab(spec) as lab:
            lab.sleep(20)
            show(f"{what} to drained", [seconds_to_drain(lab, n, strike) for n in spec.static_names], "s")
    show("A black hole fails", [jobs_failed_by_a_black_hole() for _ in range(rounds)], "jobs")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 5)
