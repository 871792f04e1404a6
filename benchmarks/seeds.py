"""Play seeded fault schedules in the simulation. Needs no root.

Usage: python -m benchmarks.seeds [FIRST [COUNT]]. By default seeds 0 to 9,999; with FIRST alone, that one.
A seed that fails is shrunk and printed.
"""

import gc
import sys
import time

from nodetender.lab.simulation.seeds.plots import plot_of
from nodetender.lab.simulation.seeds.trial import Trial, shrink
from nodetender.lab.simulation.timeline import EPOCH


def main(first: int, count: int) -> int:
    gc.freeze()
    gc.set_threshold(50_000)
    began, failed, virtual_seconds, calls = time.process_time(), [], 0.0, 0
    for played, seed in enumerate(range(first, first + count), 1):
        trial = Trial(plot_of(seed))
        if failure := trial.play():
            failed.append(seed)
            print(shrink(failure), end="\n\n", flush=True)
        elif count == 1:
            print(trial.plot, trial.cluster.describe(), sep="\n")
        virtual_seconds += trial.cluster.now() - EPOCH
        calls += (trial.cluster.wire.moments + trial.cluster.agents_wire.moments) // 2
        if played % 250 == 0 or played == count:
            print(
                f"seeds {first} to {seed}: {len(failed)} failed;",
                f"{virtual_seconds / 3600:,.0f} virtual hours,",
                f"{calls:,} calls checked,",
                f"{(time.process_time() - began) / 60:.1f} CPU-minutes",
                flush=True,
            )
    if failed:
        print("failed:", *failed)
    return 1 if failed else 0


if __name__ == "__main__":
    numbers = [int(argument) for argument in sys.argv[1:]] or [0, 10_000]
    sys.exit(main(*[*numbers, 1][:2]))
