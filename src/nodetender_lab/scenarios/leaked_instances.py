"""One instance for each job, jobs that all fail, and a cloud that is slow to terminate."""

from nodetender_lab.scenarios import Scenario
from nodetender_lab.spec import Pool, Spec
from nodetender_lab.stage import Record, Stage, expect
from nodetender_lab.work import Work

JOBS, CAP, BATCH, GRACE = 16, 15, 7, 5


def play(stage: Stage) -> None:
    _run_failing_jobs(stage)
    _leave_an_orphan(stage)


def _run_failing_jobs(stage: Stage) -> None:
    cloud = stage.cloud
    cloud.faults.terminate_seconds = 5
    stage.say(f"{JOBS} jobs that fail each want an instance of their own. The cap is {CAP}.")
    stage.say(f"The cloud takes {cloud.faults.terminate_seconds} s to answer a call to terminate.")
    exit_codes = {stage.submit(Work(2, exit_code=code).script): code for code in range(1, JOBS + 1)}

    stage.wait_until("every job has ended", lambda: all(job.finished for job in stage.jobs()), 180)
    last_end = stage.now()
    stage.say("The last job has failed.")
    stage.wait_until("no instance is left", lambda: not cloud.alive())
    stage.say(
        f"No instance is left, {stage.now() - last_end:.0f} s later. At most {cloud.peak_alive} were alive."
    )
    expect(cloud.peak_alive <= CAP, f"{cloud.peak_alive} instances were alive at once")
    largest = max(len(call.targets) for call in cloud.calls if call.verb == "launch")
    expect(largest <= BATCH, f"one call launched {largest} instances")

    rows = stage.wait_until("every row has its end", lambda: _complete_history(stage))
    addresses = {instance.id: instance.address for instance in cloud.instances()}
    expect(len(rows) == JOBS, f"there are {len(rows)} rows for {JOBS} jobs: {rows}")
    expect({row["instance"]: row["address"] for row in rows} == addresses, f"an address is wrong: {rows}")
    expect(all(len(row["jobs"]) == 1 for row in rows), f"an instance did not have just one job: {rows}")
    recorded = {str(job["id"]): job["exit_code"] for row in rows for job in row["jobs"]}
    expect(recorded == exit_codes, f"the jobs exited with {exit_codes}, but the history says {recorded}")
    stage.say(f"The history has {JOBS} rows, each with an address, its one job's exit code and an end.")


def _complete_history(stage: Stage) -> list[Record] | None:
    rows = stage.history()
    return rows if all(row["ended_at"] and row["end_reason"] for row in rows) else None


def _leave_an_orphan(stage: Stage) -> None:
    stage.cloud.mend()
    stage.inject("orphan", "job20")
    appeared = stage.now()
    stage.say("An instance with the cluster's tag appears, which nobody asked for.")
    stage.wait_until("the orphan is terminated", lambda: not stage.cloud.alive())
    stage.say(f"It is gone after {stage.now() - appeared:.0f} s, with a grace period of {GRACE} s.")


SCENARIO = Scenario(
    name="leaked-instances",
    title="Jobs fail, and their instances run on unrecorded",
    spec=Spec(
        pools=(
            Pool(
                "batch",
                "job[1-20]",
                {
                    "single_use": True,
                    "max_instances": CAP,
                    "launch_batch": BATCH,
                    "orphan_grace": f"{GRACE}s",
                },
            ),
        ),
        boot_delay=1,
    ),
    play=play,
)
