"""What is wrong with a node, and whether so many nodes share it that it is an outage."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from nodetender import hostlists
from nodetender.model.actions import ORDER, Warrant
from nodetender.model.decisions import Budget, Decision, Report, Target, TargetKind, note
from nodetender.model.jobs import Job, Phase
from nodetender.model.nodes import BOOT_TIME_JITTER, Cause, DrainedBy, Node, Power, Purpose
from nodetender.model.records import Forget
from nodetender.model.reports import Health, Verdict
from nodetender.model.snapshot import SchedulerView, Snapshot
from nodetender.model.state import RollStep, Topic
from nodetender.rules.black_holes import Streak
from nodetender.rules.drain_reasons import was_overwritten
from nodetender.settings.tables import DrainSettings, Policy, Settings
from nodetender.text import DAY, counted, duration

# Causes besides the scheduler's own.
MOUNT = "mount"
COMPLETING = "stuck completing"
FENCED = "fenced"
UNDER_REPAIR = "under repair"
HEALTH = "health"
BLACK_HOLE = "black hole"
ROLLING = "roll"
ADOPTED = "another tool's drain"

SILENT_NODES = Target(TargetKind.CLUSTER, "silent nodes")


_FEWEST = 3
_KEYS: Mapping[str, Warrant] = {
    MOUNT: "mounts",
    FENCED: "silent_nodes",
    HEALTH: "health",
    BLACK_HOLE: "black_holes",
    ROLLING: ORDER,
}


@dataclass(frozen=True, slots=True)
class Fault:
    cause: str
    policy: Policy
    text: str  # begins every sentence about the node
    streak: Streak | None = None  # of a node in service that may be a black hole

    @property
    def key(self) -> Warrant:
        return _KEYS.get(self.cause, "drains")


UNHEALTHY = Fault(HEALTH, "repair", "failed health check")
_OURS = {
    Purpose.REPAIRING: Fault(UNDER_REPAIR, "repair", UNDER_REPAIR),
    Purpose.FENCED: Fault(FENCED, "return", FENCED),
    Purpose.MOUNT: Fault(MOUNT, "return", "drained for a required mount"),
    Purpose.HEALTH: UNHEALTHY,
    Purpose.BLACK_HOLE: Fault(BLACK_HOLE, "repair", BLACK_HOLE),
    Purpose.ROLLING: Fault(ROLLING, "return", "in a roll"),
}


def key_of(node: Node) -> Warrant:
    """The key in [repairs] by which the repair of a drained node goes."""
    purpose = node.drain.purpose if node.drain else None
    return _OURS[purpose].key if purpose in _OURS else "drains"


def repair_budget(settings: Settings, node: str) -> Budget:
    return Budget(f"repairs of {node}", settings.drains.max_repairs_per_day, DAY)


def target_of(snapshot: Snapshot, settings: Settings, node: str) -> Target:
    """With its instance and its pool."""
    return Target.of_node(node, snapshot.ledger.backing.get(node), settings.pool_of.get(node))


def health_of(node: Node) -> Health | None:
    report = node.current_report
    return report.health if report else None


def fault_of(
    snapshot: Snapshot, settings: Settings, node: Node, streak: Streak | None = None
) -> Fault | None:
    """Of several, the first that may be acted on."""
    if not node.understood or (node.power is not Power.ON and node.name in settings.pool_of):
        return None
    found = (
        [_of_drained(snapshot, settings, node)] if node.drain else _of_open(snapshot, settings, node, streak)
    )
    mode = settings.repairs.mode
    faults = [each for each in found if each and "off" not in (each.policy, mode(each.key))]
    return min(faults, key=lambda each: mode(each.key) != "act") if faults else None


def _of_drained(snapshot: Snapshot, settings: Settings, node: Node) -> Fault | None:
    drain = node.drain
    assert drain
    if drain.purpose is Purpose.ROLLING and _awaits_its_turn(snapshot, node):
        stuck = _of_stuck_job(snapshot, settings, node)  # the roll would wait for it in silence
        return stuck and replace(stuck, policy="return")
    if drain.purpose in _OURS:
        return _OURS[drain.purpose]
    if drain.purpose is Purpose.LOST and node.power is Power.ON and node.name not in settings.pool_of:
        return Fault(Cause.UNRESPONSIVE.value, "check", "given up for lost")
    if drain.purpose is Purpose.RETIRING and node.name in settings.pool_of:
        return _of_stuck_job(snapshot, settings, node)  # until that has gone, neither can its instance
    if drain.by is DrainedBy.SCHEDULER and not was_overwritten(snapshot, node):
        return Fault(str(drain.cause), settings.drains.policy_for(drain), drain.text)
    if node.misregistered and drain.by is DrainedBy.OTHER:  # its reasons for this are too many to know
        return Fault(Cause.INVALID_REGISTRATION.value, "report", drain.text)
    if drain.by is DrainedBy.OTHER and (policy := settings.drains.adopted(drain)):
        return Fault(ADOPTED, policy, drain.text)
    return None


def _awaits_its_turn(snapshot: Snapshot, node: Node) -> bool:
    turn = Topic.ROLL_TURN.read_if_whole(snapshot.memo(Topic.ROLL_TURN, node.name))
    return turn is not None and turn.step in (RollStep.DRAINING, RollStep.REPLACING)


def _of_open(snapshot: Snapshot, settings: Settings, node: Node, streak: Streak | None) -> list[Fault | None]:
    health, faults = health_of(node), [_of_stuck_job(snapshot, settings, node)] if node.completing else []
    if health and health.in_service and health.faults and not _was_drained_on_this_report(snapshot, node):
        faults.insert(0, UNHEALTHY)
    if health and health.failed_mounts:
        faults.append(Fault(MOUNT, "return", "a required mount has failed"))
    can_be_asked = node.report is not None and settings.drains.check and settings.repairs.black_holes == "act"
    if streak and (streak.witnesses or streak.failed_launches or can_be_asked):
        faults.append(Fault(BLACK_HOLE, "return", "suspected black hole", streak))
    return faults


def _was_drained_on_this_report(snapshot: Snapshot, node: Node) -> bool:
    """Then a person has resumed it, and its agent has yet to say what still holds."""
    fault = Topic.CONFIRMED_FAULT.read_if_whole(snapshot.memo(Topic.CONFIRMED_FAULT, node.name))
    return bool(fault and node.report and node.report.written_at == fault.report_at)


def is_short(node: Node) -> bool:
    """True if it has less than the scheduler expects, or had and has not booted since."""
    drain, booted_at = node.drain, node.booted_at or 0
    if node.misregistered or not (drain and node.drained_because(Cause.INVALID_REGISTRATION)):
        return node.misregistered
    return drain.since is None or booted_at <= drain.since + BOOT_TIME_JITTER


def _of_stuck_job(snapshot: Snapshot, settings: Settings, node: Node) -> Fault | None:
    if not node.reachable or not (stuck := stuck_jobs(snapshot, settings, node)):
        return None
    span = duration(settings.drains.completing_timeout)
    return Fault(COMPLETING, "repair", f"job {stuck[0].id} has been completing for over {span}")


# Jobs that are slow to end. The scheduler does not say how long each has been at it.


def time_completing_jobs(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    if snapshot.scheduler is None:
        return
    memos = dict(snapshot.ledger.memos.get(Topic.COMPLETING, {}))
    for node in snapshot.scheduler.nodes.values():
        if node.completing:
            memo = memos.pop(node.name, None)
            known = Topic.COMPLETING.read(memo) if memo else {}
            since = {_run(job): known.get(_run(job), snapshot.now) for job in _completing(snapshot, node)}
            if since != known:
                yield note(Topic.COMPLETING.memo(node.name, snapshot.now, since))
    if memos:
        yield note(*map(Forget, memos.values()))


def stuck_jobs(snapshot: Snapshot, settings: Settings, node: Node) -> list[Job]:
    since = snapshot.recall(Topic.COMPLETING, node.name) if node.completing else None
    if since is None:
        return []
    limit = snapshot.now - settings.drains.completing_timeout
    return [job for job in _completing(snapshot, node) if since.get(_run(job), snapshot.now) <= limit]


def report_failed_reboots(snapshot: Snapshot, settings: Settings) -> Iterator[Report]:
    """Report somebody's reboot that has timed out, or that waits for ever on a job that cannot end."""
    if snapshot.scheduler is None or settings.repairs.mode("drains") == "off":
        return
    for node in snapshot.scheduler.nodes.values():
        if (
            node.reboot_timed_out
            and node.drained_by_others
            and not (node.in_maintenance or node.misregistered)
        ):
            why = (  # whether it is up cannot be told yet: the scheduler takes it to respond for a while
                "it was not back from somebody's reboot when the scheduler stopped waiting, and so stays "
                f"out. Once it is up, `nodetender return {node.name}` checks and resumes it"
            )
            yield Report("lost-in-reboot", Target.of_node(node.name), why, needs_person=True)
        elif (
            node.rebooted_by_others
            and not node.in_maintenance
            and (stuck := stuck_jobs(snapshot, settings, node))
        ):
            why = (
                f"job {stuck[0].id} has been completing for over "
                f"{duration(settings.drains.completing_timeout)}, and a reboot that somebody asked for waits "
                "on it; `nodetender inspect` on the node shows what is left of the job"
            )
            yield Report("completing", Target.of_node(node.name), why, needs_person=True)


