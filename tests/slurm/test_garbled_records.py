"""A record that cannot be understood costs that record, and is reported."""

import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodetender.model.calls import NoteInterruption, Release, Requeue
from nodetender.model.jobs import Phase, dependents_of
from nodetender.model.nodes import Node
from nodetender.model.ports import OVERTAKEN, SchedulerError
from nodetender.schedulers.slurm import marks
from nodetender.schedulers.slurm.adapter import Slurm
from tests.slurm.canned import CannedTools, job_row, node_record

NOISE = (
    st.binary(max_size=12).map(lambda noise: noise.decode(errors="replace"))
    | st.text("|[]-,:_\n =0129n\u00b2", max_size=8)
    | st.sampled_from(["9" * 5000, "9" * 15, "-1", "0001-01-01T00:00:00", "nodetender:moved=\0"])
)


@pytest.fixture
def tools():
    return cluster()


def cluster():
    nodes = [node_record(name) for name in ("na", "nb", "nc")]
    return CannedTools(nodes, [job_row("71", "na"), job_row("72", "nb", RestartCnt="2"), job_row("73", "nc")])


@given(st.sampled_from(sorted(job_row("1"))), NOISE, st.sampled_from(["RUNNING", "FAILED", "PENDING"]))
def test_noise_in_any_field_of_a_job_leaves_the_rest_as_it_was(field, noise, state):
    tools = cluster()
    slurm = Slurm(tools)
    before = slurm.read()
    tools.jobs[1] |= {"State": state, field: noise}
    view = slurm.read()
    assert (view.nodes, view.jobs["71"], view.jobs["73"]) == (
        before.nodes,
        before.jobs["71"],
        before.jobs["73"],
    )
    unknown = [job for job in view.jobs.values() if job.phase is Phase.UNKNOWN]
    assert len(view.garbled) == bool(unknown)
    assert all(sentence.isprintable() and len(sentence) < 200 for sentence in view.garbled)
    if unknown and state == "RUNNING" and field != "ArrayTaskID":
        assert (view.jobs["72"].phase, view.jobs["72"].nodes) == (Phase.UNKNOWN, ("nb",))


@given(st.sampled_from(["name", "state", "port", "boot", "address", "partitions"]), NOISE)
def test_noise_in_any_field_of_a_node_leaves_the_rest_as_it_was(field, noise):
    tools = cluster()
    slurm = Slurm(tools)
    before = slurm.read()
    tools.nodes[1] = node_record(**{"name": "nb", field: noise})
    view = slurm.read()
    assert (view.jobs, view.nodes["na"], view.nodes["nc"]) == (
        before.jobs,
        before.nodes["na"],
        before.nodes["nc"],
    )
    assert all(sentence.isprintable() and len(sentence) < 200 for sentence in view.garbled)
    if view.garbled:
        assert view.nodes["nb"] == Node("nb", understood=False)


@pytest.mark.parametrize(
    ("field", "text"),
    [
        ("RestartCnt", "x"),
        ("NodeList", "n[b"),
        ("JobID", "7?"),
        ("StartTime", "9" * 20),
        ("State", "DREAMING"),
    ],
)
def test_a_garbled_job_is_named_with_its_field_and_holds_its_node_even_at_the_first_read(tools, field, text):
    tools.jobs[1][field] = text
    view = Slurm(tools).read()
    assert view.garbled == (f'job 72 could not be understood: its {field} is "{text}"',)
    assert [(job.id, job.phase) for job in view.jobs_on("nb")] == [("72", Phase.UNKNOWN)]
    assert [job.id for job in view.jobs_on("na")] == ["71"]


def test_a_job_whose_id_cannot_be_read_is_not_taken_for_forgotten(tools):
    tools.jobs.append(job_row("70", "na", State="COMPLETED"))
    slurm = Slurm(tools)
    slurm.read()
    whole = tools.jobs[1]
    tools.jobs = [tools.jobs[0], dict.fromkeys(whole, "?"), tools.jobs[2]]
    for _ in range(2):
        jobs = slurm.read().jobs
        assert (jobs["72"].phase, jobs["72"].nodes, jobs["72"].restarts) == (Phase.UNKNOWN, ("nb",), 2)
        assert "70" not in jobs
    del tools.jobs[1]
    assert list(slurm.read().jobs) == ["71", "73"]


def test_one_unreadable_job_is_not_reported_to_its_agent_as_forgotten(tools):
    tools.jobs = [dict.fromkeys(tools.jobs[1], "?")]
    with pytest.raises(SchedulerError, match="could not be understood"):
        Slurm(tools).read_job("72")


def test_no_command_is_given_for_a_job_that_has_become_unreadable(tools):
    slurm = Slurm(tools)
    job = slurm.read().jobs["72"]
    tools.jobs[1]["PriorityLong"] = "high"
    tools.commands.clear()
    assert slurm.perform([Requeue(job), Release(job), NoteInterruption(job, 2, "lost")]) == [OVERTAKEN] * 3
    assert {command[0] for command in tools.commands} == {"squeue"}


def test_a_garbled_job_still_counts_as_a_dependent(tools):
    tools.jobs.append(job_row("74", Dependency="afterok:71(unfulfilled)", RestartCnt=""))
    jobs = Slurm(tools).read().jobs
    assert [(job.id, job.nodes) for job in dependents_of([jobs["71"]], jobs.values())] == [("74", ())]


@pytest.mark.parametrize("place", [0, 1, 2])
@pytest.mark.parametrize(
    ("old", "new"),
    [("State=ALLOCATED", "State=IDLE+DR\0IN"), ("   State=", "   St?te="), ("NodeName=", "N?deName=")],
)
def test_a_garbled_node_is_unknown_and_never_missing(tools, place, old, new):
    slurm, name = Slurm(tools), ("na", "nb", "nc")[place]
    before = slurm.read().nodes
    tools.nodes[place] = tools.nodes[place].replace(old, new).rstrip() + "\n   Reason=its own\n\n"
    view = slurm.read()
    assert view.nodes == {**before, name: Node(name, understood=False)}
    assert len(view.garbled) == 1


def test_a_future_node_is_unknown_and_yet_not_garbled(tools):
    tools.nodes[0] = node_record("na", "FUTURE")
    view = Slurm(tools).read()
    assert (view.nodes["na"].understood, view.garbled) == (False, ())


def test_a_mark_with_an_absurd_number_is_no_mark():
    assert not marks.is_our_cancellation(f"nodetender:cancel-and-requeue={'9' * 5000}", 1000)


def test_other_clusters_jobs_are_never_asked_for(tools):
    slurm = Slurm(tools)
    slurm.read(), slurm.read_job("71"), slurm.read_held()
    assert all("--local" in command for command in tools.commands if command[0] == "squeue")


def test_a_time_that_slurm_spells_out_is_in_utc_as_its_commands_are(tools, monkeypatch):
    tools.jobs[0]["StartTime"] = "2027-01-15T08:00:00"
    with monkeypatch.context() as patched:
        patched.setenv("TZ", "EST5")
        time.tzset()
        job = Slurm(tools).read().jobs["71"]
    time.tzset()
    assert job.started_at == 1_800_000_000
