"""Following the kernel's log. A fault that it has shown stands until the next boot, a reset or a pardon."""

import os
import re
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from nodetender.agent.checks.kernel_messages import SUBJECT, finding_in
from nodetender.agent.checks.monitor import Monitor, MonitorState
from nodetender.model.findings import Advice, Finding, Severity, rated, well
from nodetender.model.nodes import NodeLayout
from nodetender.model.reports import Checks

# Priorities up to 7 are facility 0, which no process can write.
_RECORD = re.compile(rb"[0-7],(\d{1,20}),(\d{1,20}),[^;]*;(.*)")
_CHUNK = 65536  # /dev/kmsg gives one record for each read, and refuses a buffer that is too small for it
_READING_SECONDS = 0.25  # at a stretch, when the log is flooded
_RECORD_SECONDS = 600  # for which a finding that is only recorded is shown, and so not recorded again
_STALE_SECONDS = 3600
_MOST_FINDINGS = 64


class KernelLog(Monitor):
    period = 0.5

    def __init__(self, path: Path, checks: Checks, state: MonitorState) -> None:
        self.gpu_lines = 0  # how often a GPU has logged something new
        self.is_behind = False  # the last look did not get to the end
        self._path, self._severities, self._state = path, checks.severities, state
        self._descriptor: int | None = None
        self._is_device = False
        self._partial = b""
        self._first_sequence = 0  # earlier records of the device were dealt with before the agent restarted
        self._found: dict[Finding, float] = {}  # since when
        self._place = (0, 0)  # the inode and the offset in a plain file, which may outlast a boot
        self._sequence = -1
        with suppress(ValueError, TypeError):  # nothing is kept, or a later release wrote it
            inode, offset = state.load("kernel log file", any_boot=True)
            self._place = int(inode), int(offset)
        with suppress(ValueError, TypeError, KeyError):
            self._sequence, found = state.load("kernel log")
            self._first_sequence = self._sequence + 1
            for name, severity, evidence, advice, at in found:
                self._found[Finding(name, Severity[severity], evidence, Advice[advice], SUBJECT)] = float(at)

    def look(self, layout: NodeLayout) -> Iterator[Finding]:
        try:
            self._read()
            yield well("kernel-log", SUBJECT, f"{self._path} is followed")
        except OSError as error:
            self.close()
            yield Finding("kernel-log", Severity.INFO, f"{self._path} is not checked: {error.strerror}")
        lapsed = time.time() - _RECORD_SECONDS
        self._forget(lambda finding, at: at < lapsed and not rated(finding, self._severities).is_fault)
        yield from self._found

    def pardon(self, before: float) -> None:
        self._forget(lambda _, at: at < before)

    def gpus_were_reset(self, began: float) -> None:
        """A reset leaves no line in the log."""
        self._forget(lambda finding, at: finding.advice is Advice.RESET_GPU and at < began)

    def _forget(self, unwanted: Callable[[Finding, float], bool]) -> None:
        kept = {finding: at for finding, at in self._found.items() if not unwanted(finding, at)}
        if len(kept) < len(self._found):
            self._found = kept
            self._keep()

    def _read(self) -> None:
        descriptor, before = self._open(), len(self._found)
        until, self.is_behind = time.monotonic() + _READING_SECONDS, True
        while self.is_behind and time.monotonic() < until:
            try:
                chunk = os.read(descriptor, _CHUNK)
            except BrokenPipeError:  # records were overwritten, and the next read gives the oldest
                continue
            except BlockingIOError:
                chunk = b""
            self.is_behind = bool(chunk)
            self._place = self._place[0], self._place[1] + len(chunk)
            *lines, rest = (self._partial + chunk).split(b"\n")
            self._partial = rest[:_CHUNK]
            for record in filter(None, map(_RECORD.match, lines)):
                self._take(int(record[1]), int(record[2]) / 1e6, record[3].decode(errors="replace"))
        if len(self._found) > before:
            self._keep()

    def _take(self, sequence: int, seconds: float, message: str) -> None:
        self._sequence = sequence
        if (self._is_device and sequence < self._first_sequence) or not (finding := finding_in(message)):
            return
        severities = self._severities
        if self._is_device and time.monotonic() - seconds > _STALE_SECONDS:
            # It was logged long before any agent ran, and somebody may have mended it since.
            finding = replace(finding, evidence=f"before the agent ran, {finding.evidence}")
            finding = replace(finding, name="old-fault", severity=min(finding.severity, Severity.RECORD))
        has_room = len(self._found) < _MOST_FINDINGS * (1 + rated(finding, severities).is_fault)
        if finding not in self._found and has_room:
            self._found[finding] = time.time()
            self.gpu_lines += "xid-" in finding.name

    def _open(self) -> int:
        """Afresh if a plain file has been replaced or emptied."""
        if self._descriptor is not None and self._is_device:
            return self._descriptor
        status, (inode, offset) = self._path.stat(), self._place
        if status.st_ino != inode or status.st_size < offset:
            self.close()
        if self._descriptor is None:
            self._descriptor = os.open(self._path, os.O_RDONLY | os.O_NONBLOCK)
            self._is_device = not stat.S_ISREG(status.st_mode)
            self._place = status.st_ino, self._place[1]
            if not self._is_device:
                os.lseek(self._descriptor, self._place[1], os.SEEK_SET)
        return self._descriptor

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
        self._descriptor, self._partial, self._place = None, b"", (0, 0)

    def _keep(self) -> None:
        found = [(f.name, f.severity.name, f.evidence, f.advice.name, at) for f, at in self._found.items()]
        self._state.keep("kernel log", (max(self._sequence, self._first_sequence - 1), found))
        if not self._is_device:
            self._state.keep("kernel log file", (self._place[0], self._place[1] - len(self._partial)))
