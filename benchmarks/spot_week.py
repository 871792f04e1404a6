"""A week on spot in the simulation: cost and interruptions under each way of choosing an offering.

    python -m benchmarks.spot_week [--listed cba]

The reclaim rates and prices are made up. The cheapest offering is the one that is reclaimed most.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from itertools import permutations, product
from random import Random
from statistics import mean
from unittest.mock import patch

from nodetender.views.bill import bill
from nodetender.views.report import report
from nodetender_lab.simulation.cluster import SimulatedCluster
from nodetender_lab.spec import Pool, Spec
from nodetender_lab.work import Work

HOUR = 3600
STEP = 60
TYPES = {"a": (0.30, 8), "b": (0.33, 24), "c": (0.36, 100)}  # the spot price, and the mean hours to a reclaim
JOBS_AN_HOUR = 3
JOB_HOURS = (1, 6)
WAYS = ("on-demand", "fixed", "listed", "price")


def week(way: str, types: tuple[str, ...], seed: int, days: float) -> tuple[float, float, float, int]:
    """Gives the spend, the part of it that was lost work, the interruptions and the jobs."""
    pool = {
        "launch": {"types": list(types), "markets": ["on-demand" if way == "on-demand" else "spot"]},
        "prices": {name: {"spot": price, "on_demand": 1.0} for name, (price, _) in TYPES.items()},
        "order": "price" if way == "price" else "listed",
    }
    spec = Spec(
        pools=(Pool("sp", "sp-[1-30]", pool),),
        boot_delay=120,
        slurm_conf=("SuspendTime=300", "ResumeTimeout=600"),
        settings={"interval": "60s"},
    )
    # There is no setting for a fixed order, so the reclaims are kept from counting.
    with patch("nodetender.rules.offerings._PASSED_OVER_SECONDS", 0) if way == "fixed" else nullcontext():
        cluster, arrivals, reclaims = SimulatedCluster(spec, seed=seed), Random(seed), Random(-1 - seed)
        began, queue = cluster.now(), cluster.slurmctld.queue
        while cluster.now() < began + days * 24 * HOUR or cluster.cloud.alive():
            if cluster.now() < began + days * 24 * HOUR and arrivals.random() < JOBS_AN_HOUR * STEP / HOUR:
                cluster.submit(Work(round(arrivals.uniform(*JOB_HOURS) * HOUR)).script)
            for each in cluster.cloud.alive():
                if (
                    each.offering.market == "spot"
                    and reclaims.random() < STEP / HOUR / TYPES[each.offering.type][1]
                ):
                    cluster.cloud.end(each.id, "preempted")
            cluster.sleep(STEP)
    assert all(job.state == "COMPLETED" for job in queue.submitted), cluster.describe()
    total = bill(cluster.books, began, cluster.now()).total
    assert total.spend is not None
    assert total.lost_work is not None
    interruptions = report(cluster.books, began, cluster.now()).jobs_interrupted
    return total.spend, total.lost_work, interruptions, len(queue.submitted)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--days", type=float, default=7)
    parser.add_argument("--listed", default="abc", choices=["".join(each) for each in permutations(TYPES)])
    parser.add_argument("--ways", nargs="+", default=WAYS, choices=WAYS)
    given = parser.parse_args()
    with ProcessPoolExecutor() as workers:
        weeks = {
            (way, seed): workers.submit(week, way, tuple(given.listed), seed, given.days)
            for way, seed in product(given.ways, range(given.seeds))
        }
        for way in given.ways:
            spend, lost, hits, jobs = zip(
                *(weeks[way, seed].result() for seed in range(given.seeds)), strict=True
            )
            print(
                f"{way:10} {mean(jobs):.0f} jobs, spend {mean(spend):.0f}, lost work {mean(lost):.0f}, "
                f"interruptions {mean(hits):.0f} ({min(hits)} to {max(hits)})"
            )


if __name__ == "__main__":
    main()
