"""An evacuation that meets a job in a state that no release of nodetender knows."""

import pytest

from nodetender_lab.simulation.seeds.plots import Plot, Site, Step
from nodetender_lab.simulation.seeds.trial import Trial
from nodetender_lab.simulation.slurm.state import Job

NOTICE_AT = 30
SAVES_FOR_TEN_SECONDS, ASKS_FOR_NO_SIGNAL, CANNOT_BE_REQUEUED = 36, 6, 16  # picks of "submit"


def shortly_before_the_deadline(monkeypatch, pick, *, unknown_from):
    """The job's state and restarts, its script's exit code, its step daemon's state, and if it is marked."""
    steps = (Step(1, "submit", pick, 140), Step(NOTICE_AT, "notice", 0))
    trial = Trial(Plot(0, Site(agents=True, boot_seconds=2), steps))
    cluster, seen = trial.cluster, []

    def look():
        (job, process), *_ = cluster.slurmctld.queue.runs
        marked = "nodetender:" in job.admin_comment
        seen.append((job.state, job.restarts, process.exit_code, process.daemon, marked))
        monkeypatch.undo()

    cluster.timeline.after(unknown_from, lambda: monkeypatch.setattr(Job, "shown_state", "NOVEL"))
    cluster.timeline.after(NOTICE_AT + 118, look)
    failure = trial.play()
    assert failure is None, str(failure)
    return seen[0]


@pytest.mark.parametrize("pick", [SAVES_FOR_TEN_SECONDS, ASKS_FOR_NO_SIGNAL, CANNOT_BE_REQUEUED])
def test_it_is_not_marked_signalled_requeued_or_cancelled(monkeypatch, pick):
    seen = shortly_before_the_deadline(monkeypatch, pick, unknown_from=NOTICE_AT - 5)
    assert seen == ("RUNNING", 0, None, "running", False)


def test_if_it_has_been_warned_already_its_gate_stays_closed(monkeypatch):
    seen = shortly_before_the_deadline(monkeypatch, SAVES_FOR_TEN_SECONDS, unknown_from=NOTICE_AT + 4)
    assert seen == ("RUNNING", 0, 0, "stopped", True)
