"""Which runs on a node the agent takes for old ones. The killing itself is tried on real Slurm."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from nodetender.agent import old_runs
from nodetender.model.jobs import Phase
from tests.rules.builders import NOW, job, node

GIVEN_UP = {"down": True, "reachable": False}
ENDING = {"completing": True, "reachable": False}


@pytest.mark.parametrize(
    ("seen", "listed", "slurmd_has_gone", "killed"),
    [
        (GIVEN_UP, job(phase=Phase.PENDING, restarts=1), False, True),
        (GIVEN_UP, job("1", "sp-2", restarts=1, started_at=NOW), True, True),
        (ENDING, job("1", "sp-1", phase=Phase.COMPLETING, restarts=1), True, True),
        (ENDING, job("1", "sp-1", phase=Phase.COMPLETING, restarts=1), False, False),
        ({"completing": True}, job("1", "sp-1", phase=Phase.COMPLETING, restarts=1), True, False),
        ({"down": True}, job(phase=Phase.PENDING, restarts=1), False, False),
        ({"reachable": False}, job("1", "sp-1", restarts=1), True, False),
        (GIVEN_UP, job("1", "sp-1", phase=Phase.ENDED), True, False),
        (GIVEN_UP, job("1", "sp-2", restarts=1), True, False),
        (GIVEN_UP, job(phase=Phase.UNKNOWN, restarts=1), True, False),
        (GIVEN_UP, None, True, False),
    ],
    ids=[
        "requeued",
        "running elsewhere",
        "being requeued",
        "being requeued by a slurmd that lives",
        "slurmd is only restarting",
        "slurmd will end it",
        "still running here",
        "not requeued",
        "the same run goes on without this node",
        "unknown",
        "forgotten",
    ],
)
@pytest.mark.parametrize("acts", [True, False])
def test_only_a_run_that_slurm_has_replaced_and_cannot_end_is_killed(
    monkeypatch, seen, listed, slurmd_has_gone, killed, acts
):
    step, kills = (
        SimpleNamespace(job="1", stepd=SimpleNamespace(start_ticks=1, started_at=lambda _: NOW - 100)),
        [],
    )
    monkeypatch.setattr(old_runs, "find_steps", lambda _: [step])
    monkeypatch.setattr(old_runs, "_kill", kills.append)
    scheduler = SimpleNamespace(read_job=lambda _: [replace(listed, raw_id="1")] if listed else [])
    old_runs.OldRuns(scheduler, acts=acts).end(node(**seen), slurmd_has_gone=slurmd_has_gone)
    assert kills == (["1"] if killed and acts else [])
