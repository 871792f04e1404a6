"""One node with jobs of every kind gets 30 s of notice and loses its power. There is no controller."""

from types import SimpleNamespace

import pytest

from nodetender_lab.notices import with_notices
from nodetender_lab.spec import Spec
from nodetender_lab.work import Work
from tests.cluster.evacuating import MAILING, ONE_RERUN, comment, held, only, reached, saver, story, successes

TRAPS = [(signal, code) for signal in ("USR1", "TERM") for code in (0, 1, 143)]
DEPENDENCIES = ("afterok", "afternotok", "afterany")


def mark(log):
    """The shell function with which a job writes its log."""
    return next(line for line in Work(log=log).script.splitlines() if line.startswith("mark()"))


STEP = f"""#SBATCH --signal=USR2@60
{mark("shell")}
trap 'mark warned' USR2
srun bash -c '{mark("step")}
    trap "mark warned; mark saved; exit" USR2; mark started; sleep 600 & wait
    sleep 1 # its own signal can come after that of its child'
"""
STUBBORN = f"{mark('stubborn')}; trap '' TERM; mark started; sleep 600"
LISTENER = f"{mark('listener')}; trap 'mark warned' USR1 USR2; mark started; sleep 600 & wait"


@pytest.fixture(scope="module")
def evacuated(start_module_lab):
    spec = Spec(
        static_nodes="n[1-2]",
        cpus=32,
        controller=False,
        slurm_conf=("RequeueExit=143", *MAILING["slurm_conf"]),
        files=MAILING["files"],
    )
    lab = start_module_lab(with_notices(spec, "azure"))
    scripts = {
        f"{signal}-{code}": saver(
            f"{signal}-{code}", signal, declared="B:USR1" * (signal == "USR1"), exit_code=code
        )
        for signal, code in TRAPS
    }
    scripts |= {"step": STEP, "stubborn": STUBBORN, "listener": LISTENER}
    scripts |= {"cancelled": saver("cancelled", seconds=8)}
    scripts |= {
        "suspended": saver("suspended"),
        "suspended-plain": saver("suspended-plain", "TERM", declared=None),
    }
    scripts |= {
        "itself": saver("itself").replace("; exit 0'", "; scontrol requeue $SLURM_JOB_ID; sleep 600'")
    }
    done = "; scontrol update jobid=$SLURM_JOB_ID requeue=0; exit 0'"
    scripts |= {"done": saver("done").replace("; exit 0'", done)}
    options = {
        "commented": (saver("commented", declared=None), "--comment=big run nodetender:signal=B:USR1"),
        "once": (saver("once"), "--no-requeue"),
        "once-awaited": (saver("once-awaited", "TERM", declared=None), "--no-requeue"),
        "task": (saver("task"), "--array=7"),
    }
    with only(lab, "n1"):
        jobs = {name: lab.submit(script) for name, script in scripts.items()}
        jobs |= {name: lab.submit(*given) for name, given in options.items()}
        terminal = saver("interactive", "TERM", declared=None)
        lab.write("interactive.sh", f"#!/bin/bash\n{terminal}")
        lab.run(
            "sh", "-c", "cd /home/shared; srun ./interactive.sh >srun.out 2>&1 </dev/null &", user="user1"
        )
        for name in (*jobs, "interactive"):
            reached(lab, name, "started 0")
    dependents = {
        (name, kind): lab.submit(f"echo {name} {kind} >>early", f"--dependency={kind}:{jobs[name]}")
        for name in (*(f"{signal}-{code}" for signal, code in TRAPS), "task")
        for kind in DEPENDENCIES
    }
    jobs["after-once"] = lab.submit("echo >>after-once", f"--dependency=afterok:{jobs['once-awaited']}")
    jobs["owners-hold"] = lab.submit("true", "--hold", f"--dependency=afterok:{jobs['USR1-0']}")

    jobs["after-done"] = lab.submit("echo >>after-done", f"--dependency=afterok:{jobs['done']}")
    lab.run("scontrol", "suspend", f"{jobs['suspended']},{jobs['suspended-plain']}")
    lab.sleep(3)  # slurmd takes two seconds over that

    instance = lab.cloud.instance_of("n1")
    log = lab.host("n1").folder / "agent.log"
    lab.inject("short-notice", "n1")
    reached(lab, "cancelled", "warned 0")
    lab.run("scancel", jobs["cancelled"], user="user1")
    lab.wait_until("the power has gone", lambda: lab.cloud.instance(instance.id).ended_at)
    return SimpleNamespace(lab=lab, jobs=jobs, dependents=dependents, said=log.read_text())


