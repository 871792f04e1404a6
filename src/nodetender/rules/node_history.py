"""What goes into a node's history although nothing is done about it: findings, and other people's drains."""

from collections.abc import Iterator

from nodetender.model.decisions import Decision, note
from nodetender.model.records import Forget, Memo
from nodetender.model.reports import finding_data
from nodetender.model.snapshot import Snapshot
from nodetender.model.state import Findings, Topic
from nodetender.rules.node_faults import health_of, target_of
from nodetender.settings.tables import Settings


def record_findings(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    """Each once, for as long as the agent goes on reporting it."""
    if snapshot.scheduler is None or settings.repairs.health == "off":
        return
    memos = dict(snapshot.ledger.memos.get(Topic.FINDINGS, {}))
    for node in snapshot.scheduler.nodes.values():
        if not node.understood:
            memos.pop(node.name, None)
        elif node.report and (health := health_of(node)) and health.findings:
            known = (Topic.FINDINGS.read_if_whole(memos.pop(node.name, None)) or Findings()).shown
            # The last line of a site's check may differ from run to run.
            shown = {f"{f.name} {f.evidence.partition(': ')[0]}": f for f in health.findings}
            if list(shown) != list(known):
                target, now = target_of(snapshot, settings, node.name), snapshot.now
                fresh = (finding for key, finding in shown.items() if key not in known)
                events = (target.event(now, "finding", str(each), facts=finding_data(each)) for each in fresh)
                yield note(Topic.FINDINGS.memo(node.name, now, Findings(list(shown))), *events)
    if memos:
        yield note(*map(Forget, memos.values()))


def record_others_drains(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    """A person's or another tool's, from when it was made until the node is resumed."""
    if snapshot.scheduler is None:
        return
    now, nodes = snapshot.now, snapshot.scheduler.nodes
    memos = snapshot.ledger.memos.get(Topic.OTHERS_DRAIN, {})
    for node in nodes.values():
        if node.drain and node.drained_by_others and node.drain.text and node.understood:
            memo, reason = memos.get(node.name), node.drain.text
            if memo is None or not reason.startswith(memo.text):  # the scheduler appends to it
                facts = {"reason": reason, "since": node.drain.since}
                event = target_of(snapshot, settings, node.name).event(
                    now, "others-drain", f'"{reason}"', facts=facts
                )
                yield note(Memo(Topic.OTHERS_DRAIN, node.name, now, text=reason), event)
    for name, memo in memos.items():
        if name not in nodes:
            yield note(Forget(memo))
        elif (seen := snapshot.node(name)) and not (seen.drain or seen.erased_drain):
            why = f'it had been drained for "{memo.text}"'
            yield note(
                Forget(memo), target_of(snapshot, settings, name).event(now, "others-drain-ended", why)
            )
