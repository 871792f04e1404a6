"""Rolls, with the whole controller. The command itself is tested on real Slurm."""

from dataclasses import replace

import pytest

from nodetender.model.findings import Advice
from nodetender.model.state import RollOrder, RollStep, Topic
from nodetender.rules.rolls import Roll
from nodetender_lab.work import Work
from tests.simulation.servers import POOL, REMAP, SERVERS, Site

NAMES = [f"n{number}" for number in range(1, 7)]


class Rolling(Site):
    def __init__(self, spec=SERVERS, **settings):
        super().__init__(spec, repairs={}, **settings)
        self.most_out = 0

    def order(self, nodes="n[1-6]", at_once=1):
        self._boots = {host.node: host.boot for host in self.hosts.by_instance.values()}
        self.books.write([Topic.ROLL.memo("", self.now(), RollOrder(nodes, at_once), text="admin")])

    def cancel(self):
        order = replace(self.roll.order, cancelled=True)
        self.books.write([Topic.ROLL.memo("", self.roll.memo.at, order, text="admin")])

    @property
    def roll(self):
        return Roll.of(self.books.view())

    def see_it_end(self):
        def is_over():
            self.most_out = max(self.most_out, sum(self.is_out(node.name) for node in self.nodes()))
            return self.roll.is_over

        self.wait_until("the roll is over", is_over, 7200)
        self.sleep(30)

    @property
    def reboots(self):
        return [self.host(name).boot - self._boots[name] for name in NAMES]

    def start_jobs(self, names=NAMES):
        for number, name in enumerate(names, 1):
            self.start_job(name, script=Work(100 * number).script)

    @property
    def killed_none(self):
        return all(
            job.restarts == 0 and job.state in ("RUNNING", "COMPLETED")
            for job in self.slurmctld.queue.submitted
        )


@pytest.mark.parametrize("at_once", [1, 2, 6])
def test_each_server_is_rebooted_once_after_its_jobs_and_no_more_than_asked_are_out(at_once):
    site = Rolling(drains={"reboot_nodes": None})
    site.start_jobs()
    site.order(at_once=at_once)
    site.see_it_end()
    assert site.roll.progress == "6 of 6 rolled: n[1-6] done"
    assert (site.reboots, site.most_out, site.killed_none, site.alarms) == ([1] * 6, at_once, True, {})
    assert all(node.idle for node in site.nodes())


@pytest.mark.parametrize("at_once", [1, 2])
def test_it_stops_at_a_node_that_does_not_come_back(at_once):
    site = Rolling(drains={"reboot_timeout": "60s"})
    site.start_jobs()
    site.order(at_once=at_once)
    site.wait_until("n2 reboots", lambda: site.reboots[1], 900)
    site.inject("crash", "n2")
    site.see_it_end()
    assert "n2 failed: it did not come back within 60 s of its reboot" in site.alarms["roll-stopped", "roll"]
    assert (site.reboots[3:], site.killed_none) == ([0, 0, 0], True)
    assert [name for name in NAMES if site.is_out(name)] == ["n2"]
    site.cancel()
    site.sleep(30)
    assert list(site.alarms) == [("quarantined", "n2")]


def test_it_stops_at_a_node_that_fails_its_checks():
    site = Rolling()
    site.order()
    site.wait_until("n1 reboots", lambda: site.reboots[0])
    site.strike("n1", REMAP, Advice.PERSON)
    site.see_it_end()
    assert "it needs a reset" in site.roll.failure
    assert (site.reboots, site.is_out("n1")) == ([1, 0, 0, 0, 0, 0], True)


