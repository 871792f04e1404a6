"""Changing nodes: their notes, their queues, and whether they have a host at all."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

from nodetender.batches import batches
from nodetender.model import node_calls as calls
from nodetender.model.node_calls import NodeCall
from nodetender.model.nodes import Closer, Node, Power, Purpose
from nodetender.model.ports import OVERTAKEN, SchedulerError
from nodetender.schedulers.gridengine.enrolment import add_hosts, remove_hosts
from nodetender.schedulers.gridengine.hosts import HostNames
from nodetender.schedulers.gridengine.job_calls import clear_hosts
from nodetender.schedulers.gridengine.nodes import BY_HAND, Roll
from nodetender.schedulers.gridengine.notes import BLANK, REPORT, STATE, Note, write_notes
from nodetender.schedulers.gridengine.tools import GridTools

_CLOSING = (calls.Close, calls.Park, calls.Retire, calls.MarkDown, calls.PowerDown)
_REPEATED = "already in the specified state|changed state"

Step = Callable[[Sequence[NodeCall]], Mapping[str, str]]  # gives the errors, by node


class NodeChanges:
    """One batch of calls. `roll` is a last look: Grid Engine has no compare-and-set."""

    def __init__(self, tools: GridTools, names: HostNames, roll: Roll) -> None:
        self._tools, self._names, self._roll = tools, names, roll
        self._notes = dict(roll.notes)
        self._errors: dict[NodeCall, str] = {}

    def make(self, wanted: Sequence[NodeCall]) -> Mapping[NodeCall, str]:
        """The error of each call that failed."""
        self._nodes = self._roll.nodes([call.node.name for call in wanted])
        self._errors = {call: error for call in wanted if (error := self._objection(call))}
        # A queue is noted before it is disabled, and enabled before that is forgotten. Otherwise a crash
        # would leave one of ours looking like a person's.
        steps: tuple[tuple[Step, tuple[type[NodeCall], ...]], ...] = (
            (self._close, _CLOSING),
            (self._clear, (calls.MarkDown,)),
            (self._remove, (calls.PowerDown, calls.GiveAddress)),
            (self._add, (calls.GiveAddress,)),
            (self._enable, (calls.Reopen,)),
            (self._note, (NodeCall,)),
        )
        for step, kinds in steps:
            sound = [call for call in wanted if isinstance(call, kinds) and call not in self._errors]
            try:
                errors = step(sound) if sound else {}
            except SchedulerError as error:
                errors = {call.node.name: str(error) for call in sound}
            self._errors |= {call: errors[call.node.name] for call in sound if call.node.name in errors}
        return self._errors

    def _objection(self, call: NodeCall) -> str | None:
        name, node = call.node.name, self._nodes.get(call.node.name)
        if isinstance(call, calls.Reboot):
            return "Grid Engine cannot reboot a host"
        if isinstance(call, calls.PostReport):
            return None if name in self._roll.hosts else f"Grid Engine has no host {name}"
        if node is None or _state_of(call.node) != _state_of(node):
            return OVERTAKEN
        if isinstance(call, calls.PowerUp | calls.PowerDown) and name not in self._roll.site.groups:
            return f"{name} is in no pool"
        return None

    def _close(self, closing: Sequence[NodeCall]) -> Mapping[str, str]:
        notes, queues = {}, []
        for call in closing:
            name = call.node.name
            note, host = self._roll.note(name), self._roll.hosts.get(name)
            reason = getattr(call, "reason", None) or (call.node.closure.text if call.node.closure else "")
            enabled = host.enabled if host else ()
            stays_down = call.node.down and not isinstance(call, calls.Park)
            notes[STATE + name] = replace(
                note,
                reason=BY_HAND if reason.startswith(BY_HAND) else reason,
                since=note.since if reason == note.reason and not enabled else str(int(self._roll.now)),
                disabled=" ".join(sorted({*note.disabled.split(), *enabled})),
                down="yes" if stays_down or isinstance(call, calls.MarkDown | calls.PowerDown) else "",
            )
            queues += [f"{queue}@{host.name}" for queue in enabled if host]
        self._write(notes)
        self._qmod("-d", queues)
        return {}

    def _clear(self, downs: Sequence[NodeCall]) -> Mapping[str, str]:
        nodes = {host.name: c.node.name for c in downs if (host := self._roll.hosts.get(c.node.name))}
        errors = clear_hosts(self._tools, nodes) if nodes else {}
        return {nodes[host]: error for host, error in errors.items() if host in nodes}

    def _remove(self, removals: Sequence[NodeCall]) -> Mapping[str, str]:
        """A wanted node loses its host with its address: its next instance is another machine."""
        leaving = [call for call in removals if isinstance(call, calls.PowerDown)]
        errors = dict(self._clear(leaving))  # whatever an earlier try left, or has started since
        cleared = [c for c in removals if _clears_address(c) and c.node.power is Power.WANTED]
        nodes = {call.node.name for call in (*leaving, *cleared)} - errors.keys()
        return errors | (remove_hosts(self._tools, self._names, nodes) if nodes else {})

    def _add(self, addressed: Sequence[NodeCall]) -> Mapping[str, str]:
        new = (c.node.name for c in addressed if c.node.power is Power.WANTED and not _clears_address(c))
        groups = {name: self._roll.site.groups[name] for name in new if name in self._roll.site.groups}
        return add_hosts(self._tools, self._names, groups) if groups else {}

    def _enable(self, reopened: Sequence[NodeCall]) -> Mapping[str, str]:
        """Only the queues that we disabled."""
        queues = []
        for name in (call.node.name for call in reopened):
            if host := self._roll.hosts.get(name):
                ours = self._roll.note(name).disabled.split()
                queues += [f"{queue.name}@{host.name}" for queue in host.queues if queue.name in ours]
        self._qmod("-e", queues)
        return {}

    def _note(self, made: Sequence[NodeCall]) -> Mapping[str, str]:
        notes: dict[str, Note] = {}
        for call in made:
            name = call.node.name
            if isinstance(call, calls.PostReport):
                booted = int(time.time() - time.clock_gettime(time.CLOCK_BOOTTIME))  # the caller is the node
                report = call.over(replace(self._nodes[name], booted_at=booted))
                notes[REPORT + name] = Note(report=report.encode(), booted=str(booted))
                continue
            note = notes.get(STATE + name) or self._notes.get(STATE + name, BLANK)
            notes[STATE + name] = _noted(call, note, self._roll.now)
            if isinstance(call, calls.PowerDown | calls.PowerUp):
                notes[REPORT + name] = BLANK
        self._write(notes)
        return {}

    def _write(self, notes: Mapping[str, Note]) -> None:
        write_notes(self._tools, notes, self._notes)
        self._notes = {name: note for name, note in {**self._notes, **notes}.items() if note != BLANK}

    def _qmod(self, option: str, queues: Collection[str]) -> None:
        for batch in batches(queues):
            self._tools.run("qmod", option, *batch, harmless=_REPEATED)


def _clears_address(call: NodeCall) -> bool:
    return isinstance(call, calls.GiveAddress) and call.address == call.node.name


def _noted(call: NodeCall, note: Note, now: float) -> Note:
    match call:
        case calls.PowerUp() if call.node.power is Power.OFF:
            return replace(note, wanted=str(int(now)))
        case calls.PowerDown():
            return Note(reason=note.reason, since=note.since) if _outlives_its_host(call.node) else BLANK
        case calls.Reopen():
            return replace(note, reason="", since="", disabled="", down="", question="")
        case calls.GiveAddress(address=address):
            return replace(note, address="" if _clears_address(call) else address)
        case calls.MarkSingleUse(single_use=wanted):
            return replace(note, single_use="yes" if wanted else "")
        case calls.Ask(question=question):
            return replace(note, question=question.encode() if question else "")
    return note


def _outlives_its_host(node: Node) -> bool:
    return node.closure is not None and (
        node.closure.by is not Closer.US or node.closed_for(Purpose.SET_ASIDE)
    )


def _state_of(node: Node) -> tuple[object, ...]:
    return node.closure, node.power, node.understood
