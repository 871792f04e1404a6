"""Node repair: from a fault, such as "Kill task failed", until the node is back in service.

    MOUNT_FAILING ─┐
    UNHEALTHY ─────┼▶ drain ┐       ┌─▶ RECOVERING ─▶ clean for `settle` ─▶ burn-in ─▶ resume
    SUSPECT ───────┘        ▼       │       ▲
    any other fault ─▶ INSPECTING ──┤       │ the verdict changes
                            ▲       │       ▼
                            │       └─▶ FAULTY ─▶ evacuate, if fatal ─▶ idle ─▶ a remedy ─┬─▶ replace
                            ├────────────────── the GPUs are reset ◀──────────────────────┤
                            ├────────────────── it is back ◀─ REBOOTING ◀─────────────────┤
                            │                                     │ it hangs              │
                            │                                     ▼                       │
                            └────────────────── it is back ◀─ POWER_CYCLE ◀─ or fenced ◀──┘

HANDS_OFF, IN_OUTAGE and BLOCKED suspend a repair for as long as they hold. A node that has used up its
repairs for the day, outlasts its remedies, or does not come back from its reboot, is set aside for a person.

The state is not stored. `state_of` derives it in every pass from the node and its ledger row, so a crash
loses nothing. Every step that changes the node rests on two answers from its agent: a verdict that has held
for `settle`, and then the same verdict again. A report that answers no question may be from a dead agent.
"""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import asdict, replace
from enum import Enum, auto

from nodetender.model.actions import Actions
from nodetender.model.calls import Ask, Drain, Resume
from nodetender.model.decisions import Action, Decision, LookAgain, QueryScript, Report, Target, note
from nodetender.model.findings import BURN_IN, Advice, is_hardware
from nodetender.model.nodes import REBOOTABLE, Cause, DrainedBy, Power, Purpose
from nodetender.model.records import Event, Forget
from nodetender.model.reports import MOUNT_PERIOD, Health, Task, Verdict
from nodetender.model.snapshot import Snapshot
from nodetender.model.state import NODE_REPAIR, Topic
from nodetender.model.state import NodeRepairStep as Step
from nodetender.rules.black_holes import find_streaks
from nodetender.rules.isolation import each
from nodetender.rules.node_context import (
    NO_VERDICT,
    RECOVERY_SECONDS,
    NodeContext,
    ask,
    await_answer,
)
from nodetender.rules.node_faults import (
    BLACK_HOLE,
    FENCED,
    HEALTH,
    MOUNT,
    ROLLING,
    SILENT_NODES,
    UNDER_REPAIR,
    UNHEALTHY,
    fault_of,
    find_outages,
    health_of,
    is_short,
    stuck_jobs,
)
from nodetender.rules.node_remedies import (
    advice_for,
    escalate,
    follow_power_cycle,
    follow_reboot,
    set_aside_for_budget,
)
from nodetender.rules.silence import Silences
from nodetender.rules.unheard_nodes import diagnose
from nodetender.rules.victims import confirmation
from nodetender.settings.tables import Settings
from nodetender.text import duration

NO_BURN_IN = "its agent did not run the burn-in; give the node the same [health] burn_in"

_MOUNT_SLACK = 10
_PASSING_SECONDS = 10  # in which a fault may pass by itself, or show on the other nodes too
_KEEN_INTERVAL = 3
_MOST_SCRIPTS = 48
_COSTLY_STREAK = 20  # jobs of one user, from which a person is asked to judge
_POWER_STEPS = (Step.SWITCH_OFF, Step.SWITCH_ON, Step.BOOTING)
_DOWN_BY_NATURE = (Cause.UNRESPONSIVE, Cause.BOOT_TIMEOUT, Cause.REBOOTED)
_BY_HAND = "resume it when it is mended"


class RepairState(Enum):
    HANDS_OFF = auto()  # it is in maintenance, or somebody else is rebooting or returning it
    REBOOTING = auto()  # by us
    POWER_CYCLE = auto()  # it is being switched off, confirmed to be so, and switched on
    MOUNT_FAILING = auto()  # it is still in service
    UNHEALTHY = auto()  # a check has found a fault, and it is not drained for that
    SUSPECT = auto()  # it is still in service, and its jobs die at once
    IN_OUTAGE = auto()  # so many nodes have its fault that the cause is elsewhere
    BLOCKED = auto()  # nothing that its agent could say would return it
    INSPECTING = auto()  # its agent has yet to answer
    FAULTY = auto()  # what is wrong will not pass by itself, as when processes have outlived their jobs
    RECOVERING = auto()  # nothing is wrong, or only what may pass


