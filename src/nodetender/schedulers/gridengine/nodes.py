"""A node's life cycle, from its host and the notes that we keep on it in Grid Engine."""

import tempfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from urllib.parse import quote_plus, unquote_plus

from nodetender.batches import batches
from nodetender.model.nodes import Cause, DrainedBy, DrainReason, Node, Power, Purpose
from nodetender.model.reports import Question, decode_report
from nodetender.schedulers.gridengine.hosts import Host
from nodetender.schedulers.gridengine.tools import GridTools, is_number

STATE = "nodetender."
REPORT = "nodetender-report."

NEVER_BOOTED = "its execution daemon did not register in time"
BY_HAND = "disabled with qmod -d"


# What Grid Engine has no place for: that a node is wanted, why it is drained, and its agent's report.
#
# These are kept in access lists that no queue uses. Only managers and operators can change one, and it needs
# no host, so it can stand before a node has an address. The report has a list of its own, so that the agent
# and the controller never undo each other's writes.


@dataclass(frozen=True, slots=True)
class NodeNote:
    """The entries of one list, each KEY=VALUE. Whatever is empty is left out."""

    wanted: str = ""  # since when; it stays for as long as the host does
    address: str = ""
    reason: str = ""
    since: str = ""
    disabled: str = ""  # the queues that we disabled, and so may enable
    down: str = ""
    single_use: str = ""
    question: str = ""
    report: str = ""
    booted: str = ""


BLANK = NodeNote()
_KEYS = tuple(field.name for field in fields(NodeNote))


def read_notes(tools: GridTools, nodes: Collection[str] | None = None) -> dict[str, NodeNote]:
    """By the list's name; for these nodes, or for all."""
    if nodes is None:
        names = [name for name in tools.names("-sul") if name.startswith((STATE, REPORT))]
    else:
        names = [prefix + node for node in nodes for prefix in (STATE, REPORT)]
    return {each.get("name", ""): _note(each.get("entries", "")) for each in tools.objects("-su", names)}


def write_notes(tools: GridTools, new: Mapping[str, NodeNote], old: Mapping[str, NodeNote]) -> None:
    """`old` is what was read. A blank note takes its list away."""
    changed = {name: note for name, note in new.items() if note != BLANK and note != old.get(name)}
    for batch in batches(changed):
        with tempfile.TemporaryDirectory(prefix="nodetender-") as folder:
            arguments: list[str] = []
            for name in batch:
                Path(folder, name).write_text(_definition(name, changed[name]))
                arguments += "-Mu" if name in old else "-Au", f"{folder}/{name}"
            tools.run("qconf", *arguments)
    for batch in batches(name for name, note in new.items() if note == BLANK and name in old):
        tools.run("qconf", "-dul", ",".join(batch), harmless="does not exist| removed ")


def moment(text: str) -> float | None:
    return float(text) if is_number(text) else None


def _note(entries: str) -> NodeNote:
    pairs = (entry.partition("=") for entry in entries.replace(",", " ").split())
    return NodeNote(**{key: unquote_plus(value) for key, _, value in pairs if key in _KEYS})


def _definition(name: str, note: NodeNote) -> str:
    entries = (f"{key}={quote_plus(value, safe=':')}" for key in _KEYS if (value := getattr(note, key)))
    return f"name {name}\ntype ACL\nfshare 0\noticket 0\nentries {','.join(entries)}\n"


# A node's life cycle, from its host and our notes on it.
#
# OFF          a pool's name, with no host
# POWERING_UP  noted as wanted, and no daemon has registered
# ON           the host exists, and its daemon has registered


@dataclass(frozen=True)
class GridSite:
    """What the settings say, and Grid Engine cannot know."""

    groups: Mapping[str, str]  # for each pool node, the host group that it joins
    boot_timeout: float
    execd_port: int


@dataclass(frozen=True)
class HostsAndNotes:
    """One reading of the hosts and of the notes."""

    site: GridSite
    hosts: Mapping[str, Host]  # by node
    notes: Mapping[str, NodeNote]  # by list
    now: float
    garbled: Sequence[str] = ()  # a sentence for each host's record that could not be understood

    def note(self, name: str) -> NodeNote:
        return self.notes.get(STATE + name, BLANK)

    def nodes(self, only: Collection[str] | None = None) -> dict[str, Node]:
        names = {**self.site.groups, **self.hosts} if only is None else only
        return {name: self._node(name) for name in names if name in self.hosts or name in self.site.groups}

    def _node(self, name: str) -> Node:
        host, note, said = self.hosts.get(name), self.note(name), self.notes.get(REPORT + name, BLANK)
        if host and host.garbled:
            return Node(name, understood=False)
        power, noted = _power(host, note), _noted_drain(name, note, host)
        deadline = (moment(note.wanted) or self.now) + self.site.boot_timeout
        late = power is Power.POWERING_UP and self.now > deadline
        # Whatever the note says, a host with an enabled queue takes jobs.
        lifted = power is Power.ON and host is not None and bool(host.enabled)
        if noted is None and host and host.queues and not host.enabled:
            noted = DrainReason(DrainedBy.OTHER, BY_HAND)
        elif noted is None and late:
            noted = DrainReason(DrainedBy.SCHEDULER, NEVER_BOOTED, int(deadline), cause=Cause.BOOT_TIMEOUT)
        return Node(
            name=name,
            power=power,
            address=note.address or None,
            port=self.site.execd_port,
            partitions=tuple(queue.name for queue in host.queues) if host else (),
            understood=host is None or host.understood,
            reachable=host is None or host.heard or power is not Power.ON,
            busy=host is not None and host.busy,
            down=not lifted and (bool(note.down) or late),
            drain=None if lifted else noted,
            erased_drain=noted if lifted else None,
            elastic=name in self.site.groups or bool(note.wanted),
            booted_at=moment(said.booted),
            single_use=bool(note.single_use),
            question=Question.decode(note.question),
            report=decode_report(said.report) if said.report else None,
        )


def _power(host: Host | None, note: NodeNote) -> Power:
    if host and (host.registered or not note.wanted):
        return Power.ON
    return Power.POWERING_UP if note.wanted else Power.OFF


def _noted_drain(name: str, note: NodeNote, host: Host | None) -> DrainReason | None:
    text, since = note.reason, moment(note.since)
    if not text:
        return None
    if text == NEVER_BOOTED:
        return DrainReason(DrainedBy.SCHEDULER, text, since, cause=Cause.BOOT_TIMEOUT)
    purpose = next((each for each in Purpose if text.startswith(each.reason("").rstrip())), None)
    if host is None and text == BY_HAND:  # no queue is left that a person could enable
        text += f" before its host was removed; `qconf -dul {STATE}{name}` lifts that"
    return DrainReason(DrainedBy.US if purpose else DrainedBy.OTHER, text, since, purpose=purpose)
