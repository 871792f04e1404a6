"""A node that a kill failed on returns when it is clean, and is repaired while it is not."""

from dataclasses import replace
from itertools import groupby

import pytest

from nodetender.model.jobs import Phase
from nodetender.model.nodes import Power
from nodetender.model.records import Memo
from nodetender.model.reports import Health, NodeReport, NoticeReport, Verdict
from nodetender.model.state import NODE_REPAIR, Topic
from nodetender.rules import node_repair
from tests.rules.builders import NOW, POOL, instance, job, node, record
from tests.rules.ward import CLEAN, DIRTY, NO_HOME, Ward

MAY_REBOOT = 'reboot_nodes = "n1"'
REBOOT = [("claim", "n1"), ("reboot", "n1")]


def test_a_clean_node_returns_after_it_has_settled_and_not_before():
    ward = Ward('settle = "60s"')
    ward.drain("n1", health=CLEAN)
    assert ward.wait(60) == []
    assert ward.wait(20) == [("return", "n1")]
    assert ward.wait(60) == []
    assert not ward.table.snapshot().ledger.repairs_of(NODE_REPAIR)


def test_dirt_that_shows_again_starts_the_wait_afresh():
    ward = Ward()
    ward.drain("n1", health=CLEAN)
    for health in (CLEAN, DIRTY, CLEAN):
        ward.agents["n1"] = health
        assert ward.wait(25) == []
    assert ward.wait(20) == [("return", "n1")]


def test_a_second_kill_failure_starts_the_wait_afresh():
    ward = Ward()
    for _ in range(3):
        ward.drain("n1", health=CLEAN)
        assert ward.wait(30) == []


def test_a_node_without_an_agent_stays_out_and_is_reported():
    ward = Ward(MAY_REBOOT)
    ward.drain("n1")
    assert ward.wait(300) == []
    assert ward.alarms == [("no-evidence", "n1")]
    assert ward.nodes["n1"].question is None


@pytest.mark.parametrize("health", [CLEAN, DIRTY])
def test_the_last_words_of_a_dead_agent_lead_to_nothing(health):
    ward = Ward(MAY_REBOOT)
    ward.drain("n1", health=health)
    ward.wait(20)
    del ward.agents["n1"]
    assert ward.wait(300) == []
    assert ward.alarms == [("no-evidence", "n1")]


def test_an_answer_that_has_lain_about_for_long_does_not_return_a_node():
    ward = Ward()
    ward.drain("n1", health=CLEAN)
    ward.wait(40)
    asked = ward.nodes["n1"].question
    ward.change("n1", report=NodeReport("boot 0", ward.table.now, health=replace(CLEAN, answers=asked.id)))
    del ward.agents["n1"]
    ward.table.now += 3600  # the controller was away
    assert ward.wait(60) == []


@pytest.mark.parametrize("health", [NO_HOME, Health(Verdict.UNKNOWN, "pid 9 cannot be read")])
def test_a_node_that_fails_a_check_is_neither_returned_nor_rebooted(health):
    ward = Ward(MAY_REBOOT)
    ward.drain("n1", health=health)
    assert ward.wait(200) == []
    assert ward.alarms == [("unfit", "n1")]


@pytest.mark.parametrize(
    "facts",
    [
        {"reachable": False},
        {"in_maintenance": True},
        {"rebooting": True},
        {"misregistered": True},
        {"understood": False},
        {"down": True},  # it has crashed since, and the site has no check
        {"power": Power.OFF},
    ],
    ids=str,
)
@pytest.mark.parametrize("health", [CLEAN, DIRTY], ids=lambda health: health.verdict)
def test_nothing_is_done_to_a_node_in_doubt_or_in_other_hands(facts, health):
    ward = Ward(MAY_REBOOT)
    ward.drain("n1", health=health, **facts)
    assert ward.wait(100) == []
    assert ward.nodes["n1"].question is None


def test_a_node_that_the_cloud_is_about_to_take_is_not_returned():
    ward = Ward('settle = "0s"')
    ward.drain("n1", report=NodeReport("boot", NOW))
    for _ in range(5):
        asked = ward.nodes["n1"].question
        health = replace(CLEAN, answers=asked and asked.id)
        ward.change("n1", report=NodeReport("boot", NOW, NoticeReport("preemption", NOW + 120), health))
        assert ward.wait(5) == []


def test_a_dirty_node_that_may_not_be_rebooted_waits_and_its_culprit_is_recorded_once():
    ward = Ward()
    ward.drain("n1", health=DIRTY)
    assert ward.wait(600) == []
    assert ward.alarms == [("dirty", "n1")]
    assert ward.nodes["n1"].question.kill
    (event,) = [event for event in ward.table.events if event.action == "drained"]
    culprit = {"pid": 4711, "user": "alice", "job": "7", "command": "./solver big.dat"}
    assert event.facts == {"cause": "kill failed", "culprits": [culprit], "fault": "Kill task failed"}


