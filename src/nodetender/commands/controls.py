"""What a person can tell the controller. It goes through the ledger, so neither daemon need be up."""

import getpass
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from nodetender import hostlists
from nodetender.errors import UsageError
from nodetender.hooks.wake import wake
from nodetender.ledger.opening import open_for_writing
from nodetender.ledger.store import Ledger
from nodetender.model.actions import Actions, ActionType
from nodetender.model.decisions import CLUSTER, Target, TargetKind
from nodetender.model.ports import SchedulerError
from nodetender.model.records import Event, Forget, Memo, Outcome, Write
from nodetender.model.state import Topic
from nodetender.schedulers.choice import make_scheduler
from nodetender.settings.loading import load_settings
from nodetender.settings.mistakes import suggestion
from nodetender.settings.tables import Settings
from nodetender.text import first_few, local_time, parse_duration, printable

_WAIVER_SECONDS = 120  # after a reset, what the breaker held back must not trip it again
_MOST_NAMED = 10


@contextmanager
def open_controls(config: Path | None) -> Iterator["Controls"]:
    settings = load_settings(config)
    with open_for_writing(settings) as ledger:
        yield Controls(settings, ledger, time.time(), who_asks())
    wake()


class Controls:
    """Each method gives a sentence that says what now holds."""

    def __init__(self, settings: Settings, ledger: Ledger, now: float, who: str) -> None:
        self._settings, self._ledger, self._now, self._who = settings, ledger, now, who

    def ignore(self, nodes: str, reason: str = "", span: str | None = None) -> str:
        names, until = names_in(nodes), self._until(span)
        caveat = self._check_names(names)
        self._ledger.write(
            write
            for name in names
            for write in (
                Memo(Topic.IGNORED, name, self._now, until, printable(reason)),
                self._event(Target.of_node(name), Actions.IGNORE, reason),
            )
        )
        return f"Ignoring {hostlists.fold(names)} until {_end(until, 'unignore')}.{caveat}"

    def unignore(self, nodes: str) -> str:
        names = set(names_in(nodes))
        memos = [memo for memo in self._memos(Topic.IGNORED) if memo.subject in names]
        self._ledger.write(
            w
            for memo in memos
            for w in (Forget(memo), self._event(Target.of_node(memo.subject), Actions.UNIGNORE))
        )
        if not memos:
            return f"{hostlists.fold(names)} was not ignored."
        return f"No longer ignoring {hostlists.fold(memo.subject for memo in memos)}."

    def pause(self, reason: str = "", span: str | None = None) -> str:
        until = self._until(span)
        memo = Memo(Topic.PAUSED, "", self._now, until, printable(reason))
        self._ledger.write([memo, self._event(CLUSTER, Actions.PAUSE, reason)])
        return f"Paused until {_end(until, 'unpause')}. Repairs under way are finished; nothing is launched."

    def unpause(self) -> str:
        memos = self._memos(Topic.PAUSED)
        self._ledger.write(w for memo in memos for w in (Forget(memo), self._event(CLUSTER, Actions.UNPAUSE)))
        return "No longer paused." if memos else "nodetender was not paused."

    def reset_breaker(self, pool: str | None = None) -> str:
        if pool is not None and pool not in self._settings.pools:
            raise UsageError(f"there is no pool {pool!r}{suggestion(pool, self._settings.pools)}")
        writes: list[Write] = []
        said = []
        for memo in self._memos(Topic.BREAKER) if pool is None else ():
            waiver = Memo(Topic.BREAKER_RESET, "", self._now, self._now + _WAIVER_SECONDS)
            writes += Forget(memo), waiver, self._event(CLUSTER, Actions.RESET_BREAKER)
            said.append(f"The breaker is reset. It had tripped: {memo.text}.")
        for memo in self._memos(Topic.POOL_STOPPED):
            if pool in (None, memo.subject):
                writes += Forget(memo), self._event(Target.of_pool(memo.subject), Actions.RESET_BREAKER)
                said.append(f"Pool {memo.subject} may launch again. It had stopped: {memo.text}.")
        rests = ((memo, Topic.BACK_OFF.read_if_whole(memo)) for memo in self._memos(Topic.BACK_OFF))
        refused = [
            (memo, rest.pool) for memo, rest in rests if rest and rest.refusal and pool in (None, rest.pool)
        ]
        writes += (Forget(memo) for memo, _ in refused)
        for name in sorted(
            {name for _, name in refused} - {memo.subject for memo in self._memos(Topic.POOL_STOPPED)}
        ):
            writes.append(self._event(Target.of_pool(name), Actions.RESET_BREAKER))
            said.append(f"Pool {name} may try its refused offerings again.")
        self._ledger.write(writes)
        return " ".join(said) or "There was nothing to reset."

    def forget(self, instances: Sequence[str]) -> str:
        unwatched = {memo.subject: memo for memo in self._memos(Topic.UNWATCHED)}
        for name in instances:
            if name not in unwatched:
                raise UsageError(
                    f"{name!r} is not an instance whose provider has left the settings"
                    f"{suggestion(name, unwatched)}"
                )
        names = list(dict.fromkeys(instances))
        self._ledger.write(
            write
            for name in names
            for write in (
                Forget(unwatched[name]),
                self._event(Target(TargetKind.INSTANCE, name, instance=name), Actions.FORGET),
            )
        )
        return f"Forgot {first_few(names, _MOST_NAMED)}. Nothing was terminated."

    def _check_names(self, names: Sequence[str]) -> str:
        """A slip of the finger would leave the node that was meant unprotected."""
        others = [name for name in names if name not in self._settings.pool_of]
        try:
            known = make_scheduler(self._settings).read().nodes if others else {}
        except SchedulerError:
            return " The scheduler cannot be read, so the names were not checked."
        if unknown := [name for name in others if name not in known]:
            hint = suggestion(unknown[0], [*known, *self._settings.pool_of]) if len(unknown) == 1 else ""
            raise UsageError(
                f"nothing was ignored: the scheduler has no node {hostlists.fold(unknown)}{hint}"
            )
        return ""

    def _memos(self, topic: str) -> list[Memo]:
        return list(self._ledger.view().memos.get(topic, {}).values())

    def _event(self, target: Target, what: ActionType, reason: str = "") -> Event:
        why = f"{self._who} asked" + (f": {reason}" if reason else "")
        return target.event(self._now, what.name, printable(why), Outcome.DONE)

    def _until(self, span: str | None) -> float | None:
        try:
            return None if span is None else self._now + parse_duration(span)
        except ValueError as error:
            raise UsageError(f"--for: {error}") from None


def names_in(nodes: str) -> Sequence[str]:
    try:
        return hostlists.expand(nodes)
    except ValueError as error:
        raise UsageError(str(error)) from None


def _end(until: float | None, command: str) -> str:
    return f"`nodetender {command}`" if until is None else local_time(until)


def who_asks() -> str:
    try:
        return os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):
        return f"uid {os.getuid()}"
