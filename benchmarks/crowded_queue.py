"""From the agent's seeing a notice to the jobs' signals, with a crowded queue, on Slurm with accounting.

5,000 separate jobs depend on the node's first job, and an unrelated array of 100,000 tasks waits. The
processor time is the agent's and its commands', until the last job has its signal.
"""

import argparse
import re
import statistics
from datetime import UTC, datetime

from benchmarks.idle_agent import agent_on, cpu_seconds
from nodetender_lab.cluster import Lab
from nodetender_lab.faults.notices import announce, withdraw
from nodetender_lab.notices import with_notices
from nodetender_lab.spec import Spec
from nodetender_lab.work import Work, marks

DEPENDENTS, TASKS = 5_000, 100_000
LIMITS = (f"MaxArraySize={TASKS + 1}", "MaxJobCount=300000")


def reached(lab, jobs, event, run):
    def times():
        found = [m.at for n in range(jobs) for m in marks(lab.read(f"log{n}"), event) if m.run == run]
        return found if len(found) == jobs else None

    return lab.wait_until(f"every job has {event}", times, 300)


def evacuate(lab, jobs, run):
    host = lab.host("n1")
    agent = agent_on(host)
    reached(lab, jobs, "started", run)
    lab.sleep(5)
    before = cpu_seconds(agent)
    announce(lab, "n1", "preemption", 120)
    warned = reached(lab, jobs, "warned", run)
    cpu = cpu_seconds(agent) - before
    stamp = re.findall(
        r"^(\S+ \S+) INFO .*; evacuating within", (host.folder / "agent.log").read_text(), re.M
    )[-1]
    seen = datetime.strptime(stamp, "%Y-%m-%d %H:%M:%S,%f").replace(tzinfo=UTC).timestamp()
    reached(lab, jobs, "saved", run)
    withdraw(lab, "n1")
    return max(warned) - seen, cpu


def measure(jobs, runs, series):
    spec = Spec(
        static_nodes="n1",
        cpus=jobs,
        controller=False,
        accounting=True,
        slurm_conf=LIMITS,
        boot_commands=("export TZ=UTC",),
    )
    with Lab(with_notices(spec, "azure"), series) as lab:
        works = (Work(3000, log=f"log{n}", saves_on="USR1", save_seconds=3) for n in range(jobs))
        first, *_ = [lab.submit(f"#SBATCH --signal=B:USR1@60\n{work.script}") for work in works]
        submit = f"sbatch --quiet --output=/dev/null --dependency=afterok:{first} --wrap true"
        lab.run("sh", "-c", f"for n in $(seq {DEPENDENTS}); do {submit}; done", user="user1", timeout=900)
        lab.submit("true", f"--array=1-{TASKS}", "--begin=now+1day", user="user2")
        results = [evacuate(lab, jobs, run) for run in range(runs)]
        print(f"Slurm {lab.release.version}, {jobs} jobs on the node, n = {runs}")
    for name, values in zip(
        ("to the last signal", "processor time"), zip(*results, strict=True), strict=True
    ):
        print(f"  {name}: median {statistics.median(values):.2f} s, {min(values):.2f} to {max(values):.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, nargs="+", default=[2, 20])
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--slurm")
    options = parser.parse_args()
    for jobs in options.jobs:
        measure(jobs, options.runs, options.slurm)


if __name__ == "__main__":
    main()