def test_a_dirty_node_is_rebooted_after_its_other_job_and_returns_after_a_check():
    ward = Ward(MAY_REBOOT)
    ward.drain("n1", health=DIRTY, busy=True)
    ward.jobs = [job("8", "n1")]
    assert ward.wait(600) == []
    ward.jobs = []
    ward.change("n1", busy=False)
    assert ward.wait(30) == REBOOT
    assert "solver" not in ward.reason("n1")
    ward.boot("n1", NO_HOME)
    assert ward.wait(300) == []
    ward.agents["n1"] = CLEAN
    assert ward.wait(50) == [("return", "n1")]


def test_a_process_that_is_only_slow_to_die_causes_no_reboot():
    ward = Ward(MAY_REBOOT)
    ward.drain("n1", health=DIRTY)
    ward.wait(25)
    ward.agents["n1"] = CLEAN
    assert ward.wait(100) == [("return", "n1")]


def test_a_dirty_pool_node_is_replaced():
    ward = Ward("", POOL, record("sp-1"), size=0, instances=[instance("sp-1")])
    ward.nodes["sp-1"] = node("sp-1")
    ward.drain("sp-1", health=DIRTY)
    assert ward.wait(55)[:2] == [("replace", "sp-1"), ("terminate", "i-sp-1")]


@pytest.mark.parametrize("fourth", [CLEAN, DIRTY], ids=lambda health: health.verdict)
def test_the_third_repair_in_a_day_is_the_last(fourth):
    ward = Ward(MAY_REBOOT)
    ward.drain("n1", health=DIRTY)
    assert ward.wait(60) == REBOOT
    ward.boot("n1")
    assert ward.wait(60) == [("return", "n1")]  # one repair, with its reboot
    for _ in range(2):
        ward.drain("n1", health=CLEAN)
        assert ward.wait(60) == [("return", "n1")]
    ward.drain("n1", health=fourth)
    assert ward.wait(60) == [("set-aside", "n1")]
    assert ward.reason("n1").startswith("nodetender: set aside: it has had its 3 repairs in a day")
    ward.agents["n1"] = CLEAN
    ward.table.now += 2 * 86400
    assert ward.wait(100) == []
    assert ward.alarms == [("quarantined", "n1")]
    assert ward.nodes["n1"].question is None


def test_yesterdays_repairs_do_not_count():
    ward = Ward("max_repairs_per_day = 1")
    for _ in range(2):
        ward.drain("n1", health=CLEAN)
        assert ward.wait(60) == [("return", "n1")]
        ward.table.now += 86400


def test_a_node_that_is_dirty_after_every_reboot_is_set_aside():
    ward = Ward(MAY_REBOOT)
    ward.drain("n1", health=DIRTY)
    for _ in range(4):
        ward.wait(70)
        ward.boot("n1", DIRTY)
    assert ward.done == [*REBOOT, ("reboot", "n1"), ("reboot", "n1"), ("set-aside", "n1")]


def test_a_reboot_that_does_not_come_back_sets_the_node_aside_for_good():
    ward = Ward(f'{MAY_REBOOT}\nreboot_timeout = "5m"')
    ward.drain("n1", health=DIRTY)
    ward.wait(60)
    del ward.agents["n1"]
    ward.change("n1", reachable=False)
    assert ward.wait(250) == []
    ward.change("n1", rebooting=False)  # the scheduler has stopped waiting
    assert ward.wait(100) == [("drain", "n1"), ("set-aside", "n1")]
    assert "did not come back within 5 min" in ward.reason("n1")
    ward.boot("n1")
    assert ward.wait(100) == []


def test_a_crash_before_the_reboot_was_sent_costs_neither_the_repair_nor_a_second_charge():
    ward = Ward(f"{MAY_REBOOT}\nmax_repairs_per_day = 1")
    ward.drain("n1", health=DIRTY)
    while ("claim", "n1") not in ward.done:
        ward.wait(5)
    assert ward.wait(5, obey=False) == [("reboot", "n1")]
    ward.table.ledger.write(ward.table.decided.verdict.allowed[0].before)  # as if no more had been written
    assert ward.wait(10) == [("reboot", "n1")]
    ward.boot("n1")
    assert ward.wait(60) == [("return", "n1")]


def test_a_node_that_the_scheduler_will_not_reboot_is_set_aside():
    ward = Ward(MAY_REBOOT)
    ward.drain("n1", health=DIRTY)
    while ("claim", "n1") not in ward.done:
        ward.wait(5)
    ward.wait(5, obey=False)
    intent = ward.table.decided.verdict.allowed[0].before[0]
    for _ in range(16):
        ward.table.ledger.write([intent])  # each call fails, so nothing that follows one is written
        ward.wait(5, obey=False)
    assert "refused to reboot" in ward.table.calls[0].reason


