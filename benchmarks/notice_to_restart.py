"""A 120 s spot notice to the job's script running again, on nodes that take 20 s to boot.

Everything is at its defaults, on real Slurm. The lag is what nodetender and Slurm add: from the later of the
replacement's slurmd starting and the old run's end, to the script's first line.
"""

import argparse
import random
import statistics
from concurrent.futures import ThreadPoolExecutor

from nodetender_lab.cluster import Lab
from nodetender_lab.notices import with_notices
from nodetender_lab.spec import Pool, Spec
from nodetender_lab.work import Work, marks

SPEC = Spec((Pool("sp", "sp-[1-4]"),), boot_delay=20, boot_commands=("date +%s.%N >/home/shared/up-$NODE",))
SAVE_SECONDS = (2, 40)  # the job waits for its node; the node waits for its job


def wait_for(lab, event, run):
    def find():
        return next((mark for mark in marks(lab.read("log"), event) if mark.run == run), None)

    return lab.wait_until(f"run {run} has {event}", find, 200)


def measure(save_seconds, notices):
    results = []
    with Lab(with_notices(SPEC)) as lab:
        work = Work(3000, log="log", saves_on="USR1", save_seconds=save_seconds)
        lab.submit(f"#SBATCH --signal=B:USR1@90\n{work.script}")
        for run in range(notices):
            node = wait_for(lab, "started", run).node
            lab.sleep(3 + random.uniform(0, 5))
            noticed = lab.now()
            lab.inject("notice", node)
            saved, again = wait_for(lab, "saved", run), wait_for(lab, "started", run + 1)
            ready = max(saved.at, float(lab.read(f"up-{again.node}")))
            results.append((wait_for(lab, "warned", run).at - noticed, again.at - ready, again.at - noticed))
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--notices", type=int, default=8)
    notices = parser.parse_args().notices
    with ThreadPoolExecutor() as labs:
        running = {seconds: labs.submit(measure, seconds, notices) for seconds in SAVE_SECONDS}
        for seconds, future in running.items():
            print(f"a checkpoint of {seconds} s, n = {notices}")
            columns = zip(*future.result(), strict=True)
            for name, times in zip(("notice to signal", "lag", "notice to restart"), columns, strict=True):
                print(
                    f"  {name}: median {statistics.median(times):.1f} s, {min(times):.1f} to {max(times):.1f}"
                )


if __name__ == "__main__":
    main()
