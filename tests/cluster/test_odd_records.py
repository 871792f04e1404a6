"""Host lists and odd jobs, held to what a real Slurm prints."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nodetender.hostlists import fold, hostnames
from nodetender_lab.spec import Pool, Spec

WIDE = ("NodeName=node[01-100] State=CLOUD", "PartitionName=big Nodes=node[01-100]", "ResumeTimeout=600")
SHOW = 'for list; do scontrol show hostnames -- "$list" 2>&1; echo =; done'

NUMBER = st.sampled_from([0, 1, 2, 8, 9, 10, 11, 98, 99, 100, 101])
WIDTH = st.sampled_from([1, 2, 3])
RANGE = st.one_of(
    st.builds(lambda n, width: f"{n:0{width}}", NUMBER, WIDTH),
    st.builds(lambda n, w, more, v: f"{n:0{w}}-{n + more:0{v}}", NUMBER, WIDTH, st.integers(0, 3), WIDTH),
)
SLIP = st.sampled_from(["", "3-1", "-1", "1-2-3", "a", "1x2", "1 ", " 1", "+1", "1-", "1-9/2", "0-65536"])
TEXT = st.sampled_from(["n", "gpu-", "r1", "n0", "a.b_", "a:", ""])


def terms(part, most):
    bracket = st.lists(part, min_size=1, max_size=3).map(lambda parts: f"[{','.join(parts)}]")
    return st.lists(st.tuples(TEXT, bracket).map("".join), min_size=1, max_size=most).map("".join)


NAME = st.builds(
    lambda head, n, width, tail: f"{head}{n:0{width}}{tail}",
    TEXT,
    NUMBER,
    WIDTH,
    st.sampled_from(["", "", "-ib"]),
)
LIST = st.builds(
    str.join,
    st.sampled_from([",", ",", " ", ",,", "\t"]),  # 22.05 alone does not split at a newline
    st.lists(terms(RANGE, 3) | terms(RANGE | SLIP, 1) | NAME, min_size=1, max_size=3),
)


@pytest.fixture(scope="module")
def lab(start_module_lab):
    return start_module_lab(
        Spec(pools=(Pool("spot", "sp[1-2]"),), static_nodes="n1", slurm_conf=(*WIDE, "KillWait=2"))
    )


def shown(lab, job, field):
    return lab.run(
        "squeue", "--noheader", "--states=all", f"--jobs={job}", f"--Format={field}"
    ).stdout.strip()


def read_by_slurm(lab, lists):
    """None for a list that it refuses."""
    answers = lab.run("sh", "-c", SHOW, "sh", *lists).stdout.split("=\n")[:-1]
    return [None if "Invalid hostlist" in answer else tuple(answer.split()) for answer in answers]


def read_by_us(hostlist):
    try:
        return hostnames(hostlist)
    except ValueError:
        return None


@settings(max_examples=30)
@given(st.lists(LIST, min_size=8, max_size=8))
def test_a_host_list_is_read_as_slurm_reads_it(lab, lists):
    assert [read_by_us(each) for each in lists] == read_by_slurm(lab, lists)


@settings(max_examples=30)
@given(st.lists(st.sets(NAME, min_size=1, max_size=25), min_size=4, max_size=4))
def test_slurm_reads_a_folded_list_back_as_the_same_names(lab, groups):
    read = read_by_slurm(lab, [fold(names) for names in groups])
    assert [sorted(names or ()) for names in read] == [sorted(names) for names in groups]


def test_a_job_on_a_range_that_outgrows_its_padding_stops_no_launch(lab):
    wide = lab.submit("sleep 600", "--partition=big", "--nodes=100")
    lab.wait_until("it has its nodes", lambda: "node[01-100]" in lab.run("squeue").stdout)
    job = lab.submit("sleep 600", "--partition=spot")
    lab.wait_until("another job runs", lambda: shown(lab, job, "State") == "RUNNING")
    assert f"job {wide} " in lab.run("nodetender", "why", "node100").stdout


@pytest.mark.lengthy
def test_a_cancelled_job_that_never_gave_an_exit_code_is_understood(lab):
    """Its srun is killed while the step ignores SIGTERM. From 23.02, squeue then prints no exit code."""
    lab.write("stubborn.sh", "trap '' TERM; echo $SLURM_JOB_ID >/home/shared/id; sleep 300")
    lab.run(
        "bash",
        "-c",
        "srun --partition=static bash /home/shared/stubborn.sh >/dev/null 2>&1 & "
        "until [ -s /home/shared/id ]; do sleep 0.1; done; "
        "scancel $(</home/shared/id); sleep 0.5; kill -9 $!",
    )
    job = lab.read("id").strip()
    lab.wait_until("it has ended", lambda: shown(lab, job, "State") == "CANCELLED")
    told = lab.run("nodetender", "why", job).stdout
    assert "ended as CANCELLED" in told
    assert "could not be understood" not in told
