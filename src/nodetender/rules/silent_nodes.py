"""A node that has gone silent is fenced, and only then are its jobs restarted.

    a pool node:  silent for `after` ─▶ terminate ─▶ `lost_nodes`, once the provider confirms the end
    a server:     silent for `after` ─▶ switch off ─┐
                  silent, and found to be off ──────┴─▶ its status is off ─▶ mark down ─▶ `node_repair`

Whatever cannot be fenced is reported, and left to the scheduler's time-out.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from nodetender.model.actions import Actions
from nodetender.model.calls import MarkDown, PowerUp, SwitchPower, Terminate
from nodetender.model.decisions import Action, Decision, LookAgain, QueryPower, Report, Target, note
from nodetender.model.heartbeats import NOTICE_SECONDS, ProbeAnswer, QueryResult
from nodetender.model.nodes import REBOOTABLE, Cause, DrainedBy, Node, Power, Purpose
from nodetender.model.records import Forget, InstanceRecord, Memo
from nodetender.model.snapshot import Snapshot
from nodetender.model.state import Topic
from nodetender.rules.drain_reasons import was_overwritten
from nodetender.rules.interruptions import interrupt_jobs
from nodetender.rules.isolation import each
from nodetender.rules.node_faults import SILENT_NODES, count_and_name, repair_budget
from nodetender.rules.node_remedies import MOST_SWITCHINGS, SWITCH_RETRY_DELAY, fenced_row
from nodetender.rules.silence import LOST_POWER, Doubt, Silence, Silences, is_excused
from nodetender.rules.supply import nodes_of, supply_of
from nodetender.rules.terminations import terminate
from nodetender.settings.tables import Settings
from nodetender.text import DAY, duration, local_time

_FENCING_SECONDS = 30  # a fence agent gives a power change 20 s
_SPARE_SECONDS = 15  # to power one up
_LATE_SECONDS = 1800  # after that, a person may have their hands in a server that is down

_RETURNED_BY_US = (Cause.UNRESPONSIVE, Cause.KILL_FAILED)


def fence_silent_nodes(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    if snapshot.scheduler is None or snapshot.heartbeats is None:
        return
    silences, memos = Silences(snapshot, settings), snapshot.ledger.memos.get(Topic.SILENT, {})
    found = []
    for name in sorted({*snapshot.heartbeats.unheard, *memos}):
        node = snapshot.node(name)
        silence = node and settings.repairs.silent_nodes != "off" and silences.of(node)
        if silence and silences.is_believed(silence.node, silence.contact):
            found.append(silence)
        elif name in memos and (node or name not in snapshot.scheduler.nodes):
            yield note(Forget(memos[name]))

    struck: dict[Doubt, list[Silence]] = {Doubt.OUTAGE: [], Doubt.NO_WITNESS: []}

    def follow(silence: Silence) -> Iterator[Decision]:
        name, record = silence.node.name, snapshot.ledger.backing.get(silence.node.name)
        if memos.get(name) != silence.memo:
            yield note(silence.memo)
            yield from [LookAgain(0, record.provider)] if record else ()  # which may know why
        if record and not record.alive:
            return
        case = _SilentNodeCase(snapshot, settings, silences, silence, record)
        if not is_excused(snapshot, silence.node) and silences.is_outage(silence):
            struck[Doubt.OUTAGE].append(silence)
            return
        decisions = list(_decide(case))
        if case.doubt is Doubt.NO_WITNESS and not silences.is_switched_off(silence.node):
            struck[Doubt.NO_WITNESS].append(silence)
            decisions = [each for each in decisions if not isinstance(each, Report)]
        if (contact := silence.contact) and contact.counted < min(contact.lasted, NOTICE_SECONDS):
            # It has just booted or been resumed, and most likely answers the next probe.
            decisions = [
                d for d in decisions if not isinstance(d, Report) or d.needs_person or d.name != "silent"
            ]
        yield from decisions

    yield from each(found, follow, lambda silence: Target.of_node(silence.node.name))
    if any(struck.values()):
        yield _outage(snapshot, settings, struck[Doubt.OUTAGE], struck[Doubt.NO_WITNESS])


def _outage(
    snapshot: Snapshot, settings: Settings, many: Sequence[Silence], lone: Sequence[Silence]
) -> Report:
    names = [each.node.name for each in (*many, *lone)]
    since = min(each.since for each in (*many, *lone))
    cause = (
        "That is more than [drains] max_failing or max_failing_share allows, so none is fenced. Look at the "
        "network, the power, and the head node's own link"
        if many
        else "No other host answers either, so the fault may be the head node's, and nothing is fenced. Look "
        "at its network; [silent] witnesses names more hosts to ask"
    )
    why = f"{count_and_name(names)} went silent from {local_time(since)}. {cause}"
    overdue = snapshot.now - since >= settings.silent.after
    lasting = overdue and bool(many or not all(_awaits_witness(snapshot, settings, each) for each in lone))
    return Report("outage", SILENT_NODES, why, needs_person=lasting, covers=frozenset(names))


def _awaits_witness(snapshot: Snapshot, settings: Settings, silence: Silence) -> bool:
    """True while a spare that is powered up for this node may still settle the matter."""
    assert snapshot.scheduler
    record = snapshot.ledger.backing.get(silence.node.name)
    if record is None:
        return False
    if spare := snapshot.memo(Topic.REPLACED, record.id):
        return snapshot.now - spare.at < snapshot.scheduler.boot_timeout
    return snapshot.now - silence.since < settings.silent.after + _SPARE_SECONDS


@dataclass(frozen=True, slots=True)
class _SilentNodeCase:
    snapshot: Snapshot
    settings: Settings
    silences: Silences
    silence: Silence
    record: InstanceRecord | None

    @property
    def node(self) -> Node:
        return self.silence.node

    @property
    def target(self) -> Target:
        return Target.of_node(self.node.name, self.record, self.settings.pool_of.get(self.node.name))

    @property
    def doubt(self) -> Doubt | None:
        return self.silences.against_fencing(self.node)

    @property
    def overdue(self) -> bool:
        return self.snapshot.now - self.silence.since >= self.settings.silent.after

    @property
    def has_no_route(self) -> bool:
        return self.silence.contact is not None and self.silence.contact.answer is ProbeAnswer.NO_ROUTE

    @property
    def why(self) -> str:
        return f"it was silent for {duration(self.settings.silent.after)}"

    def report(self, name: str, rest: str, *, needs_person: bool) -> Report:
        heard_at = self.silence.known.heard_at
        last = f", and was last heard at {local_time(heard_at)}" if heard_at else ""
        what = (
            "the head node cannot resolve its name or has no route to it"
            if self.has_no_route
            else "its host does not answer"
        )
        return Report(name, self.target, f"{what}{last}. {rest}", needs_person)

    def left_to_a_person(self, why: str, name: str = "unfenced") -> Report:
        down = f"`scontrol update nodename={self.node.name} state=down reason=off`"
        advice = (
            f"Its jobs wait for the scheduler's time-out. To restart them now, switch it off and run {down}"
            if self.node.busy
            else "It stays out of use until it answers"
        )
        lasting = self.overdue or name == "fence-failed" or self.snapshot.unreachable(self.node)
        return self.report(name, f"{why}. {advice}", needs_person=lasting)

    def waiting(self, outcome: str) -> Report:
        """While there is nothing to do but wait, or the guard has the last word."""
        if self.settings.repairs.silent_nodes != "act":
            return self.left_to_a_person('It is not fenced, because [repairs] silent_nodes is "report"')
        if self.snapshot.memo(Topic.PAUSED):
            return self.left_to_a_person("It is not fenced while nodetender is paused")
        late = self.snapshot.now - self.silence.since > 2 * self.settings.silent.after + _FENCING_SECONDS
        after = duration(self.settings.silent.after)
        return self.report("silent", f"It will be {outcome} once that has lasted {after}", needs_person=late)


def _decide(case: _SilentNodeCase) -> Iterator[Decision]:
    node = case.node
    if case.doubt is Doubt.EXCUSED:
        yield from _spare(case)
    elif case.has_no_route:
        yield case.left_to_a_person("That says nothing about the node, so it is not fenced")
    elif case.record:
        yield from _fence_instance(case, case.record)
    elif node.name in case.settings.power_of:
        yield from _fence_server(case)
    elif node.elastic:
        yield case.report("unfenced", "It is left to whatever launched it", needs_person=node.down)
    else:
        yield case.left_to_a_person("It cannot be fenced, since no [power] table names it")
    if case.doubt is Doubt.UNCOVERED:
        yield LookAgain(2)


def _spare(case: _SilentNodeCase) -> Iterator[Decision]:
    """A node that a person has drained is never fenced, but its jobs need not wait if it is off."""
    node = case.node
    theirs = node.drained_by_others or node.drained_for(Purpose.BY_HAND, Purpose.SET_ASIDE)
    in_other_hands = node.rebooting or node.in_maintenance or case.snapshot.memo(Topic.IGNORED, node.name)
    if not node.busy or not theirs or in_other_hands:
        return
    if node.name in case.settings.power_of:
        yield QueryPower(node.name)
    if case.silences.is_switched_off(node):
        yield _mark_down(case)
    yield case.left_to_a_person("It is not fenced, since it is drained for a person")


# Pool nodes


def _fence_instance(case: _SilentNodeCase, record: InstanceRecord) -> Iterator[Decision]:
    snapshot, pool = case.snapshot, case.settings.pools.get(record.pool or "")
    fenced = snapshot.memo(Topic.FENCED, record.id)
    if pool is None or pool.keep_stopped:
        why = "its pool has keep_stopped" if pool else "it is in no pool any more"
        yield case.left_to_a_person(f"Its instance {record.id} is not terminated, since {why}")
        return
    if fenced and record.terminate_at is not None:
        if snapshot.now - fenced.at > _FENCING_SECONDS:
            yield case.left_to_a_person(
                f"Its provider has not confirmed the end of {record.id}", "fence-failed"
            )
    else:
        yield case.waiting("replaced")
    if case.doubt is None:
        yield from _terminate(snapshot, case.settings, record, case.why)
    elif case.doubt is Doubt.NO_WITNESS and not case.node.down:
        yield from _power_up_a_spare(case, record)


def _terminate(
    snapshot: Snapshot, settings: Settings, record: InstanceRecord, why: str
) -> Iterator[Decision]:
    assert record.node
    memo = snapshot.memo(Topic.FENCED, record.id) or Memo(
        Topic.FENCED, record.id, snapshot.now, snapshot.now + DAY
    )
    budget = repair_budget(settings, record.node) if record.terminate_at is None else None
    for decision in terminate(snapshot, record, why, Actions.TERMINATE_SILENT):
        if isinstance(decision, Action) and isinstance(decision.call, Terminate):
            call = replace(decision.call, fence=True)
            decision = replace(decision, call=call, before=(*decision.before, memo), budget=budget)
        yield decision


def _power_up_a_spare(case: _SilentNodeCase, record: InstanceRecord) -> Iterator[Action]:
    """Its answer will show that the head node's network works, and the silent node's jobs need it anyway."""
    snapshot, pool = case.snapshot, record.pool
    assert pool
    nodes, supply = list(nodes_of(snapshot, case.settings, pool)), supply_of(snapshot, case.settings, pool)
    booting = any(node.power is Power.POWERING_UP for node in nodes)
    if booting or supply.obstacle or supply.room <= 0 or snapshot.memo(Topic.REPLACED, record.id):
        return
    for node in nodes:
        if node.power is Power.OFF and not (
            node.drain or node.in_maintenance or node.name in snapshot.ledger.backing
        ):
            why = (
                f"{case.node.name} is silent, and only another node's answer can show that the network works"
            )
            memo = Memo(Topic.REPLACED, record.id, snapshot.now, snapshot.now + DAY, node.name)
            target = Target.of_node(node.name, pool=pool)
            yield Action(Actions.POWER_UP_WITNESS, target, why, PowerUp(node), after=(memo,))
            return


def replace_unheard_instances(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    """Terminate the instance of a pool node that the scheduler has given up on and may never power down.

    It holds no job any more, so this needs no witness, and is done even if its host answers.
    """
    scheduler, heartbeats = snapshot.scheduler, snapshot.heartbeats
    if scheduler is None or heartbeats is None:
        return
    backed = ((snapshot.node(name), record) for name, record in snapshot.ledger.backing.items())
    unheard = [
        (node, r) for node, r in backed if node and not node.reachable and node.power is Power.ON and r.alive
    ]
    silences = Silences(snapshot, settings)
    if not unheard or sum(not is_excused(snapshot, node) for node, _ in unheard) > silences.most:
        return
    for node, record in unheard:
        pool, contact = settings.pools.get(record.pool or ""), heartbeats.contacts.get(node.name)
        if pool is None or pool.keep_stopped or contact is None or silences.is_in_outage(node):
            continue
        given_up = node.down and snapshot.unreachable(node) and scheduler.is_idle(node) and not node.leaving
        # Only a silence is counted, and not that of a node under repair.
        waited = contact.lasted if contact.answer.heard or is_excused(snapshot, node) else contact.counted
        if given_up and waited >= settings.silent.after and _is_ours_to_mend(snapshot, node):
            yield from _terminate(snapshot, settings, record, "the scheduler gave up on its node")


def _is_ours_to_mend(snapshot: Snapshot, node: Node) -> bool:
    """False if its reason is a person's, or one for which the site may want to see it first."""
    drain = node.drain
    if drain is None or node.drained_for(*REBOOTABLE, Purpose.MOUNT):
        return True
    return (
        drain.by is DrainedBy.SCHEDULER
        and drain.cause in _RETURNED_BY_US
        and not was_overwritten(snapshot, node)
    )