@pytest.mark.parametrize(
    "name",
    [*(f"{signal}-{code}" for signal, code in TRAPS), "commented", "task", "step", "suspended", "itself"],
)
def test_a_job_saves_its_work_and_runs_again_exactly_once(evacuated, name):
    lab = evacuated.lab
    assert reached(lab, name, "started 1", timeout=20).node == "n2"
    assert story(lab, name) == ONE_RERUN, evacuated.said
    job = evacuated.jobs[name] + "_7" * (name == "task")
    assert (lab.job(job).state, lab.job(job).restarts) == ("RUNNING", 1)
    assert "nodetender:interrupted=1x" in comment(lab, job)
    assert successes(lab, job) == 0


def test_a_suspended_job_with_no_signal_runs_again_too(evacuated):
    assert reached(evacuated.lab, "suspended-plain", "started 1", timeout=20).node == "n2"


def test_a_warned_job_that_turns_its_requeue_off_has_really_finished(evacuated):
    lab, job = evacuated.lab, evacuated.jobs["done"]
    assert (lab.job(job).state, lab.job(job).restarts, successes(lab, job)) == ("COMPLETED", 0, 1)
    lab.wait_until("its dependent has run", lambda: lab.read("after-done"))


def test_dependents_still_wait_and_were_never_held(evacuated):
    assert "hold job" not in evacuated.said
    assert evacuated.lab.read("early") == ""
    jobs = {job.id: job for job in evacuated.lab.jobs()}
    assert {(jobs[job].state, jobs[job].reason) for job in evacuated.dependents.values()} <= {
        ("PENDING", "Dependency"),
        ("PENDING", "None"),
    }


def test_a_dependent_that_its_owner_held_stays_held(evacuated):
    assert held(evacuated.lab, evacuated.jobs["owners-hold"])
    assert "nodetender" not in comment(evacuated.lab, evacuated.jobs["owners-hold"])


def test_no_usr_signal_reaches_a_process_that_did_not_ask_for_it(evacuated):
    reached(evacuated.lab, "listener", "started 1", timeout=20)
    assert story(evacuated.lab, "listener") == ["started 0", "started 1"]
    assert story(evacuated.lab, "shell") == []


def test_a_job_that_ignores_term_has_left_the_node_before_the_power_goes(evacuated):
    assert f"kill job {evacuated.jobs['stubborn']}:" in evacuated.said, evacuated.said
    assert reached(evacuated.lab, "stubborn", "started 1", timeout=20).node == "n2"


def test_a_job_that_its_owner_cancels_meanwhile_stays_cancelled(evacuated):
    job = evacuated.lab.job(evacuated.jobs["cancelled"])
    assert (job.state, job.restarts) == ("CANCELLED", 0)


@pytest.mark.parametrize("name", ["once", "once-awaited", "interactive"])
def test_a_job_that_cannot_be_requeued_is_warned_and_not_requeued(evacuated, name):
    assert story(evacuated.lab, name) == ["started 0", "warned 0", "saved 0"]


def test_such_a_job_does_not_pass_for_a_success(evacuated):
    jobs = [job for job in evacuated.lab.jobs() if job.id != evacuated.jobs["done"] and job.finished]
    assert {job.id for job in jobs} > {evacuated.jobs["once"], evacuated.jobs["once-awaited"]}
    assert {job.state for job in jobs if job.id != evacuated.jobs["after-done"]} == {"CANCELLED"}
    assert evacuated.lab.read("after-once") == ""


def test_the_terminal_of_an_interactive_job_is_told_why(evacuated):
    assert "n1 is being evacuated: Azure is evicting this spot VM" in evacuated.lab.read("srun.out")


def test_the_drain_ends_when_the_node_boots_again(evacuated):
    lab = evacuated.lab
    assert lab.node("n1").reason.startswith("nodetender: evacuating: preemption")
    lab.inject("power-on", "n1")
    lab.wait_until("n1 is back in service", lambda: lab.node("n1").idle, 120)
