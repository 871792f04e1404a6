"""Everything that a plot can make happen. What does not apply at its moment simply does not happen."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, TypeVar

from nodetender.model.findings import Advice, Finding, Severity
from nodetender.model.instances import new_token
from nodetender.model.records import Memo
from nodetender_lab.cloud_faults import Capacity
from nodetender_lab.errors import LabError
from nodetender_lab.simulation.books import Backup
from nodetender_lab.simulation.cluster import SimulatedCluster
from nodetender_lab.simulation.scheduler import Garbled
from nodetender_lab.simulation.seeds import edits
from nodetender_lab.simulation.seeds.people import SITE_COMMENT, People
from nodetender_lab.simulation.slurm.state import Job, Node, Refused
from nodetender_lab.simulation.wire import Wire
from nodetender_lab.spec import Spec
from nodetender_lab.work import Work

T = TypeVar("T")

ANOTHER_INSTALLATION = "f" * 12


@dataclass(frozen=True)
class Moment:
    cluster: SimulatedCluster
    people: People
    pick: int
    seconds: float
    replace_ledger: Callable[[Backup | None], None]

    def choose(self, among: Sequence[T]) -> T:
        if not among:
            raise LabError("there is nothing to choose from")
        return among[self.pick % len(among)]

    def live_node(self) -> str:
        return self.choose([each.node for each in self.cluster.cloud.alive(None) if each.node and each.boots])

    def pool_nodes(self) -> list[str]:
        """As slurm.conf has them, whatever the settings say just now."""
        return [node.name for node in self.cluster.slurmctld.nodes.values() if node.cloud]

    def any_node(self) -> Node:
        """Those in use come up more often."""
        nodes = list(self.cluster.slurmctld.nodes.values())
        return self.choose([*nodes, *[node for node in nodes if node.power != "POWERED_DOWN"] * 3])

    def job(self) -> Job:
        return self.choose([job for job in self.cluster.slurmctld.queue.jobs.values() if not job.ended])

    def afterwards(self, undo: Callable[[], object]) -> None:
        self.cluster.timeline.after(self.seconds, undo)

    def insist(self, act: Callable[[], object]) -> None:
        """A person tries again until slurmctld answers and the ledger can be written."""
        if self.cluster.slurmctld.running and not self.cluster.books.full:
            with suppress(Refused):
                act()
        else:
            self.cluster.timeline.after(5, lambda: self.insist(act))

    def set_for_a_while(self, holder: object, name: str, values: Sequence[Any], usual: object = None) -> None:
        setattr(holder, name, self.choose(values))
        self.afterwards(lambda: setattr(holder, name, usual))


@dataclass(frozen=True)
class Happening:
    weight: int
    happen: Callable[[Moment], object]
    needs_agents: bool = False
    may_last: bool = False  # now and then it goes on for longer than anything may be wrong in silence
    weight_with_fences: int = 0  # added at a site that fences silent nodes
    weight_with_checks: int = 0  # likewise, where health checks are acted on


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


def _cut_head_off(moment: Moment) -> None:
    """It still reaches the provider and the BMCs, which is the worst case."""
    hosts = moment.cluster.hosts
    hosts.set_heads_link(up=False)
    moment.afterwards(lambda: hosts.set_heads_link(up=True))


def _unplug_busy(moment: Moment) -> None:
    cluster = moment.cluster
    host = moment.choose([node.host for node in cluster.slurmctld.nodes.values() if node.jobs and node.host])
    cluster.hosts.set_link(host, up=False)
    moment.afterwards(lambda: cluster.hosts.set_link(host, up=True))


def _submit_to_servers(moment: Moment) -> None:
    cluster = moment.cluster
    options = (
        ("--partition=static,sp", *(["--nodes=2"] if moment.pick % 3 == 0 else []))
        if cluster.spec.static_nodes
        else ()
    )
    job = cluster.submit(Work(900, rerun_seconds=5).script, *options)
    cluster.slurmctld.queue.jobs[job].admin_comment = SITE_COMMENT


def _partition(moment: Moment) -> None:
    """A machine runs on with its job, unheard and unlisted. It may be listed again before it is heard."""
    cluster = moment.cluster
    busy = [node.host for node in cluster.slurmctld.nodes.values() if node.cloud and node.jobs and node.host]
    host = moment.choose([host for host in busy if host.up])
    cluster.hosts.set_link(host, up=False)
    cluster.provider.hidden.add(host.instance)
    unlisted_for = moment.seconds * (0.3 if moment.pick % 7 < 4 else 1)
    cluster.timeline.after(unlisted_for, lambda: cluster.provider.hidden.discard(host.instance))
    moment.afterwards(lambda: cluster.hosts.set_link(host, up=True))


def _keep_stopped(moment: Moment) -> None:
    """A person drains a node and stops its instance, to keep its disk. Later they start it and resume it."""
    cluster, people = moment.cluster, moment.people
    node = cluster.slurmctld.nodes[moment.live_node()]
    host = cluster.host(node.name)
    people.drain(node)
    if node not in people.drained:
        return

    def resume() -> None:
        if node.reason.startswith(people.reasons[0]):
            people.resume(node)

    def start() -> None:
        cluster.cloud.start(host.instance)
        cluster.timeline.after(cluster.hosts.boot_seconds + 5, lambda: moment.insist(resume))

    cluster.timeline.after(1, lambda: cluster.cloud.stop(host.instance))
    moment.afterwards(start)


def _another_installation(moment: Moment) -> None:
    """It has our cluster's name, and the same names for its pool and nodes."""
    cloud = moment.cluster.cloud
    for number, node in enumerate(moment.pool_nodes()[: 1 + moment.pick % 3]):
        instance = cloud.add(node, pool="sp", token=new_token(ANOTHER_INSTALLATION, moment.pick + number))
        moment.afterwards(partial(cloud.end, instance.id))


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
    name = moment.live_node()
    moment.cluster.inject("botched-reclaim", name)
    moment.people.drained.pop(moment.cluster.slurmctld.nodes[name], None)  # it has overwritten their reason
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
    _swap_ledger(None, 3, moment)