# Servers


def _fence_server(case: _SilentNodeCase) -> Iterator[Decision]:
    snapshot, node, known = case.snapshot, case.node, case.silence.known
    last_alive = known.heard_at or (node.drain and node.drain.since) or 0
    if node.down and snapshot.now - last_alive > case.settings.silent.after + _LATE_SECONDS:
        yield case.left_to_a_person("It has been down for so long that its power is left as it is")
        return
    yield QueryPower(node.name)
    power, switching = snapshot.power.get(node.name), case.target in snapshot.in_flight
    if case.silences.is_switched_off(node):
        if known.heard_at is None and node.down and not known.fencings:
            yield case.left_to_a_person("It was off before nodetender ever heard it, and is left off")
        else:
            yield case.waiting("marked down")
            yield _mark_down(case)
        return
    slow = known.fenced_at is not None and snapshot.now - known.fenced_at > _FENCING_SECONDS
    failed = known.fencings and power is not None and power.value is not False and not switching
    if (failed or slow or known.fencings > 1) and not (power and power.value is False):
        yield case.left_to_a_person(
            f"It could not be fenced: its power control {_said(power)}", "fence-failed"
        )
    else:
        yield case.waiting("switched off")
    if case.doubt is None and (not known.fencings or failed) and known.fencings < MOST_SWITCHINGS:
        tried = replace(known, fencings=known.fencings + 1, fenced_at=known.fenced_at or snapshot.now)
        before = (replace(case.silence, known=tried).memo,)
        call = SwitchPower(node, on=False)
        yield Action(Actions.FENCE, case.target, case.why, call, before, retry_delay=SWITCH_RETRY_DELAY)


def _said(power: QueryResult[bool] | None) -> str:
    if power is None:
        return "gives no answer"
    return "says that it is on" if power.value else f"failed: {power.error}"


def _mark_down(case: _SilentNodeCase) -> Action:
    """It is switched on again unless it was drained for something that an inspection would not find."""
    snapshot, node, fenced = case.snapshot, case.node, case.silence.known.fencings > 0
    why = f"{case.why}, and has been switched off" if fenced else LOST_POWER
    jobs = interrupt_jobs(snapshot, node.name, None)
    if node.drain and not _is_ours_to_mend(snapshot, node):
        call, rows = MarkDown(node, node.drain.text, drain=True), jobs
    else:
        call, rows = (
            MarkDown(node, Purpose.FENCED.reason(why), drain=True),
            (*jobs, fenced_row(snapshot, node)),
        )
    return Action(Actions.DOWN_FENCED, case.target, why, call, rows, continues=fenced)
