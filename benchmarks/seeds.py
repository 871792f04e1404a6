"""Play seeded fault schedules in the simulation. Needs no root.

By default it plays seeds 0 to 9,999; with FIRST alone, that one. A seed that fails is shrunk and printed.
"""

import argparse
import gc
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import NamedTuple

from nodetender_lab.simulation.seeds.plots import plot_of
from nodetender_lab.simulation.seeds.trial import Trial, shrink
from nodetender_lab.simulation.timeline import EPOCH


class Result(NamedTuple):
    seed: int
    broken_rule: str | None
    story: str
    virtual_seconds: float
    calls: int
    cpu_seconds: float


def play(seed: int, *, shrinking: bool, alone: bool) -> Result:
    began = time.process_time()
    trial = Trial(plot_of(seed))
    failure, cluster = trial.play(), trial.cluster
    if failure is None:
        story = f"{trial.plot}\n{cluster.describe()}" if alone else ""
    else:
        story = f"{shrink(failure)}\n" if shrinking else f"seed {seed}: {failure.rule}"
    calls = (cluster.wire.moments + cluster.agents_wire.moments) // 2
    return Result(
        seed, failure and failure.rule, story, cluster.now() - EPOCH, calls, time.process_time() - began
    )


def spare_the_collector() -> None:
    gc.freeze()
    gc.set_threshold(50_000)


def main(seeds: range, *, jobs: int, shrinking: bool) -> int:
    failed: dict[int, str] = {}
    virtual_seconds = calls = cpu_seconds = 0.0
    with ProcessPoolExecutor(jobs, initializer=spare_the_collector) as workers:
        results = workers.map(partial(play, shrinking=shrinking, alone=len(seeds) == 1), seeds, chunksize=25)
        for played, result in enumerate(results, 1):
            if result.story:
                print(result.story, flush=True)
            if result.broken_rule:
                failed[result.seed] = result.broken_rule
            virtual_seconds += result.virtual_seconds
            calls += result.calls
            cpu_seconds += result.cpu_seconds
            if played % 250 == 0 or played == len(seeds):
                print(
                    f"seeds {seeds[0]} to {result.seed}: {len(failed)} failed;",
                    f"{virtual_seconds / 3600:,.0f} virtual hours,",
                    f"{calls:,.0f} calls checked,",
                    f"{cpu_seconds / 60:.1f} CPU-minutes ({cpu_seconds / played * 1000:.0f} ms a seed)",
                    flush=True,
                )
    for rule, _ in Counter(failed.values()).most_common():
        print(f"failed, {rule}:", *(seed for seed, broken in failed.items() if broken == rule))
    return 1 if failed else 0


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.seeds", description=__doc__)
    parser.add_argument("first", metavar="FIRST", type=int, nargs="?")
    parser.add_argument("count", metavar="COUNT", type=positive, nargs="?")
    parser.add_argument("--jobs", metavar="N", type=positive, default=1, help="play in N processes")
    parser.add_argument("--no-shrink", action="store_true", help="print only a failure's seed and rule")
    given = parser.parse_args()
    first, count = given.first or 0, given.count or (10_000 if given.first is None else 1)
    sys.exit(main(range(first, first + count), jobs=given.jobs, shrinking=not given.no_shrink))
