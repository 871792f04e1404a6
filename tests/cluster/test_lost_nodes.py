"""Instances end under jobs of every kind, on real Slurm."""

import pytest

from nodetender_lab.spec import Pool, Spec

# The first run waits to be cut off; the second ends at once.
TWICE = 'echo "$SLURM_JOB_ID" >> {0}; [ -n "$SLURM_RESTART_COUNT" ] || sleep 600'


@pytest.fixture(scope="module")
def lab(start_module_lab):
    backfill = "SchedulerParameters=bf_interval=1"  # only the backfill scheduler starts heterogeneous jobs
    return start_module_lab(
        Spec(pools=(Pool("sp", "sp-[1-5]"),), slurm_conf=(backfill,), settings={"interval": "1s"})
    )


def running(lab, job_id, marker, lines=1):
    lab.wait_until(f"job {job_id} runs", lambda: len(lab.read(marker).split()) >= lines)
    return lab.job(job_id)


def completed(lab, job_id):
    # Well short of the 121 s that Slurm would keep it waiting.
    lab.wait_until(f"job {job_id} has ended", lambda: lab.job(job_id).finished, 80)
    assert lab.job(job_id).state == "COMPLETED"
    return lab.job(job_id)


def back_in_pool(lab, name):
    lab.wait_until(f"{name} is back", lambda: not lab.node(name).flags & {"DOWN", "DRAIN", "POWERING_DOWN"})


def row_of(lab, instance):
    return next(row for row in lab.history() if row["instance"] == instance.id)


@pytest.mark.parametrize(("fault", "reason"), [("power-cut", "preempted"), ("stop", "stopped")])
def test_a_job_runs_again_and_the_name_returns(lab, fault, reason):
    job = running(lab, lab.submit(TWICE.format(fault)), fault)
    instance = lab.cloud.instance_of(job.nodes[0])
    lab.inject(fault, job.nodes[0])
    assert completed(lab, job.id).restarts == 1
    back_in_pool(lab, job.nodes[0])
    row = row_of(lab, instance)
    assert (row["state"], row["end_reason"]) == ("terminated", reason)
    assert {"id": job.id, "state": "REQUEUED", "exit_code": None} in row["jobs"]
    assert not lab.cloud.instance(instance.id).alive


def test_a_multi_node_job_runs_again_when_its_second_node_is_lost(lab):
    job = running(lab, lab.submit(TWICE.format("wide"), "-N2"), "wide")
    lab.inject("power-cut", job.nodes[1])
    assert completed(lab, job.id).restarts == 1


def test_only_the_lost_task_of_an_array_runs_again(lab):
    script = "echo x >> array; until [ -e array-go ]; do sleep 0.3; done"
    array = lab.submit(script, "--array=1-2")
    deferred = lab.submit("true", "--begin=now+3600")
    # The last task to start has the same raw id as the whole array.
    lost = running(lab, f"{array}_2", "array", lines=2)
    lab.inject("power-cut", lost.nodes[0])
    running(lab, lost.id, "array", lines=3)
    lab.write("array-go", "")
    assert [completed(lab, f"{array}_{task}").restarts for task in (1, 2)] == [0, 1]
    assert lab.job(deferred).reason == "BeginTime"
    lab.run("scancel", deferred)


@pytest.mark.parametrize("component", [0, 1])
def test_a_heterogeneous_job_runs_again_whole(lab, component):
    marker = f"het{component}"
    job_id = lab.submit(TWICE.format(marker), "-N1", ":", "-N1")
    running(lab, job_id, marker)
    lab.inject("power-cut", lab.job(f"{job_id}+{component}").nodes[0])
    completed(lab, job_id)
    assert len(lab.read(marker).split()) == 2


def test_a_job_that_may_not_be_requeued_ends_and_is_recorded(lab):
    job = running(lab, lab.submit(TWICE.format("once"), "--no-requeue"), "once")
    instance = lab.cloud.instance_of(job.nodes[0])
    lab.inject("power-cut", job.nodes[0])
    lab.wait_until("its end is recorded", lambda: "NODE_FAIL" in str(row_of(lab, instance)["jobs"]))
    assert (lab.job(job.id).state, lab.job(job.id).restarts) == ("NODE_FAIL", 0)


def test_an_interactive_job_ends_and_is_recorded(lab):
    lab.run("sh", "-c", "cd /home/shared; salloc --no-shell >/dev/null 2>&1", user="user1")
    job = lab.wait_until("it runs", lambda: next((j for j in lab.jobs() if j.state == "RUNNING"), None))
    instance = lab.cloud.instance_of(job.nodes[0])
    lab.inject("power-cut", job.nodes[0])
    ended = [job.id, "NODE_FAIL"]
    lab.wait_until(
        "its end is recorded", lambda: ended in [[j["id"], j["state"]] for j in row_of(lab, instance)["jobs"]]
    )


def test_an_instance_that_drops_out_of_the_listing_is_lost_once_it_does_not_answer(lab):
    job = running(lab, lab.submit(TWICE.format("unlisted")), "unlisted")
    instance = lab.cloud.instance_of(job.nodes[0])
    lab.cloud.faults.listing = "omit-ended"
    lab.inject("power-cut", job.nodes[0])
    assert completed(lab, job.id).restarts == 1
    lab.cloud.mend()
    assert "vanished" in row_of(lab, instance)["end_reason"]


@pytest.mark.parametrize("setting", ["", "SlurmctldParameters=idle_on_node_suspend"])
def test_a_node_that_a_person_drained_keeps_their_reason_when_it_is_lost(start_lab, setting):
    lab = start_lab(Spec(pools=(Pool("sp", "sp-[1-2]"),), slurm_conf=(setting,), settings={"interval": "1s"}))
    job = running(lab, lab.submit(TWICE.format("drained"), "--job-name=a b\nc=d|e"), "drained")
    name, reason = job.nodes[0], 'bad "DIMM" slot=3 [urgent]'
    lab.run("scontrol", "update", f"nodename={name}", "state=drain", f"reason={reason}")
    lab.inject("power-cut", name)
    assert completed(lab, job.id).nodes != job.nodes
    lab.wait_until("it is off, and drained", lambda: {"DRAIN", "POWERING_DOWN"} <= lab.node(name).flags)
    lab.sleep(3)
    assert "DRAIN" in lab.node(name).flags
    assert lab.node(name).reason == reason
    lab.wait_until(
        "our mark is gone", lambda: "keep-drain" not in lab.run("scontrol", "show", "nodes").stdout
    )