_IN_SERVICE = {
    MOUNT: RepairState.MOUNT_FAILING,
    HEALTH: RepairState.UNHEALTHY,
    BLACK_HOLE: RepairState.SUSPECT,
}


def state_of(context: "NodeContext") -> RepairState:
    """The first that holds."""
    node, answer = context.node, context.answer
    if node.in_maintenance or context.snapshot.memo(Topic.RETURNING, node.name):
        return RepairState.HANDS_OFF
    if node.misregistered and node.rebooting:  # Slurm goes on waiting for one that came back short
        return RepairState.BLOCKED
    if node.rebooting and context.step == Step.WATCH:
        return RepairState.HANDS_OFF
    if context.step in _POWER_STEPS:
        return RepairState.POWER_CYCLE
    if context.step != Step.WATCH:
        return RepairState.REBOOTING
    if node.drain is None and context.fault.cause in _IN_SERVICE:
        return _IN_SERVICE[context.fault.cause]
    if context.in_outage:
        return RepairState.IN_OUTAGE
    if _blocker(context):
        return RepairState.BLOCKED
    if answer is None or context.awaits_evacuation:
        return RepairState.INSPECTING
    if _has_turned_out_unhealthy(context, answer):
        return RepairState.UNHEALTHY
    return RepairState.FAULTY if advice_for(context, answer) > Advice.WAIT else RepairState.RECOVERING


def _advance(context: "NodeContext") -> Iterator[Decision]:
    state = state_of(context)
    unseen = (RepairState.HANDS_OFF, RepairState.REBOOTING, RepairState.POWER_CYCLE)
    if state not in (*unseen, *_IN_SERVICE.values()):
        context = yield from _record_first_evidence(context)
    match state:
        case RepairState.HANDS_OFF | RepairState.IN_OUTAGE:
            return
        case RepairState.REBOOTING:
            yield from follow_reboot(context)
        case RepairState.POWER_CYCLE:
            yield from follow_power_cycle(context)
        case RepairState.MOUNT_FAILING:
            yield from _drain_for_mount(context)
        case RepairState.UNHEALTHY:
            yield from _drain_for_health(context)
        case RepairState.SUSPECT:
            yield from _drain_black_hole(context)
        case RepairState.BLOCKED:
            yield from filter(None, [None if _is_diagnosed(context) else _blocker(context)])
        case RepairState.INSPECTING:
            yield from await_answer(context)
        case RepairState.FAULTY:
            yield from escalate((yield from _record_verdict(context)))
        case RepairState.RECOVERING:
            yield from _return_if_fit((yield from _record_verdict(context)))


