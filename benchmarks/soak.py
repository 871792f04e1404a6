"""Jobs of mixed kinds on real Slurm, under random power cuts, notices, unkillable processes and kills.

Exits non-zero unless every requeueable job completed, none ran twice, and no instance, drain or hold is left.
A second run is excused only if a killed slurmctld forgot or missed the first one's start or end, and this
run's control shows Slurm alone doing the same after such a kill.
"""

import argparse
import random
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path

from benchmarks.double_runs import (
    Kills,
    double_runs,
    forgotten_by,
    run_control,
    unheard_by,
    with_heartbeat,
)
from nodetender_lab.cluster import Lab
from nodetender_lab.errors import LabError, NotRepaired
from nodetender_lab.notices import with_notices
from nodetender_lab.spec import Pool, Spec
from nodetender_lab.work import Work, marks

SPEC = with_notices(
    Spec(
        pools=(Pool("sp", "sp-[1-10]"),),
        cpus=2,
        boot_delay=2,
        slurm_conf=(
            *("SuspendTime=40", "MinJobAge=7200", "SchedulerParameters=bf_interval=5"),
            *("KillWait=5", "MessageTimeout=4", "UnkillableStepTimeout=20"),
        ),
        # One node's name may well be hit more than thrice, and would rightly be set aside.
        settings={"drains": {"settle": "10s", "max_repairs_per_day": 50}},
    )
)
KINDS = {"plain": 8, "saving": 4, "wide": 2, "array": 1, "heterogeneous": 1, "dependent": 2, "once": 2}
FAULTS = {"power-cut": 5, "short-notice": 3, "shutdown": 2, "unkillable": 1, "controller": 2, "slurmctld": 1}


