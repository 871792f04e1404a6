"""What the prologs of an array cost the head node while the one node that holds its tasks boots.

    sudo python -m benchmarks.prolog_cost [--tasks 64] [--boot 20]

Real Slurm and the real controller. Memory is the proportional set size of all prologs, their watcher and its
commands. Processor time is theirs and slurmctld's, from the submission until the tasks run.
"""

import argparse
import os
import statistics
import time
from contextlib import suppress

import psutil

from nodetender_lab.cluster import Lab
from nodetender_lab.spec import Pool, Spec

MOST_MEGABYTES, MOST_SECONDS = 100, 3
STARTING = 5  # seconds in which the prologs start


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--tasks", type=int, default=64)
    parser.add_argument("--boot", type=int, default=20)
    options = parser.parse_args()
    spec = Spec(
        pools=(Pool("sp", "sp-1"),),
        cpus=options.tasks,
        boot_delay=options.boot,
        slurm_conf=("ResumeTimeout=600",),
    )
    with Lab(spec) as lab:
        samples, seconds, most = measure(lab, options.tasks)
    waiting = [size for at, size in samples if at > STARTING and size]
    print(f"{most} prologs waited for {samples[-1][0]:.0f} s")
    print(f"memory while they wait:  {statistics.median(waiting):.0f} MB, at most {max(waiting):.0f} MB")
    print(f"memory while they start: at most {max(size for at, size in samples if at <= STARTING):.0f} MB")
    parts = ", ".join(f"{whose} {spent:.2f}" for whose, spent in seconds.items())
    print(f"processor time:          {sum(seconds.values()):.2f} s ({parts})")
    return int(max(size for _, size in samples) > MOST_MEGABYTES or sum(seconds.values()) > MOST_SECONDS)


def measure(lab: Lab, tasks: int) -> tuple[list[tuple[float, float]], dict[str, float], int]:
    """Megabytes by the second, processor seconds by whom, and the most prologs at once."""
    daemons = [lab.slurmctld.process, *lab.slurmctld.process.children()]  # slurmscriptd runs the prologs
    before, began = (cpu_seconds(daemons[0]), sum(map(cpu_seconds, daemons[1:]))), time.monotonic()
    lab.submit("echo > started; sleep 600", f"--array=1-{tasks}", "--mem=1")
    samples, watchers, most = [], {}, 0
    while not lab.read("started"):
        processes = prologs(daemons[0])
        # A watcher outlives the prolog that started it, so no daemon's time ever includes its own.
        leaders = [each for each in processes if is_watcher(each)]
        watchers |= {each: max(cpu_seconds(each), watchers.get(each, 0)) for each in leaders}
        most = max(most, sum(len(children(each)) for each in daemons[1:]))
        samples.append((time.monotonic() - began, sum(map(megabytes, processes))))
        time.sleep(0.02 if samples[-1][0] < STARTING else 0.25)
    lab.wait_until("the prologs have ended", lambda: all(map(is_watcher, prologs(daemons[0]))))
    watchers |= {each: max(cpu_seconds(each), spent) for each, spent in watchers.items()}
    seconds = {
        "prologs": sum(map(cpu_seconds, daemons[1:])) - before[1],
        "their watcher": sum(watchers.values()),
        "slurmctld": cpu_seconds(daemons[0]) - before[0],
    }
    return samples, seconds, most


def prologs(slurmctld: psutil.Process) -> list[psutil.Process]:
    """With all that they have started."""
    found = []
    for process in slurmctld.parent().children(recursive=True):
        with suppress(psutil.Error):
            if process.environ().get("SLURM_SCRIPT_CONTEXT") == "prolog_slurmctld":
                found.append(process)
    return found


def is_watcher(process: psutil.Process) -> bool:
    with suppress(OSError, psutil.Error):
        return os.getsid(process.pid) == process.pid and "nodetender" in process.name()
    return False


def children(process: psutil.Process) -> list[psutil.Process]:
    with suppress(psutil.Error):
        return process.children()
    return []


def cpu_seconds(process: psutil.Process) -> float:
    with suppress(psutil.Error):
        return sum(process.cpu_times()[:4])
    return 0


def megabytes(process: psutil.Process) -> float:
    with suppress(psutil.Error):
        return process.memory_full_info().pss / 1e6
    return 0


if __name__ == "__main__":
    raise SystemExit(main())
