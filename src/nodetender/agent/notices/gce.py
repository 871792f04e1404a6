"""Compute Engine's notices: preemption, and host maintenance that stops the VM."""

import time

from nodetender.agent.notices import replies
from nodetender.agent.notices.endpoint import Endpoint, NoAnswer
from nodetender.agent.notices.notice import READ_SECONDS, Kind, Notice, Reading

# Neither key names a time, so deadlines count from first sight and assume the shortest warning. A VM with
# GPUs hears of maintenance about an hour ahead, but nothing says how much of that hour is left.
_WARNING_SECONDS = {Kind.PREEMPTION: 30.0, Kind.MAINTENANCE: 60.0}


class GceSource:
    DEFAULT_URL = "http://169.254.169.254"  # metadata.google.internal, without depending on DNS
    period = 1.0

    def __init__(self, url: str) -> None:
        self._endpoint = Endpoint(url)
        self._first_seen: dict[Kind, float] = {}

    def read(self, within: float = READ_SECONDS) -> Reading:
        questions = {Kind.PREEMPTION: self._preempted, Kind.MAINTENANCE: self._maintenance}
        return replies.ask_each(questions, within)

    def _preempted(self, until: float) -> Reading:
        value = self._get("preempted", until)
        if value == "TRUE":
            return self._announced(Kind.PREEMPTION, "Compute Engine is preempting this VM")
        if value == "FALSE":
            return self._quiet(Kind.PREEMPTION)
        raise NoAnswer(f"unknown value {value[:40]!r}")

    def _maintenance(self, until: float) -> Reading:
        value = self._get("maintenance-event", until)
        if value == "TERMINATE_ON_HOST_MAINTENANCE":
            return self._announced(Kind.MAINTENANCE, "Compute Engine will stop this VM for host maintenance")
        if value in ("NONE", "MIGRATE_ON_HOST_MAINTENANCE"):  # jobs run on through a live migration
            return self._quiet(Kind.MAINTENANCE)
        raise NoAnswer(f"unknown value {value[:40]!r}")

    def _announced(self, kind: Kind, summary: str) -> Reading:
        deadline = self._first_seen.setdefault(kind, time.time()) + _WARNING_SECONDS[kind]
        return Reading((Notice(f"gce-{kind}", kind, deadline, survives=False, summary=summary),))

    def _quiet(self, kind: Kind) -> Reading:
        self._first_seen.pop(kind, None)
        return Reading()

    def _get(self, key: str, until: float) -> str:
        path = f"/computeMetadata/v1/instance/{key}"
        return self._endpoint.ask("GET", path, {"Metadata-Flavor": "Google"}, until).text()
