"""EC2's notices, through IMDSv2: spot interruptions, scheduled events and rebalance recommendations."""

import re

from nodetender.agent.notices import replies
from nodetender.agent.notices.replies import MetadataService, NoAnswer, Reply
from nodetender.agent.notices.watcher import READ_SECONDS, Notice, NoticeKind, NoticeReading

_TOKEN_REQUEST = {"X-aws-ec2-metadata-token-ttl-seconds": "21600", "Content-Length": "0"}
_SURVIVES = {
    "instance-reboot": True,
    "system-reboot": True,
    "instance-stop": False,
    "instance-retirement": False,
}


class Ec2Source:
    DEFAULT_URL = "http://169.254.169.254"
    period = 5.0

    def __init__(self, url: str, *, rebalance: bool = False) -> None:
        self._endpoint = MetadataService(url)
        self._token = ""
        self._questions: dict[NoticeKind, replies.KindReader] = {
            NoticeKind.PREEMPTION: self._spot,
            NoticeKind.MAINTENANCE: self._maintenance,
        }
        if rebalance:
            self._questions[NoticeKind.REBALANCE] = self._rebalance

    def read(self, within: float = READ_SECONDS) -> NoticeReading:
        return replies.ask_each(self._questions, within)

    def _spot(self, until: float) -> NoticeReading:
        reply = self._get("spot/instance-action", until)
        if reply.status == 404:
            return NoticeReading()
        document = replies.parse_json(reply.text())
        action = replies.text_field(document, "action")
        if action not in ("terminate", "stop", "hibernate"):
            raise NoAnswer(f"unknown action {action[:40]!r}")
        deadline = replies.parse_time(replies.text_field(document, "time"))
        summary = f"EC2 will {action} this spot instance"
        return NoticeReading(
            (Notice("ec2-spot", NoticeKind.PREEMPTION, deadline, survives=False, summary=summary),)
        )

    def _maintenance(self, until: float) -> NoticeReading:
        reply = self._get("events/maintenance/scheduled", until)
        if reply.status == 404:
            return NoticeReading()
        return replies.read_events(
            replies.parse_json(reply.text()), _scheduled_event, [NoticeKind.MAINTENANCE]
        )

    def _rebalance(self, until: float) -> NoticeReading:
        reply = self._get("events/recommendations/rebalance", until)
        if reply.status == 404:
            return NoticeReading()
        # This is when the advice was given, not a deadline; it only shows that the reply is genuine.
        replies.parse_time(replies.text_field(replies.parse_json(reply.text()), "noticeTime"))
        summary = "EC2 expects to reclaim this spot instance soon"
        return NoticeReading(
            (Notice("ec2-rebalance", NoticeKind.REBALANCE, None, survives=False, summary=summary),)
        )

    def _get(self, path: str, until: float) -> Reply:
        def get(token: str) -> Reply:
            headers = {"X-aws-ec2-metadata-token": token}
            return self._endpoint.ask("GET", f"/latest/meta-data/{path}", headers, until)

        if self._token and (reply := get(self._token)).status != 401:
            return reply
        self._token = self._new_token(until)
        return get(self._token)

    def _new_token(self, until: float) -> str:
        try:
            token = self._endpoint.ask("PUT", "/latest/api/token", _TOKEN_REQUEST, until).text()
        except NoAnswer as error:
            raise NoAnswer(f"no IMDSv2 token: {error}") from None
        # It goes back in a header, and one that is refused with anything but 401 would never be renewed.
        if not re.fullmatch(r"[A-Za-z0-9+/=_.-]{1,1024}", token):
            raise NoAnswer("no IMDSv2 token: the reply is not a token")
        return token


def _scheduled_event(event: object) -> Notice | None:
    state = replies.text_field(event, "State")
    if state in ("completed", "canceled"):
        return None
    code = replies.text_field(event, "Code")
    if code == "system-maintenance":
        return None  # a short loss of network, which jobs run on through, or a reboot, which evacuates them
    if state != "active" or code not in _SURVIVES:
        raise NoAnswer(f"unknown event {code[:40]!r} in state {state[:40]!r}")
    deadline = replies.parse_time(replies.text_field(event, "NotBefore"))
    summary = f"EC2 has scheduled maintenance ({code})"
    return Notice(replies.event_id(event), NoticeKind.MAINTENANCE, deadline, _SURVIVES[code], summary)
