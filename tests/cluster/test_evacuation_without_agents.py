"""`evacuate` from the head, where no agent can close a gate: dependents are held instead, up to a bound."""

import pytest

from nodetender.evacuation.holds import MOST_HELD
from nodetender_lab.spec import Spec
from tests.cluster.evacuating import (
    ONE_RERUN,
    REFUSING_LUA,
    clear_queue,
    comment,
    drained_for,
    held,
    reached,
    saver,
    started_on,
    story,
)


@pytest.fixture(scope="module")
def cluster(start_module_lab):
    spec = Spec(
        static_nodes="n[1-2]",
        cpus=4,
        controller=False,
        multifactor=True,
        job_submit=REFUSING_LUA,
        # Slurm looks for old jobs once a minute, or every MinJobAge if that is less. With less, the look that
        # first judges a job's dependents can also forget the job.
        slurm_conf=("MinJobAge=70",),
    )
    return start_module_lab(spec)


@pytest.fixture
def lab(cluster):
    yield cluster
    clear_queue(cluster)
    cluster.run("rm", "-f", "/home/shared/early")
    cluster.run("scontrol", "update", "nodename=n1", "state=resume", check=False)
    cluster.wait_until("n1 answers", lambda: cluster.node("n1").idle)


def started(lab, log, *options, **how):
    return started_on(lab, ["n1"], saver(log, **how), log, *options)


def evacuate(lab):
    return lab.run("nodetender", "evacuate", "n1", "--yes", check=False)


def priority(lab, job):
    return lab.run("squeue", "-h", "-j", job, "-o", "%Q").stdout.strip()


def test_dependents_wait_and_keep_a_priority_that_was_set_by_hand(lab):
    job = started(lab, "plain")
    dependent = lab.submit("echo >>early", f"--dependency=afterok:{job}")
    tasks = lab.submit("echo >>early", f"--dependency=afterany:{job}", "--array=1-3")
    lab.run("scontrol", "update", f"jobid={dependent}", "priority=900000")
    done = evacuate(lab)
    assert (done.returncode, f"hold job {tasks}_3" in done.stdout) == (0, True), done.stdout + done.stderr
    reached(lab, "plain", "started 1")
    assert (story(lab, "plain"), lab.read("early"), priority(lab, dependent)) == (ONE_RERUN, "", "900000")
    assert not any(held(lab, each) for each in (dependent, f"{tasks}_1", f"{tasks}_3"))
    assert comment(lab, dependent) in ("", "(null)")


def test_a_suspended_job_saves_its_work_and_is_not_left_held(lab):
    job = started(lab, "suspended")
    lab.run("scontrol", "suspend", job)
    lab.sleep(3)
    assert evacuate(lab).returncode == 0
    reached(lab, "suspended", "started 1")
    assert story(lab, "suspended") == ONE_RERUN


def test_past_the_bound_nothing_is_held_and_the_job_gets_term_alone(lab):
    job = started(lab, "popular")
    lab.submit("echo >>early", f"--dependency=afterok:{job}", f"--array=0-{MOST_HELD}")
    done = evacuate(lab)
    assert (done.returncode, f"more than {MOST_HELD} jobs" in done.stderr, "hold job" in done.stdout) == (
        1,
        True,
        False,
    )
    reached(lab, "popular", "started 1")
    assert (story(lab, "popular"), lab.read("early")) == (["started 0", "started 1"], "")


def test_a_refused_mark_costs_no_signal(lab):
    job = started(lab, "unmarked", "--job-name=refused")
    assert evacuate(lab).returncode == 0
    assert (story(lab, "unmarked"), lab.job(job).state, lab.job(job).restarts) == (
        ONE_RERUN[:3],
        "PENDING",
        1,
    )


def test_a_refused_hold_does(lab):
    job = started(lab, "unguarded")
    dependent = lab.submit("echo >>early", f"--dependency=afterok:{job}", "--job-name=refused")
    done = evacuate(lab)
    assert (done.returncode, f"job {dependent} waits for it, and could not be held" in done.stderr) == (
        1,
        True,
    )
    reached(lab, "unguarded", "started 1")
    assert (story(lab, "unguarded"), lab.read("early")) == (["started 0", "started 1"], "")


def test_a_job_that_cannot_be_requeued_gets_no_signal_that_could_make_it_a_success(lab):
    job = started(lab, "once", "--no-requeue")
    done = evacuate(lab)
    assert (done.returncode, story(lab, "once"), lab.job(job).state) == (0, ["started 0"], "CANCELLED")
    assert "it gets no B:USR1" in " ".join(done.stdout.split())


def test_dependents_that_were_judged_while_their_job_seemed_complete_wait_again(lab):
    """slurmctld judges even held jobs' dependencies, each time that it looks for old jobs to forget."""
    job = started(lab, "run", seconds=2)
    kinds = ("afterok", "afterany", "afternotok")
    dependents = [lab.submit("echo >>early", f"--dependency={kind}:{job}") for kind in kinds]

    def waiting():
        return lab.run("squeue", "-h", "-t", "PD", "-j", ",".join(dependents), "-o", "%E").stdout.count(
            "unfulfilled"
        )

    lab.run(
        "sh", "-c", "nodetender evacuate n1 --yes --within 2m </dev/null >/dev/null 2>&1 & echo $! >/run/pid"
    )
    reached(lab, "run", "warned 0")
    lab.run("sh", "-c", "kill -KILL $(cat /run/pid)")
    lab.wait_until("Slurm has judged them", lambda: waiting() == 0, 70)
    lab.submit("true")  # the scheduling pass that follows relabels the hold
    lab.wait_until(
        "it looks like an administrator's", lambda: lab.job(dependents[2]).reason == "JobHeldAdmin", 15
    )
    assert evacuate(lab).returncode == 0
    reached(lab, "run", "started 1")
    assert (waiting(), lab.read("early")) == (3, "")
    assert not any(held(lab, dependent) for dependent in dependents)
    assert {comment(lab, dependent) for dependent in dependents} <= {"", "(null)"}


def test_a_persons_drain_and_holds_are_as_they_were_afterwards(lab):
    job = started(lab, "beside")
    owners, admins = (lab.submit("echo >>early", f"--dependency=afterok:{job}") for _ in range(2))
    lab.run("scontrol", "hold", owners, user="user1")
    lab.run("scontrol", "hold", admins)
    lab.run("scontrol", "update", "nodename=n1", "state=drain", "reason=bad DIMM")
    assert evacuate(lab).returncode == 0
    reached(lab, "beside", "started 1")
    assert (story(lab, "beside"), drained_for(lab, "n1"), lab.read("early")) == (ONE_RERUN, "bad DIMM", "")
    assert [(priority(lab, each), comment(lab, each)) for each in (owners, admins)] == [("0", "(null)")] * 2
