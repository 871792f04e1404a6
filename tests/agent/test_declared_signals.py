"""Which signal a job asked for, and the marks that keep an evacuation's progress."""

import pytest

from nodetender.agent.job_steps import read_spooled_script
from nodetender.errors import UsageError
from nodetender.model.evacuations import Eviction, JobSignal, Occasion, Progress
from nodetender.schedulers.slurm.job_signals import signal_in_command, signal_in_script
from nodetender.schedulers.slurm.marks import read_eviction, with_eviction
from nodetender.settings.loading import parse_settings

SITE = JobSignal("HUP", script_only=True)


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("#SBATCH --signal=B:USR1@90", "B:USR1"),
        ("#SBATCH -n 2 --signal USR2@30  # for the solver", "USR2"),
        ("#SBATCH --signal='RB:sigusr1'", "B:USR1"),
        ("#SBATCH --signal=R:10@5", "USR1"),
        ("#SBATCH --signal=USR1\n\n# later\n#SBATCH --signal=USR2", "USR2"),
        ("#SBATCH --signal=USR1\n#SBATCH --comment='a nodetender:signal=B:INT'", "B:INT"),
        ("#SBATCH --signal=USR1\n#SBATCH hetjob\n#SBATCH --signal=USR2", "USR1"),
        ("#SBATCH --comment=nodetender:signal=none", "None"),
        ("#SBATCH --signal=KILL", "None"),
        ("#SBATCH --signal=$(reboot)", "None"),
        ("echo\n#SBATCH --signal=USR1", "B:HUP"),
        ("##SBATCH --signal=USR1\n #SBATCH --signal=USR1", "B:HUP"),
        ("#SBATCH --job-name='--signal=USR1 x'", "B:HUP"),
        ("#SBATCH --job-name=it's", "B:HUP"),
    ],
)
def test_a_script_is_read_as_sbatch_reads_it(lines, expected):
    assert str(signal_in_script(f"#!/bin/bash\n{lines}\nsleep 1\n", SITE)) == expected


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("sbatch -p sp --signal=B:USR1@90 job.sh", "B:USR1@90"),
        ("sbatch -N2 --time 5 --signal USR2 job", "USR2"),
        ("sbatch job --signal=USR1", None),
        ("sbatch --requeue job --signal=USR1", None),
        ("sbatch --exclusive job --signal=USR1", None),
        ("sbatch --wrap timeout --signal=USR1 5 solver", None),
    ],
)
def test_only_the_options_of_sbatch_itself_count_on_its_command_line(command, expected):
    assert signal_in_command(command) == expected


def test_the_script_is_found_in_the_spool_unless_its_owner_has_put_a_link_there(tmp_path):
    for job in ("job00042", "job00043"):
        (tmp_path / job).mkdir()
    (tmp_path / "job00042/slurm_script").write_text("script")
    (tmp_path / "job00043/slurm_script").symlink_to(tmp_path / "job00042/slurm_script")
    assert [read_spooled_script(tmp_path, job) for job in ("42", "43", "44")] == ["script", "", ""]


def test_an_eviction_is_kept_beside_the_sites_own_comment():
    eviction = Eviction(Progress.WARNED, "sp-1", Occasion.BY_HAND, 2, 100, 130, 50, 4)
    comment = with_eviction("billed to x", eviction)
    assert read_eviction(comment) == eviction
    assert with_eviction(comment, None) == "billed to x"
    assert read_eviction(comment.replace("warned", "pondered")) is None


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ('default_signal = "KILL"', "not a signal that a job can catch"),
        ('metadata_url = "http://127.0.0.1:1"', "without cloud"),
        ('cloud = "gce"\nrebalance = true', "only cloud"),
        ('shutdown_within = "10m"', "shutdown_within"),
    ],
)
def test_settings_that_could_not_work_are_refused(line, said):
    with pytest.raises(UsageError, match=said):
        parse_settings(f"[agent]\n{line}")
