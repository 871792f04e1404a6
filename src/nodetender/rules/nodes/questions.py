"""Asking a node's agent. A report may be from an agent long dead; an answer to the current question is not.

Whatever is done to a node rests on two answers: a verdict that has held for a while, and then the same again.
"""

from collections.abc import Iterator

from nodetender.model.decisions import Action, Decision, LookAgain
from nodetender.model.node_calls import Ask
from nodetender.model.reports import Health, Question, Verdict
from nodetender.rules.nodes.cases import Visit
from nodetender.rules.nodes.troubles import health_of
from nodetender.text import duration

_KEEN_SECONDS = 15
_SLOWEST_AGENT = 120  # a quiet one looks for questions about once a minute


def answer(visit: Visit) -> Health | None:
    health, question = health_of(visit.node), visit.case.question
    return health if health and question and health.answers == question else None


def is_confirmed(visit: Visit) -> bool:
    """Given an answer: it is to the second question, and is recent."""
    return visit.case.confirming and visit.now - visit.case.asked_at <= _patience(visit)


def ask_again(visit: Visit, why: str) -> Action:
    return _ask(visit, why, confirming=True)


def await_answer(visit: Visit) -> Iterator[Decision]:
    node, case = visit.node, visit.case
    if node.report is None:
        why = "no agent has reported from it, so nobody knows whether it is clean. Is nodetender-agent on it?"
        yield visit.report("no-evidence", why, needs_person=visit.now - case.opened_at > _SLOWEST_AGENT)
    elif node.question is None or node.question.id != case.question:
        yield _ask(visit, _prospect(visit), confirming=False)
    elif visit.now - case.asked_at > _patience(visit):
        why = (
            f"its agent has not answered in {duration(_patience(visit))}, so nobody knows whether it is clean"
        )
        yield visit.report("no-evidence", why, needs_person=True)
    elif visit.now - case.asked_at < _KEEN_SECONDS:
        yield LookAgain(1)


def _ask(visit: Visit, why: str, *, confirming: bool) -> Action:
    # The same for all in one pass, so that one command asks them all.
    question = Question.at(visit.now, kill=visit.trouble.policy == "repair")
    row = visit.row(question=question.id, asked_at=visit.now, confirming=confirming)
    return visit.action("ask", why, Ask(visit.node, question), before=(row,))


def _prospect(visit: Visit) -> str:
    health = health_of(visit.node)
    so_far = f" (so far: {health.gist})" if health and health.verdict is not Verdict.UNKNOWN else ""
    if visit.node.closure is None:
        return f"its agent is asked why{so_far}"
    settle = duration(visit.settings.drains.settle)
    return f"its agent is asked to inspect it{so_far}; it returns once it has been clean for {settle}"


def _patience(visit: Visit) -> float:
    drains = visit.settings.drains
    return _SLOWEST_AGENT + (drains.check_timeout if drains.check else 0)
