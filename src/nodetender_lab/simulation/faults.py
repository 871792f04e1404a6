"""The simulated twins of the lab's named faults."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from nodetender.errors import UsageError
from nodetender.model.evacuations import Evacuation, Occasion
from nodetender.model.findings import Advice, Finding, Severity
from nodetender_lab.errors import LabError

if TYPE_CHECKING:
    from nodetender_lab.simulation.cluster import SimulatedCluster

Fault = Callable[["SimulatedCluster", str], None]


def find(name: str) -> Fault:
    if name not in _FAULTS:
        raise UsageError(f"the simulation has no fault {name!r}; choose from {', '.join(_FAULTS)}")
    return _FAULTS[name]


def _cut_power(cluster: "SimulatedCluster", node: str) -> None:
    instance = cluster.cloud.instance_of(node)
    if instance.cluster is None:
        cluster.cloud.stop(instance.id)
    else:
        cluster.cloud.end(instance.id, "preempted")


def _reset(cluster: "SimulatedCluster", node: str) -> None:
    host = cluster.host(node)
    if cluster.cloud.instance(host.instance).state == "stopped":
        raise LabError(f"{node} is stopped, so it cannot reset; power it on instead")
    cluster.hosts.start(host)


def _orphan(cluster: "SimulatedCluster", node: str) -> None:
    token = f"stray-{len(cluster.cloud.instances(None))}"
    cluster.cloud.add(node, pool=cluster.slurmctld.nodes[node].partition, token=token)


def _unkillable(cluster: "SimulatedCluster", node: str) -> None:
    host = cluster.host(node)
    jobs = cluster.slurmctld.nodes[node].jobs
    running = [(job, job.process) for job in jobs if job.active and job.process and job.process.host is host]
    if not running or not running[-1][1].alive:
        raise LabError(f"no job runs on {node}; submit one first")
    cluster.run("scontrol", "show", "config")  # with slurmctld down, this fails before anything is stuck
    host.stuck.append(running[-1][1])
    cluster.run("scancel", running[-1][0].id)


def _botch_reclaim(cluster: "SimulatedCluster", node: str) -> None:
    jobs = [job.id for job in cluster.slurmctld.nodes[node].jobs]
    _cut_power(cluster, node)
    if jobs:
        cluster.run("scontrol", "requeue", ",".join(jobs))
    cluster.run("scontrol", "update", f"nodename={node}", "state=down", "reason=Not responding")
    cluster.slurmctld.queue.on_erasure(cluster.slurmctld.nodes[node])
    if cluster.slurmctld.nodes[node].cloud:
        cluster.run("scontrol", "update", f"nodename={node}", "state=power_down_force")


def _end_soon(occasion: Occasion, seconds: float, cluster: "SimulatedCluster", node: str) -> None:
    host, cloud = cluster.host(node), cluster.cloud
    boot, shutdown = host.boot, occasion is Occasion.SHUTDOWN

    def end() -> None:
        if host.boot == boot and (shutdown or not cluster.slurmctld.nodes[node].cloud):
            cloud.stop(host.instance)
        elif host.boot == boot:
            cloud.end(host.instance, "preempted")

    host.on_notice = True
    cluster.timeline.after(seconds, end)
    if cluster.agents:
        why = "the node is shutting down" if shutdown else "the cloud is taking it back"
        deadline = cluster.timeline.head_clock() + (
            cluster.settings.agent.shutdown_within if shutdown else seconds
        )
        cluster.agents.evacuate(host, Evacuation(node, occasion, why, deadline), end if shutdown else None)


def _lose_gpu(cluster: "SimulatedCluster", node: str) -> None:
    finding = Finding("xid-79", Severity.FATAL, "a GPU has fallen off the bus", Advice.REBOOT, "kernel log")
    cluster.host(node).strike(finding, Advice.REBOOT)


_FAULTS: dict[str, Fault] = {
    "xid-79": _lose_gpu,
    "black-hole": lambda cluster, node: setattr(cluster.host(node), "fails_jobs", True),
    "power-cut": _cut_power,
    "stop": lambda cluster, node: cluster.cloud.stop(cluster.cloud.instance_of(node).id),
    "power-on": lambda cluster, node: cluster.cloud.start(cluster.cloud.instance_of(node).id),
    "orphan": _orphan,
    "never-boot": lambda cluster, node: cluster.cloud.faults.never_boot.add(node),
    "crash": lambda cluster, node: cluster.hosts.halt(cluster.host(node)),
    "reboot": _reset,
    "unplug": lambda cluster, node: cluster.hosts.set_link(cluster.host(node), up=False),
    "plug-in": lambda cluster, node: cluster.hosts.set_link(cluster.host(node), up=True),
    "unkillable": _unkillable,
    "unstick": lambda cluster, node: cluster.hosts.unstick(cluster.host(node)),
    "botched-reclaim": _botch_reclaim,
    "notice": partial(_end_soon, Occasion.PREEMPTION, 120),
    "short-notice": partial(_end_soon, Occasion.PREEMPTION, 30),
    "shutdown": partial(_end_soon, Occasion.SHUTDOWN, 30),
}
