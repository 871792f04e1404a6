"""When many nodes fail together the cause is elsewhere, and rebooting or draining them mends nothing."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from nodetender import hostlists
from nodetender.model.decisions import Kind, Report, Target
from nodetender.model.nodes import Node, Power
from nodetender.model.reports import Verdict
from nodetender.model.snapshot import SchedulerView
from nodetender.rules.nodes.troubles import Trouble, health_of
from nodetender.settings.drains import DrainSettings
from nodetender.text import counted

_FEWEST = 3


@dataclass(frozen=True, slots=True)
class Outage:
    subject: str
    nodes: Sequence[str]
    symptom: str  # completes "12 nodes ..."

    def report(self) -> Report:
        names = hostlists.fold(self.nodes, 80)
        why = (
            f"{counted(len(self.nodes), 'node')} ({names}) {self.symptom}. That is more than [drains] "
            "max_failing or max_failing_share allows, so none of them is drained, rebooted or replaced"
        )
        return Report("outage", Target(Kind.CLUSTER, self.subject), why, needs_person=True)


def find_outages(
    scheduler: SchedulerView, troubles: Mapping[str, Trouble], limits: DrainSettings
) -> Iterator[Outage]:
    alike: dict[tuple[str, str], list[str]] = defaultdict(list)
    for name in troubles:
        for kind in _symptoms(scheduler.nodes[name]):
            alike[kind].append(name)
    if not alike:
        return
    powered = sum(node.power is Power.ON for node in scheduler.nodes.values())
    # Two of five is chance; two of two is the whole cluster.
    most = min(limits.max_failing, max(limits.max_failing_share * powered, min(_FEWEST, max(powered, 2)) - 1))
    for (subject, symptom), names in alike.items():
        if len(names) > most:
            yield Outage(subject, names, symptom)


def _symptoms(node: Node) -> Iterator[tuple[str, str]]:
    if node.power is Power.ON and not node.reachable and not node.rebooting:
        yield "silent nodes", "do not respond"
    elif health := health_of(node):
        for path in health.failed_mounts:
            yield path, f"have lost {path}"
        if health.verdict is Verdict.DIRTY and not health.failed_mounts:
            yield "dirty nodes", "hold processes that outlived their jobs"
