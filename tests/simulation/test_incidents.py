"""Incidents against the injected truth, with the whole controller."""

import re

import pytest

from nodetender.controller.event_log import sentence
from nodetender.ledger import queries
from nodetender.views.data import incident_data
from nodetender.views.incidents import accounts
from nodetender.views.sentences import gathered, moment
from nodetender_lab.simulation.cluster import SimulatedCluster
from nodetender_lab.simulation.seeds.plots import plot_of
from nodetender_lab.simulation.seeds.trial import Trial
from nodetender_lab.spec import Pool, Spec
from nodetender_lab.work import Work
from tests.fault_mix import SLACK, SPEC, Mix


def recorded(cluster):
    return [incident_data(each, cluster.now()) for each in accounts(cluster.books)]


@pytest.mark.parametrize("seed", range(3))
def test_a_mix_of_faults_is_recorded_as_it_happened(seed):
    cluster = SimulatedCluster(SPEC, seed=seed)
    mix = Mix(cluster).play()
    assert len(mix.truths) == 8
    mix.check(recorded(cluster))


def busy(spec, *options):
    cluster = SimulatedCluster(spec)
    job = cluster.submit(Work(10**6).script, *options)
    cluster.sleep(60)
    return cluster, job, cluster.job(job).nodes[0]


def test_a_wait_is_counted_from_the_failure_even_where_only_slurm_acts():
    off = dict.fromkeys(("silent_nodes", "restarts", "drains", "lost_nodes"), "report")
    cluster, _, node = busy(Spec(static_nodes="n[1-2]", settings={"repairs": off}))
    failed_at = cluster.now()
    cluster.inject("crash", node)
    cluster.wait_until("it runs again", lambda: len(cluster.slurmctld.queue.runs) > 1, 900)
    waited = cluster.now() - failed_at
    cluster.sleep(10)

    [incident] = recorded(cluster)
    assert waited > 400
    assert (incident["cause"], incident["ending"]) == ("not responding", None)
    assert incident["jobs"][0]["recovery_seconds"] == pytest.approx(waited, abs=SLACK)
    assert incident["node_seconds_lost"] == pytest.approx(60, abs=SLACK)


def test_a_reclaim_that_another_tool_has_tidied_away_is_recorded_all_the_same():
    cluster, job, node = busy(Spec((Pool("sp", "sp-[1-2]"),)))
    cluster.inject("botched-reclaim", node)
    cluster.sleep(60)
    assert recorded(cluster)[0]["out_of_service_seconds"] < 10
    assert [(e["node"], e["cause"], [j["id"] for j in e["jobs"]]) for e in recorded(cluster)] == [
        (node, "reclaimed", [job])
    ]


def test_a_wedged_job_that_started_as_it_was_submitted_has_lost_its_whole_run():
    cluster, job, node = busy(Spec(static_nodes="n[1-2]"), "--exclusive")
    record = cluster.slurmctld.queue.jobs[job]
    record.submitted_at = record.started_at
    cluster.inject("botched-reclaim", node)
    cluster.sleep(60)
    [incident] = recorded(cluster)
    assert [each["id"] for each in incident["jobs"]] == [job]
    assert incident["node_seconds_lost"] == pytest.approx(60, abs=SLACK)


def test_a_server_that_a_person_empties_and_switches_off_has_not_failed_while_its_job_waits():
    cluster, job, node = busy(Spec(static_nodes="n[1-3]"), "--nodelist=n1")
    cluster.run("scontrol", "update", f"nodename={node}", "state=drain", "reason=bad DIMM")
    cluster.run("scontrol", "requeue", job)
    cluster.sleep(3600)
    cluster.inject("power-cut", node)
    cluster.sleep(900)
    assert cluster.job(job).state == "PENDING"
    assert [(each["cause"], each["jobs"]) for each in recorded(cluster)] == [("drained by others", [])]


def test_a_reboot_of_ours_is_part_of_the_incident_that_called_for_it():
    conf, drains = ("KillWait=1", "UnkillableStepTimeout=20"), {"reboot_nodes": "n1"}
    spec = Spec(
        static_nodes="n[1-2]", agents=True, boot_delay=30, slurm_conf=conf, settings={"drains": drains}
    )
    cluster, _, node = busy(spec)
    cluster.inject("unkillable", node)
    cluster.sleep(600)
    assert "reboot" in [event["action"] for event in cluster.events()]
    assert [(each["cause"], each["ending"], each["jobs"]) for each in recorded(cluster)] == [
        ("stuck processes", "returned", [])
    ]


def test_a_pools_ordinary_life_is_no_incident():
    cluster = SimulatedCluster(Spec((Pool("sp", "sp-[1-3]", {"single_use": True}),)))
    for code in (0, 1, 0, 0):
        cluster.submit(Work(20, exit_code=code).script, "--exclusive")
    cluster.sleep(900)
    assert (len(cluster.history()), recorded(cluster)) == (4, [])


@pytest.mark.parametrize("seed", range(12))
def test_what_people_read_has_no_brackets_within_brackets(seed):
    trial = Trial(plot_of(seed))
    assert trial.play() is None
    events = queries.events(trial.cluster.books).values()
    for text in (*map(sentence, events), *(each.text for each in (*map(moment, events), *gathered(events)))):
        assert not re.search(r'\([^)]*\(|and so on|" is over', text), text


def test_a_job_that_failed_by_itself_a_moment_before_its_node_did_was_not_hit():
    cluster = SimulatedCluster(Spec((Pool("sp", "sp-1"),)))
    job = cluster.submit(Work(30, exit_code=3).script)
    cluster.wait_until("it fails", lambda: cluster.job(job).finished)
    cluster.inject("power-cut", "sp-1")
    cluster.sleep(60)
    assert [(each["cause"], each["jobs"]) for each in recorded(cluster)] == [("reclaimed", [])]


@pytest.mark.parametrize(
    ("settings", "drained", "lines"),
    [
        ({}, False, 1),
        ({}, True, 0),
        ({"jobs": {"tell_in_output": False}}, False, 0),
        ({"repairs": {"restarts": "report"}}, False, 0),
    ],
    ids=["once", "its new node is drained", "switched off", "restarts only report"],
)
def test_a_restarted_job_gets_its_line_only_where_that_is_wanted_and_safe(settings, drained, lines):
    cluster, job, node = busy(Spec((Pool("sp", "sp-[1-2]"),), settings=settings))
    cluster.inject("power-cut", node)
    cluster.wait_until("it runs again", lambda: len(cluster.slurmctld.queue.runs) > 1, 400)
    if drained:
        cluster.run(
            "scontrol", "update", f"nodename={cluster.job(job).nodes[0]}", "state=drain", "reason=mine"
        )
    cluster.sleep(400)
    assert [event["action"] for event in cluster.events()].count("tell") == lines
    assert (cluster.job(job).state, cluster.job(job).restarts) == ("RUNNING", 1)
