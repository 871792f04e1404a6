"""Faults that happen in the cloud."""

from nodetender import hostlists
from nodetender_lab.cluster import Lab
from nodetender_lab.errors import LabError
from nodetender_lab.faults import Fault
from nodetender_lab.stage import Stage


def cut_power(stage: Stage, node: str) -> None:
    instance = stage.cloud.instance_of(node)
    if instance.cluster is None:
        stage.cloud.stop(instance.id)  # a static node is still there, to be switched on again
    else:
        stage.cloud.end(instance.id, "preempted")


def stop(stage: Stage, node: str) -> None:
    stage.cloud.stop(stage.cloud.instance_of(node).id)


def power_on(stage: Stage, node: str) -> None:
    stage.cloud.start(stage.cloud.instance_of(node).id)


def orphan(lab: Lab, node: str) -> None:
    for pool in lab.spec.pools:
        if node in hostlists.expand(pool.nodes):
            lab.cloud.add(node, pool=pool.name, token=f"stray-{len(lab.cloud.instances(None))}")
            return
    raise LabError(f"{node} is in no pool")


def never_boot(stage: Stage, node: str) -> None:
    stage.cloud.faults.never_boot.add(node)


FAULTS = (
    Fault("power-cut", "the node dies without warning; a pool node's instance is preempted", cut_power),
    Fault("stop", "its instance stops, and still exists", stop),
    Fault("power-on", "a stopped instance, or a static node without power, boots again", power_on),
    Fault("orphan", "a tagged instance appears under its name, which nobody asked for", orphan),
    Fault("never-boot", "its future instances run, but never come up", never_boot),
)
