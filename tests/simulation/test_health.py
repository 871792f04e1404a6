"""From an agent's finding to the node's return, with the whole controller at its default timings."""

from dataclasses import replace

import pytest

from nodetender.model.findings import SITE_CHECK, Advice, Finding, Severity
from nodetender_lab.work import Work
from tests.simulation.servers import FULL, OFF_THE_BUS, POOL, REMAP, SERVERS, Site

CHECK = {"check": ["nhc"]}
NHC_FAILS = Finding(SITE_CHECK, Severity.DEGRADED, "the site's check failed", Advice.WAIT, SITE_CHECK)


def test_a_fatal_fault_drains_at_once_moves_the_jobs_and_is_mended_by_a_reboot():
    site = Site()
    job = site.start_job("n1")
    site.slurmctld.queue.jobs[job].required = ()
    site.strike("n1", OFF_THE_BUS)
    assert site.wait_for_reason("n1", "health", 6) == "nodetender: health: it fell off the bus [xid-79]"
    site.wait_until("the job runs elsewhere", lambda: site.job(job).nodes == ("n2",), 90)
    site.wait_for_return("n1")
    assert site.done("n1") == ["drain", "evacuate", "reboot", "return"]
    assert (site.job(job).state, site.job(job).restarts, site.alarms) == ("RUNNING", 1, {})


@pytest.mark.parametrize(("finding", "options"), [(REMAP, ()), (OFF_THE_BUS, ("--no-requeue",))])
def test_a_job_that_need_not_or_cannot_move_finishes_before_the_remedy(finding, options):
    site = Site()
    job = site.start_job("n1", *options, script=Work(600).script)
    site.strike("n1", finding)
    site.sleep(550)
    assert (site.done(), site.job(job).state) == (["drain"], "RUNNING")
    site.wait_for_return("n1")
    assert site.done() == ["drain", "reset-gpus" if finding is REMAP else "reboot", "return"]
    assert (site.job(job).state, site.job(job).restarts) == ("COMPLETED", 0)


def test_a_degraded_node_whose_fault_turns_fatal_is_evacuated():
    site = Site()
    job = site.start_job("n1")
    site.strike("n1", REMAP)
    site.sleep(120)
    site.strike("n1", OFF_THE_BUS)
    site.wait_until("the job is requeued", lambda: site.job(job).restarts, 90)
    site.wait_for_return("n1")
    assert site.done("n1") == ["drain", "evacuate", "reboot", "return"]


def test_an_applications_fault_is_recorded_once_and_drains_nothing():
    site = Site()
    site.strike("n1", Finding("xid-13", Severity.RECORD, "it logged Xid 13", Advice.RESET_GPU, "kernel log"))
    site.sleep(600)
    assert [each["facts"]["name"] for each in site.recorded("finding")] == ["xid-13"]
    assert (site.done(), site.alarms) == ([], {})


@pytest.mark.parametrize(
    ("mended_by", "remedies"),
    [
        (Advice.RESET_GPU, ["reset-gpus"]),
        (Advice.REBOOT, ["reset-gpus", "reboot"]),
        (Advice.POWER_CYCLE, ["reset-gpus", "reboot", "switch-off", "switch-on"]),
    ],
)
def test_a_fault_that_outlasts_a_remedy_gets_the_next(mended_by, remedies):
    site = Site(replace(SERVERS, bmcs=True))
    site.strike("n1", REMAP, mended_by)
    site.wait_for_reason("n1", "health")
    site.wait_for_return("n1", 1800)
    assert site.done() == ["drain", *remedies, "return"]


def test_a_fault_that_outlasts_every_remedy_is_set_aside_with_what_was_tried():
    site = Site()
    site.strike("n1", REMAP, Advice.PERSON)
    assert site.wait_for_reason("n1", "set aside").endswith("even after a GPU reset and a reboot")
    site.sleep(3600)
    assert site.done() == ["drain", "reset-gpus", "reboot", "set-aside"]
    assert list(site.alarms) == [("quarantined", "n1")]


def test_a_fault_for_a_person_gets_no_reboot():
    site = Site()
    site.strike("n1", replace(REMAP, name="gpu-remap-failed", advice=Advice.PERSON))
    site.wait_for_reason("n1", "set aside")
    assert site.done() == ["drain", "set-aside"]


def test_a_server_that_may_not_be_rebooted_waits_for_a_person():
    site = Site(drains={"reboot_nodes": "n6"})
    site.strike("n1", OFF_THE_BUS)
    site.sleep(600)
    assert site.done() == ["drain"]
    assert "not in [drains] reboot_nodes" in site.alarms["faulty", "n1"]


def test_a_full_disk_is_not_rebooted_and_returns_once_it_has_room():
    site = Site()
    site.strike("n1", FULL)
    site.sleep(900)
    assert (site.done(), list(site.alarms)) == (["drain"], [("unfit", "n1")])
    site.host("n1").faults.clear()
    site.wait_for_return("n1", 120)
    assert (site.done(), site.alarms) == (["drain", "return"], {})