def _lose_state_folder(moment: Moment) -> None:
    _become(f"{len(moment.people.former_installations) + 2:012x}", moment)
    _lose_ledger(moment)


def _restore_ledger(moment: Moment) -> None:
    backup, installation = moment.cluster.books.backup(), moment.cluster.controller.installation

    def restore() -> None:
        _become(installation, moment)  # the ledger holds the id too, and comes before the file
        _swap_ledger(backup, moment.choose((0, 3, 20)), moment)

    moment.afterwards(restore)


def _become(installation: str, moment: Moment) -> None:
    controller = moment.cluster.controller
    if installation != controller.installation:
        moment.people.former_installations.add(controller.installation)
        controller.installation = installation


def _swap_ledger(backup: Backup | None, stopped_for: float, moment: Moment) -> None:
    """A controller that finds another ledger under it starts afresh at once."""
    cluster = moment.cluster
    was_running = cluster.controller.running
    cluster.controller.kill()
    moment.replace_ledger(backup)
    if was_running or stopped_for:
        cluster.timeline.after(stopped_for, cluster.controller.start)


def _add_unknown_keys(moment: Moment) -> None:
    """As a later release would have left the ledger."""
    cluster, view = moment.cluster, moment.cluster.books.view()
    news = {"from_a_later_release": [1, {"a": None}]}
    now = cluster.timeline.head_clock()
    cluster.books.write(
        [
            *(replace(r, data={**r.data, **news}) for rows in view.repairs.values() for r in rows.values()),
            *(replace(m, data={**m.data, **news}) for rows in view.memos.values() for m in rows.values()),
            Memo("of a later release", "sp-1", now, now + moment.seconds, data=news),
        ]
    )
    cluster.books.reopen()


