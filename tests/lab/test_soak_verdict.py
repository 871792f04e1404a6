"""How the soak tells that a job ran twice, and when it excuses that."""

import os
import subprocess

import pytest

from benchmarks.double_runs import Control, Kills, double_runs, forgotten_by, unheard_by, with_heartbeat
from nodetender_lab.work import Work, marks

TWO_ENDS = "started 0 a 0\nfinished 0 a 20\nstarted 1 b 40\nfinished 1 b 60\n"
LOST_END = Kills([22], {"7"})


def verdict(log, kills=LOST_END, control=True):
    return list(double_runs("7", marks(log), kills, Control(control, control, control)))


def test_a_job_that_was_cut_short_and_started_again_ran_once():
    log = "started 0 a 0\nalive 0 a 1\nwarned 0 a 2\nstarted 1 b 3\nalive 1 b 4\nfinished 1 b 5\n"
    assert verdict(log, Kills([], set()), control=False) == []


def test_a_second_end_is_excused_by_a_kill_that_lost_the_first_and_a_control_that_agrees():
    assert verdict(TWO_ENDS) == []


def test_a_second_end_fails_unless_the_control_showed_slurm_alone_doing_it():
    [problem] = verdict(TWO_ENDS, control=False)
    assert "control" in problem


@pytest.mark.parametrize(
    "kills",
    [Kills([], {"7"}), Kills([19], {"7"}), Kills([35], {"7"}), Kills([61], {"7"}), Kills([22], {"8"})],
    ids=["no kill", "before the end", "long after it", "after the last end", "another job was forgotten"],
)
def test_a_second_end_fails_unless_a_kill_is_tied_to_the_first(kills):
    [problem] = verdict(TWO_ENDS, kills)
    assert "no kill of slurmctld explains" in problem


def test_one_kill_excuses_one_end():
    [problem] = verdict(TWO_ENDS + "started 2 a 70\nfinished 2 a 90\n")
    assert "3 times" in problem


@pytest.mark.parametrize("later", ["1 b", "1 a", "0 b"])
def test_two_copies_at_once_are_not_excused_though_only_one_ends(later):
    [problem] = verdict(f"started 0 a 0\nstarted {later} 10\nalive 0 a 11\nfinished {later} 20\n")
    assert "twice at once" in problem


@pytest.mark.parametrize(
    ("second", "kills", "control", "excused"),
    [
        ("0 b", [3], True, True),
        ("0 b", [3], False, False),
        ("0 b", [30], True, False),
        ("1 b", [3], True, False),
    ],
    ids=["forgotten", "the control disagrees", "no kill in between", "requeued"],
)
def test_a_second_start_is_excused_only_if_a_kill_lost_the_first(second, kills, control, excused):
    log = f"started 0 a 0\nstarted {second} 10\nalive 0 a 11\nfinished {second} 20\n"
    assert (verdict(log, Kills(kills, set()), control) == []) is excused


@pytest.mark.parametrize(
    ("kill", "control", "excused"), [(15, True, True), (15, False, False), (5, True, False)]
)
def test_an_end_while_slurmctld_was_down_is_excused_if_it_never_heard_of_it(kill, control, excused):
    unheard = unheard_by("Recovered JobId=7 StepId=batch\nRequeuing JobId=7")
    assert (verdict(TWO_ENDS, Kills([kill], set(), unheard), control) == []) is excused
    assert not unheard_by("Recovered JobId=7 StepId=batch\n_job_complete: JobId=7 done\nRequeuing JobId=7")


def test_only_a_job_that_was_recovered_after_its_end_counts_as_forgotten():
    log = """
        _job_complete: JobId=1 done
        _job_complete: JobId=2_3(9) done
        _job_complete: JobId=4+0(4) done
        _job_complete: JobId=5 done
        Requeuing JobId=5
        _job_complete: JobId=7 done
        Recovered JobId=1 StepId=batch
        Recovered JobId=2_3(9) StepId=batch
        Recovered JobId=4 StepId=batch
        Recovered JobId=5 StepId=batch
        Recovered JobId=6 StepId=batch
        Recovered JobId=7 Assoc=0
    """
    assert forgotten_by(log) == {"1", "2_3", "4+0"}


def test_the_heartbeat_lasts_as_long_as_the_job_and_keeps_its_exit_code(tmp_path):
    script = with_heartbeat(Work(2.5, exit_code=3, log="log"))
    env = {"PATH": os.environ["PATH"], "SLURMD_NODENAME": "a"}
    # This returns only once the last process that holds the pipes has gone.
    done = subprocess.run(["bash", "-c", script], cwd=tmp_path, env=env, capture_output=True, check=False)
    events = [mark.event for mark in marks((tmp_path / "log").read_text())]
    assert (done.returncode, set(events)) == (3, {"started", "alive", "finished"})