def test_a_disk_that_is_full_for_a_moment_drains_nothing():
    site = Site()
    site.strike("n1", FULL)
    site.sleep(6)
    site.host("n1").faults.clear()
    site.sleep(120)
    assert site.done() == []


def test_a_clean_answer_that_did_not_look_at_the_fault_returns_nothing():
    site = Site(drains=CHECK)
    site.strike("n1", FULL)
    site.wait_for_reason("n1", "health")
    site.host("n1").faults.clear()
    site.host("n1").subjects.clear()
    site.sleep(900)
    assert site.done() == ["drain"]
    assert "its agent cannot check what it was drained for: /tmp" in site.alarms["unfit", "n1"]


@pytest.mark.parametrize("finding", [OFF_THE_BUS, FULL, replace(REMAP, advice=Advice.PERSON)])
def test_a_pool_instance_is_replaced_whatever_lasts(finding):
    site = Site(POOL)
    instance = site.cloud.instance_of("sp-1").id
    site.strike("sp-1", finding)
    site.wait_until("it has gone", lambda: site.cloud.instance(instance).state == "terminated", 600)
    assert site.done("sp-1")[:2] == ["drain", "replace"]
    site.sleep(600)
    assert (site.is_out("sp-1"), site.alarms) == (False, {})


def test_many_alike_at_once_are_an_outage():
    site = Site()
    job = site.start_job("n1")
    for name in ("n1", "n2", "n3", "n4"):
        site.strike(name, OFF_THE_BUS)
    site.sleep(900)
    assert (site.done(), site.job(job).restarts) == ([], 0)
    assert "4 nodes (n[1-4]) have the fault xid-79" in site.alarms["outage", "xid-79"]


def test_by_default_a_fault_is_told_and_nothing_is_drained():
    site = Site(repairs={})
    site.strike("n1", OFF_THE_BUS)
    site.sleep(600)
    assert site.done() == []
    assert '[repairs] health is "report"' in site.alarms["unhealthy", "n1"]


@pytest.mark.parametrize("hold", [lambda c: c.ignore("n1"), lambda c: c.pause()])
def test_an_ignored_node_and_a_paused_controller_are_left_alone(hold):
    site = Site()
    hold(site.controls)
    site.strike("n1", OFF_THE_BUS)
    site.sleep(600)
    assert site.done("n1") == []


def test_a_faulty_node_that_a_person_has_drained_is_theirs():
    site = Site()
    job = site.start_job("n1")
    site.drain("n1", "ticket 7")
    site.strike("n1", OFF_THE_BUS)
    site.sleep(900)
    assert (site.done(), site.node("n1").reason, site.job(job).restarts) == ([], "ticket 7", 0)
    assert len(site.recorded("finding")) == 1


def test_a_faulty_node_in_an_unknown_state_is_left_alone():
    site = Site()
    job = site.start_job("n1")
    site.strike("n1", OFF_THE_BUS)
    site.blur("n1")
    site.sleep(600)
    assert (site.done(), site.job(job).restarts) == ([], 0)


def test_a_resume_by_hand_while_it_waits_for_its_jobs_is_followed_by_no_reboot():
    site = Site()
    site.start_job("n1", script=Work(300).script)
    site.strike("n1", REMAP)
    site.sleep(120)
    site.host("n1").faults.clear()  # as the agent forgets what a person has overruled
    site.resume("n1")
    site.sleep(900)
    assert (site.done(), site.is_out("n1")) == (["drain"], False)


@pytest.mark.parametrize("seconds", range(2, 130, 9))
def test_a_controller_that_is_killed_in_the_middle_reboots_once(seconds):
    site = Site()
    job = site.start_job("n1")
    boot = site.host("n1").boot
    site.strike("n1", OFF_THE_BUS)
    site.sleep(seconds)
    site.controller.kill()
    site.sleep(5)
    site.controller.start()
    site.sleep(600)
    assert (site.host("n1").boot - boot, site.is_out("n1"), site.alarms) == (1, False, {})
    assert (site.job(job).state, site.job(job).restarts) == ("RUNNING", 1)


def test_a_clock_that_is_set_back_does_not_hold_up_the_remedy():
    site = Site()
    site.strike("n1", REMAP)
    site.sleep(15)
    site.timeline.skew -= 3600
    site.controller.reload()
    site.wait_for_return("n1", 200)
    assert site.done("n1").count("reset-gpus") == 1


@pytest.mark.parametrize(("passes", "last"), [(True, "return"), (False, "set-aside")])
def test_a_burn_in_must_pass_after_a_hardware_fault(passes, last):
    site = Site(health={"burn_in": ["burn"]})
    site.host("n1").passes_burn_in = passes
    site.strike("n1", REMAP)
    site.strike("n2", FULL)
    site.sleep(30)
    site.host("n2").faults.clear()
    site.sleep(900)
    assert site.done("n1") == ["drain", "reset-gpus", "burn-in", last]
    assert site.done("n2") == ["drain", "return"]


