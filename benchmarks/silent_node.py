"""From a node's going silent to its job's script running again on an idle spare.

Each trial has real Slurm in a lab of its own, and they run side by side. Slurm's time-outs and [silent] after
are at their defaults, but in "Slurm alone, tuned". The BMCs are third-party emulators.
"""

import argparse
import random
import statistics
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from benchmarks import peer
from benchmarks.recovery import seconds_to_restart, start_job
from nodetender.settings.power import SilentSettings
from nodetender_lab.cluster import Lab
from nodetender_lab.spec import Pool, Spec
from tests.cluster import bmc_emulators

AFTER = int(SilentSettings().after)
ACT = {"repairs": {"silent_nodes": "act"}}
TUNED = (f"SlurmdTimeout={AFTER}", "AuthInfo=cred_expire=5")  # the least that Slurm takes

setting_up = threading.Semaphore(2)


def lose(lab, fault, within):
    """At a random moment, so that it falls anywhere between two probes or pings."""
    job, node = start_job(lab)
    lab.sleep(15 + random.uniform(0, within))
    cut_at = lab.now()
    lab.inject(fault, node)
    return seconds_to_restart(lab, job, cut_at)


def in_a_pool():
    spec = Spec(
        (Pool("sp", "sp-[1-3]", {"min_instances": 2}),),
        slurm_conf=("SuspendExcNodes=sp-[1-2]",),
        settings=ACT,
    )
    with ExitStack() as stack:
        with setting_up:
            lab = stack.enter_context(Lab(spec))
            lab.wait_until("two nodes are up", lambda: sum(node.idle for node in lab.nodes()) == 2, 300)
        return lose(lab, "crash", 60)


def with_bmc(agent, fault):
    settings = ACT | {"power": bmc_emulators.power_table(agent)}
    with ExitStack() as stack:
        with setting_up:
            lab = stack.enter_context(
                Lab(Spec(static_nodes="n[1-2]", settings=settings, files=bmc_emulators.files()))
            )
            bmc_emulators.EMULATORS[agent][0](lab)
        return lose(lab, fault, 60)


def beside_parallelcluster():
    """The clock starts when slurmctld logs that clustermgtd has given the node up."""
    with ExitStack() as stack:
        with setting_up:
            lab = stack.enter_context(Lab(replace(peer.spec("q-dy-c-[1-2]"), controller=True)))
            peer.start_ec2(lab)
            ids = peer.boot(lab, ["q-dy-c-1", "q-dy-c-2"])
            peer.start_clustermgtd(lab)
        job, node = start_job(lab)
        lab.sleep(random.uniform(10, 70))
        lab.inject("power-cut", node)
        peer.ec2(lab, "terminate_instances", InstanceIds=[ids[node]])
        lab.wait_until("it gives up", lambda: "Scheduler health check failed" in lab.slurmctld.log(), 300)
        return seconds_to_restart(lab, job, lab.now() - 0.2)  # the log is read five times a second


def with_slurm_alone(*slurm_conf):
    with ExitStack() as stack:
        with setting_up:
            lab = stack.enter_context(
                Lab(Spec(static_nodes="n[1-2]", controller=False, slurm_conf=slurm_conf))
            )
        return lose(lab, "crash", AFTER / 3 if slurm_conf else 100)


TRIALS = {
    "Slurm alone, at its defaults": with_slurm_alone,
    "Slurm alone, tuned": partial(with_slurm_alone, *TUNED),
    "Beside ParallelCluster, from its giving up": beside_parallelcluster,
    "A hang in a pool": in_a_pool,
    "A hang, fence_redfish": partial(with_bmc, "fence_redfish", "crash"),
    "A hang, fence_ipmilan": partial(with_bmc, "fence_ipmilan", "crash"),
    "A power loss, fence_ipmilan": partial(with_bmc, "fence_ipmilan", "power-cut"),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=5, help="of each kind")
    parser.add_argument("--at-once", type=int, default=16, help="labs")
    options = parser.parse_args()
    with ThreadPoolExecutor(options.at_once) as labs:
        running = {
            name: [labs.submit(trial) for _ in range(options.trials)] for name, trial in TRIALS.items()
        }
        for name, futures in running.items():
            times = sorted(future.result() for future in futures)
            spread = f"{times[0]:.1f} to {times[-1]:.1f}"
            print(f"{name}: median {statistics.median(times):.1f} s, {spread}, n = {len(times)}", flush=True)


if __name__ == "__main__":
    main()
