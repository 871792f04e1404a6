"""Everything that a plot can make happen. What does not apply at its moment simply does not happen."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, TypeVar

from nodetender.lab.cloud_faults import Capacity
from nodetender.lab.errors import LabError
from nodetender.lab.simulation.cluster import SimulatedCluster
from nodetender.lab.simulation.seeds.people import SITE_COMMENT, People
from nodetender.lab.simulation.slurm.state import Job, Node
from nodetender.lab.simulation.wire import Wire
from nodetender.lab.work import Work

T = TypeVar("T")


@dataclass(frozen=True)
class Moment:
    cluster: SimulatedCluster
    people: People
    pick: int
    seconds: float

    def choose(self, among: Sequence[T]) -> T:
        if not among:
            raise LabError("there is nothing to choose from")
        return among[self.pick % len(among)]

    def live_node(self) -> str:
        return self.choose([each.node for each in self.cluster.cloud.alive(None) if each.node and each.boots])

    def any_node(self) -> Node:
        """Those in use come up more often."""
        nodes = list(self.cluster.slurmctld.nodes.values())
        return self.choose([*nodes, *[node for node in nodes if node.power != "POWERED_DOWN"] * 3])

    def job(self) -> Job:
        return self.choose([job for job in self.cluster.slurmctld.queue.jobs.values() if not job.ended])

    def afterwards(self, undo: Callable[[], object]) -> None:
        self.cluster.timeline.after(self.seconds, undo)

    def set_for_a_while(self, holder: object, name: str, values: Sequence[Any], usual: object = None) -> None:
        setattr(holder, name, self.choose(values))
        self.afterwards(lambda: setattr(holder, name, usual))


@dataclass(frozen=True)
class Happening:
    weight: int
    happen: Callable[[Moment], object]
    needs_agents: bool = False


def _submit(moment: Moment) -> None:
    cluster, queue = moment.cluster, moment.cluster.slurmctld.queue
    kinds = [(), (), (), ("--nodes=2",), ("--no-requeue",), ("--exclusive",)]
    kinds += [(f"--dependency=afterok:{len(queue.submitted)}",)] * 2 if queue.submitted else []
    kinds += [("--partition=static,sp",)] * 3 if cluster.spec.static_nodes else []
    work = Work(moment.seconds * 1.5, rerun_seconds=5, saves_on="USR1", save_seconds=moment.pick % 5 * 10)
    warning = ["--signal=B:USR1@60"] if moment.pick % 11 < 6 else []
    script = "".join(f"#SBATCH {option}\n" for option in warning) + work.script
    queue.jobs[cluster.submit(script, *moment.choose(kinds))].admin_comment = SITE_COMMENT


def _inject(fault: str, moment: Moment) -> None:
    moment.cluster.inject(fault, moment.live_node())


def _storm(moment: Moment) -> None:
    for instance in moment.cluster.cloud.alive():
        moment.cluster.cloud.end(instance.id, "preempted")


def _stop_and_start(moment: Moment) -> None:
    cloud = moment.cluster.cloud
    instance = cloud.instance_of(moment.live_node())
    cloud.stop(instance.id)
    moment.afterwards(lambda: cloud.start(instance.id))


def _unplug(moment: Moment) -> None:
    hosts, host = moment.cluster.hosts, moment.cluster.host(moment.live_node())
    hosts.set_link(host, up=False)
    moment.afterwards(lambda: hosts.set_link(host, up=True))


def _cut_off(moment: Moment) -> None:
    """The head node hears no host, and the provider lists none."""
    hosts = moment.cluster.hosts
    for host in hosts.by_instance.values():
        hosts.set_link(host, up=False)
        moment.afterwards(partial(hosts.set_link, host, up=True))
    _cloud_fault("listing", ["empty"], None, moment)


def _unkillable(moment: Moment) -> None:
    cluster = moment.cluster
    job = moment.choose([job for job in cluster.slurmctld.queue.jobs.values() if job.state == "RUNNING"])
    host = cluster.host(job.nodes[0].name)
    cluster.inject("unkillable", host.node)
    moment.people.cancelled.add(job)
    if moment.pick % 2:
        moment.afterwards(lambda: cluster.hosts.unstick(host))


def _botch_reclaim(moment: Moment) -> None:
    """The script requeues whatever is on the node, even a job that is ending because it was cancelled."""
    _inject("botched-reclaim", moment)
    moment.people.cancelled = {job for job in moment.people.cancelled if job.ended}


def _foreign_instance(moment: Moment) -> None:
    moment.cluster.cloud.add(moment.any_node().name, cluster="another", pool="sp")


def _cloud_fault(name: str, values: Sequence[Any], usual: object, moment: Moment) -> None:
    moment.set_for_a_while(moment.cluster.cloud.faults, name, values, usual)


def _late_launches(moment: Moment) -> None:
    _cloud_fault("launch_reply", ["lost"], None, moment)
    _cloud_fault("launch_seconds", [4, 25, 70], 0, moment)


def _stop_slurmctld(moment: Moment) -> None:
    moment.cluster.slurmctld.stop()
    moment.afterwards(moment.cluster.slurmctld.start)


def _crash_at_a_call(wire: Wire, within: int, moment: Moment) -> None:
    wire.crash_at = wire.moments + 1 + moment.pick % within


def _kill_controller(moment: Moment) -> None:
    moment.cluster.controller.kill()
    moment.afterwards(moment.cluster.controller.start)


def _lose_ledger(moment: Moment) -> None:
    moment.cluster.controller.kill()
    moment.cluster.books.lose()
    moment.cluster.timeline.after(3, moment.cluster.controller.start)


def _jump_clock(moment: Moment) -> None:
    moment.cluster.timeline.skew += moment.choose((-600, -30, 30, 600, 3600))
    moment.cluster.slurmctld.changed()
    moment.cluster.controller.notice_clock_jump()


def _flag(name: Literal["maintenance", "strange"], moment: Moment) -> None:
    node = moment.any_node()
    moment.people.flag(node, name, value=True)
    moment.afterwards(lambda: moment.people.flag(node, name, value=False))


def _break_the_image(moment: Moment) -> None:
    """It stays broken until nodetender has stopped the pool and told a person."""
    moment.cluster.cloud.faults.never_boot.update(moment.cluster.settings.pool_of)


_LISTINGS = ("fail", "throttled", "hang", "empty", "garbage", "omit-ended")
_REFUSALS = ("capacity", "throttled", "quota", "config")
_DISTORTIONS = ("stale", "partial", "gappy", "strange")

HAPPENINGS = {
    "submit": Happening(6, _submit),
    # Instances and hosts
    "reclaim": Happening(10, partial(_inject, "power-cut")),
    "storm of reclaims": Happening(3, _storm),
    "instance stops for a while": Happening(3, _stop_and_start),
    "host hangs": Happening(2, partial(_inject, "crash")),
    "host resets": Happening(1, partial(_inject, "reboot")),
    "host is unplugged": Happening(3, _unplug),
    "head node is cut off": Happening(2, _cut_off),
    "botched reclaim": Happening(3, _botch_reclaim),
    "notice": Happening(20, lambda m: _inject(m.choose(("notice", "short-notice")), m), needs_agents=True),
    "shutdown": Happening(8, partial(_inject, "shutdown"), needs_agents=True),
    "unkillable process": Happening(12, _unkillable, needs_agents=True),
    "orphan": Happening(3, lambda m: m.cluster.inject("orphan", m.choose(list(m.cluster.settings.pool_of)))),
    "another cluster's namesake": Happening(1, _foreign_instance),
    # The provider
    "listings fail or leave out": Happening(6, partial(_cloud_fault, "listing", _LISTINGS, None)),
    "listings mislead": Happening(
        6, lambda m: m.set_for_a_while(m.cluster.provider, "distortion", _DISTORTIONS)
    ),
    "launches are refused": Happening(2, partial(_cloud_fault, "launch_error", _REFUSALS, None)),
    "spot is scarce": Happening(2, partial(_cloud_fault, "capacity", [[Capacity(1, market="spot")]], [])),
    "launch replies are lost": Happening(3, partial(_cloud_fault, "launch_reply", ("lost", "hang"), None)),
    "launches take effect late": Happening(2, _late_launches),
    "boots fail": Happening(2, partial(_cloud_fault, "failed_boots", (1, 100), 0)),
    "image is broken": Happening(1, _break_the_image),
    "terminations are refused": Happening(1, partial(_cloud_fault, "terminate_error", ["throttled"], None)),
    "terminations are slow": Happening(2, partial(_cloud_fault, "terminate_seconds", (5, 30), 0)),
    # The scheduler
    "slurmctld is down": Happening(3, _stop_slurmctld),
    "scheduler reads go wrong": Happening(
        4,
        lambda m: m.set_for_a_while(
            m.cluster.scheduler_faults, "reads", ("fail", "cut short", "slow", "slow")
        ),
    ),
    "scheduler changes go wrong": Happening(
        3, lambda m: m.set_for_a_while(m.cluster.scheduler_faults, "changes", ("fail", "lost reply"))
    ),
    "node in an unknown state": Happening(1, partial(_flag, "strange")),
    # The head node
    "controller crashes at a call": Happening(8, lambda m: _crash_at_a_call(m.cluster.wire, 8, m)),
    "controller is down": Happening(3, _kill_controller),
    "ledger is lost": Happening(2, _lose_ledger),
    "disk is full": Happening(2, lambda m: m.set_for_a_while(m.cluster.books, "full", [True], False)),
    "files are read-only": Happening(
        1, lambda m: m.set_for_a_while(m.cluster.files, "writable", [False], True)
    ),
    "clock jumps": Happening(2, _jump_clock),
    # People
    "person drains": Happening(5, lambda m: m.people.drain(m.any_node())),
    "person resumes": Happening(1, lambda m: m.people.resume(m.any_node())),
    "person reboots": Happening(1, lambda m: m.people.reboot(m.any_node())),
    "maintenance": Happening(2, partial(_flag, "maintenance")),
    "person holds": Happening(2, lambda m: m.people.hold(m.job())),
    "person defers": Happening(2, lambda m: m.people.defer(m.job())),
    "person cancels": Happening(2, lambda m: m.people.cancel(m.job())),
    "person pauses": Happening(1, lambda m: m.people.controls.pause(span=f"{m.seconds:g}s")),
    # Never drawn by itself: a plot adds it to some of its notices.
    "agent crashes at a step": Happening(
        0, lambda m: _crash_at_a_call(m.cluster.agents_wire, 24, m), needs_agents=True
    ),
}
