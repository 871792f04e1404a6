"""Telling a job's owner that it left unkillable processes, or lost its node. Nobody hears of another's."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

from pydantic import Field

from nodetender.model.incidents import what_follows
from nodetender.model.records import Event
from nodetender.notify.outbox import STALE_SECONDS, Message, Outbox
from nodetender.settings.tables import NotifySettings
from nodetender.text import first_few, local_time, zoned_time

# It goes into an address, so it holds nothing that could add one.
_LOGIN = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]{0,63}")
_MOST_LISTED = 20
_EXPLANATION = (
    "These processes could not be killed when their job ended, so their nodes were taken out of service.",
    "That usually means a process waited for a file system or a device, or the node ran out of memory.",
    "It may be no fault of yours. If it keeps happening, please tell the cluster's administrators.",
    "",
)


@dataclass(frozen=True, slots=True)
class OwnersProcess:
    user: str
    job: str
    node: str
    pid: str
    command: str
    at: float

    @property
    def key(self) -> str:
        return f"{self.user} {self.job} {self.node} {self.pid}"


class OwnerLetters(Outbox):
    stream: ClassVar[str] = "owners"

    waiting: dict[str, OwnersProcess] = Field(default_factory=dict)
    told_at: dict[str, float] = Field(default_factory=dict)

    def take(self, event: Event) -> None:
        for culprit in event.facts.get("culprits") or () if event.action == "drained" else ():
            user, job, pid, command = (str(culprit.get(k) or "") for k in ("user", "job", "pid", "command"))
            leftover = OwnersProcess(user, job, event.target, pid, command, event.at)
            if _LOGIN.fullmatch(user) and leftover.key not in self.told_at:
                self.waiting.setdefault(leftover.key, leftover)

    def due(self, now: float, settings: NotifySettings) -> Iterator[Message]:
        # An address that the server keeps refusing is given up in the end.
        self.waiting = {key: each for key, each in self.waiting.items() if now - each.at < STALE_SECONDS}
        by_user: dict[str, list[OwnersProcess]] = defaultdict(list)
        for leftover in self.waiting.values():
            by_user[leftover.user].append(leftover)
        for user, leftovers in by_user.items():
            if now - leftovers[0].at >= settings.group_for:
                yield _message(user, leftovers)

    def sent(self, message: Message, now: float, settings: NotifySettings) -> None:
        self.told_at = {key: at for key, at in self.told_at.items() if now - at < STALE_SECONDS}
        for key in message.covers:
            del self.waiting[key]
            self.told_at[key] = now


def _message(user: str, leftovers: Sequence[OwnersProcess]) -> Message:
    lines = [
        f"{local_time(each.at)} job {each.job or 'unknown'} on {each.node}, pid {each.pid}: {each.command}"
        for each in leftovers[:_MOST_LISTED]
    ]
    if len(leftovers) > _MOST_LISTED:
        lines.append(f"and {len(leftovers) - _MOST_LISTED:,} more")
    title = "a job of yours left processes that could not be killed"
    return Message(title, (*_EXPLANATION, *lines), user=user, covers=tuple(each.key for each in leftovers))


@dataclass(frozen=True, slots=True)
class OwnersLoss:
    user: str
    job: str
    text: str
    at: float


class LossLetters(Outbox):
    """One for all the jobs that a user loses at about one time."""

    stream: ClassVar[str] = "losses"

    waiting: dict[str, OwnersLoss] = Field(default_factory=dict)

    def take(self, event: Event) -> None:
        user, job = str(event.facts.get("user") or ""), event.target
        if event.action == "interrupted":
            when = zoned_time(event.facts.get("ended_at", event.at))
            follows = what_follows(event.facts.get("fate", ""))
            text = f"Job {job} was interrupted at {when}: {event.why}. {follows}."
        elif event.action == "victim":
            text = (
                f"Job {job} failed on {event.node}, which was found faulty at {zoned_time(event.at)}, so the "
                "cause may not be yours. Unless it is in the queue again, submit it again."
            )
        else:
            return
        if _LOGIN.fullmatch(user):
            self.waiting[f"{job} {event.at}"] = OwnersLoss(user, job, text, event.at)

    def due(self, now: float, settings: NotifySettings) -> Iterator[Message]:
        self.waiting = {key: each for key, each in self.waiting.items() if now - each.at < STALE_SECONDS}
        by_user: dict[str, dict[str, OwnersLoss]] = defaultdict(dict)
        for key, loss in self.waiting.items():
            by_user[loss.user][key] = loss
        for user, keyed in by_user.items():
            losses = list(keyed.values())
            if now - losses[0].at >= settings.group_for:
                jobs = list(dict.fromkeys(each.job for each in losses))
                title = (
                    f"job {jobs[0]} lost its node"
                    if len(jobs) == 1
                    else f"{len(jobs):,} jobs of yours lost nodes"
                )
                lines = [each.text for each in losses[:_MOST_LISTED]]
                if rest := [each.job for each in losses[_MOST_LISTED:]]:
                    lines.append(f"Also hit: {first_few(rest, 2 * _MOST_LISTED)}.")
                lines += ["", f"`nodetender why {jobs[0]}` shows how a job stands now."]
                yield Message(title, tuple(lines), user=user, covers=tuple(keyed))

    def sent(self, message: Message, now: float, settings: NotifySettings) -> None:
        for key in message.covers:
            del self.waiting[key]
