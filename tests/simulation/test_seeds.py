"""Seeded fault schedules. `python -m benchmarks.seeds SEED` plays one again."""

from dataclasses import replace

import pytest

from nodetender.controller import door
from nodetender.rules import lost_nodes
from nodetender_lab.simulation.seeds.plots import Plot, Site, Step, plot_of
from nodetender_lab.simulation.seeds.trial import Trial, shrink
from tests.simulation.pinned import PINNED

# Two jobs and a dependent; a reclaim, an orphan, and a notice under a job that saves its work.
STORY = Plot(
    0,
    Site(agents=True, keeps_files=True, boot_seconds=2),
    (
        Step(1, "submit", 0, 50),
        Step(2, "submit", 1, 50),
        Step(3, "submit", 6, 3),
        Step(20, "reclaim"),
        Step(25, "orphan", 3),
        Step(40, "notice", 0),
    ),
)


@pytest.mark.parametrize("first", range(0, 300, 50))
def test_under_seeded_faults_it_is_safe_and_comes_to_rest(first):
    for seed in range(first, first + 50):
        if failure := Trial(plot_of(seed)).play():
            pytest.fail(str(shrink(failure)), pytrace=False)


@pytest.mark.parametrize("name", PINNED)
def test_rare_schedules_that_each_need_a_safeguard_of_their_own(name):
    failure = Trial(PINNED[name]).play()
    assert failure is None, str(failure)


@pytest.mark.parametrize(
    ("kind", "node"),
    [(0, 0), (3, 0), (3, 1), (4, 0)],
    ids=["plain", "batch host", "second node", "no requeue"],
)
def test_unfinished_work_never_looks_finished_whichever_step_an_agent_dies_at(kind, node):
    pick = next(n for n in range(1000) if n % 6 == kind and n % 11 < 6 and n % 5 == 1)  # it saves for 10 s
    steps = (Step(1, "submit", pick, 140), Step(2, "submit", 6, 3), Step(30, "notice", node))
    plot = Plot(0, Site(agents=True, boot_seconds=2), steps)
    undisturbed = Trial(plot)
    assert undisturbed.play() is None
    (job, first), *_ = undisturbed.cluster.slurmctld.queue.runs
    assert (first.exit_code, first.finished, job.state) == (
        0,
        False,
        "CANCELLED" if kind == 4 else "COMPLETED",
    )
    for moment in range(1, undisturbed.cluster.agents_wire.moments + 1):
        trial = Trial(plot)
        trial.cluster.agents_wire.crash_at = moment
        failure = trial.play()
        assert failure is None, f"after a crash at moment {moment}:\n{failure}"


def test_a_booting_node_stays_in_the_files_when_the_ledger_is_lost():
    steps = (Step(17.7, "submit", 352, 15), Step(58.7, "ledger is lost"))
    assert Trial(Plot(1090, Site(keeps_files=True, boot_seconds=40), steps)).play() is None


def test_releases_that_slurm_does_not_take_leave_the_jobs_budget_whole():
    steps = (
        Step(5.4, "submit", 413, 50),
        Step(49.4, "scheduler changes go wrong", 520, 50),
        Step(54.9, "botched reclaim", 544, 15),
    )
    trial = Trial(Plot(9314, Site(), steps))
    assert trial.play() is None
    outcomes = [event["outcome"] for event in trial.cluster.events() if event["action"] == "release"]
    assert outcomes.count("failed") > 3


def test_it_survives_a_crash_before_and_after_each_call():
    undisturbed = Trial(STORY)
    assert undisturbed.play() is None
    done = {event["action"] for event in undisturbed.cluster.events()}
    assert done >= {"launch", "publish", "address", "down", "restart", "terminate", "return"}
    for moment in range(1, undisturbed.cluster.wire.moments + 1):
        trial = Trial(STORY)
        trial.cluster.wire.crash_at = moment
        failure = trial.play()
        assert failure is None, f"after a crash at moment {moment}:\n{failure}"


def test_a_seed_always_plays_the_same():
    def events():
        trial = Trial(plot_of(7))
        trial.play()
        return [{**event, "id": None} for event in trial.cluster.events()]

    first = events()
    assert len(first) > 10
    assert events() == first


def test_a_failure_names_its_seed_and_shrinks_to_the_steps_that_matter(monkeypatch):
    monkeypatch.setattr(lost_nodes, "_is_silent", lambda *_: True)
    monkeypatch.setattr(door, "check", lambda *_: door.Clearance(True))
    empty_listing = Step(30, "listings fail or leave out", 3, 50)
    steps = (Step(1, "submit", 0, 140), Step(5, "orphan", 2), empty_listing, Step(35, "person holds"))
    small = shrink(Trial(Plot(77, replace(Site(), two_markets=True), steps)).play())
    assert small.plot == Plot(77, Site(), (steps[0], empty_listing))
    assert str(small).startswith("seed 77")
    assert "job 1 was stopped, though its hosts were alive" in str(small)
