"""How jobs ended. `qstat` forgets a job at once, and `qacct` would read years of records at each call."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_FIELDS = 45
_RESCHEDULED = "25"
_MOST_BYTES = 1 << 22
_KEPT_SECONDS = 300
_LARGEST = 10**11  # beyond any of its numbers, and within any calendar


@dataclass(frozen=True, slots=True)
class Ending:
    id: str
    user: str
    queue: str
    host: str  # its master's
    started_at: float | None
    ended_at: float
    exit_code: int | None  # None if it was deleted by force, and its host never said
    failed: bool  # Grid Engine could not start it, or it was killed


class AccountingTail:
    """Follows the end of the accounting file. Where that cannot be read, no job's end is known."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._inode, self._offset = 0, 0
        self._endings: dict[str, Ending] = {}

    def recent(self, now: float) -> Mapping[str, Ending]:
        endings = {**self._endings, **{ending.id: ending for ending in self._news()}}
        self._endings = {id: each for id, each in endings.items() if each.ended_at > now - _KEPT_SECONDS}
        return self._endings

    def _news(self) -> Iterator[Ending]:
        with suppress(OSError), self._path.open("rb") as file:
            status = os.fstat(file.fileno())
            rotated = status.st_ino != self._inode or status.st_size < self._offset
            start = file.seek(max(0 if rotated else self._offset, status.st_size - _MOST_BYTES))
            text = file.read()
            text = text[: text.rfind(b"\n") + 1]
            self._inode, self._offset = status.st_ino, start + len(text)
            yield from filter(None, map(_ending, text.decode(errors="replace").split("\n")))


def _ending(line: str) -> Ending | None:
    """The fields are those of accounting(5)."""
    fields = line.split(":")
    if len(fields) != _FIELDS or fields[11] == _RESCHEDULED or fields[41] != "NONE":  # a parallel job's part
        return None
    try:
        number, task, started, ended, failed, status = (int(fields[n]) for n in (5, 35, 9, 10, 11, 12))
        memory = float(fields[16])
    except ValueError:
        return None
    if not all(0 <= each < _LARGEST for each in (number, task, started, ended, failed, status)):
        return None
    # After `qdel -f` the record shows a success that used nothing at all.
    forced = not (failed or status or memory)
    id = f"{number}.{task}" if task else str(number)
    exit_code = None if forced or (failed and not status) else status
    return Ending(id, fields[3], fields[0], fields[1], started or None, ended, exit_code, bool(failed))
