"""One node in trouble: what the ledger remembers of it, and the words for deciding about it."""

from dataclasses import asdict, dataclass, replace
from enum import StrEnum
from typing import Any

from nodetender.model.decisions import Action, Budget, Note, Report, Target, note
from nodetender.model.node_calls import NodeCall
from nodetender.model.nodes import Node
from nodetender.model.records import Repair, known_fields
from nodetender.model.snapshot import Snapshot
from nodetender.rules.nodes.troubles import Trouble
from nodetender.settings.root import Settings
from nodetender.text import DAY

CARE = "drain care"


class Step(StrEnum):
    WATCH = "watch"
    REBOOT = "reboot"  # decided; the scheduler may not have heard yet
    REBOOTING = "rebooting"


@dataclass(frozen=True, slots=True)
class Case:
    cause: str
    opened_at: float
    stepped_at: float
    step: str = Step.WATCH
    closed_at: float | None = None  # when the scheduler last closed it
    recorded: bool = False  # its `drained` event has been written

    question: str | None = None
    asked_at: float = 0
    verdict: str | None = None  # of the answers since `found_at`
    found_at: float = 0
    confirming: bool = False  # the question was put after the verdict had held for long enough

    paid_in: str | None = None  # the boot during which it was charged to the node's budget
    down_by_us: bool = False
    booted_at: float | None = None  # before our reboot

    @classmethod
    def of(cls, row: Repair) -> "Case":
        columns = {"opened_at": row.started_at, "stepped_at": row.stepped_at, "step": row.step}
        return cls(**known_fields(cls, {"cause": "", **row.data, **columns}))

    def row(self, node: str) -> Repair:
        data = asdict(self)
        return Repair(CARE, node, data.pop("step"), data.pop("opened_at"), data.pop("stepped_at"), data)

    def afresh(self) -> "Case":
        """Nothing that the node has said so far counts."""
        return replace(self, question=None, verdict=None, confirming=False)


@dataclass(frozen=True, slots=True)
class Visit:
    """A troubled node in one pass."""

    snapshot: Snapshot
    settings: Settings
    node: Node
    trouble: Trouble
    case: Case

    @property
    def now(self) -> float:
        return self.snapshot.now

    @property
    def target(self) -> Target:
        name = self.node.name
        return Target.of_node(name, self.snapshot.ledger.backing.get(name), self.settings.pool_of.get(name))

    @property
    def budget(self) -> Budget:
        return Budget(f"repairs of {self.node.name}", self.settings.drains.max_repairs_per_day, DAY)

    @property
    def budget_is_spent(self) -> bool:
        return len(self.snapshot.uses_of(self.budget.name, self.budget.window)) >= self.budget.limit

    def row(self, **changes: Any) -> Repair:
        return replace(self.case, **changes).row(self.node.name)

    def note(self, **changes: Any) -> Note:
        return note(self.row(**changes))

    def action(self, name: str, why: str, call: NodeCall, **more: Any) -> Action:
        begun = self.case.paid_in is not None and not more.get("budget")  # a new charge is a new repair
        why = f"{self.trouble.text}: {why}"
        return Action(name, self.target, why, self.trouble.repair, call, continues=begun, **more)

    def report(self, name: str, why: str, *, needs_person: bool = False) -> Report:
        return Report(name, self.target, f"{self.trouble.text}: {why}", needs_person)
