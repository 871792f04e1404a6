"""How many of a pass's calls to the scheduler are made at once.

The scheduler is not read while it is being changed, so a long batch would keep a lost node waiting. Calls
that can wait are made about a second's worth at a time, and the next pass proposes the rest again.
"""

from collections.abc import Sequence

from nodetender.model import job_calls, node_calls
from nodetender.model.calls import Call
from nodetender.model.decisions import Action

_SECONDS = 1.0
_FIRST, _FEWEST, _MOST = 20, 2, 1000

# What a lost node's repair and a boot consist of. Many of them go into one command.
_URGENT = (
    node_calls.MarkDown,
    node_calls.PowerDown,
    node_calls.PowerUp,
    node_calls.GiveAddress,
    job_calls.StartNow,
    job_calls.Requeue,
    job_calls.RequeueRest,
    job_calls.Rerun,
)


class Quota:
    def __init__(self) -> None:
        self._allowed = _FIRST
        self._kinds: frozenset[type] = frozenset()  # of the calls by which that was measured

    def choose(self, actions: Sequence[Action]) -> list[Action]:
        """The actions to take now, in their order."""
        patient = [action for action in actions if _can_wait(action.call)]
        if not self._kinds.issuperset(type(action.call) for action in patient[: self._allowed]):
            self._allowed = min(self._allowed, _FIRST)  # these may each need a command of their own
        later = {action.target for action in patient[self._allowed :]}
        return [action for action in actions if action.target not in later]

    def learn(self, calls: Sequence[Call], seconds: float) -> None:
        if patient := [call for call in calls if _can_wait(call)]:
            fitting = int(len(patient) * _SECONDS / max(seconds, 0.01))
            self._allowed = max(_FEWEST, min(fitting, max(4 * len(patient), _FIRST), _MOST))
            self._kinds = frozenset(map(type, patient))


def _can_wait(call: Call | None) -> bool:
    return isinstance(call, node_calls.NodeCall | job_calls.JobCall) and not isinstance(call, _URGENT)
