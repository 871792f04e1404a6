"""Probing every powered node again and again, within a fixed budget, and keeping count of each silence.

All of it is in memory. After a restart, a reload or a jump of the clock, every count begins anew.
"""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from math import inf

from nodetender.controller.world import World
from nodetender.model.decisions import Probe
from nodetender.model.heartbeats import (
    NOTICE_SECONDS,
    TOGETHER_SECONDS,
    Contact,
    Heartbeats,
    ProbeAnswer,
    ProbeReply,
    WatchedHost,
)

PROBES_A_SECOND = 400

_SWEEP_SECONDS = 1  # between two sweeps, and for a host to answer
_SUSPECT_PERIOD, _BUSY_PERIOD, _LONG_SILENT_PERIOD, _IDLE_PERIOD = 1, 2, 5, 10
_EARLY = 0.25  # a probe that is so nearly due goes with this sweep
_WITNESSES = 3
_LONGEST_GAP = 8  # between two probes of a silent host; after a longer one, it may have answered meanwhile
_LOOKUP_PERIOD = 3600
_NO_REPLY = ProbeReply(ProbeAnswer.NO_ROUTE)


class Heartbeat:
    def __init__(self, world: World, after: float, news: Callable[[], None]) -> None:
        """`news` is called when a rule might decide otherwise. `after` is [silent] after."""
        self._world, self._after, self._news = world, after, news
        self._hosts: Mapping[str, WatchedHost] = {}
        self._contacts: dict[str, Contact] = {}
        self._asked_at: dict[str, float] = {}  # or when it was first watched
        self._looked_up_at: dict[str, float] = {}
        self._heard_any_at = self._hurry_at = 0.0
        self._began_at, self._due = -inf, inf
        self._sweeping = False

    @property
    def has_swept(self) -> bool:
        return not self._hosts or bool(self._contacts)

    def view(self) -> Heartbeats:
        return Heartbeats(dict(self._contacts), self._heard_any_at, min(self._asked_at.values(), default=0))

    def watch(self, hosts: Mapping[str, WatchedHost]) -> None:
        before, self._hosts, now = self._hosts, hosts, self._world.now()
        if hosts == before:
            return
        for name in before.keys() - hosts.keys():
            self._forget(name)
        for name, host in hosts.items():
            old = before.get(name)
            if old is None or (old.address, old.port) != (host.address, host.port):
                self._forget(name)
                self._asked_at[name] = now
            elif (old.excused or old.signs_of_life != host.signs_of_life) and name in self._contacts:
                self._contacts[name] = self._contacts[name]._replace(counted_from=now)
        self._due = min(self._due, self._began_at + _SWEEP_SECONDS)

    def poll(self) -> float:
        """Begin a sweep if one is due, and say when the next one is."""
        now = self._world.now()
        if not self._sweeping and self._due <= now and (names := self._choose(now)):
            self._sweeping, self._began_at = True, now
            hosts = {name: (self._hosts[name], self._probe_for(name, now)) for name in names}
            work = partial(self._world.probe, {probe for _, probe in hosts.values()}, _SWEEP_SECONDS)
            self._world.workers.submit(work, partial(self._swept, hosts, now))
        return inf if self._sweeping else self._due

    def _forget(self, name: str) -> None:
        for table in (self._contacts, self._asked_at, self._looked_up_at):
            table.pop(name, None)

    def _choose(self, now: float) -> list[str]:
        """The hosts to probe now. Over the budget, all periods stretch alike, but those of silent hosts."""
        silent: list[tuple[float, str]] = []  # each with its rank, the most pressing first
        due: list[tuple[float, str]] = []
        resting: list[tuple[float, str]] = []
        soonest = inf
        for name, host in self._hosts.items():
            contact, asked_at = self._contacts.get(name), self._asked_at[name]
            unheard = contact is not None and contact.answer < ProbeAnswer.REFUSED
            if contact is None:
                due.append((-inf if host.busy else -1e9, name))
                continue
            if unheard:
                recent = not host.excused and contact.counted < self._after + TOGETHER_SECONDS
                period = (
                    _SUSPECT_PERIOD
                    if recent and contact.answer is ProbeAnswer.SILENT
                    else _LONG_SILENT_PERIOD
                )
            else:
                period = _BUSY_PERIOD if host.busy or asked_at < self._hurry_at else _IDLE_PERIOD
            if asked_at + period <= now + _EARLY:
                (silent if unheard else due).append(((asked_at - now) / period, name))
            else:
                soonest = min(soonest, asked_at + period)
                if not unheard:
                    resting.append((asked_at, name))
        chosen = sorted(silent)[: PROBES_A_SECOND // 2]
        chosen += sorted(due)[: PROBES_A_SECOND - len(chosen)]
        if silent and len(due) < _WITNESSES:  # a silence counts only beside an answer
            chosen += sorted(resting)[: _WITNESSES - len(due)]
        self._due = now + _SWEEP_SECONDS if chosen else soonest
        return [name for _, name in chosen]

    def _probe_for(self, name: str, now: float) -> Probe:
        """A name is looked up once an hour, and afresh for as long as its host does not accept."""
        host, contact = self._hosts[name], self._contacts.get(name)
        if (
            contact
            and contact.answer is ProbeAnswer.ACCEPTED
            and now - self._looked_up_at[name] < _LOOKUP_PERIOD
        ):
            return Probe(contact.address, host.port)
        self._looked_up_at[name] = now
        return Probe(host.address, host.port)

    def _swept(
        self,
        hosts: Mapping[str, tuple[WatchedHost, Probe]],
        began_at: float,
        replies: Mapping[Probe, ProbeReply] | Exception,
    ) -> None:
        self._sweeping = False
        found = {} if isinstance(replies, Exception) else replies
        was_blind = began_at - self._heard_any_at > NOTICE_SECONDS
        if any(reply.answer.heard and not reply.local for reply in found.values()):
            self._heard_any_at = began_at
        news, ended = False, []
        for name, (asked, probe) in hosts.items():
            host = self._hosts.get(name)
            if host is None or (host.address, host.port) != (asked.address, asked.port):
                continue
            before, self._asked_at[name] = self._contacts.get(name), began_at
            if before and probe not in found:
                continue
            contact = self._contacts[name] = _followed(before, found.get(probe, _NO_REPLY), host, began_at)
            if before is None or (before.answer is contact.answer is ProbeAnswer.ACCEPTED):
                continue
            news |= self._stage(before) != self._stage(contact)
            if (
                contact.answer is ProbeAnswer.SILENT
                and not before.lasted
                and contact.lasted
                and not host.excused
            ):
                self._hurry_at = max(self._hurry_at, contact.since)  # to find out whether it is the only one
            was_silent = not before.answer.heard and before.lasted >= NOTICE_SECONDS
            if was_silent and contact.answer.heard and (was_blind or not host.excused):
                ended.append(before.since)
        if ended:
            self._count_anew(ended, began_at)
        if news:
            self._news()

    def _count_anew(self, ended: Collection[float], now: float) -> None:
        """Hosts that were cut off together do not come back in the same second."""
        earliest, latest = min(ended) - TOGETHER_SECONDS, max(ended) + TOGETHER_SECONDS
        for name, contact in self._contacts.items():
            if not contact.answer.heard and earliest <= contact.since <= latest:
                self._contacts[name] = contact._replace(counted_from=now)

    def _stage(self, contact: Contact) -> object:
        if contact.answer is ProbeAnswer.ACCEPTED or contact.lasted < min(NOTICE_SECONDS, self._after):
            return None
        return contact.answer, contact.counted >= self._after


def _followed(before: Contact | None, reply: ProbeReply, host: WatchedHost, at: float) -> Contact:
    answer = reply.answer
    heard_at = at if answer >= ProbeAnswer.REFUSED else before.heard_at if before else None
    accepted = answer is ProbeAnswer.ACCEPTED or (before is not None and before.accepted)
    lapses = before is not None and before.answer is ProbeAnswer.ACCEPTED and answer is not before.answer
    rest = (
        heard_at,
        accepted,
        reply.address,
        host.port,
        before and (before.probed_at if lapses else before.lapsed_at),
    )
    if before is None or (before.answer is not answer and (before.answer.heard or answer.heard)):
        return Contact(answer, at, at, at, *rest)
    unbroken = before.answer is answer is not ProbeAnswer.NO_ROUTE and at - before.probed_at <= _LONGEST_GAP
    counted_from = before.counted_from if unbroken and not host.excused else at
    return Contact(answer, before.since, at, counted_from, *rest)
