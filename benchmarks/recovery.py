"""Power cut to the job's script running again on an idle spare, with everything at its defaults.

nodetender, ParallelCluster's clustermgtd (static nodes, its best case) and Slurm alone run side by side, each
on real Slurm in a lab of its own. Every cut falls at a random moment in the daemon's loop.
"""

import argparse
import random
import statistics
import threading
from concurrent.futures import ThreadPoolExecutor

from benchmarks import peer
from nodetender_lab.cluster import Lab
from nodetender_lab.spec import Pool, Spec

SCRIPT = "date +%s.%N >> starts-$SLURM_JOB_ID; sleep 3000"
setting_up = threading.Semaphore(2)


def start_job(lab):
    job = lab.submit(SCRIPT)
    lab.wait_until("the job runs", lambda: lab.read(f"starts-{job}"), 300)
    return job, lab.job(job).nodes[0]


def seconds_to_restart(lab, job, cut_at):
    lab.wait_until("the job runs again", lambda: len(lab.read(f"starts-{job}").split()) == 2, 900)
    return float(lab.read(f"starts-{job}").split()[1]) - cut_at


def not_idle(lab):
    return [node.name for node in lab.nodes() if not node.idle]


def with_nodetender(cuts):
    results = []
    with Lab(Spec((Pool("sp", "sp-[1-2]"),))) as lab:
        for _ in range(cuts):
            lab.wait_until("the name is back", lambda: not any("DOWN" in node.flags for node in lab.nodes()))
            lab.sleep(2)
            lab.run("scontrol", "update", f"nodename={','.join(not_idle(lab))}", "state=power_up")
            lab.wait_until("both nodes are idle", lambda: not not_idle(lab), 300)
            job, node = start_job(lab)
            lab.sleep(5 + random.uniform(0, 5))
            cut_at = lab.now()
            lab.inject("power-cut", node)
            results.append(seconds_to_restart(lab, job, cut_at))
            lab.run("scancel", job)
            lab.wait_until("the job has gone", lambda job=job: lab.job(job).finished)
    return results


def with_clustermgtd():
    names = ["q-st-c-1", "q-st-c-2"]
    with Lab(peer.spec("q-st-c-[1-2]")) as lab:
        with setting_up:
            peer.start_ec2(lab)
            ids = peer.boot(lab, names)
            peer.start_clustermgtd(lab)
        job, node = start_job(lab)
        lab.sleep(random.uniform(0, 60))
        # The clock starts only once EC2 says so, which is to the peer's advantage.
        lab.inject("power-cut", node)
        peer.ec2(lab, "terminate_instances", InstanceIds=[ids[node]])
        return [seconds_to_restart(lab, job, lab.now())]


def with_slurm_alone():
    with Lab(Spec(static_nodes="n[1-2]", controller=False)) as lab:
        job, node = start_job(lab)
        lab.sleep(random.uniform(0, 100))  # between two of its pings
        cut_at = lab.now()
        lab.inject("power-cut", node)
        return [seconds_to_restart(lab, job, cut_at)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cuts", type=int, default=10)
    parser.add_argument("--alone", type=int, default=3, help="cuts for Slurm alone, which takes ten minutes")
    options = parser.parse_args()
    with ThreadPoolExecutor(options.cuts + options.alone + 1) as labs:
        running = {
            "nodetender": [labs.submit(with_nodetender, options.cuts)],
            "clustermgtd": [labs.submit(with_clustermgtd) for _ in range(options.cuts)],
            "Slurm alone": [labs.submit(with_slurm_alone) for _ in range(options.alone)],
        }
        medians = {}
        for name, futures in running.items():
            if times := sorted(seconds for future in futures for seconds in future.result()):
                medians[name] = statistics.median(times)
                spread = f"{times[0]:.1f} to {times[-1]:.1f}"
                print(f"{name}: median {medians[name]:.1f} s, {spread}, n = {len(times)}", flush=True)
    print(f"nodetender is {medians['clustermgtd'] / medians['nodetender']:.0f} times as quick as clustermgtd")


if __name__ == "__main__":
    main()
