"""Every other reason for a drain; required mounts; and many nodes failing at once."""

import pytest

from nodetender.errors import UsageError
from nodetender.model.decisions import Note
from nodetender.model.nodes import Power
from nodetender.rules.order import RULES
from tests.rules.ward import CHECKED, CLEAN, DIRTY, NO_HOME, Ward

CHECK = 'check = ["nhc"]'
EAGER = f'{CHECK}\nreboot_nodes = "n[1-10]"\nreasons = {{ "*" = "repair" }}'
SLURMS_DOWNS = ["Not responding", "Node unexpectedly rebooted"]


@pytest.mark.parametrize("health", [CHECKED, DIRTY, NO_HOME], ids=lambda health: health.verdict)
@pytest.mark.parametrize(
    "reason",
    [
        "bad DIMM",
        "bad DIMM : Not responding",
        "NHC: check_fs_mount: /home not mounted",
        "Kill task failed : see ticket 12",
        "Kill task failed again, leave it",
        "Kill task failed : reboot issued : reboot complete",
        "nodetender: evacuated by hand: firmware",
    ],
)
def test_no_setting_lets_anybody_elses_drain_be_touched(reason, health):
    ward = Ward(EAGER)
    ward.drain("n1", reason, health)
    assert (ward.wait(100), ward.alarms, ward.nodes["n1"].question) == ([], [], None)


def test_a_drain_that_the_scheduler_writes_over_is_put_back():
    ward = Ward(EAGER)
    ward.drain("n1", "bad DIMM", CHECKED, busy=True)
    ward.wait(5)
    ward.drain("n1", "Kill task failed", busy=False)
    assert ward.wait(100) == [("restore-drain", "n1")]
    assert ward.reason("n1") == "bad DIMM"


def test_a_drain_that_a_person_has_lifted_is_not_put_back():
    ward = Ward()
    ward.drain("n1", "bad DIMM", CLEAN, busy=True)
    ward.wait(5)
    ward.change("n1", drain=None)
    ward.wait(5)
    ward.drain("n1", "Kill task failed", busy=False)
    assert ward.wait(100) == [("return", "n1")]


def test_a_person_who_takes_a_node_over_ends_our_part_in_it():
    ward = Ward()
    ward.drain("n1", health=CLEAN)
    ward.wait(20)
    ward.drain("n1", "bad DIMM")
    assert (ward.wait(100), ward.nodes["n1"].question) == ([], None)


@pytest.mark.parametrize("reason", [*SLURMS_DOWNS, "batch job complete failure", "Prolog error"])
def test_without_a_check_of_the_sites_other_failures_are_only_reported(reason):
    ward = Ward()
    ward.drain("n1", reason, CLEAN, down=reason in SLURMS_DOWNS)
    assert (ward.wait(100), ward.alarms) == ([], [("left-out", "n1")])


@pytest.mark.parametrize("reason", [*SLURMS_DOWNS, "nodetender: lost: it was gone"])
def test_a_node_that_was_away_returns_once_it_has_itself_run_the_sites_check(reason):
    ward = Ward(CHECK)
    ward.drain("n1", reason, CLEAN, down=True)
    assert (ward.wait(100), ward.alarms) == ([], [("unfit", "n1")])
    assert not ward.nodes["n1"].question.kill
    ward.agents["n1"] = CHECKED
    assert ward.wait(20) == [("return", "n1")]


@pytest.mark.parametrize(
    ("reason", "flagged"),
    [("Low RealMemory (reported:1 < 100.00% of configured:2)", False), ("new words", True)],
)
def test_an_invalid_registration_is_explained_and_never_resumed(reason, flagged):
    ward = Ward(EAGER)
    ward.drain("n1", reason, CHECKED, misregistered=flagged)
    assert ward.wait(100) == []
    assert "slurmd -C" in ward.table.reports["misregistered"].why


def test_an_invalid_registration_is_over_once_the_node_has_booted_whole_and_passes_the_sites_check():
    ward = Ward('check = ["nhc"]')
    ward.drain("n1", "Low TmpDisk", CHECKED, misregistered=True)
    assert ward.wait(100) == []
    ward.change("n1", misregistered=False)
    ward.boot("n1", CHECKED)
    assert (ward.wait(100), ward.alarms) == ([("return", "n1")], [])