class Soak:
    def __init__(self, lab, seed):
        self.lab, self.random = lab, random.Random(seed)
        self.logs = {}  # of each job that must complete
        self.other_logs = {}  # of those that may not be requeued
        self.slurmctld_killed_at = []
        self.after = {}  # a dependent job's predecessor
        self.submitted = 0
        self.faults = Counter()

    def pick(self, weights):
        return self.random.choices(list(weights), list(weights.values()))[0]

    def submit(self):
        kind, log = self.pick(KINDS), f"log{self.submitted}"
        seconds = self.random.randint(10, 50)
        work, options = Work(seconds, log=f"{log}_$SLURM_ARRAY_TASK_ID"), []
        plain = [job for job in self.logs if job.isdigit()]
        match kind:
            case "saving":
                code = self.random.choice([0, 1, 143])
                work = Work(
                    seconds, log=work.log, saves_on="USR1", save_seconds=2, exit_code_after_saving=code
                )
            case "wide":
                options = ["-N2"]
            case "array":
                options = ["--array=1-4"]
            case "heterogeneous":
                options = ["-N1", ":", "-N1"]
            case "dependent" if plain:
                options = [f"--dependency=afterok:{plain[-1]}"]
            case "once":
                options = ["--no-requeue"]
        job = self.lab.submit(
            ("#SBATCH --signal=B:USR1@60\n" if work.saves_on else "") + with_heartbeat(work), *options
        )
        self.submitted += 4 if kind == "array" else 1
        if kind == "array":
            self.logs |= {f"{job}_{task}": f"{log}_{task}" for task in range(1, 5)}
        elif kind == "once":
            self.other_logs[job] = f"{log}_"
        else:
            self.logs[f"{job}+0" if kind == "heterogeneous" else job] = f"{log}_"
        if kind == "dependent" and plain:
            self.after[job] = plain[-1]

    def strike(self):
        lab, fault = self.lab, self.pick(FAULTS)
        if fault in ("controller", "slurmctld"):
            daemon = getattr(lab, fault)
            daemon.kill()
            if fault == "slurmctld":
                self.slurmctld_killed_at.append(lab.now())
            lab.sleep(self.random.uniform(1, 10))
            daemon.start()
        else:
            try:
                self.strike_node(fault)
            except (LabError, NotRepaired):
                return  # the node had just gone, or nothing was running
        self.faults[fault] += 1

    def strike_node(self, fault):
        lab = self.lab
        if fault == "unkillable":
            victim = lab.submit(Work(3600).script)
            try:
                lab.wait_until("the victim runs", lambda: lab.job(victim).state == "RUNNING", 20)
                lab.inject(fault, lab.job(victim).nodes[0])  # it is the newest job there
            finally:
                lab.run("scancel", victim, check=False)
        elif busy := sorted({name for job in lab.jobs() if job.state == "RUNNING" for name in job.nodes}):
            lab.inject(fault, self.random.choice(busy))
        else:
            raise LabError("nothing runs")

    def leftovers(self):
        lab = self.lab
        yield from (f"job {job.id} is {job.state} ({job.reason})" for job in lab.jobs() if not job.finished)
        yield from (f"instance {each.id} of {each.node} is {each.state}" for each in lab.cloud.alive())
        closed = (node for node in lab.nodes() if node.flags & {"DOWN", "DRAIN"})
        yield from (f"{node.name} is closed: {node.reason}" for node in closed)

    def marks_by_job(self):
        return {job: marks(self.lab.read(log)) for job, log in (self.logs | self.other_logs).items()}

    def mishaps(self):
        states = {job.id: job.state for job in self.lab.jobs()}
        ends = {job: marks(self.lab.read(log), "finished") for job, log in self.logs.items()}
        for job, finished in ends.items():
            if states.get(job) != "COMPLETED" or not finished:
                yield f"job {job} is {states.get(job)}, and reached its end {len(finished)} times"
        for job, first in self.after.items():
            starts = marks(self.lab.read(self.logs[job]), "started")
            if starts and (not ends[first] or starts[0].at < ends[first][0].at):
                yield f"job {job} started before job {first} had reached its end"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--jobs", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--logs", type=Path, help="a folder in which to keep the daemons' logs")
    options = parser.parse_args()
    with Lab(SPEC) as lab:
        soak, began, seconds = Soak(lab, options.seed), lab.now(), options.minutes * 60
        while soak.submitted < options.jobs or lab.now() < began + seconds:
            while soak.submitted < options.jobs * min((lab.now() - began + 30) / seconds, 1):
                soak.submit()
            lab.sleep(soak.random.uniform(5, 20))
            soak.strike()
        with suppress(NotRepaired):
            lab.wait_until("all is over", lambda: not any(soak.leftovers()), 600)
        said, logs = lab.slurmctld.log(), soak.marks_by_job()
        kills = Kills(soak.slurmctld_killed_at, forgotten_by(said), unheard_by(said))
        problems = [*soak.leftovers(), *soak.mishaps()]
        restarts = sum(job.restarts for job in lab.jobs())
        print(f"{soak.submitted} jobs, {len(soak.logs)} of them requeueable; {restarts} restarts")
        print(f"{len(lab.cloud.instances())} instances; faults: {dict(soak.faults)}")
        if options.logs:
            keep_logs(lab, soak, options.logs)
    print("Running the control, which takes up to twelve minutes", flush=True)
    control = run_control(SPEC)
    print(f"Slurm alone, after a kill of slurmctld: {control}")
    ends = [job for job, log in logs.items() if control.ends_twice and kills.explain(job, log)]
    starts = [job for job, log in logs.items() if control.starts_twice and kills.lost_starts(log)]
    missed = [job for job, log in logs.items() if control.misses_ends and kills.missed(job, log)]
    for what, jobs in (
        ("forgot their ends", ends),
        ("forgot their starts", starts),
        ("missed their ends", missed),
    ):
        if jobs:
            print(f"Ran again because a killed slurmctld {what}: {', '.join(jobs)}")
    other = "other " if ends or starts or missed else ""
    problems += [problem for job, log in logs.items() for problem in double_runs(job, log, kills, control)]
    print(
        "\n".join(problems)
        or f"Every requeueable job completed, and no {other}job ran twice. "
        "No instance, drain or hold is left."
    )
    return bool(problems)


def keep_logs(lab, soak, folder):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "nodetender.log").write_text(lab.controller.log())
    (folder / "slurmctld.log").write_text(lab.slurmctld.log())
    (folder / "jobs.log").write_text("".join(f"== {job}\n{lab.read(log)}" for job, log in soak.logs.items()))
    for instance in lab.cloud.instances():
        with suppress(LabError):
            for log in lab.machines.host(instance).folder.glob("*.log"):
                (folder / f"{instance.id}-{instance.node}-{log.name}").write_bytes(log.read_bytes())


if __name__ == "__main__":
    sys.exit(main())