def _completing(snapshot: Snapshot, node: Node) -> list[Job]:
    jobs = snapshot.scheduler.jobs_on(node.name) if snapshot.scheduler else ()
    return [job for job in jobs if job.phase is Phase.COMPLETING]


def _run(job: Job) -> str:
    return f"{job.id}/{job.restarts}"


# When many nodes fail together the cause is elsewhere, and rebooting or draining them mends nothing.


@dataclass(frozen=True, slots=True)
class Outage:
    subject: str
    nodes: Sequence[str]
    symptom: str  # completes "12 nodes ..."

    def report(self) -> Report:
        why = (
            f"{count_and_name(self.nodes)} {self.symptom}. That is more than [drains] "
            "max_failing or max_failing_share allows, so none of them is drained, rebooted or replaced"
        )
        return Report("outage", Target(TargetKind.CLUSTER, self.subject), why, needs_person=True)


def count_and_name(nodes: Sequence[str]) -> str:
    """As in "3 nodes (n[1-3])"."""
    return f"{counted(len(nodes), 'node')} ({hostlists.fold(nodes, 80)})"


def find_outages(
    scheduler: SchedulerView, faults: Mapping[str, Fault], limits: DrainSettings
) -> Iterator[Outage]:
    alike: dict[tuple[str, str], list[str]] = defaultdict(list)
    for name, fault in faults.items():
        for kind in _symptoms(scheduler.nodes[name], fault):
            alike[kind].append(name)
    if not alike:
        return
    most = most_failing(scheduler, limits)
    for (subject, symptom), names in alike.items():
        if len(names) > most:
            yield Outage(subject, names, symptom)


def most_failing(scheduler: SchedulerView, limits: DrainSettings) -> float:
    """More nodes than this, failing alike, are an outage."""
    powered = sum(node.power is Power.ON for node in scheduler.nodes.values())
    # Two of five is chance; two of two is the whole cluster.
    return min(limits.max_failing, max(limits.max_failing_share * powered, min(_FEWEST, max(powered, 2)) - 1))


def _symptoms(node: Node, fault: Fault) -> Iterator[tuple[str, str]]:
    if fault.cause == BLACK_HOLE and (fault.streak is None or fault.streak.is_proof):
        yield "black holes", "fail the jobs that they are given"
    if (
        node.power is Power.ON
        and not node.reachable
        and not node.rebooting
        and not node.drained_for(Purpose.FENCED)
    ):
        yield SILENT_NODES.name, "do not respond"
    elif health := health_of(node):
        for path in health.failed_mounts:
            yield path, f"have lost {path}"
        for name in dict.fromkeys(each.name for each in health.faults):
            yield name, f"have the fault {name}"
        if health.verdict is Verdict.DIRTY and not health.failed_mounts:
            yield "dirty nodes", "hold processes that outlived their jobs"
