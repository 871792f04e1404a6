"""The loop around the rules: calls that outlast it, long batches, and probes."""

from dataclasses import replace

import pytest

from nodetender.controller.loop import Controller
from nodetender.controller.status import ControllerStatus
from nodetender.controller.world import World
from nodetender.model.calls import MarkDown, Release
from nodetender.model.heartbeats import ProbeAnswer, ProbeReply
from nodetender.model.instances import InstanceState, Listing, Offering
from nodetender.model.jobs import Claim, Holder, Phase
from nodetender.model.ports import SchedulerError
from nodetender.model.records import Outcome
from nodetender.model.snapshot import SchedulerView
from tests.rules.builders import NOW, POOL, Table, instance, job, node, record


class Site:
    """A scheduler, a provider and workers in one. Each call to the scheduler takes `seconds`."""

    census_period = 0

    def __init__(self, held, seconds=0.0):
        self.table, self.seconds, self.waiting, self.made = Table(POOL, record()), seconds, [], []
        expired = {
            "phase": Phase.PENDING,
            "held": True,
            "holder": Holder.US,
            "claims": (Claim("n", NOW - 5),),
        }
        self.jobs = {str(id): job(str(id), **expired) for id in range(held)}
        self.instances, self.garbled = [instance()], ()
        self.world = World(self, {"site": self}, None, self.probe, self, lambda: self.table.now, str)
        self.controller = self.fresh_controller()

    def fresh_controller(self):
        return Controller(self.world, self.table.settings, self.table.ledger, ControllerStatus(NOW))

    def turn(self):
        waiting, self.waiting = self.waiting, []
        for work, then in waiting:
            then(work())
        self.table.now += 0.1
        self.controller.step()

    def until(self, condition):
        for _ in range(2000):
            if condition():
                return
            self.turn()
        pytest.fail("it never happened")

    def outcomes(self, action):
        return [event.outcome for event in self.table.events if event.action == action]

    def submit(self, work, then):
        self.waiting.append((work, then))

    def read(self):
        return SchedulerView("hpc", {"sp-1": node()}, dict(self.jobs), garbled=self.garbled)

    def perform(self, calls):
        self.table.now += self.seconds * len(calls)
        self.made += calls
        for call in calls:
            if isinstance(call, Release):
                del self.jobs[call.job.id]
        return [None] * len(calls)

    def probe(self, probes, seconds):
        runs = self.instances[0].state is InstanceState.RUNNING
        return dict.fromkeys(probes, ProbeReply(ProbeAnswer.ACCEPTED if runs else ProbeAnswer.SILENT))

    def query_daemon(self, address, port):
        raise SchedulerError("it has no daemons")

    def offerings(self, options):
        return (Offering(),)

    def census(self, cluster, known):
        return Listing(tuple(self.instances), complete=True)


def test_a_call_that_outlasts_a_reload_is_recorded_with_its_outcome():
    site = Site(held=1)
    site.until(lambda: site.controller.last_pass and site.controller.last_pass.verdict.allowed)
    site.controller.reload(site.world, site.table.settings)
    for _ in range(100):
        site.turn()
    assert (len(site.made), site.outcomes("release")) == (1, [Outcome.DONE])


def test_a_call_that_a_crash_cut_off_is_recorded_once_as_unknown():
    site = Site(held=1)
    site.until(lambda: site.controller.last_pass and site.controller.last_pass.verdict.allowed)
    site.waiting = [(work, lambda _: None) for work, _ in site.waiting]
    site.controller = site.fresh_controller()
    for _ in range(100):
        site.turn()
    assert (len(site.made), site.outcomes("release")) == (1, [Outcome.UNKNOWN])
    assert site.table.events[0].job == "0"


def test_a_long_batch_of_slow_calls_does_not_keep_a_lost_node_waiting():
    site = Site(held=300, seconds=0.5)
    site.until(lambda: len(site.made) > 30)
    site.instances, lost_at = [instance(state=InstanceState.TERMINATED)], site.table.now
    site.until(lambda: any(isinstance(call, MarkDown) for call in site.made))
    assert site.table.now - lost_at < 10  # the batch takes 150 s
    site.until(lambda: not site.jobs)


def test_quick_calls_soon_go_in_large_batches():
    site = Site(held=2000, seconds=0.0001)
    site.until(lambda: not site.jobs)
    assert site.table.now - NOW < 5


@pytest.mark.parametrize("order", [1, -1])
def test_an_instance_that_is_listed_twice_and_differently_is_unknown(order):
    site = Site(held=0)
    site.instances = [instance(), instance(state=InstanceState.TERMINATED)][::order]
    site.until(lambda: site.outcomes("garbled"))
    assert (site.made, site.table.rows["i-sp-1"].state) == ([], InstanceState.UNKNOWN)


def test_one_that_is_listed_twice_alike_is_not():
    site = Site(held=0)
    site.instances = [instance(), replace(instance(), reason="whatever")]
    for _ in range(100):
        site.turn()
    assert site.table.events == []


def test_a_garbled_record_of_the_scheduler_is_reported_and_stops_nothing():
    site = Site(held=1)
    site.garbled = ("job 7 has a NodeList that cannot be read", "and another")
    site.until(lambda: site.made)
    assert site.table.events[0].why.startswith("job 7 has a NodeList that cannot be read (and 1 more)")
