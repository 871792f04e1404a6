"""Compute Engine's notices: preemption, and host maintenance that stops the VM."""

import time

from nodetender.agent.notices import replies
from nodetender.agent.notices.replies import MetadataService, NoAnswer
from nodetender.agent.notices.watcher import READ_SECONDS, Notice, NoticeKind, NoticeReading

# Neither key names a time, so deadlines count from first sight and assume the shortest warning. A VM with
# GPUs hears of maintenance about an hour ahead, but nothing says how much of that hour is left.
_SHUTDOWN_SECONDS, _MAINTENANCE_SECONDS = 30.0, 60.0


class GceSource:
    DEFAULT_URL = "http://169.254.169.254"  # metadata.google.internal, without depending on DNS
    period = 1.0

    def __init__(self, url: str, preemption_notice: float = 0) -> None:
        """`preemption_notice` is the VM's preemptionNoticeDuration, after which its shutdown begins."""
        self._warning_seconds = {
            NoticeKind.PREEMPTION: max(preemption_notice, _SHUTDOWN_SECONDS),
            NoticeKind.MAINTENANCE: _MAINTENANCE_SECONDS,
        }
        self._endpoint = MetadataService(url)
        self._first_seen: dict[NoticeKind, float] = {}

    def read(self, within: float = READ_SECONDS) -> NoticeReading:
        questions = {NoticeKind.PREEMPTION: self._preempted, NoticeKind.MAINTENANCE: self._maintenance}
        return replies.ask_each(questions, within)

    def _preempted(self, until: float) -> NoticeReading:
        value = self._get("preempted", until)
        if value == "TRUE":
            return self._announced(NoticeKind.PREEMPTION, "Compute Engine is preempting this VM")
        if value == "FALSE":
            return self._quiet(NoticeKind.PREEMPTION)
        raise NoAnswer(f"unknown value {value[:40]!r}")

    def _maintenance(self, until: float) -> NoticeReading:
        value = self._get("maintenance-event", until)
        if value == "TERMINATE_ON_HOST_MAINTENANCE":
            return self._announced(
                NoticeKind.MAINTENANCE, "Compute Engine will stop this VM for host maintenance"
            )
        if value in ("NONE", "MIGRATE_ON_HOST_MAINTENANCE"):  # jobs run on through a live migration
            return self._quiet(NoticeKind.MAINTENANCE)
        raise NoAnswer(f"unknown value {value[:40]!r}")

    def _announced(self, kind: NoticeKind, summary: str) -> NoticeReading:
        deadline = self._first_seen.setdefault(kind, time.time()) + self._warning_seconds[kind]
        return NoticeReading((Notice(f"gce-{kind}", kind, deadline, survives=False, summary=summary),))

    def _quiet(self, kind: NoticeKind) -> NoticeReading:
        self._first_seen.pop(kind, None)
        return NoticeReading()

    def _get(self, key: str, until: float) -> str:
        path = f"/computeMetadata/v1/instance/{key}"
        return self._endpoint.ask("GET", path, {"Metadata-Flavor": "Google"}, until).text()
