"""What a step concludes."""

from dataclasses import dataclass

from nodetender.model.calls import SchedulerCall


@dataclass(frozen=True, slots=True)
class Move:
    name: str
    call: SchedulerCall
    why: str


@dataclass(frozen=True, slots=True)
class Wait:
    """Something is under way. Look again soon, and by `until` at the latest."""

    until: float
    may_end: bool = False  # a job could now seem to end without having done so, so its dependents stay held
