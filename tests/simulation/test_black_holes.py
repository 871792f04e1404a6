"""Nodes on which jobs die at once, and the broken scripts that look the same."""

from dataclasses import replace

import pytest

from nodetender_lab.work import Work
from tests.simulation.servers import FULL, LONG, OFF_THE_BUS, POOL, SERVERS, Site

USERS = ("user1", "user2")
THREE = replace(SERVERS, static_nodes="n[1-3]", cpus=2)
BROKEN = Work(0, exit_code=1).script


def fill(site, *nodes, script=LONG):
    for node in nodes:
        for user in USERS[: site.spec.cpus]:
            site.start_job(node, script=script, user=user)


def submit_one_a_second(site, count, script=LONG, *options, users=USERS):
    for number in range(count):
        site.submit(script, *options, user=users[number % len(users)])
        site.sleep(1)
    site.sleep(20)


def failed(site):
    return {job.id for job in site.jobs() if job.state == "FAILED"}


def test_a_black_hole_is_drained_within_twenty_jobs_and_its_victims_are_listed():
    site = Site(THREE)
    fill(site, "n1", "n2")
    site.inject("black-hole", "n3")
    submit_one_a_second(site, 60)
    assert site.node("n3").reason.startswith("nodetender: black hole: ")
    assert 6 <= len(failed(site)) < 20
    assert {each["target"] for each in site.recorded("victim")} == failed(site)


def test_jobs_that_were_queued_together_are_alike_whatever_their_scripts():
    site = Site(THREE)
    site.inject("black-hole", "n1")
    for number in range(40):
        site.submit(Work(1000 + number).script, user=USERS[number % 2])
    site.wait_for_reason("n1", "black hole", 30)
    assert site.done() == ["drain"]


def test_it_stays_out_for_a_person_since_no_check_can_vouch_for_it():
    site = Site(THREE, drains={"check": ["nhc"]})
    fill(site, "n1", "n2")
    site.inject("black-hole", "n3")
    submit_one_a_second(site, 20)
    site.sleep(1800)
    assert site.done() == ["drain"]
    assert "`nodetender return n3`" in site.alarms["left-out", "n3"]


def test_its_old_failures_do_not_drain_it_again_after_a_resume():
    site = Site(THREE)
    fill(site, "n1", "n2")
    site.inject("black-hole", "n3")
    submit_one_a_second(site, 20)
    site.host("n3").fails_jobs = False
    site.resume("n3")
    site.sleep(120)
    assert (site.done(), site.is_out("n3"), site.alarms) == (["drain"], False, {})


def test_a_pool_instance_that_is_one_is_replaced():
    site = Site(replace(POOL, cpus=2))
    fill(site, "sp-1", "sp-2")
    instance = site.cloud.instance_of("sp-3").id
    site.inject("black-hole", "sp-3")
    submit_one_a_second(site, 20)
    site.wait_until("it has gone", lambda: site.cloud.instance(instance).state == "terminated", 300)
    assert site.done("sp-3")[:2] == ["drain", "replace"]


@pytest.mark.parametrize("busy", [(), ("n1", "n2")], ids=["on every node", "on the only free one"])
def test_two_users_broken_scripts_drain_nothing(busy):
    site = Site(THREE, drains={"check": ["nhc"]})
    fill(site, *busy)
    for number in range(60):
        site.submit(BROKEN, user=USERS[number % 2])
    site.sleep(60)
    submit_one_a_second(site, 30, BROKEN)
    assert (len(failed(site)), site.done(), site.alarms) == (90, [], {})


def test_one_user_cannot_get_a_node_drained_though_a_person_is_told():
    site = Site(THREE)
    fill(site, "n1", "n2")
    site.inject("black-hole", "n3")  # a script can be written to fail on one node alone
    submit_one_a_second(site, 60, users=["user1"])
    assert (len(failed(site)), site.done(), list(site.alarms)) == (60, [], [("suspect", "n3")])


def test_nor_can_one_user_with_anothers_broken_script():
    site = Site(THREE)
    fill(site, "n1", "n2")
    site.inject("black-hole", "n3")
    for _ in range(15):
        site.submit(LONG, user="user1")
        site.submit(BROKEN, user="user2")
        site.sleep(2)
    site.sleep(20)
    assert (len(failed(site)), site.done()) == (30, [])


def test_one_users_failures_and_the_nodes_own_fault_are_enough():
    site = Site(THREE, repairs={"black_holes": "act"})
    fill(site, "n1", "n2")
    site.inject("black-hole", "n3")
    site.strike("n3", FULL)
    submit_one_a_second(site, 20, users=["user1"])
    assert site.node("n3").reason.endswith("and /tmp is full [disk-full]")
    site.host("n3").faults.clear()
    site.host("n3").fails_jobs = False
    site.wait_for_return("n3", 200)


def test_by_default_it_is_told_and_not_drained():
    site = Site(THREE, repairs={})
    fill(site, "n1", "n2")
    site.inject("black-hole", "n3")
    submit_one_a_second(site, 20)
    assert site.done() == []
    assert '[repairs] black_holes is "report"' in site.alarms["unhealthy", "n3"]


@pytest.mark.parametrize(("cap", "options", "requeued"), [(0, (), 0), (4, (), 4), (4, ("--no-requeue",), 0)])
def test_victims_are_requeued_only_by_choice_and_up_to_the_cap(cap, options, requeued):
    site = Site(THREE, health={"requeue_victims": cap})
    fill(site, "n1", "n2")
    site.inject("black-hole", "n3")
    submit_one_a_second(site, 20, LONG, *options)
    site.sleep(120)
    assert site.is_out("n3")
    assert sum(job.restarts for job in site.jobs()) == requeued


def test_only_a_job_that_failed_within_minutes_of_a_fault_is_its_victim():
    site = Site(replace(THREE, slurm_conf=("MinJobAge=3600",)), health={"requeue_victims": 10})
    site.submit(BROKEN, "--nodelist=n1")
    site.sleep(600)
    late, *_ = (site.submit(script, f"--nodelist={n}") for script, n in ((BROKEN, "n1"), (BROKEN, "n2")))
    site.submit(Work(1).script, "--nodelist=n1")
    site.sleep(20)
    site.strike("n1", OFF_THE_BUS)
    site.sleep(900)
    assert [(job.id, job.restarts) for job in site.jobs() if job.restarts] == [(late, 1)]


@pytest.mark.parametrize("meddle", [lambda site: site.drain("n3", "ticket 7"), lambda site: site.blur("n3")])
def test_no_victim_is_requeued_once_its_node_is_a_persons_or_in_an_unknown_state(meddle):
    site = Site(THREE)
    fill(site, "n1", "n2")
    site.inject("black-hole", "n3")
    submit_one_a_second(site, 20)
    assert site.recorded("victim")
    meddle(site)
    site.reload({"health": {"requeue_victims": 50}})
    site.sleep(60)
    assert not any(job.restarts for job in site.jobs())
