"""The controller crashes in the middle of a cancel-and-requeue."""

import pytest

from nodetender_lab.simulation.seeds.plots import Plot, Site, Step
from nodetender_lab.simulation.seeds.trial import Trial
from tests.simulation.pinned import PINNED

WEDGED = Plot(0, Site(), (Step(5, "submit", 413, 50), Step(54.9, "botched reclaim", 544, 15)))


def crashing_at(moment):
    trial = Trial(WEDGED)
    trial.cluster.wire.crash_at = moment
    return trial


def actions(trial):
    return [event["action"] for event in trial.cluster.events()]


@pytest.fixture(scope="module")
def moments():
    """One before each call that an undisturbed cure makes, and one after."""
    trial = Trial(WEDGED)
    assert trial.play() is None
    assert "cancel-and-requeue" in actions(trial)
    return range(1, trial.cluster.wire.moments + 1)


def test_a_crash_before_the_last_release_leaves_no_hold():
    trial = Trial(PINNED["a crash comes just before the last release of a cure"])
    failure = trial.play()
    assert failure is None, str(failure)
    assert "prepare-requeue" in actions(trial)


def test_the_job_runs_whichever_call_the_crash_comes_at(moments):
    for moment in moments:
        trial = crashing_at(moment)
        failure = trial.play()
        assert failure is None, f"after a crash at moment {moment}:\n{failure}"
        assert "abandoned" not in actions(trial)
        assert [job.state for job in trial.cluster.slurmctld.queue.submitted] == ["COMPLETED"]


def test_a_hold_that_an_administrator_makes_while_the_controller_is_down_stays(moments):
    restarts_when_held = set()
    for moment in moments:
        trial = crashing_at(moment)
        cluster = trial.cluster

        def hold_once_it_is_down(trial=trial, cluster=cluster):
            if cluster.controller.running:
                cluster.timeline.after(1, hold_once_it_is_down)
                return
            for job in cluster.slurmctld.queue.jobs.values():
                if job.state == "PENDING":
                    trial.people.hold(job)
                    restarts_when_held.add(job.restarts)

        cluster.timeline.after(50, hold_once_it_is_down)
        failure = trial.play()
        assert failure is None, f"after a crash at moment {moment}:\n{failure}"
        assert all(job.held and job.state == "PENDING" for job in trial.people.held), moment
    assert restarts_when_held == {1, 2}  # before our requeue, and after it
