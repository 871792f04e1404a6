"""A node returns once it has been clean for a while, and says so once more."""

from collections.abc import Iterator

from nodetender.model.decisions import Decision
from nodetender.model.node_calls import Reopen
from nodetender.model.records import Forget
from nodetender.model.reports import Health, Verdict
from nodetender.rules.nodes import questions
from nodetender.rules.nodes.cases import Visit
from nodetender.rules.nodes.completing import stuck_jobs
from nodetender.rules.nodes.set_aside import set_aside_for_budget
from nodetender.text import duration

_RECOVERY_SECONDS = 120  # mounts and services may come up some time after a boot


def return_if_fit(visit: Visit, health: Health, *, settled: bool) -> Iterator[Decision]:
    node, case, report = visit.node, visit.case, visit.node.current_report
    assert report
    lasting = visit.now - case.found_at > _RECOVERY_SECONDS
    clean = f"it has been clean for {duration(visit.settings.drains.settle)}"
    if stuck := stuck_jobs(visit.snapshot, visit.settings, node):
        why = (
            f"no process of job {stuck[0].id} was found ({health.gist}); look at the epilog and slurmd's log"
        )
        yield visit.report("completing", why, needs_person=settled)
    elif health.verdict is not Verdict.CLEAN:
        yield visit.report("unfit", f"it stays out while {health.gist}", needs_person=lasting)
    elif visit.settings.drains.check and not health.checked:
        why = "its agent did not run the site's check; give the node the same [drains] check"
        yield visit.report("unfit", why, needs_person=True)
    elif node.leaving or (report.notice and report.notice.deadline):
        return  # its machine is about to go
    elif case.paid_in is None and visit.budget_is_spent:
        yield set_aside_for_budget(visit, health)
    elif not settled:
        yield visit.report("settling", f"it is clean, and returns once {clean}")
    elif not questions.is_confirmed(visit):
        yield questions.ask_again(visit, f"{clean}, and is inspected once more before it returns")
    else:
        yield visit.action(
            "return",
            f"{clean}, and passed the site's check" if health.checked else clean,
            Reopen(node),
            before=(visit.row(paid_in=case.paid_in or report.boot),),
            after=(Forget(visit.row()),),
            budget=None if case.paid_in else visit.budget,
        )
