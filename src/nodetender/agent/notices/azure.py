"""Azure's Scheduled Events for this VM.

Events are never acknowledged: that would start them early for every VM that they list.
"""

import re
import time

from nodetender.agent.notices import replies
from nodetender.agent.notices.replies import MetadataService, NoAnswer
from nodetender.agent.notices.watcher import READ_SECONDS, Notice, NoticeKind, NoticeReading

_EVENTS_PATH = "/metadata/scheduledevents?api-version=2020-07-01"
_NAME_PATH = "/metadata/instance/compute/name?api-version=2021-02-01&format=text"
_KINDS = frozenset({NoticeKind.PREEMPTION, NoticeKind.MAINTENANCE})
_MEANINGS = {
    "Preempt": (NoticeKind.PREEMPTION, False, "Azure is evicting this spot VM"),
    "Terminate": (NoticeKind.MAINTENANCE, False, "Azure will delete this VM"),
    "Reboot": (NoticeKind.MAINTENANCE, True, "Azure will reboot this VM"),
    "Redeploy": (NoticeKind.MAINTENANCE, True, "Azure will restart this VM on another host"),
}


class AzureSource:
    DEFAULT_URL = "http://169.254.169.254"
    period = 1.0

    def __init__(self, url: str) -> None:
        self._endpoint = MetadataService(url)
        self._name = ""
        self._started: dict[str, float] = {}

    def read(self, within: float = READ_SECONDS) -> NoticeReading:
        until = time.monotonic() + within
        try:
            # The VM's name need not be its host name, so only the service can tell it.
            self._name = self._name or self._own_name(until)
            events = replies.field(replies.parse_json(self._get(_EVENTS_PATH, until)), "Events")
            return replies.read_events(events, self._notice, _KINDS)
        except NoAnswer as error:
            return NoticeReading(unknown=_KINDS, trouble=f"scheduled events: {error}")

    def _own_name(self, until: float) -> str:
        name = self._get(_NAME_PATH, until)
        if not re.fullmatch(r"[\w.-]{1,128}", name):
            raise NoAnswer("the reply is not a VM's name")
        return name.lower()

    def _notice(self, event: object) -> Notice | None:
        resources = replies.field(event, "Resources")
        if not isinstance(resources, list):
            raise NoAnswer("Resources is not a list")
        if self._name not in (str(name).lower() for name in resources):
            return None
        event_type = replies.text_field(event, "EventType")
        if event_type == "Freeze":  # a pause of seconds, which jobs run on through
            return None
        if event_type not in _MEANINGS:
            raise NoAnswer(f"unknown type {event_type[:40]!r}")
        kind, survives, summary = _MEANINGS[event_type]
        event_id = replies.event_id(event)
        if replies.text_field(event, "EventStatus") == "Started":  # NotBefore is empty by then
            deadline = self._started.setdefault(event_id, time.time())
        else:
            deadline = replies.parse_time(replies.text_field(event, "NotBefore"))
        return Notice(event_id, kind, deadline, survives, summary)

    def _get(self, path: str, until: float) -> str:
        return self._endpoint.ask("GET", path, {"Metadata": "true"}, until).text()