def test_a_pause_begins_no_repair_but_lets_one_end():
    ward = Ward(MAY_REBOOT)
    ward.drain("n1", health=DIRTY)
    ward.wait(60)
    ward.table.ledger.write([Memo(Topic.PAUSED, "", NOW)])
    ward.boot("n1")
    ward.drain("n2", health=CLEAN)
    assert ward.wait(100) == [("return", "n1")]


def completing(ward, health):
    ward.change("n1", busy=True, completing=True)
    ward.jobs = [job("7", "n1", phase=Phase.COMPLETING)]
    ward.agents["n1"] = health


def test_a_job_stuck_completing_is_given_up_only_after_the_nodes_other_job():
    ward = Ward(MAY_REBOOT)
    completing(ward, DIRTY)
    ward.jobs.append(job("8", "n1"))
    assert ward.wait(300) == []
    assert ward.wait(300) == [("drain", "n1")]
    ward.jobs[1] = job("8", "n1", phase=Phase.COMPLETING)
    assert ward.wait(60) == []
    del ward.jobs[1]
    assert ward.wait(30) == [("down", "n1"), ("reboot", "n1")]
    ward.boot("n1")
    assert ward.wait(60) == [("return", "n1")]


@pytest.mark.parametrize("health", [CLEAN, replace(DIRTY, unkillable=False)], ids=["epilog", "checkpoint"])
def test_a_job_that_is_slow_to_end_but_was_not_killed_is_only_reported(health):
    ward = Ward(MAY_REBOOT)
    completing(ward, health)
    assert ward.wait(600) == []
    assert ward.alarms == [("completing", "n1")]


@pytest.mark.parametrize("reason", [None, "Reboot ASAP", "Kill task failed"])
def test_a_persons_reboot_that_waits_on_a_stuck_job_is_reported_and_left_alone(reason):
    ward = Ward(MAY_REBOOT)
    if reason:
        ward.drain("n1", reason)
    completing(ward, DIRTY)
    ward.change("n1", rebooting=True)
    assert (ward.wait(290), ward.alarms) == ([], [])
    assert (ward.wait(300), ward.alarms) == ([], [("completing", "n1")])


@pytest.mark.parametrize("health", [DIRTY, CLEAN], ids=["unkillable", "epilog"])
def test_a_job_stuck_completing_does_not_keep_a_retiring_instance_unnoticed(health):
    ward = Ward("", POOL, record(), prefix="sp-", size=1, instances=[instance()])
    ward.nodes["sp-1"] = node()
    ward.drain("sp-1", "nodetender: retiring: single use", health, busy=True, completing=True, leaving=True)
    ward.jobs = [job("7", "sp-1", phase=Phase.COMPLETING)]
    assert ward.wait(290) == []
    done = ward.wait(70)
    if health is DIRTY:
        assert done[:3] == [("down", "sp-1"), ("replace", "sp-1"), ("terminate", "i-sp-1")]
    else:
        assert (done, ward.alarms) == ([], [("completing", "sp-1")])


@pytest.mark.parametrize(
    ("reason", "facts"),
    [("bad DIMM", {}), ("nodetender: retiring: single use", {"understood": False})],
    ids=["a person's drain", "an unknown state"],
)
def test_a_pool_node_with_a_job_stuck_completing_is_left_alone_under(reason, facts):
    ward = Ward("", POOL, record(), prefix="sp-", size=1, instances=[instance()])
    ward.nodes["sp-1"] = node()
    ward.drain("sp-1", reason, DIRTY, busy=True, completing=True, **facts)
    ward.jobs = [job("7", "sp-1", phase=Phase.COMPLETING)]
    assert ward.wait(600) == []


def test_a_node_on_which_one_job_after_another_completes_is_not_stuck():
    ward = Ward()
    completing(ward, DIRTY)
    for number in range(10):
        ward.jobs = [job(str(number), "n1", phase=Phase.COMPLETING)]
        ward.wait(60)
    assert (ward.done, ward.alarms, ward.nodes["n1"].question) == ([], [], None)


def test_a_failed_kill_goes_through_the_states_that_the_diagram_shows(monkeypatch):
    states, state_of = [], node_repair.state_of
    monkeypatch.setattr(
        node_repair, "state_of", lambda context: states.append(state_of(context)) or states[-1]
    )
    ward = Ward(MAY_REBOOT)
    ward.drain("n1", health=DIRTY)
    ward.wait(50)
    ward.boot("n1")
    assert ward.wait(60) == [("return", "n1")]
    assert [state.name for state, _ in groupby(states)] == [
        "INSPECTING",
        "FAULTY",
        "REBOOTING",
        "INSPECTING",
        "RECOVERING",
    ]
