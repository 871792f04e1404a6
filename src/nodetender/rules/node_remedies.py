"""What is done to a node that stays faulty: which remedy it gets, when, and seeing a reboot through."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from nodetender.model.actions import Actions
from nodetender.model.calls import Drain, MarkDown, Reboot, Retire, SwitchPower
from nodetender.model.decisions import Action, Budget, Decision, LookAgain, QueryPower, note
from nodetender.model.findings import SITE_CHECK, Advice
from nodetender.model.nodes import BOOT_TIME_JITTER, REBOOTABLE, Node, Purpose
from nodetender.model.records import Repair
from nodetender.model.reports import Health, Task, Verdict
from nodetender.model.snapshot import Snapshot
from nodetender.model.state import NODE_REPAIR, NodeRepair
from nodetender.model.state import NodeRepairStep as Step
from nodetender.rules.node_context import (
    NO_VERDICT,
    RECOVERY_SECONDS,
    NodeContext,
    ask,
    set_aside,
)
from nodetender.rules.node_faults import (
    ADOPTED,
    FENCED,
    stuck_jobs,
)
from nodetender.text import counted, duration

MOST_SWITCHINGS = 3  # tries to switch a server off, or on
SWITCH_RETRY_DELAY = 10

_COLD_BOOT_SECONDS = 900
_REBOOT_SLACK = 15  # for the scheduler to send the request
_OVERDUE = "waiting for it to boot"
_RESET, _REBOOT, _POWER_CYCLE = "GPU reset", "reboot", "power cycle"  # as the ledger has them


@dataclass(frozen=True, slots=True)
class Remedy:
    outcome: str  # completes "it will be ..."
    mends: Advice  # the heaviest
    suits: Callable[[NodeContext], bool]
    apply: Callable[[NodeContext, Health, Budget | None], Action]


def _replace(context: NodeContext, health: Health, budget: Budget | None) -> Action:
    call = Retire(context.node, Purpose.RETIRING.reason(_public_account(context, health)))
    charged = context.having(charged_boot_id=_boot_id(context))
    return context.action(Actions.REPLACE, _gist(context, health), call, before=(charged.row,), budget=budget)


def _reset_gpus(context: NodeContext, health: Health, budget: Budget | None) -> Action:
    begun = _trying(context, _RESET).having(verdict=None)
    return ask(begun, health.gist, Task.RESET_GPUS, confirming=False, budget=budget)


def _reboot(context: NodeContext, health: Health, budget: Budget | None) -> Action:
    if claim := _claim(context, health):
        return claim
    begun = _trying(context, _REBOOT).having(down_by_us=True, booted_at=context.node.booted_at)
    before, after = (begun.stepped_to(Step.REBOOT).row,), (begun.stepped_to(Step.REBOOTING).row,)
    return context.action(
        Actions.REBOOT, health.gist, Reboot(context.node), before=before, after=after, budget=budget
    )


def _power_cycle(context: NodeContext, health: Health, budget: Budget | None) -> Action:
    if claim := _claim(context, health):
        return claim
    begun = _trying(context, _POWER_CYCLE).having(down_by_us=True, booted_at=context.node.booted_at)
    before = (begun.stepped_to(Step.SWITCH_OFF).having(switchings=1).row,)
    call = SwitchPower(context.node, on=False)
    return context.action(Actions.SWITCH_OFF, health.gist, call, before=before, budget=budget)


def _claim(context: NodeContext, health: Health) -> Action | None:
    """The reason makes the reboot ours. And 22.05 would wipe one that tells of an earlier reboot."""
    node, reason = context.node, reason_for(context, health)
    if node.drain and node.drain.text == reason:
        return None
    return context.action(Actions.CLAIM, "it is about to be rebooted, and says so", Drain(node, reason))


def _trying(context: NodeContext, remedy: str) -> NodeContext:
    """A process can get stuck anew, but a finding that outlasts a remedy needs a heavier one."""
    tried = [*context.repair.tried, remedy] if _is_for_a_check(context) else ()
    return context.having(charged_boot_id=_boot_id(context), tried=tried)


def _may_reboot(context: NodeContext) -> bool:
    return (
        context.node.name in context.settings.drains.rebootable and _POWER_CYCLE not in context.repair.tried
    )


def _may_cycle(context: NodeContext) -> bool:
    return _may_reboot(context) and context.node.name in context.settings.power_of


def _may_only_reboot(context: NodeContext) -> bool:
    return _may_reboot(context) and _REBOOT not in context.repair.tried


# A node gets the first that suits it and mends enough.
REMEDIES = (
    Remedy("replaced", Advice.PERSON, lambda c: c.node.name in c.settings.pool_of, _replace),
    Remedy("given a GPU reset", Advice.RESET_GPU, lambda c: not c.repair.tried, _reset_gpus),
    Remedy("rebooted", Advice.REBOOT, _may_only_reboot, _reboot),
    Remedy("switched off and on", Advice.POWER_CYCLE, _may_cycle, _power_cycle),
    Remedy("rebooted", Advice.POWER_CYCLE, _may_only_reboot, _reboot),
)


def advice_for(context: NodeContext, health: Health) -> Advice:
    """What the node needs, as far as the key that its repair goes by allows."""
    advice = [Advice.REBOOT if health.verdict is Verdict.DIRTY else Advice.NONE]
    if context.is_for_findings:
        advice += [each.advice for each in health.faults]
        same = health.verdict == context.repair.verdict
        lasting = same and health.faults and context.now - context.repair.found_at > RECOVERY_SECONDS
        unexplained = not context.repair.subjects  # nothing could show that it is mended
        if context.node.name in context.settings.pool_of and (lasting or unexplained):
            advice.append(Advice.PERSON)
    elif _is_for_a_check(context) and any(each.name == SITE_CHECK for each in health.faults):
        advice.append(Advice.REBOOT)
    return max(advice)


def _is_for_a_check(context: NodeContext) -> bool:
    return context.is_for_findings or (context.repair.cause == ADOPTED and context.fault.policy == "repair")


def escalate(context: NodeContext) -> Iterator[Decision]:
    node, health, settled = context.node, context.answer, context.settling_seconds <= 0
    assert health
    advice, charged = advice_for(context, health), context.repair.charged_boot_id == _boot_id(context)
    remedies = REMEDIES if context.fault.policy == "repair" else ()
    remedy = next((each for each in remedies if each.mends >= advice and each.suits(context)), None)
    state, gist = "dirty" if health.verdict is Verdict.DIRTY else "faulty", _gist(context, health)
    others = _other_jobs(context, health)
    may_wait = others and context.is_for_findings  # set aside, it would not be evacuated
    if node.drain is None:
        yield _drain_for_stuck_job(context, health)
    elif settled and not charged and context.budget_is_spent and not may_wait:
        yield set_aside_for_budget(context, health)
    elif remedy is None and (advice is Advice.PERSON or context.repair.tried):
        yield _leave_to_a_person(context, health, may_wait=bool(may_wait))
    elif remedy is None:
        why = f"{gist}. It returns once that is gone"
        if remedies:
            why += ", and is not rebooted because it is not in [drains] reboot_nodes"
        yield context.report(state, why, needs_person=settled)
    elif others:
        why = f"It will be {remedy.outcome} when it is idle; it still has {counted(others, 'job')}"
        yield context.report(state, f"{gist}. {why}")
    elif not settled:
        yield context.report(state, f"{gist}. It will be {remedy.outcome} unless that goes")
    elif not context.confirmed:
        yield ask(context, f"it is inspected once more before it is {remedy.outcome}")
    elif node.busy:
        why = "the scheduler would wait for ever for a job that cannot be killed"
        call, before = MarkDown(node, reason_for(context, health)), (context.having(down_by_us=True).row,)
        yield context.action(Actions.DOWN_UNKILLABLE, why, call, before=before)
    else:
        yield remedy.apply(context, health, None if charged else context.budget)


def _leave_to_a_person(context: NodeContext, health: Health, *, may_wait: bool) -> Decision:
    tried, settled = " and a ".join(context.repair.tried), context.settling_seconds <= 0
    why = _public_account(context, health) + (f", even after a {tried}" if tried else "")
    # A cloud node's name would stay aside, though its provisioner is about to take the machine away.
    if settled and not may_wait and not context.node.elastic:
        return set_aside(context, why)
    return context.report("faulty", f"{why}. No remedy of nodetender's can mend that", needs_person=settled)


def _drain_for_stuck_job(context: NodeContext, health: Health) -> Decision:
    """Until the job has been sent SIGKILL, it may be writing its checkpoint."""
    settled = context.settling_seconds <= 0
    if not settled or not health.unkillable:
        return context.report("completing", health.gist, needs_person=settled)
    if not context.confirmed:
        return ask(context, "it is inspected once more before it is drained")
    return context.action(Actions.DRAIN, health.gist, Drain(context.node, reason_for(context, health)))


def _other_jobs(context: NodeContext, health: Health) -> int:
    """How many must end first. One that is stuck behind an unkillable process never will."""
    scheduler, node = context.snapshot.scheduler, context.node
    assert scheduler
    hopeless = stuck_jobs(context.snapshot, context.settings, node) if health.unkillable else []
    others = len(scheduler.jobs_on(node.name)) - len(hopeless)
    return others or int(node.busy and not hopeless)


def _boot_id(context: NodeContext) -> str:
    assert context.node.current_report
    return context.node.current_report.boot


def _gist(context: NodeContext, health: Health) -> str:
    return "no check shows why" if health.verdict is Verdict.CLEAN else health.gist


def _purpose(context: NodeContext) -> Purpose:
    drain = context.node.drain
    return drain.purpose if drain and drain.purpose and drain.purpose in REBOOTABLE else Purpose.REPAIRING


def reason_for(context: NodeContext, health: Health) -> str:
    return _purpose(context).reason(_public_account(context, health))


def _public_account(context: NodeContext, health: Health) -> str:
    """For a node's reason, which every user sees and other tools parse. So it quotes no command line."""
    if health.faults and (context.is_for_findings or health.verdict is not Verdict.DIRTY):
        return str(max(health.faults, key=lambda each: each.advice))
    if health.verdict is not Verdict.DIRTY:
        return context.repair.cause
    scheduler = context.snapshot.scheduler
    if not health.culprits or scheduler is None or scheduler.private_jobs:
        return "a job's processes outlived it"
    worst = health.culprits[0]
    return f"pid {worst.pid} of {worst.user} outlived {f'job {worst.job}' if worst.job else 'its job'}"