def _damage_a_row(moment: Moment) -> None:
    """A repair's row loses its data, until a person puts it back."""
    books, people = moment.cluster.books, moment.people
    row = moment.choose([r for rows in books.view().repairs.values() for r in rows.values() if r.data])

    def put_back() -> None:
        if found := books.view().repairs.get(row.kind, {}).get(row.subject):
            books.write([replace(found, data={**row.data, **found.data})])

    books.write([replace(row, data={})])
    people.damaged.add(row.subject)
    moment.afterwards(lambda: moment.insist(put_back))


def _garble(moment: Moment) -> None:
    name = moment.job().id if moment.pick % 7 < 4 else moment.any_node().name
    moment.set_for_a_while(moment.cluster.scheduler_faults, "garbled", [Garbled(name, moment.pick // 7)])


def _edit(subject: str, choices: Callable[[Spec], Sequence[edits.Edit]], moment: Moment) -> None:
    edit = moment.choose(choices(moment.cluster.spec))
    moment.people.edit(subject, edit)
    moment.afterwards(lambda: moment.people.revert(subject, edit))


def _editing(weight: int, subject: str, choices: Callable[[Spec], Sequence[edits.Edit]]) -> Happening:
    return Happening(weight, partial(_edit, subject, choices), may_last=True)


def _ignore(moment: Moment) -> None:
    """Some ignore it for good and unignore it, and others say for how long."""
    node, people = moment.any_node(), moment.people
    people.ignore(node, moment.seconds + (60 if moment.pick % 2 else 0))
    if moment.pick % 2:
        moment.afterwards(lambda: moment.insist(lambda: people.unignore(node)))


def _jump_clock(moment: Moment) -> None:
    seconds = moment.choose((-600, -30, 30, 600, 3600))
    moment.cluster.timeline.skew += seconds
    moment.people.notice_clock_jump(seconds)
    moment.cluster.slurmctld.changed()
    moment.cluster.controller.reload()


def _flag(name: Literal["maintenance", "strange"], moment: Moment) -> None:
    node = moment.any_node()
    moment.people.flag(node, name, value=True)
    moment.afterwards(lambda: moment.people.flag(node, name, value=False))


def _break_the_image(moment: Moment) -> None:
    """It stays broken until nodetender has stopped the pool and told a person."""
    moment.cluster.cloud.faults.never_boot.update(moment.pool_nodes())


def _find_a_fault(moment: Moment) -> None:
    """What no remedy mends, a person does when its time is up."""
    host = moment.cluster.host(moment.live_node())
    finding, mended_by = _FINDINGS[moment.pick // 7 % len(_FINDINGS)]
    host.strike(finding, mended_by)
    if mended_by is Advice.PERSON:
        moment.afterwards(lambda: host.faults.pop(finding, None))


_FINDINGS = [
    (Finding(name, severity, f"it has {name}", advice, name), mended_by)
    for name, severity, advice, mended_by in (
        ("xid-13", Severity.RECORD, Advice.RESET_GPU, Advice.REBOOT),
        ("xid-79", Severity.FATAL, Advice.REBOOT, Advice.REBOOT),
        ("xid-119", Severity.FATAL, Advice.RESET_GPU, Advice.REBOOT),
        ("gpu-ecc", Severity.DEGRADED, Advice.RESET_GPU, Advice.RESET_GPU),
        ("gpu-missing", Severity.DEGRADED, Advice.REBOOT, Advice.PERSON),
        ("gpu-remap-failed", Severity.DEGRADED, Advice.PERSON, Advice.PERSON),
        ("disk-full", Severity.DEGRADED, Advice.WAIT, Advice.PERSON),
    )
]
_LISTINGS = ("fail", "throttled", "hang", "empty", "garbage", "omit-ended")
_REFUSALS = ("capacity", "throttled", "quota", "config")
_DISTORTIONS = ("stale", "partial", "gappy", "strange")
_CONTRADICTIONS = ("twice", "terminated", "stopped", "absurd ends")

HAPPENINGS = {
    "submit": Happening(6, _submit),
    # Instances and hosts
    "reclaim": Happening(10, partial(_inject, "power-cut")),
    "storm of reclaims": Happening(3, _storm),
    "instance stops for a while": Happening(3, _stop_and_start),
    "host hangs": Happening(2, partial(_inject, "crash"), weight_with_fences=30),
    "host resets": Happening(1, partial(_inject, "reboot")),
    "host is unplugged": Happening(3, _unplug),
    "head node is cut off": Happening(2, _cut_off),
    "host is partitioned": Happening(6, _partition),
    "botched reclaim": Happening(3, _botch_reclaim),
    "notice": Happening(20, lambda m: _inject(m.choose(("notice", "short-notice")), m), needs_agents=True),
    "shutdown": Happening(8, partial(_inject, "shutdown"), needs_agents=True),
    "unkillable process": Happening(12, _unkillable, needs_agents=True),
    "orphan": Happening(3, lambda m: m.cluster.inject("orphan", m.choose(m.pool_nodes()))),
    "another cluster's namesake": Happening(1, _foreign_instance),
    "another installation": Happening(2, _another_installation, may_last=True),
    # The provider
    "listings fail or leave out": Happening(6, partial(_cloud_fault, "listing", _LISTINGS, None)),
    "listings mislead": Happening(
        6, lambda m: m.set_for_a_while(m.cluster.provider, "distortion", _DISTORTIONS)
    ),
    "listings contradict": Happening(
        6, lambda m: m.set_for_a_while(m.cluster.provider, "distortion", _CONTRADICTIONS)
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
    "a record is garbled": Happening(5, _garble, may_last=True),
    "reconfigure": Happening(4, lambda m: m.cluster.run("scontrol", "reconfigure")),
    # The settings
    "pool is shrunk": _editing(3, "pools", edits.shrunk),
    "pool is grown": _editing(1, "pools", edits.grown),
    "pool is renamed": _editing(2, "pools", edits.renamed),
    "pool is split": _editing(2, "pools", edits.split),
    "pool is removed": _editing(2, "pools", edits.removed),
    "provider is renamed": _editing(2, "pools", edits.provider_renamed),
    "provider is removed": _editing(1, "pools", edits.provider_removed),
    "stopped instances are kept": _editing(2, "pools", edits.keeping_stopped),
    "repairs are held back": _editing(3, "repairs", edits.modes),
    "scope is narrowed": _editing(2, "scope", edits.scoped),
    # The head node
    "controller crashes at a call": Happening(8, lambda m: _crash_at_a_call(m.cluster.wire, 8, m)),
    "controller is down": Happening(3, _kill_controller),
    "ledger is lost": Happening(2, _lose_ledger),
    "ledger is deleted under the controller": Happening(1, partial(_swap_ledger, None, 0)),
    "ledger is restored": Happening(5, _restore_ledger),
    "state folder is lost": Happening(1, _lose_state_folder),
    "rows have unknown keys": Happening(2, _add_unknown_keys),
    "a row is damaged": Happening(2, _damage_a_row),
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
    "person ignores": Happening(3, _ignore),
    "person keeps a stopped instance": Happening(3, _keep_stopped),
    # Only where silent nodes are fenced
    "busy host is unplugged": Happening(0, _unplug_busy, may_last=True, weight_with_fences=60),
    "head node's link fails": Happening(0, _cut_head_off, may_last=True, weight_with_fences=20),
    "BMCs misbehave": Happening(
        0,
        partial(_cloud_fault, "bmc", ("hang", "refuse", "stay-on"), None),
        may_last=True,
        weight_with_fences=25,
    ),
    "submit a long job": Happening(0, _submit_to_servers),
    # Only where health checks are acted on
    "a check finds a fault": Happening(0, _find_a_fault, weight_with_checks=120),
    "person rolls": Happening(0, lambda m: m.people.roll(at_once=1 + m.pick % 2), weight_with_checks=40),
    # Never drawn by itself: a plot adds it to some of its notices.
    "agent crashes at a step": Happening(
        0, lambda m: _crash_at_a_call(m.cluster.agents_wire, 24, m), needs_agents=True
    ),
}
