"""A node's life cycle, from its host and our notes on it.

OFF     a pool's name, with no host
WANTED  noted as wanted, and no daemon has registered
ON      the host exists, and its daemon has registered
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from nodetender.model.nodes import Cause, Closer, Closure, Node, Power, Purpose
from nodetender.model.reports import Question, decode_report
from nodetender.schedulers.gridengine.hosts import Host
from nodetender.schedulers.gridengine.notes import BLANK, REPORT, STATE, Note, moment

NEVER_BOOTED = "its execution daemon did not register in time"
BY_HAND = "disabled with qmod -d"


@dataclass(frozen=True)
class Site:
    """What the settings say, and Grid Engine cannot know."""

    groups: Mapping[str, str]  # for each pool node, the host group that it joins
    boot_timeout: float
    execd_port: int


@dataclass(frozen=True)
class Roll:
    """One reading of the hosts and of the notes."""

    site: Site
    hosts: Mapping[str, Host]  # by node
    notes: Mapping[str, Note]  # by list
    now: float
    garbled: Sequence[str] = ()  # a sentence for each host's record that could not be understood

    def note(self, name: str) -> Note:
        return self.notes.get(STATE + name, BLANK)

    def nodes(self, only: Collection[str] | None = None) -> dict[str, Node]:
        names = {**self.site.groups, **self.hosts} if only is None else only
        return {name: self._node(name) for name in names if name in self.hosts or name in self.site.groups}

    def _node(self, name: str) -> Node:
        host, note, said = self.hosts.get(name), self.note(name), self.notes.get(REPORT + name, BLANK)
        if host and host.garbled:
            return Node(name, understood=False)
        power, noted = _power(host, note), _noted_closure(name, note, host)
        deadline = (moment(note.wanted) or self.now) + self.site.boot_timeout
        late = power is Power.WANTED and self.now > deadline
        # Whatever the note says, a host with an enabled queue takes jobs.
        lifted = power is Power.ON and host is not None and bool(host.enabled)
        if noted is None and host and host.queues and not host.enabled:
            noted = Closure(Closer.OTHER, BY_HAND)
        elif noted is None and late:
            noted = Closure(Closer.SCHEDULER, NEVER_BOOTED, int(deadline), cause=Cause.BOOT_TIMEOUT)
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
            closure=None if lifted else noted,
            erased_closure=noted if lifted else None,
            elastic=name in self.site.groups or bool(note.wanted),
            booted_at=moment(said.booted),
            single_use=bool(note.single_use),
            question=Question.decode(note.question),
            report=decode_report(said.report) if said.report else None,
        )


def _power(host: Host | None, note: Note) -> Power:
    if host and (host.registered or not note.wanted):
        return Power.ON
    return Power.WANTED if note.wanted else Power.OFF


def _noted_closure(name: str, note: Note, host: Host | None) -> Closure | None:
    text, since = note.reason, moment(note.since)
    if not text:
        return None
    if text == NEVER_BOOTED:
        return Closure(Closer.SCHEDULER, text, since, cause=Cause.BOOT_TIMEOUT)
    purpose = next((each for each in Purpose if text.startswith(each.reason("").rstrip())), None)
    if host is None and text == BY_HAND:  # no queue is left that a person could enable
        text += f" before its host was removed; `qconf -dul {STATE}{name}` lifts that"
    return Closure(Closer.US if purpose else Closer.OTHER, text, since, purpose=purpose)