def set_aside_for_budget(context: NodeContext, health: Health) -> Action:
    repairs = counted(context.budget.limit, "repair")
    return set_aside(context, f"it has had its {repairs} in a day; now {_public_account(context, health)}")


# REBOOTING


def follow_reboot(context: NodeContext) -> Iterator[Decision]:
    node, snapshot, unsent = context.node, context.snapshot, context.step == Step.REBOOT
    assert snapshot.scheduler
    limit = context.settings.drains.reboot_timeout or snapshot.scheduler.boot_timeout
    overdue = context.seconds_in_step > limit + _REBOOT_SLACK
    if _has_rebooted(context) or not node.drained_for(*REBOOTABLE):
        yield note(context.having(**NO_VERDICT).stepped_to(Step.WATCH).row)
        yield LookAgain(0)
    elif unsent and node.rebooting:
        yield note(replace(context, step=Step.REBOOTING).row)
    elif overdue and not unsent and node.name in context.settings.power_of:
        yield note(context.stepped_to(Step.SWITCH_OFF).row)
        yield LookAgain(0)
    elif overdue:
        late = f"it did not come back within {duration(limit)} of its reboot"
        yield set_aside(context, "the scheduler refused to reboot it" if unsent else late)
    elif unsent:
        after = (context.stepped_to(Step.REBOOTING).row,)
        yield context.action(Actions.REBOOT, "the first request did not take", Reboot(node), after=after)
    elif again := _drain_again(context):
        yield again
    else:
        yield context.report("rebooting", "it is rebooting, and will be inspected before it returns")