# Other tools' drains


def test_others_drains_are_recorded_and_left_alone():
    site = Site(drains=CHECK)
    site.drain("n1", "NHC: check_ib failed")
    site.sleep(900)
    site.resume("n1")
    site.sleep(30)
    assert [each["facts"]["reason"] for each in site.recorded("others-drain")] == ["NHC: check_ib failed"]
    assert (len(site.recorded("others-drain-ended")), site.done(), site.recorded("ask")) == (1, [], [])


@pytest.mark.parametrize(("policy", "done"), [("check", []), ("repair", ["reboot", "return"])])
def test_an_adopted_drain_returns_by_the_sites_check(policy, done):
    site = Site(drains={**CHECK, "adopt": {"NHC: *": policy}})
    site.strike("n1", NHC_FAILS, Advice.REBOOT)
    for name, reason in {"n1": "NHC: check_ib", "n2": "NHC: check_fs", "n3": "ticket 7"}.items():
        site.drain(name, reason)
    site.sleep(900)
    assert [site.done(name) for name in ("n1", "n2", "n3")] == [done, ["return"], []]


# Lemons


def has_a_fault(site, name, days_later=2):
    site.timeline.skew += days_later * 86400
    site.controller.reload()
    site.sleep(30)
    site.strike(name, REMAP)
    site.sleep(200)


def test_a_server_with_fault_after_fault_is_set_aside_with_its_record_though_it_passes():
    site = Site(lemons={"faults": 3})
    for _ in range(3):
        assert not site.is_out("n1")
        has_a_fault(site, "n1")
    assert site.node("n1").reason.startswith("nodetender: set aside: it is a lemon, with 3 faults in")
    (event,) = site.recorded("lemon")
    assert [each["cause"] for each in event["facts"]["faults"]] == ["gpu-remap-pending"] * 3
    site.resume("n1")
    has_a_fault(site, "n1")
    assert (site.is_out("n1"), site.alarms) == (False, {})


@pytest.mark.parametrize(("days_apart", "repairs"), [(20, "act"), (2, "report"), (2, "off")])
def test_faults_far_apart_or_without_the_key_set_nothing_aside(days_apart, repairs):
    site = Site(repairs={"health": "act", "lemons": repairs}, lemons={"faults": 3, "window": "28d"})
    for _ in range(4):
        has_a_fault(site, "n1", days_apart)
    assert site.done().count("return") == 4
    assert list(site.alarms) == [("lemon", "n1")] * (repairs == "report")


def test_a_lemon_that_a_person_drains_as_its_repair_ends_keeps_their_reason():
    site = Site(repairs={"health": "act", "lemons": "report"}, lemons={"faults": 2})
    has_a_fault(site, "n1")
    site.strike("n1", REMAP)
    site.wait_until("it is clean again", lambda: len(site.recorded("settling")) == 2, 200)
    site.drain("n1", "ticket 7")
    site.reload({"repairs": {"health": "act", "lemons": "act"}})
    site.sleep(120)
    assert site.node("n1").reason == "ticket 7"


def test_a_lemon_in_an_unknown_state_is_left_alone():
    site = Site(repairs={"health": "act", "lemons": "report"}, lemons={"faults": 2})
    for _ in range(2):
        has_a_fault(site, "n1")
    site.blur("n1")
    site.reload({"repairs": {"health": "act", "lemons": "act"}})
    site.sleep(120)
    assert "set-aside" not in site.done()


def test_no_more_than_the_share_is_set_aside():
    site = Site(lemons={"faults": 2})
    for name in ("n1", "n1", "n2", "n2"):
        has_a_fault(site, name)
    assert (site.is_out("n1"), site.is_out("n2")) == (True, False)
    assert "max_share" in site.alarms["lemon", "n2"]


def test_a_server_that_keeps_resetting_is_a_lemon_but_not_those_of_two_power_cuts():
    site = Site(drains=CHECK)
    for names in (["n1", "n2", "n3", "n4"], ["n1", "n2", "n3", "n4"], ["n5"], ["n5"]):
        assert not any(site.is_out(node.name) for node in site.nodes())
        for name in names:
            site.inject("reboot", name)
        site.sleep(900)
    assert [each["target"] for each in site.recorded("lemon")] == ["n5"]


def test_resets_within_minutes_of_each_other_are_not_taken_for_an_outage():
    site = Site(replace(SERVERS, static_nodes="n1"), repairs={}, drains=CHECK)
    for _ in range(2):
        site.inject("reboot", "n1")
        site.sleep(90)
    assert list(site.alarms) == [("lemon", "n1")]


def test_a_disk_that_users_fill_makes_no_lemon():
    site = Site(lemons={"faults": 2})
    for _ in range(2):
        site.strike("n1", FULL)
        site.wait_for_reason("n1", "health")
        site.host("n1").faults.clear()
        site.wait_for_return("n1")
        site.sleep(600)
    assert site.done() == ["drain", "return"] * 2
