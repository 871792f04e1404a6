"""The agent's report in Extra, the controller's question in Comment, and whose a reason is."""

import base64
import json
from dataclasses import asdict

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodetender.model.findings import Advice, Finding, Severity
from nodetender.model.nodes import Cause, DrainedBy
from nodetender.model.reports import (
    Culprit,
    Health,
    NodeReport,
    NoticeReport,
    Question,
    Task,
    Verdict,
    decode_report,
)
from nodetender.schedulers.slurm.marks import parse_reason, read_report, with_report
from nodetender.schedulers.slurm.nodes import parse_nodes

HEALTH = Health(Verdict.DIRTY, "pid 9 is stuck", "q1", (Culprit(9, "alice", "7", 'sh -c "é\\" State=IDLE'),))
REPORT = NodeReport("boot", 1000, NoticeReport("preemption", 1120.5, survives=True), HEALTH)
EARLIER = NodeReport("earlier", 1)


def word(fields):
    return "1." + base64.urlsafe_b64encode(json.dumps(fields).encode()).decode().rstrip("=")


def shown(name="n1", state="IDLE", *lines):
    return parse_nodes("\n   ".join([f"NodeName={name} Arch=x86_64", f"State={state}", *lines]) + "\n")[name]


@pytest.mark.parametrize("sites", ["", "rack 4", '{ "speed": 1.50, "a": "}" }', "[1, 2]", "{broken"])
def test_a_report_replaces_the_last_and_keeps_the_sites_text(sites):
    extra = with_report(with_report(sites, EARLIER), REPORT)
    assert shown("n1", "IDLE", f"Extra={extra}").report == REPORT
    assert extra == with_report(sites, REPORT)
    assert extra.startswith(sites.removesuffix("}"))


@pytest.mark.parametrize("sites", ["", "{}", '{"speed": 1.5}'])
def test_extra_stays_the_json_that_extra_constraints_need(sites):
    assert json.loads(with_report(sites, REPORT)) == json.loads(sites or "{}") | {
        "nodetender": REPORT.encode()
    }


@pytest.mark.parametrize(
    "garbage",
    [
        "",
        "2" + REPORT.encode()[1:],
        REPORT.encode()[:-9],
        "1.é",
        word([]),
        word(asdict(REPORT) | {"written_at": float("nan")}),
        word(asdict(REPORT) | {"notice": asdict(REPORT.notice) | {"deadline": 1e300}}),
        word(asdict(REPORT) | {"health": asdict(HEALTH) | {"verdict": "splendid"}}),
        word(asdict(REPORT) | {"health": asdict(HEALTH) | {"checked": "no"}}),
        word(asdict(REPORT) | {"health": asdict(HEALTH) | {"failed_mounts": "/home"}}),
        "1." + base64.urlsafe_b64encode(b"[" * 9000).decode(),
    ],
    ids=lambda garbage: garbage[-12:],
)
def test_garbage_or_a_newer_version_is_no_report(garbage):
    assert decode_report(garbage) is None


def test_fields_that_a_later_release_adds_are_skipped():
    assert decode_report(word(asdict(REPORT) | {"new": 1})) == REPORT


@given(st.text())
def test_any_command_line_travels_as_one_word_and_arrives_printable(command):
    report = NodeReport("boot", 1, health=Health(Verdict.DIRTY, command[:200]))
    extra = with_report("rack 4", report)
    assert len(extra.split()) == 3
    assert read_report(extra).health.gist.isprintable()


@pytest.mark.parametrize(
    ("state", "boot", "current"),
    [("IDLE", 1000, True), ("IDLE", 1001, False), ("IDLE+POWERED_DOWN", 5, False)],
)
def test_a_report_from_before_the_boot_is_not_current(state, boot, current):
    node = shown("n1", state, f"BootTime={boot}", f"Extra={with_report('', REPORT)}")
    assert node.current_report == (REPORT if current else None)


@pytest.mark.parametrize(
    ("comment", "question"),
    [
        ("rack 4 nodetender:question=1f.kill", Question("1f", kill=True)),
        ("nodetender:question=1f rack 4", Question("1f")),
        ("nodetender:question=1f.reboot", None),
        ("rack 4", None),
    ],
)
def test_a_question_is_read_from_among_the_sites_words(comment, question):
    assert shown("n1", "IDLE", f"Comment={comment}").question == question


@pytest.mark.parametrize(
    ("reason", "by", "cause"),
    [
        ("Kill task failed (JobId=7 StepId=batch)", DrainedBy.SCHEDULER, Cause.KILL_FAILED),
        ("Kill task failed (JobId=7)", DrainedBy.SCHEDULER, Cause.KILL_FAILED),
        ("Kill task failed : Not responding", DrainedBy.SCHEDULER, Cause.KILL_FAILED),
        (
            "gres/gpu count reported lower than configured (0 < 4)",
            DrainedBy.SCHEDULER,
            Cause.INVALID_REGISTRATION,
        ),
        ("nodetender: repairing: why : reboot issued : reboot timed out", DrainedBy.US, None),
        ("nodetender: repairing: why : mine now", DrainedBy.OTHER, None),
        ("bad DIMM : Kill task failed", DrainedBy.OTHER, None),
        ("", DrainedBy.OTHER, None),
    ],
)
def test_a_reason_is_slurms_or_ours_only_if_every_part_is(reason, by, cause):
    drain = parse_reason(reason, None)
    assert (drain.by, drain.cause) == (by, cause)


def test_parallelclusters_nodes_are_known_by_their_names():
    assert shown("queue1-dy-c5-xl-12", "IDLE+CLOUD").dies_if_drained
    assert not shown("queue1-dy-c5-xl-12", "IDLE").dies_if_drained
    assert not shown("sp-12", "IDLE+CLOUD").dies_if_drained


def test_an_earlier_agents_report_is_read_and_offers_no_exit_gate():
    fields = {"boot": "boot", "written_at": 1, "notice": None, "health": None}
    assert decode_report(word(fields)) == NodeReport("boot", 1, exit_gate=False, trouble="")


def test_findings_travel_and_a_report_of_another_release_is_read_with_care():
    finding = Finding("xid-79", Severity.FATAL, "it fell off the bus", Advice.REBOOT, "kernel log")
    health = Health(Verdict.UNFIT, "x", findings=(finding,), passed=("GPUs",), in_service=True)
    assert decode_report(NodeReport("boot", 1, health=health).encode()).health == health

    fields = asdict(REPORT)
    for added in ("findings", "passed", "in_service"):
        del fields["health"][added]
    assert decode_report(word(fields)) == REPORT

    later = {"name": "new", "severity": "dire", "advice": "pray", "subject": "s", "evidence": "e"}
    fields["health"]["findings"] = [later]
    (read,) = decode_report(word(fields)).health.findings
    assert (read.is_fault, read.advice) == (False, Advice.PERSON)


@pytest.mark.parametrize("task", [None, *Task])
@pytest.mark.parametrize("kill", [False, True])
def test_a_question_carries_its_orders(kill, task):
    question = Question.at(1000, kill=kill, task=task)
    assert Question.decode(question.encode()) == question