def repair_nodes(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    if snapshot.scheduler is None:
        return
    nodes, rows = snapshot.scheduler.nodes, snapshot.ledger.repairs_of(NODE_REPAIR)
    streaks = find_streaks(snapshot, settings)
    compared = dict.fromkeys(raw_id for streak in streaks.values() for raw_id in streak.compared)
    yield from map(QueryScript, list(compared)[:_MOST_SCRIPTS])
    faults = {
        n: found for n, node in nodes.items() if (found := fault_of(snapshot, settings, node, streaks.get(n)))
    }
    if settings.repairs.health == "act" and "interval" not in settings.model_fields_set:
        yield LookAgain(_KEEN_INTERVAL)  # an agent cannot wake us, and a fatal fault must not wait
    outages = list(find_outages(snapshot.scheduler, faults, settings.drains))
    silences = Silences(snapshot, settings)
    for outage in outages:
        if outage.subject != SILENT_NODES.name or not any(
            silences.is_in_outage(nodes[n]) for n in outage.nodes
        ):
            yield outage.report()
    struck = {name for outage in outages for name in outage.nodes}
    # Nodes in service are left as they are, and after the outage they get their full time to recover.
    faults = {name: found for name, found in faults.items() if name not in struck or nodes[name].drain}

    def repair(name: str) -> Iterator[Decision]:
        stored = NodeContext.of(snapshot, settings, nodes[name], faults[name], in_outage=name in struck)
        context = _brought_up_to_date(stored)
        if name not in rows or (context.step, context.repair) != (stored.step, stored.repair):
            yield note(context.row)
        yield from _advance(context)

    yield from each(faults, repair, Target.of_node)
    for name, row in rows.items():
        if name not in faults and (name not in nodes or nodes[name].understood):
            yield note(Forget(row))
    for name, node in nodes.items():
        if not node.question or name in faults or not node.understood:
            continue
        if not (node.in_maintenance or node.rebooting or snapshot.memo(Topic.RETURNING, name)):
            why = "the question to its agent needs no answer any more"
            yield Action(Actions.WITHDRAW, Target.of_node(name), why, Ask(node, None))


def _brought_up_to_date(context: NodeContext) -> NodeContext:
    """What the agent has said counts no more once the fault changes or comes back, or in an outage."""
    cause, drain = context.fault.cause, context.node.drain
    if cause not in (context.repair.cause, UNDER_REPAIR):
        context = context.having(cause=cause, **NO_VERDICT)
    if drain and drain.by is DrainedBy.SCHEDULER and drain.since != context.repair.drained_at:
        context = replace(context.having(drained_at=drain.since, **NO_VERDICT), step=Step.WATCH)
    health = health_of(context.node)
    # What a black hole's checks find only later does not explain it.
    if health and (cause == HEALTH or (cause == BLACK_HOLE and context.repair.subjects)):
        context = context.out_for(health.faults)
    return context.having(verdict=None, confirming=False) if context.in_outage else context


def _record_first_evidence(context: NodeContext) -> Generator[Decision, None, NodeContext]:
    """Leftovers count even in a report that answers no question, since they may be gone by the answer."""
    health = health_of(context.node)
    telling = (
        health
        and (health.verdict is Verdict.DIRTY or context.answer)
        and context.fault.cause not in (FENCED, ROLLING)
    )
    if health and telling and context.node.drain and not context.repair.recorded:
        context, fault = context.having(recorded=True), context.fault.text
        facts = {"cause": context.repair.cause, "culprits": [asdict(each) for each in health.culprits]}
        why = f"{fault}: {health.gist}"
        drained = context.target.event(context.now, "drained", why, facts=facts, fault=fault)
        yield note(context.row, drained, *_blame(context, health))
    return context


def _blame(context: NodeContext, health: Health) -> Iterator[Event]:
    """So that the job behind a drain has a story, however long ago the scheduler forgot it."""
    assert context.snapshot.scheduler
    name = context.node.name
    ids = {job.raw_id: job.id for job in context.snapshot.scheduler.jobs_seen_on(name)}
    for raw_id, worst in {one.job: one for one in reversed(health.culprits) if one.job}.items():
        target = Target.of_job(ids.get(raw_id, raw_id), name, context.snapshot.ledger.backing.get(name))
        why = f"pid {worst.pid} of {worst.user} outlived it on {name}: {worst.command}"
        yield target.event(context.now, "left-behind", why, facts={"user": worst.user})


def _record_verdict(context: NodeContext) -> Generator[Decision, None, NodeContext]:
    assert context.answer
    if context.answer.verdict != context.repair.verdict:
        context = context.having(verdict=context.answer.verdict, found_at=context.now, confirming=False)
        yield note(context.row)
    if context.settling_seconds > 0:
        yield LookAgain(context.settling_seconds)
    return context


# MOUNT_FAILING


def _drain_for_mount(context: NodeContext) -> Iterator[Decision]:
    """A node in service that has lost a required mount would fail every job that it is given."""
    node, health = context.node, health_of(context.node)
    assert health
    # Long enough for every other agent to have noticed too, if it is the server that has failed.
    grace = MOUNT_PERIOD + context.settings.drains.mount_timeout + _MOUNT_SLACK
    lasting = context.now - context.started_at >= grace
    if node.dies_if_drained and node.name not in context.settings.pool_of:
        why = f"{health.gist}. It is not drained, because another tool would then terminate it"
        yield context.report("mount", why, needs_person=lasting)
    elif not lasting:
        yield context.report("mount", f"{health.gist}. It will be drained if that lasts")
    elif not context.answer:
        yield from await_answer(context)
    else:
        call = Drain(node, Purpose.MOUNT.reason(f"{', '.join(health.failed_mounts)} has failed"))
        yield context.action(Actions.DRAIN_FOR_MOUNT, health.gist, call)


# UNHEALTHY


def _has_turned_out_unhealthy(context: NodeContext, answer: Health) -> bool:
    """True if it was drained for something else, and has a fault that needs a remedy."""
    serious = answer.is_fatal or any(each.advice > Advice.WAIT for each in answer.faults)
    in_hand = context.is_for_findings or context.fault.cause == ROLLING
    return serious and not in_hand and context.settings.repairs.health == "act"


def _drain_for_health(context: NodeContext) -> Iterator[Decision]:
    node, health = context.node, health_of(context.node)
    assert health
    context, worst = replace(context, fault=UNHEALTHY).out_for(health.faults), health.faults[0]
    may_pass = not health.is_fatal and all(each.advice is Advice.WAIT for each in health.faults)
    wait = context.started_at + _PASSING_SECONDS - context.now if may_pass else 0
    if wait > 0:
        yield context.report("unhealthy", f"{worst}. It will be drained if that lasts")
        yield LookAgain(wait)
    elif may_pass and node.dies_if_drained and node.name not in context.settings.pool_of:
        why = f"{worst}. It is not drained, because another tool would then terminate it"
        yield context.report("unhealthy", why, needs_person=True)
    else:
        yield from _drain_for_fault(context.having(cause=HEALTH, **NO_VERDICT), Purpose.HEALTH, str(worst))


def _drain_for_fault(context: NodeContext, purpose: Purpose, why: str) -> Iterator[Decision]:
    node, key = context.node, context.fault.key
    if context.settings.repairs.mode(key) == "act":
        after = tuple(confirmation(context.snapshot, node, why, context.fault.streak))
        call = Drain(node, purpose.reason(why))
        yield context.action(Actions.DRAIN, why, call, before=(context.row,), after=after)
    else:
        why = f'{why}. It is not drained, since [repairs] {key} is "report", and still takes jobs'
        yield context.report("unhealthy", why, needs_person=True)


# SUSPECT


def _drain_black_hole(context: NodeContext) -> Iterator[Decision]:
    """If a check of its own fails too, that check will show when it is mended."""
    streak, health = context.fault.streak, health_of(context.node)
    assert streak
    faults = health.faults if health and health.in_service else []
    if streak.is_proof or faults:
        why = (
            f"{streak}, and {faults[0]}"
            if faults
            else f"{streak}, while similar jobs run well on other nodes"
        )
        yield from _drain_for_fault(context.out_for(faults), Purpose.BLACK_HOLE, why)
        return
    if streak.witnesses or streak.failed_launches:
        why = f"{streak}. It is not drained until two users' similar jobs run well on other nodes"
        why += ". Look at its slurmd's log" if streak.failed_launches else ". Look at those jobs' output"
        costly = streak.failed_launches or len(streak.deaths) >= _COSTLY_STREAK
        yield context.report("suspect", why, needs_person=bool(costly and streak.witnesses))
    if context.settings.repairs.black_holes != "act":
        return
    if context.settings.drains.check and context.node.report and not context.answer:
        yield from await_answer(context)
    if context.now - context.started_at < RECOVERY_SECONDS:
        yield LookAgain(_KEEN_INTERVAL / 2)


# BLOCKED


def _is_diagnosed(context: NodeContext) -> bool:
    """True if another rule says why the scheduler does not hear the node."""
    snapshot, settings, node = context.snapshot, context.settings, context.node
    return not node.reachable and bool(
        Silences(snapshot, settings).is_reported(node) or diagnose(snapshot, settings, node)
    )


def _blocker(context: NodeContext) -> Action | Report | None:
    node, policy = context.node, context.fault.policy
    if node.elastic and node.power is Power.OFF and node.drained_for(*REBOOTABLE, Purpose.MOUNT):
        return context.action(
            Actions.RETURN_REPAIRED, "the machine that had this fault is gone", Resume(node)
        )
    if node.power is not Power.ON:
        # A cloud node that is in no pool has another tool to look after its power.
        why = "it is not powered up, so it cannot be inspected"
        return context.report("left-out", why, needs_person=node.power is Power.OFF and not node.elastic)
    if is_short(node):
        why = (
            "it has less than the scheduler's configuration promises, which no resume can mend. `slurmd -C` "
            "prints what it has. Mend the node or its line in slurm.conf, restart slurmd, then resume it"
        )
        return context.report("misregistered", why, needs_person=True)
    if not node.reachable:
        why = "it does not respond, and stays out until it does"
        return context.report("unresponsive", why, needs_person=context.snapshot.unreachable(node))
    if policy == "report":
        why = f"nodetender cannot tell whether the cause is gone; {_BY_HAND}, or see [drains.reasons]"
        return context.report("left-out", why, needs_person=True)
    # A node that is drained already keeps its reason when it crashes. Only its being down tells.
    crashed = node.down and not context.repair.down_by_us and not node.drained_because(*_DOWN_BY_NATURE)
    if (crashed or policy == "check") and not context.settings.drains.check:
        why = f"only a check of the site's own can vouch for it; set [drains] check, or {_BY_HAND}"
        return context.report("left-out", why, needs_person=True)
    return None


# RECOVERING


def _return_if_fit(context: NodeContext) -> Iterator[Decision]:
    node, health, report = context.node, context.answer, context.node.current_report
    assert health
    assert report
    settled, charged_in = context.settling_seconds <= 0, context.repair.charged_boot_id
    clean = f"it has been clean for {duration(context.settings.drains.settle)}"
    objection = against_return(health, context.settings, context.repair.subjects)
    needs_burn_in = context.settings.health.burn_in and any(map(is_hardware, context.repair.findings))
    if stuck := stuck_jobs(context.snapshot, context.settings, node):
        why = f"no process of job {stuck[0].id} was found; look at the epilog and slurmd's log"
        why = why if health.verdict is Verdict.CLEAN else health.gist
        yield context.report("completing", why, needs_person=settled)
    elif context.is_for_findings and not context.repair.subjects:
        why = (
            "no check shows what is wrong, so none can vouch for it. "
            f"`nodetender events --node {node.name}` lists its victims; once it is mended, run "
            f"`nodetender return {node.name}`"
        )
        yield context.report("left-out", why, needs_person=True)
    elif objection:
        lasting = context.now - context.repair.found_at > RECOVERY_SECONDS
        misconfigured = (
            health.verdict is Verdict.CLEAN and context.settings.drains.check and not health.checked
        )
        yield context.report(
            "unfit", f"it stays out while {objection}", needs_person=bool(lasting or misconfigured)
        )
    elif node.leaving or (report.notice and report.notice.deadline):
        return  # its machine is about to go
    elif charged_in is None and context.budget_is_spent:
        yield set_aside_for_budget(context, health)
    elif not settled:
        yield context.report("settling", f"it is clean, and returns once {clean}")
    elif needs_burn_in and not (context.confirmed and BURN_IN in health.passed):
        yield _burn_in(context, clean)
    elif not context.confirmed:
        yield ask(context, f"{clean}, and is inspected once more before it returns")
    else:
        yield context.action(
            Actions.RETURN_REPAIRED,
            f"{clean}{checks_passed(health)}",
            Resume(node),
            before=(context.having(charged_boot_id=charged_in or report.boot).row,),
            after=(Forget(context.row),),
            budget=None if charged_in else context.budget,
        )


def against_return(health: Health, settings: Settings, subjects: Sequence[str]) -> str | None:
    """Why this answer does not vouch for a node that is out for faults of these subjects."""
    if health.verdict is not Verdict.CLEAN:
        return health.gist
    if settings.drains.check and not health.checked:
        return "its agent did not run the site's check; give the node the same [drains] check"
    unseen = [each for each in subjects if each != BURN_IN and not health.vouches_for(each)]
    return f"its agent cannot check what it was drained for: {', '.join(unseen)}" if unseen else None


def checks_passed(health: Health) -> str:
    """Continues a sentence that calls the node clean."""
    passed = ["the site's check"] * health.checked + ["its burn-in"] * (BURN_IN in health.passed)
    return f", and passed {' and '.join(passed)}" if passed else ""


def _burn_in(context: NodeContext, clean: str) -> Decision:
    assert context.answer
    assert context.snapshot.scheduler
    if not context.snapshot.scheduler.is_idle(context.node):
        return context.report("settling", f"{clean}, and its burn-in waits for its jobs to end")
    if context.task is Task.BURN_IN and context.repair.confirming and BURN_IN not in context.answer.passed:
        return context.report(
            "unfit", f"{NO_BURN_IN}, then run `nodetender return {context.node.name}`", needs_person=True
        )
    return ask(context, f"{clean}, and must pass its burn-in before it returns", Task.BURN_IN)


# Set aside: out of service until a person resumes it


def report_set_aside(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    repairs = settings.repairs
    others_act = "act" in (repairs.health, repairs.black_holes, repairs.lemons) or snapshot.memo(Topic.ROLL)
    if snapshot.scheduler is None or (repairs.drains == "off" and not others_act):
        return
    for node in snapshot.scheduler.nodes.values():
        if node.drain and node.drain.purpose is Purpose.SET_ASIDE:
            health, target = health_of(node), Target.of_node(node.name)
            telling = health and health.verdict is not Verdict.UNKNOWN and health.gist not in node.drain.text
            evidence = f". Its agent finds: {health.gist}" if health and telling else ""
            why = (
                f"{node.drain.unsigned}{evidence}. It stays out until you run `nodetender return {node.name}`"
            )
            yield Report("quarantined", target, why, needs_person=True)
            # When its wait for a reboot ends, 22.05 adds to the reason and drops the drain.
            ours, added, _ = node.drain.text.partition(" : ")
            if added and node.down:
                why = "the scheduler has marked it down, and might return it by itself"
                yield Action(Actions.KEEP_SET_ASIDE, target, why, Drain(node, ours))
