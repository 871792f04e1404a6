"""The one writer of this node's report. Any thread may use it."""

import logging
import threading
import time
from dataclasses import replace

from nodetender.agent.own_node import boot_id
from nodetender.model.calls import PostReport
from nodetender.model.nodes import Node
from nodetender.model.ports import Scheduler, SchedulerError
from nodetender.model.reports import NOT_INSPECTED, Health, NodeReport, NoticeReport, Verdict
from nodetender.text import printable

log = logging.getLogger(__name__)

_LONGEST_TROUBLE = 240


class Reporter:
    """A part that it was never given stays as this boot last wrote it, so a restart withdraws no notice.

    Each method takes the node as it was just read and found to be this machine, and says whether the
    scheduler now has the report. If not, the next call tries again.
    """

    def __init__(self, scheduler: Scheduler, *, exit_gate: bool = False, dry_run: bool = False) -> None:
        self.trouble = ""  # goes out with the next report
        self._scheduler, self._dry_run = scheduler, dry_run
        self._lock = threading.Lock()
        self._closed = False
        report = NodeReport(boot_id(), 0, exit_gate=exit_gate)
        self._call = PostReport(Node(""), report, keep_notice=True, keep_health=True)
        self._posted: PostReport | None = None
        self._sealed = "", ""  # the text and its seal, which is kept so that the report stays the same

    def close(self) -> None:
        """Another reporter has taken over."""
        self._closed = True

    def set_notice(self, node: Node, notice: NoticeReport | None) -> bool:
        with self._lock:
            report = replace(self._call.report, notice=notice)
            return self._post(node, replace(self._call, report=report, keep_notice=False))

    def set_health(self, node: Node, health: Health) -> bool:
        """If the node has lost the report, it is written again: the site may reset Extra."""
        with self._lock:
            if not self._dry_run and not self._is_shown(node):
                self._posted = None
            report = replace(self._call.report, health=self._for_all_to_read(health))
            return self._post(node, replace(self._call, report=report, keep_health=False))

    def _for_all_to_read(self, health: Health) -> Health:
        """Where jobs are private, or may be, what it says of them is sealed."""
        if health.verdict is Verdict.CLEAN or health.gist == NOT_INSPECTED or self._dry_run:
            return health
        text = health.private_text
        try:
            if not self._scheduler.hides_jobs():
                return health
            if self._sealed[0] != text or not self._sealed[1]:
                self._sealed = text, self._scheduler.seal(text)
        except SchedulerError:
            return health.public
        return replace(health.public, sealed=self._sealed[1])

    def _is_shown(self, node: Node) -> bool:
        shown = node.current_report
        return shown is not None and replace(self._call.over(node), written_at=shown.written_at) == shown

    def _post(self, node: Node, call: PostReport) -> bool:
        report = replace(call.report, trouble=printable(self.trouble, _LONGEST_TROUBLE))
        self._call = call = replace(call, node=Node(node.name, booted_at=node.booted_at), report=report)
        if call == self._posted or self._closed:
            return True
        if self._dry_run:
            log.info("would report %s", _in_words(call.report))
        else:
            dated = replace(call, report=replace(call.report, written_at=int(time.time())))
            (error,) = self._scheduler.perform([dated])
            if error:
                log.warning("cannot report to the scheduler: %s", error)
                self._posted = None  # it may have arrived all the same
                return False
        self._posted = call
        return True


def _in_words(report: NodeReport) -> str:
    notice = f"a {report.notice.kind} notice" if report.notice else "no notice"
    return f"{notice}; {report.health.gist}" if report.health else notice
