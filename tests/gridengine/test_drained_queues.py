"""Whose a disabled queue is, and hosts that never come up, on real Grid Engine."""

import pytest

from nodetender_lab.spec import Pool, Spec

# The adapter, run on the head: makes one call on a node, then shows that node's drain.
DRIVER = """#!/usr/bin/env python
import sys
from nodetender.model import calls
from nodetender.schedulers.choice import make_scheduler
from nodetender.settings.loading import load_settings

scheduler = make_scheduler(load_settings(None))
name, *wanted = sys.argv[1:]
for call in wanted:
    kind, *arguments = call.split("/")
    (error,) = scheduler.perform([getattr(calls, kind)(scheduler.read_node(name), *arguments)])
    assert error is None, error
drain = scheduler.read_node(name).drain
print(drain and f"{drain.by}: {drain.text}")
"""
SECOND_QUEUE = "qconf -sq all.q | sed 's/^qname.*/qname long.q/' >/tmp/queue; qconf -Aq /tmp/queue"
REASON = "nodetender: notice: 100% sure, a=b @x"


@pytest.fixture(scope="module")
def lab(start_module_lab):
    settings = {"interval": "1s", "scheduler": {"boot_timeout": "20s", "host_groups": {"odd": "@nowhere"}}}
    pools = (Pool("spot", "sp[1-2]"), Pool("odd", "odd1"))
    files = {"/etc/driver": DRIVER}
    lab = start_module_lab(Spec(pools, "fixed1", scheduler="gridengine", settings=settings, files=files))
    lab.run("sh", "-ec", SECOND_QUEUE)
    return lab


def drive(lab, *calls):
    return lab.run("/etc/driver", "fixed1", *calls).stdout.strip()


def disabled(lab):
    return sorted(lab.run("qselect", "-qs", "d", check=False).stdout.split())


def test_reopening_enables_only_the_queues_that_we_disabled(lab):
    lab.run("qmod", "-d", "long.q@fixed1")
    assert drive(lab) == "None"  # it still takes jobs
    assert drive(lab, f"Drain/{REASON}") == f"nodetender: {REASON}"
    assert disabled(lab) == ["all.q@fixed1", "long.q@fixed1"]
    assert drive(lab, "Resume") == "None"
    assert disabled(lab) == ["long.q@fixed1"]
    lab.run("qmod", "-e", "long.q@fixed1")


def test_hosts_that_never_register_are_terminated_and_their_names_freed(lab):
    drive(lab, f"Drain/{REASON}")
    lab.run("qmod", "-e", "*@fixed1")  # for the next test, which has to wait as long
    lab.cloud.faults.never_boot.update(("sp1", "sp2", "odd1"))
    lab.nodetender("add", "spot", "--count", "2")
    lab.nodetender("add", "odd")

    def cleared():
        ended = [not instance.alive for instance in lab.cloud.instances()]
        return ended == [True] * 3 and "nodetender" not in lab.run("qconf", "-sul").stdout

    lab.wait_until("the instances and the notes are gone", cleared, 90)
    assert lab.run("qconf", "-sel").stdout.split() == ["fixed1"]
    assert lab.run("qconf", "-sh").stdout.split() == ["fixed1", "head"]
    assert {row["node"]: row["end_reason"] for row in lab.history()}["sp1"] == "it never booted"
    failures = {event["target"]: event["detail"] for event in lab.events() if event["outcome"] == "failed"}
    assert list(failures) == ["odd1"]
    assert "@nowhere must exist" in failures["odd1"]


def test_a_queue_that_a_person_enabled_and_disabled_again_is_theirs(lab):
    lab.run("qmod", "-d", "*@fixed1")
    assert drive(lab) == "other: disabled with qmod -d"
    assert lab.nodetender("plan") == "Nothing to do.\n"
    drive(lab, "Resume")
    assert disabled(lab) == ["all.q@fixed1", "long.q@fixed1"]


def test_without_qmaster_nothing_is_concluded_or_added(lab):
    lab.slurmctld.kill()
    launched = lab.cloud.instances()
    refused = lab.run("nodetender", "add", "spot", check=False)
    assert refused.returncode == 1
    assert "cannot read the scheduler" in refused.stderr
    assert lab.cloud.instances() == launched