def _drain_again(context: NodeContext) -> Action | None:
    """When its own wait for a reboot ends, 22.05 drops the drain. ReturnToService=2 would resume the node."""
    node, reason = context.node, _purpose(context).reason(_OVERDUE)
    if (
        node.down
        and not node.rebooting
        and node.drained_for(*REBOOTABLE)
        and node.drain
        and node.drain.text != reason
    ):
        return context.action(Actions.DRAIN, "it must be inspected before it returns", Drain(node, reason))
    return None


def _has_rebooted(context: NodeContext) -> bool:
    node, repair = context.node, context.repair
    if node.rebooting or not node.reachable:
        return False
    if node.report and node.report.boot != repair.charged_boot_id:
        return True
    return bool(node.booted_at and repair.booted_at and node.booted_at > repair.booted_at + BOOT_TIME_JITTER)


# POWER_CYCLE


def fenced_row(snapshot: Snapshot, node: Node) -> Repair:
    """The row of a server that is off and is being marked down."""
    repair = NodeRepair(FENCED, down_by_us=True, booted_at=node.booted_at)
    return NODE_REPAIR.row(node.name, Step.SWITCH_ON, snapshot.now, snapshot.now, repair)


def follow_power_cycle(context: NodeContext) -> Iterator[Decision]:
    node, step = context.node, context.step
    ours = node.drained_for(*REBOOTABLE, Purpose.FENCED) and node.name in context.settings.power_of
    if not ours or _has_booted(context):
        yield note(context.having(**NO_VERDICT).stepped_to(Step.WATCH).row)
        yield LookAgain(0)
    elif again := _drain_again(context):
        yield again
    elif step == Step.SWITCH_OFF:
        yield from _switch_off(context)
    elif step == Step.SWITCH_ON:
        yield _switch_on(context)
    elif context.seconds_in_step > (limit := context.settings.drains.reboot_timeout or _COLD_BOOT_SECONDS):
        yield set_aside(context, f"it did not come back within {duration(limit)} of being switched on")
    else:
        yield context.report("rebooting", "it is booting, and will be inspected before it returns")