def test_the_sites_first_matching_pattern_decides():
    ward = Ward('reasons = { "epilog*" = "return", "Kill*" = "off", "*" = "report" }')
    for name, reason in (("n1", "Epilog error"), ("n2", "Kill task failed"), ("n3", "Duplicate jobid")):
        ward.drain(name, reason, CLEAN)
    assert (ward.wait(100), ward.alarms) == ([("return", "n1")], [("left-out", "n3")])


def test_an_unknown_policy_is_refused_with_its_place():
    with pytest.raises(UsageError, match=r"(?s)reasons.*Epilog error.*return"):
        Ward('reasons = { "Epilog error" = "resume" }')


def test_in_report_mode_not_even_a_question_is_put():
    ward = Ward("", '[repairs]\ndrains = "report"')
    ward.drain("n1", health=DIRTY)
    assert (ward.wait(100), ward.nodes["n1"].question) == ([], None)
    (refused,) = ward.table.decided.verdict.refused
    assert "pid 4711" in refused.action.why


def test_a_node_in_service_is_out_for_as_long_as_it_lacks_a_mount():
    ward = Ward('reboot_nodes = "n1"')
    ward.agents["n1"] = NO_HOME
    assert ward.wait(30) == []
    assert ward.wait(600) == [("drain", "n1")]
    assert ward.reason("n1") == "nodetender: mount: /home has failed"
    ward.agents["n1"] = CLEAN
    assert ward.wait(60) == [("return", "n1")]


def test_a_mount_that_is_only_slow_for_a_moment_drains_nothing():
    ward = Ward()
    for health in (NO_HOME, CLEAN) * 3:
        ward.agents["n1"] = health
        assert ward.wait(25) == []


def test_where_a_drain_would_be_fatal_a_lost_mount_is_only_reported():
    ward = Ward()
    ward.change("n1", dies_if_drained=True)
    ward.agents["n1"] = NO_HOME
    assert (ward.wait(200), ward.alarms) == ([], [("mount", "n1")])


def test_our_drain_does_not_outlive_another_tools_machine():
    ward = Ward()
    ward.drain("n1", "nodetender: mount: /home has failed", elastic=True, power=Power.OFF)
    ward.drain("n2", "nodetender: set aside: enough", elastic=True, power=Power.OFF)
    ward.drain("n3", "ResumeTimeout reached", elastic=True, power=Power.OFF)
    assert ward.wait(20) == [("return", "n1")]


@pytest.mark.parametrize("size", [2, 3, 10])
def test_a_dead_file_server_is_reported_once_and_drains_nothing(size):
    ward = Ward(size=size)
    for name in ward.nodes:  # the agents notice one after another
        ward.agents[name] = NO_HOME
        ward.wait(5)
    assert (ward.wait(300), ward.done, ward.alarms) == ([], [], [("outage", "/home")])
    ward.agents = dict.fromkeys(ward.nodes, CLEAN) | {"n1": NO_HOME}
    assert ward.wait(30) == []  # the slowest to recover gets its time too


def test_many_dirty_nodes_are_not_rebooted_and_return_when_they_are_clean():
    ward = Ward('reboot_nodes = "n[1-10]"')
    names = ["n1", "n2", "n3"]
    for name in names:
        ward.drain(name, health=DIRTY)
    assert (ward.wait(300), ward.alarms) == ([], [("outage", "dirty nodes")])
    ward.agents |= {"n1": CLEAN, "n2": CLEAN}
    assert ward.wait(20) == []
    ward.agents["n3"] = CLEAN
    assert ward.wait(60) == [("return", name) for name in names]


def test_many_silent_nodes_are_one_report():
    ward = Ward()
    for name in ward.nodes:
        ward.drain(name, "Not responding", down=True, reachable=False)
    assert (ward.wait(10), ward.alarms) == ([], [("outage", "silent nodes")])


def test_a_thousand_nodes_are_asked_the_same_question():
    ward = Ward(size=1000)
    for name in ward.nodes:
        ward.drain(name, health=CLEAN)
    ward.wait(5)
    assert len(ward.table.calls) == 1000
    assert len({call.question for call in ward.table.calls}) == 1


def test_nodes_that_only_wait_cause_no_writes():
    ward = Ward()
    ward.drain("n1", health=DIRTY)
    ward.drain("n2")
    ward.drain("n3", "bad DIMM", busy=True)
    ward.wait(60)
    snapshot = ward.table.snapshot(ward.nodes.values())
    assert not [d for rule in RULES for d in rule(snapshot, ward.table.settings) if isinstance(d, Note)]
