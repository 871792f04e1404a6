"""A node that repairs do not cure stays out until a person returns it."""

from collections.abc import Iterator

from nodetender.model.decisions import Action, Decision, Report, Target
from nodetender.model.node_calls import Close
from nodetender.model.nodes import OUR_PREFIX, Purpose
from nodetender.model.reports import Health, Verdict
from nodetender.model.snapshot import Snapshot
from nodetender.rules.nodes.cases import Visit
from nodetender.rules.nodes.troubles import health_of
from nodetender.settings.root import Settings
from nodetender.text import counted


def set_aside(visit: Visit, why: str) -> Action:
    return visit.action("set-aside", why, Close(visit.node, Purpose.SET_ASIDE.reason(why)))


def set_aside_for_budget(visit: Visit, health: Health) -> Action:
    latest = public_account(health) if health.verdict is Verdict.DIRTY else visit.case.cause
    return set_aside(visit, f"it has had its {counted(visit.budget.limit, 'repair')} in a day; now {latest}")


def public_account(health: Health) -> str:
    """For a node's reason, which every user sees and other tools parse. So it quotes no command line."""
    if not health.culprits:
        return "a job's processes outlived it"
    worst = health.culprits[0]
    return f"pid {worst.pid} of {worst.user} outlived {f'job {worst.job}' if worst.job else 'its job'}"


def report_set_aside(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    if snapshot.scheduler is None or settings.repairs.drains == "off":
        return
    for node in snapshot.scheduler.nodes.values():
        if node.closure and node.closure.purpose is Purpose.SET_ASIDE:
            health = health_of(node)
            evidence = f" ({health.gist})" if health and health.verdict is not Verdict.UNKNOWN else ""
            why = f"{node.closure.text.removeprefix(OUR_PREFIX)}{evidence}. It stays out until you resume it"
            yield Report("quarantined", Target.of_node(node.name), why, needs_person=True)
            # When its wait for a reboot ends, 22.05 adds to the reason and drops the drain.
            ours, added, _ = node.closure.text.partition(" : ")
            if added and node.down:
                why = "the scheduler has marked it down, and might return it by itself"
                yield Action("keep-drain", Target.of_node(node.name), why, "drains", Close(node, ours))
