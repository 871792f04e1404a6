"""Slurm's text, in the forms that the lab does not produce by itself."""

import pytest

from nodetender.model.jobs import Phase
from nodetender.model.nodes import Cause, DrainedBy, Power, Purpose
from nodetender.model.ports import SchedulerError
from nodetender.schedulers.slurm.config import parse_config
from nodetender.schedulers.slurm.jobs import parse_jobs
from nodetender.schedulers.slurm.marks import parse_reason, read_mark, with_mark
from nodetender.schedulers.slurm.nodes import parse_nodes
from nodetender.schedulers.slurm.tools import SlurmTools


def shown(state, *lines):
    return (
        "\n   ".join(
            [
                "NodeName=n1 Arch=x86_64 CoresPerSocket=1",
                "NodeAddr=192.0.2.1 NodeHostName=n1 Version=22.05.8",
                "OS=Linux 6.1.0 #1 SMP State=DOWN Debian",
                f"State={state} ThreadsPerCore=1 TmpDisk=0 Weight=1",
                "Partitions=a,b",
                *lines,
            ]
        )
        + "\n\n"
    )


@pytest.mark.parametrize(
    ("state", "facts"),
    [
        ("IDLE+CLOUD+POWERED_DOWN", {"power": Power.OFF, "busy": False, "drain": None}),
        (
            "MIXED+CLOUD+NOT_RESPONDING+POWERING_UP",
            {"power": Power.POWERING_UP, "busy": True, "reachable": False},
        ),
        ("DOWN+CLOUD+POWERING_DOWN+POWERED_DOWN", {"power": Power.POWERING_DOWN, "down": True}),
        ("IDLE+COMPLETING+A_FLAG_OF_THE_FUTURE", {"power": Power.ON, "busy": True, "understood": True}),
        ("IDLE+MAINTENANCE+RESERVED", {"in_maintenance": True}),
        ("FUTURE+CLOUD", {"understood": False}),
    ],
)
def test_a_state_is_read_flag_by_flag(state, facts):
    node = parse_nodes(shown(state))["n1"]
    assert {name: getattr(node, name) for name in facts} == facts


def test_a_reason_may_hold_equals_signs_brackets_and_further_lines():
    reason = "Reason=State=IDLE [slot@3] [root@1800000000]\n          NodeName=n2 State=IDLE"
    nodes = parse_nodes(shown("IDLE+DRAIN", reason, "Comment=rack=4"))
    assert list(nodes) == ["n1"]
    drain = nodes["n1"].drain
    assert (drain.text, drain.since) == ("State=IDLE [slot@3]\nNodeName=n2 State=IDLE", 1800000000)
    assert nodes["n1"].comment == "rack=4"


@pytest.mark.parametrize(
    ("reason", "by", "about"),
    [
        ("Kill task failed (JobId=7 StepId=0) : Not responding", DrainedBy.SCHEDULER, Cause.KILL_FAILED),
        ("Job step not running (JobId=7 StepId=batch)", DrainedBy.SCHEDULER, Cause.KILL_FAILED),
        (
            "Low RealMemory (reported:900 < 100.00% of configured:1000)",
            DrainedBy.SCHEDULER,
            Cause.INVALID_REGISTRATION,
        ),
        ("nodetender: lost: its instance has ended : Not responding", DrainedBy.US, Purpose.LOST),
        ("bad DIMM : Not responding", DrainedBy.OTHER, None),
        ("Kill task failed : ticket 12", DrainedBy.OTHER, None),
        ("nodetender: lost: its instance has ended : leave it", DrainedBy.OTHER, None),
        ("Not responding since Monday", DrainedBy.OTHER, None),
        ("", DrainedBy.OTHER, None),
    ],
)
def test_a_reason_is_ours_or_slurms_only_if_every_part_is(reason, by, about):
    drain = parse_reason(reason, None)
    assert (drain.by, drain.cause or drain.purpose) == (by, about)


@pytest.mark.parametrize("output", ["", "slurm_load_node error", shown("IDLE")[:60]])
def test_a_node_listing_that_is_empty_or_cut_short_is_no_listing(output):
    with pytest.raises(SchedulerError):
        parse_nodes(output)


def listed(state="PENDING", submitted=1000, eligible=1121, status="0"):
    fields = f"9|7|2|N/A|{state}|user1|a|n[1-2]|1|1|1|5|{submitted}|{eligible}|1000|1010|{status}"
    return f"{fields}|2|2|0|(null)|BeginTime|~~=(null)~~\n"


@pytest.mark.parametrize(("eligible", "delayed"), [(1121, True), (4600, False), ("Unknown", False)])
def test_the_requeue_delay_is_told_from_a_users_deferral(eligible, delayed):
    assert parse_jobs(listed(eligible=eligible), "~~", 121, now=1005)["7_2"].in_requeue_delay is delayed


@pytest.mark.parametrize(
    ("status", "code"), [("768", 3), ("3:0", 3), ("9", 137), ("0:9", 137), ("4294967294", None), ("", None)]
)
def test_exit_codes_read_alike_on_every_release(status, code):
    assert parse_jobs(listed("FAILED", status=status), "~~", 121, now=2000)["7_2"].exit_code == code


@pytest.mark.parametrize("output", [listed()[:40], listed() + listed()[:-3]])
def test_a_job_listing_that_is_cut_short_is_no_listing(output):
    with pytest.raises(SchedulerError):
        parse_jobs(output, "~~", 121, now=0)


@pytest.mark.parametrize(
    ("lines", "delay"), [("AuthInfo = (null)", 121), ("AuthInfo = socket=/s,cred_expire=70", 71)]
)
def test_the_requeue_delay_follows_the_configuration(lines, delay):
    assert parse_config(f"ClusterName             = hpc\n{lines}\n").requeue_delay == delay


def test_a_mark_comes_and_goes_and_the_sites_comment_stays():
    marked = with_mark("rack 4, row=2", "single-use", "")
    assert (read_mark(marked, "single-use"), read_mark(marked, "single")) == ("", None)
    assert with_mark(marked, "single-use", None) == "rack 4, row=2"


@pytest.mark.parametrize("state", ["EXPEDITING", "REQUEUE_FED"])
def test_a_job_on_its_way_back_into_the_queue_is_pending(state):
    assert parse_jobs(listed(state), "~~", 121, now=1005)["7_2"].phase is Phase.PENDING


def test_a_slurm_conf_that_is_absent_is_named_where_the_commands_would_hang(tmp_path):
    (tmp_path / "squeue").touch(mode=0o755)
    with pytest.raises(SchedulerError, match=r"there is no .*absent\.conf"):
        SlurmTools(tmp_path / "absent.conf", tmp_path).run("squeue")
