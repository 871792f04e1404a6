"""Changing nodes: their notes, their queues, and whether they have a host at all."""

import re
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from nodetender.batches import batches
from nodetender.model import calls
from nodetender.model.calls import NodeCall
from nodetender.model.nodes import DrainedBy, Node, Power, Purpose
from nodetender.model.ports import OVERTAKEN, SchedulerError
from nodetender.schedulers.gridengine.hosts import HostNames
from nodetender.schedulers.gridengine.job_calls import clear_hosts
from nodetender.schedulers.gridengine.nodes import (
    BLANK,
    BY_HAND,
    REPORT,
    STATE,
    HostsAndNotes,
    NodeNote,
    write_notes,
)
from nodetender.schedulers.gridengine.tools import GridTools, parse_objects

_CLOSING = (calls.Drain, calls.Park, calls.Retire, calls.MarkDown, calls.PowerDown)
_REPEATED = "already in the specified state|changed state"

Step = Callable[[Sequence[NodeCall]], Mapping[str, str]]  # gives the errors, by node


class NodeChanges:
    """One batch of calls. `roll` is a last look: Grid Engine has no compare-and-set."""

    def __init__(self, tools: GridTools, names: HostNames, reading: HostsAndNotes) -> None:
        self._tools, self._names, self._reading = tools, names, reading
        self._notes = dict(reading.notes)
        self._errors: dict[NodeCall, str] = {}

    def make(self, wanted: Sequence[NodeCall]) -> Mapping[NodeCall, str]:
        """The error of each call that failed."""
        self._nodes = self._reading.nodes([call.node.name for call in wanted])
        self._errors = {call: error for call in wanted if (error := self._objection(call))}
        # A queue is noted before it is disabled, and enabled before that is forgotten. Otherwise a crash
        # would leave one of ours looking like a person's.
        steps: tuple[tuple[Step, tuple[type[NodeCall], ...]], ...] = (
            (self._close, _CLOSING),
            (self._clear, (calls.MarkDown,)),
            (self._remove, (calls.PowerDown, calls.GiveAddress)),
            (self._add, (calls.GiveAddress,)),
            (self._enable, (calls.Resume,)),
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
            return None if name in self._reading.hosts else f"Grid Engine has no host {name}"
        if node is None or _state_of(call.node) != _state_of(node):
            return OVERTAKEN
        if isinstance(call, calls.PowerUp | calls.PowerDown) and name not in self._reading.site.groups:
            return f"{name} is in no pool"
        return None

    def _close(self, closing: Sequence[NodeCall]) -> Mapping[str, str]:
        notes, queues = {}, []
        for call in closing:
            name = call.node.name
            note, host = self._reading.note(name), self._reading.hosts.get(name)
            reason = getattr(call, "reason", None) or (call.node.drain.text if call.node.drain else "")
            enabled = host.enabled if host else ()
            stays_down = call.node.down and not isinstance(call, calls.Park)
            notes[STATE + name] = replace(
                note,
                reason=BY_HAND if reason.startswith(BY_HAND) else reason,
                since=note.since if reason == note.reason and not enabled else str(int(self._reading.now)),
                disabled=" ".join(sorted({*note.disabled.split(), *enabled})),
                down="yes" if stays_down or isinstance(call, calls.MarkDown | calls.PowerDown) else "",
            )
            queues += [f"{queue}@{host.name}" for queue in enabled if host]
        self._write(notes)
        self._qmod("-d", queues)
        return {}

    def _clear(self, downs: Sequence[NodeCall]) -> Mapping[str, str]:
        nodes = {host.name: c.node.name for c in downs if (host := self._reading.hosts.get(c.node.name))}
        errors = clear_hosts(self._tools, nodes) if nodes else {}
        return {nodes[host]: error for host, error in errors.items() if host in nodes}

    def _remove(self, removals: Sequence[NodeCall]) -> Mapping[str, str]:
        """Remove the host. A node that is powering up loses it too: its next instance is another machine."""
        leaving = [call for call in removals if isinstance(call, calls.PowerDown)]
        errors = dict(self._clear(leaving))  # whatever an earlier try left, or has started since
        cleared = [c for c in removals if _clears_address(c) and c.node.power is Power.POWERING_UP]
        nodes = {call.node.name for call in (*leaving, *cleared)} - errors.keys()
        return errors | (remove_hosts(self._tools, self._names, nodes) if nodes else {})

    def _add(self, addressed: Sequence[NodeCall]) -> Mapping[str, str]:
        new = (c.node.name for c in addressed if c.node.power is Power.POWERING_UP and not _clears_address(c))
        groups = {name: self._reading.site.groups[name] for name in new if name in self._reading.site.groups}
        return add_hosts(self._tools, self._names, groups) if groups else {}

    def _enable(self, reopened: Sequence[NodeCall]) -> Mapping[str, str]:
        """Only the queues that we disabled."""
        queues = []
        for name in (call.node.name for call in reopened):
            if host := self._reading.hosts.get(name):
                ours = self._reading.note(name).disabled.split()
                queues += [f"{queue.name}@{host.name}" for queue in host.queues if queue.name in ours]
        self._qmod("-e", queues)
        return {}

    def _note(self, made: Sequence[NodeCall]) -> Mapping[str, str]:
        notes: dict[str, NodeNote] = {}
        for call in made:
            name = call.node.name
            if isinstance(call, calls.PostReport):
                booted = int(time.time() - time.clock_gettime(time.CLOCK_BOOTTIME))  # the caller is the node
                report = call.over(replace(self._nodes[name], booted_at=booted))
                notes[REPORT + name] = NodeNote(report=report.encode(), booted=str(booted))
                continue
            note = notes.get(STATE + name) or self._notes.get(STATE + name, BLANK)
            notes[STATE + name] = _noted(call, note, self._reading.now)
            if isinstance(call, calls.PowerDown | calls.PowerUp):
                notes[REPORT + name] = BLANK
        self._write(notes)
        return {}

    def _write(self, notes: Mapping[str, NodeNote]) -> None:
        write_notes(self._tools, notes, self._notes)
        self._notes = {name: note for name, note in {**self._notes, **notes}.items() if note != BLANK}

    def _qmod(self, option: str, queues: Collection[str]) -> None:
        for batch in batches(queues):
            self._tools.run("qmod", option, *batch, harmless=_REPEATED)


def _clears_address(call: NodeCall) -> bool:
    return isinstance(call, calls.GiveAddress) and call.address == call.node.name


def _noted(call: NodeCall, note: NodeNote, now: float) -> NodeNote:
    match call:
        case calls.PowerUp() if call.node.power is Power.OFF:
            return replace(note, wanted=str(int(now)))
        case calls.PowerDown():
            return NodeNote(reason=note.reason, since=note.since) if _outlives_its_host(call.node) else BLANK
        case calls.Resume():
            return replace(note, reason="", since="", disabled="", down="", question="")
        case calls.GiveAddress(address=address):
            return replace(note, address="" if _clears_address(call) else address)
        case calls.MarkSingleUse(single_use=wanted):
            return replace(note, single_use="yes" if wanted else "")
        case calls.Ask(question=question):
            return replace(note, question=question.encode() if question else "")
    return note


def _outlives_its_host(node: Node) -> bool:
    return node.drain is not None and (
        node.drain.by is not DrainedBy.US or node.drained_for(Purpose.SET_ASIDE)
    )


def _state_of(node: Node) -> tuple[object, ...]:
    return node.drain, node.power, node.understood


# Adding a host, and removing it so completely that its name can be used again.
#
# qconf exits 0 for some failures and 1 for some repeats, so each is judged by what is listed afterwards.


def add_hosts(tools: GridTools, names: HostNames, groups: Mapping[str, str]) -> dict[str, str]:
    """`groups` has each node's host group. Gives an error for each node that was not added."""
    # Its daemon registers only from an administrative host, and its agent moves jobs only from a submit host.
    said = _qconf(tools, "-ah", groups)
    admitted = set(map(names.node_of, tools.names("-sh")))
    errors = {node: f"{said[node]}; the head must resolve it" for node in groups if node not in admitted}
    _qconf(tools, "-as", (node for node in groups if node in admitted))
    members = defaultdict(list)
    for node in groups.keys() & admitted:
        members[groups[node]].append(node)
    for group, nodes in members.items():
        said |= _qconf(tools, "-aattr hostgroup hostlist", nodes, group)
    listed = set(map(names.node_of, tools.names("-sel")))
    for node in groups.keys() - listed - errors.keys():
        errors[node] = f"{said[node]}; {groups[node]} must exist, and be in a queue's hostlist"
    return errors


def remove_hosts(tools: GridTools, names: HostNames, nodes: Collection[str]) -> dict[str, str]:
    """They must hold no job. Gives an error for each node that is still there."""

    def among(hosts: Iterable[str]) -> list[str]:
        return [host for host in hosts if names.node_of(host) in nodes]

    hosts = among(tools.names("-sel"))
    for group in _host_groups(tools):
        _qconf(tools, "-dattr hostgroup hostlist", among(_words(group["hostlist"])), group["group_name"])
    for queue in list(tools.objects("-sq", tools.names("-sql"))):
        _qconf(tools, "-dattr queue hostlist", among(_words(queue["hostlist"])), queue["qname"])
        overridden = among(set(re.findall(r"\[([^@=\]]+)=", " ".join(queue.values()))))
        for host in overridden:
            tools.attempt("qconf", "-purge", "queue", "*", f"{queue['qname']}@{host}")
    for listing, removal in (("-sconfl", "-dconf"), ("-ss", "-ds"), ("-sh", "-dh")):
        _qconf(tools, removal, among(tools.names(listing)))
    said = _qconf(tools, "-de", hosts)
    return {names.node_of(host): said.get(host, "it came back") for host in among(tools.names("-sel"))}


def _host_groups(tools: GridTools) -> Iterator[dict[str, str]]:
    for batch in batches(tools.names("-shgrpl")):
        yield from parse_objects(tools.run("qconf", *(word for group in batch for word in ("-shgrp", group))))


def _words(hostlist: str) -> list[str]:
    return hostlist.replace(",", " ").split()


def _qconf(tools: GridTools, command: str, hosts: Iterable[str], *rest: str) -> dict[str, str]:
    """For each host, what qconf said to its batch."""
    said: dict[str, str] = {}
    between = " " if "attr" in command else ","  # an attribute's value with commas would be one long name
    for batch in batches(hosts):
        finished = tools.attempt("qconf", *command.split(), between.join(batch), *rest)
        said |= dict.fromkeys(batch, finished.complaint)
    return said