def _switch_off(context: NodeContext) -> Iterator[Decision]:
    power = context.snapshot.power.get(context.node.name)
    why = "it needs a power cycle" if _POWER_CYCLE in context.repair.tried else "its reboot hangs"
    yield QueryPower(context.node.name)
    if power is None or context.target in context.snapshot.in_flight:
        yield context.report("rebooting", f"{why}, so it is being switched off and on")
    elif power.value is False:
        yield note(context.stepped_to(Step.SWITCH_ON).row)
        yield LookAgain(0)
    elif context.repair.switchings >= MOST_SWITCHINGS:
        yield set_aside(context, f"{why}, and it could not be switched off")
    else:
        tried = context.having(switchings=context.repair.switchings + 1)
        call = SwitchPower(context.node, on=False)
        yield context.action(
            Actions.SWITCH_OFF, why, call, before=(tried.row,), retry_delay=SWITCH_RETRY_DELAY
        )


def _switch_on(context: NodeContext) -> Decision:
    node, charged_in = context.node, context.repair.charged_boot_id
    if context.target in context.snapshot.in_flight:
        return LookAgain(1)
    if charged_in is None and context.budget_is_spent:
        return set_aside(
            context, f"it has had its {counted(context.budget.limit, 'repair')} in a day, and is left off"
        )
    if context.repair.switchings >= MOST_SWITCHINGS:
        return set_aside(context, "it is off, and could not be switched on")
    boot = charged_in or (node.report.boot if node.report else "unknown")
    tried = context.having(switchings=context.repair.switchings + 1, charged_boot_id=boot)
    return context.action(
        Actions.SWITCH_ON,
        "it is off, and will be inspected once it has booted",
        SwitchPower(node, on=True),
        before=(tried.row,),
        after=(tried.stepped_to(Step.BOOTING).row,),
        budget=None if charged_in else context.budget,
        retry_delay=SWITCH_RETRY_DELAY,
    )


def _has_booted(context: NodeContext) -> bool:
    """By slurmd's word. The scheduler may never have noticed that the node was unreachable."""
    node, before = context.node, context.repair.booted_at
    return node.reachable and not node.rebooting and (node.booted_at or 0) > (before or 0) + BOOT_TIME_JITTER
