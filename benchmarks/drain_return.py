"""How long after an unkillable process has died its node starts a job. Needs root.

Usage: python -m benchmarks.drain_return [ROUNDS]. nodetender's timings are its defaults.
"""

import random
import statistics
import sys
from dataclasses import replace

from nodetender.settings.tables import DrainSettings
from nodetender_lab.cluster import Lab
from nodetender_lab.scenarios.unkillable_task import SCENARIO
from nodetender_lab.work import Work, marks


def one_round(lab: Lab, log: str) -> float:
    lab.submit(Work(3600, log=f"victim-{log}").script)
    lab.wait_until("the job runs", lambda: lab.read(f"victim-{log}"))
    lab.inject("unkillable", "n1")
    lab.wait_until("the node is drained", lambda: "DRAIN" in lab.node("n1").flags, 400)
    lab.submit(Work(log=log).script)
    lab.sleep(random.uniform(0, 20))  # so that no poll is in step with it
    lab.inject("unstick", "n1")
    gone = lab.now()
    (start,) = lab.wait_until("the next job starts", lambda: marks(lab.read(log), "started"), 200)
    return start.at - gone


def main(rounds: int) -> None:
    spec = replace(SCENARIO.spec, static_nodes="n1", settings={"drains": {"max_repairs_per_day": rounds}})
    with Lab(spec) as lab:
        extra = [one_round(lab, f"next-{number}") - DrainSettings().settle for number in range(rounds)]
    print(f"Slurm {lab.release.version}, {rounds} rounds, from the process's end to the next job's start:")
    print(f"settle + {statistics.median(extra):.1f} s (median; {min(extra):.1f} to {max(extra):.1f})")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 5)
