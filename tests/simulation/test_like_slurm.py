"""The same commands and faults leave the simulated Slurm and the real one in the same states."""

from nodetender.lab.simulation.cluster import SimulatedCluster
from nodetender.lab.spec import Pool, Spec
from nodetender.lab.work import Work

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


def state_of(stage):
    # When Slurm next pings a node is a matter of chance.
    nodes = {node.name: (sorted(node.flags - {"NOT_RESPONDING"}), node.reason) for node in stage.nodes()}
    return nodes | {job.id: (job.state, job.restarts) for job in stage.jobs()}


def test_nodes_and_jobs_pass_through_the_same_states(start_lab):
    lab, simulated = start_lab(SPEC), SimulatedCluster(SPEC)
    for step in (submit, boot_some, lose_some, power_down, resume):
        step(simulated)
        simulated.sleep(10)
        step(lab)
        expected, deadline = state_of(simulated), lab.now() + 45
        while (real := state_of(lab)) != expected and lab.now() < deadline:
            lab.sleep(1)
        assert real == expected, f"after {step.__name__}"
