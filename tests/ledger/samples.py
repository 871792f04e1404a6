"""One row of every kind, with every field filled in."""

from nodetender.model.instances import InstanceState, Offering
from nodetender.model.records import (
    Alert,
    Attempt,
    BudgetUse,
    Event,
    InstanceRecord,
    Launch,
    Memo,
    Repair,
    Run,
)

T = 1_800_000_000.25
SPOT = Offering("c7i.large", "subnet-1", "spot")

LAUNCH = Launch(
    "t-1", "aws", "sp", ("sp-1", "sp-2"), SPOT, {"template": "compute"}, T, T + 1, T + 2, "unknown", 2
)
LIVE = InstanceRecord(
    "aws", "i-2", InstanceState.RUNNING, T + 1, T + 3, "sp-2", "sp", "t-1", SPOT, "192.0.2.2", True, T + 9
)
ENDED = InstanceRecord(
    *("aws", "i-1", InstanceState.TERMINATED, T, T + 3, "sp-1", "sp", "t-1", SPOT, "192.0.2.1", True),
    *(T + 9, "impaired", T + 10, T + 11, T + 12, T + 13, "preempted", False),
)
RUNNING = Run("aws", "i-2", "7_1", 1, "user1", "RUNNING", T + 14)
FAILED = Run("aws", "i-1", "6", 0, "user1", "FAILED", T + 9, T + 10, 3, open=False)
OPEN = [
    LAUNCH,
    LIVE,
    RUNNING,
    Repair("restart", "7_1", "requeue", T, T + 1, {"node": "sp-1", "restarts": {"7_1": 0}, "alone": True}),
    Memo("ignored", "gpu1", T, T + 7200, "naïve 'quoted' text", {"count": 1}),
    BudgetUse("restarts of job 7_1", (T, T + 1), T + 3600),
    Attempt("terminate", "instance i-1", 2, T),
    Alert("pool-stopped", "pool", "sp", "over quota", T, True),
]
EVENT = Event(
    T, "interrupted", "job", "7_1", "why", "noted", "detail", "sp-1", "7_1", "i-1", "sp", True, {"nodes": 1}
)
ALL = [*OPEN, ENDED, FAILED, EVENT]
