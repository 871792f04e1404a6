"""The same commands and faults leave the simulated Slurm and the real one in the same states."""

import os

from nodetender_lab.simulation.cluster import SimulatedCluster
from nodetender_lab.spec import Pool, Spec
from nodetender_lab.work import Work

SPEC = Spec(
    pools=(Pool("sp", "n[1-8]"),), controller=False, slurm_conf=("SuspendTimeout=600", "ResumeTimeout=600")
)


def update(stage, node, *settings):
    stage.run("scontrol", "update", f"nodename={node}", *settings)


def boot(stage, node):
    instance = stage.cloud.add(node, boots=True)
    stage.cloud.start(instance.id)
    update(stage, node, f"nodeaddr={stage.cloud.instance(instance.id).address}")


def submit(stage):
    for number in range(1, 7):
        stage.submit(Work(900).script, f"--nodelist=n{number}", *(["--no-requeue"] if number == 3 else []))
    update(stage, "n7", "state=power_up")
    update(stage, "n8", "state=drain", "reason=closed while off")


def boot_some(stage):
    for node in ("n1", "n2", "n3", "n4"):
        boot(stage, node)
    update(stage, "n5", "state=down", "reason=down while booting")
    update(stage, "n6", "state=drain", "reason=drained while booting")
    update(stage, "n7", "state=drain", "reason=drained while booting")


def lose_some(stage):
    update(stage, "n1", "state=power_down_asap", "reason=retiring")
    update(stage, "n3", "state=drain", "reason=bad DIMM")
    for node in ("n2", "n3"):
        stage.inject("power-cut", node)
    update(stage, "n2", "state=down", "reason=lost")
    update(stage, "n3", "state=down", "reason=bad DIMM")
    stage.run("scontrol", "requeue", "Incomplete", "4")
    boot(stage, "n7")
    boot(stage, "n8")


def power_down(stage):
    stage.run("scancel", "1")
    update(stage, "n2", "state=power_down_force", "reason=lost")
    update(stage, "n3", "state=power_down_force", "reason=bad DIMM")
    update(stage, "n5", "state=power_down_force", "reason=down while booting")
    stage.run("scontrol", "update", "jobid=4", "starttime=now")


def resume(stage):
    update(stage, "n[1-3,5,7]", "state=resume")


def open_while_off(stage):
    update(stage, "n[1-6]", "state=drain", "reason=closed")
    update(stage, "n[2,5]", "state=down", "reason=down")
    update(stage, "n[1,4]", "state=resume")
    update(stage, "n2", "state=idle")
    update(stage, "n3", "state=idle", "reason= ")
    update(stage, "n[4-5]", "state=power_down")
    update(stage, "n6", "state=resume")
    update(stage, "n7", "state=noresp")


def end_power_downs(stage):
    update(stage, "n5", "state=idle")
    update(stage, "n[4-5]", "state=resume")


def submit_to_one_resumed(stage):
    stage.submit(Work(1).script, "--nodelist=n6")


def reconfigure_and_submit(stage):
    stage.run("scontrol", "reconfigure")
    stage.sleep(3)
    for node in ("n1", "n7", "n2", "n3", "n4", "n5"):
        stage.submit(Work(1).script, f"--nodelist={node}")


def state_of(stage):
    # When Slurm next pings a node that is on is a matter of chance.
    nodes = {
        node.name: (
            sorted(node.flags if "POWERED_DOWN" in node.flags else node.flags - {"NOT_RESPONDING"}),
            node.reason.strip(),
        )
        for node in stage.nodes()
    }
    return nodes | {job.id: (job.state, job.restarts) for job in stage.jobs()}


def play_on_both(lab, steps):
    simulated = SimulatedCluster(SPEC)
    simulated.slurmctld.resume_keeps_reason = os.environ.get("NODETENDER_LAB_SLURM") == "24.11"
    for step in steps:
        step(simulated)
        simulated.sleep(10)
        step(lab)
        expected, deadline = state_of(simulated), lab.now() + 45
        while (real := state_of(lab)) != expected and lab.now() < deadline:
            lab.sleep(1)
        assert real == expected, f"after {step.__name__}"


def test_nodes_and_jobs_pass_through_the_same_states(start_lab):
    play_on_both(start_lab(SPEC), (submit, boot_some, lose_some, power_down, resume))


def test_the_same_powered_down_nodes_take_jobs_after_a_reconfigure(start_lab):
    lab = start_lab(SPEC)
    # A reconfigure is sent to booting nodes too, and slurmctld stalls on a name that does not resolve.
    lab.run("sh", "-c", "echo 127.0.0.2 n1 n2 n3 n4 n5 n6 n7 n8 >>/etc/hosts")
    play_on_both(lab, (open_while_off, end_power_downs, submit_to_one_resumed, reconfigure_and_submit))
    assert [job.id for job in lab.jobs() if job.state == "PENDING"] in (["2", "3"], ["3", "2"])