@pytest.mark.parametrize("period", [3, 7, 31])
def test_it_survives_a_controller_that_is_killed_again_and_again(period):
    site = Rolling()
    site.start_jobs(NAMES[:2])
    site.order(at_once=2)
    for _ in range(300 // period):
        site.sleep(period)
        site.controller.kill()
        site.controller.start()
    site.see_it_end()
    assert (site.reboots, site.killed_none, len(site.roll.at(RollStep.DONE))) == ([1] * 6, True, 6)


def test_a_cancel_resumes_the_node_that_finishes_jobs_and_sees_the_rebooting_one_through():
    site = Rolling()
    site.start_jobs(NAMES[1:])
    site.order(at_once=2)
    site.wait_until("n1 reboots", lambda: site.reboots[0])
    site.cancel()
    site.see_it_end()
    site.sleep(900)
    assert (site.reboots, site.killed_none, site.alarms) == ([1, 0, 0, 0, 0, 0], True, {})
    assert all(node.idle for node in site.nodes())


def test_what_people_have_drained_resumed_or_ignored_is_skipped():
    site = Rolling()
    site.start_jobs(["n3", "n4"])
    site.drain("n1", "ticket 7")
    site.controls.ignore("n2")
    site.order(at_once=6)
    site.sleep(20)
    site.resume("n3")
    site.drain("n4", "ticket 8")
    site.see_it_end()
    assert (site.roll.at(RollStep.SKIPPED), site.reboots) == (NAMES[:4], [0, 0, 0, 0, 1, 1])
    assert [site.node(name).reason for name in ("n1", "n4")] == ["ticket 7", "ticket 8"]


def test_a_node_whose_last_job_cannot_be_killed_gets_its_usual_repair():
    site = Rolling()
    site.start_job("n1")
    site.order("n1")
    site.sleep(20)
    site.inject("unkillable", "n1")
    site.see_it_end()
    site.wait_for_return("n1")
    assert (site.roll.at(RollStep.SKIPPED), site.reboots[0]) == (["n1"], 1)


def test_a_job_that_stays_completing_at_its_nodes_turn_needs_a_person():
    site = Rolling(replace(SERVERS, slurm_conf=("UnkillableStepTimeout=60000",)))
    site.start_job("n1")
    site.order("n1")
    site.sleep(20)
    site.inject("unkillable", "n1")
    site.sleep(600)
    assert (list(site.alarms), site.reboots[0]) == ([("dirty", "n1")], 0)
    site.inject("unstick", "n1")
    site.see_it_end()
    assert (site.roll.at(RollStep.DONE), site.alarms) == (["n1"], {})


def test_a_node_in_an_unknown_state_is_not_rebooted():
    site = Rolling()
    site.start_jobs(["n2"])
    site.blur("n1")
    site.order("n[1-2]")
    site.sleep(30)
    site.blur("n2")
    site.sleep(600)
    assert (site.done(), site.reboots) == (["drain"], [0] * 6)


def test_pool_instances_are_replaced_one_by_one():
    site = Rolling(POOL)
    site.start_jobs(["sp-1", "sp-2"])
    old = {each.id for each in site.cloud.alive()}
    site.order("sp-[1-4]")
    site.see_it_end()
    assert site.roll.progress == "4 of 4 rolled: sp-[1-4] done"
    assert old.isdisjoint(each.id for each in site.cloud.alive())
    assert (site.most_out, site.killed_none, site.alarms) == (1, True, {})


def test_an_image_that_does_not_boot_costs_one_instance():
    site = Rolling(POOL)
    kept = {site.cloud.instance_of(name).id for name in ("sp-2", "sp-3")}
    site.inject("never-boot", "sp-1")
    site.order("sp-[1-3]")
    site.see_it_end()
    assert "sp-1 failed: its new instance never came up" in site.roll.failure
    assert kept <= {each.id for each in site.cloud.alive()}


def test_a_node_that_is_lost_in_somebody_elses_reboot_needs_a_person():
    site = Rolling()
    site.drain("n1", "new kernel")
    site.run("scontrol", "reboot", "n1")
    site.wait_until("it reboots", lambda: not site.host("n1").up)
    site.inject("crash", "n1")
    site.sleep(site.slurmctld.config.resume_timeout + 30)
    assert (list(site.alarms), site.done()) == ([("lost-in-reboot", "n1")], [])
