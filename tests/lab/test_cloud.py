"""The fake cloud, in virtual time and with no machines behind it."""

import json

import pytest

from nodetender_lab.cloud import Cloud
from nodetender_lab.cloud_command import answer
from nodetender_lab.cloud_faults import Capacity
from nodetender_lab.cloud_model import NoReply, Offering, Refused


class VirtualClock:
    time = 0.0

    def now(self):
        return self.time

    def sleep(self, seconds):
        self.time += seconds


@pytest.fixture
def clock():
    return VirtualClock()


@pytest.fixture
def cloud(clock):
    return Cloud(clock)


def launch(cloud, *nodes, token=None, **offering):
    return cloud.launch("lab", "spot", token or f"token-{len(cloud.calls)}", nodes, Offering(**offering))


def command(cloud, verb, **request):
    status, output = answer(cloud, verb, json.dumps({"cluster": "lab", **request}))
    return status, json.loads(output)


def test_an_instance_has_no_address_until_it_runs(cloud, clock):
    [made] = launch(cloud, "a")
    assert (made.state, made.address) == ("pending", None)
    clock.sleep(1)
    [listed] = cloud.listing()
    assert listed.state == "running"
    assert listed.address


def test_one_that_ends_while_pending_never_runs(cloud, clock):
    [made] = launch(cloud, "a")
    cloud.terminate([made.id, "i-unknown"])
    clock.sleep(1)
    assert [each.state for each in cloud.listing()] == ["terminated"]


@pytest.mark.parametrize("reuse", [False, True])
def test_an_address_is_given_again_only_on_request(cloud, reuse):
    cloud.faults.pending_seconds, cloud.faults.reuse_addresses = 0, reuse
    launch(cloud, "a")
    cloud.end(cloud.instance_of("a").id)
    launch(cloud, "a")
    first, second = cloud.instances()
    assert (first.address == second.address) == reuse


def test_a_launch_whose_reply_was_lost_is_found_again_by_its_token(cloud):
    cloud.faults.launch_reply = "lost"
    with pytest.raises(NoReply):
        launch(cloud, "a", "b", token="t")
    cloud.mend()
    assert launch(cloud, "a", "b", token="t") == cloud.instances()
    assert cloud.peak_alive == 2


def test_capacity_limits_only_what_it_names_and_may_fill_a_launch_in_part(cloud):
    cloud.faults.capacity.append(Capacity(2, market="spot"))
    assert [each.node for each in launch(cloud, "a", "b", "c", market="spot")] == ["a", "b"]
    with pytest.raises(Refused) as refusal:
        launch(cloud, "c", market="spot")
    assert refusal.value.kind == "capacity"
    assert launch(cloud, "c", market="on-demand")
    cloud.end(cloud.instance_of("a").id)
    assert launch(cloud, "d", market="spot")


def test_the_peak_counts_stopped_instances_but_not_ended_or_foreign_ones(cloud):
    first, second = launch(cloud, "a", "b")
    cloud.end(first.id)
    cloud.stop(second.id)
    cloud.add("x", cluster="other")
    cloud.add("y", cluster=None)
    launch(cloud, "c", "d")
    assert cloud.peak_alive == 3
    assert {each.node for each in cloud.listing()} == {"a", "b", "c", "d"}


def test_only_the_chosen_instances_fail_to_boot(cloud):
    cloud.faults.failed_boots, cloud.faults.never_boot = 1, {"c"}
    assert [each.boots for each in launch(cloud, "a", "b", "c")] == [False, True, False]


def test_a_hanging_call_takes_its_time_in_virtual_time_too(cloud, clock):
    cloud.faults.listing, cloud.faults.hang_seconds = "hang", 90
    cloud.listing()
    assert clock.now() == 90


def test_the_command_lists_an_ended_instance_only_to_one_who_knew_it(cloud):
    _, [made] = command(cloud, "launch", pool="spot", token="t", nodes=["a"], options={})
    cloud.end(made["id"], "preempted")
    assert command(cloud, "list", known=[]) == (0, [])
    ended = {**made, "state": "terminated", "reason": "preempted", "ended_at": "1970-01-01T00:00:00+00:00"}
    assert command(cloud, "list", known=[made["id"]]) == (0, [ended])
    cloud.faults.listing = "omit-ended"
    assert command(cloud, "list", known=[made["id"]]) == (0, [])


@pytest.mark.parametrize("kind", ["capacity", "quota", "throttled", "config"])
def test_the_command_names_a_refusal_and_launches_nothing(cloud, kind):
    cloud.faults.launch_error = kind
    status, output = command(cloud, "launch", pool="spot", token="t", nodes=["a"], options={})
    assert (status, output["error"], cloud.instances()) == (1, kind, [])


@pytest.mark.parametrize(("fault", "status"), [("fail", 1), ("garbage", 0)])
def test_a_broken_listing_is_not_json(cloud, fault, status):
    cloud.faults.listing = fault
    reply = answer(cloud, "list", '{"cluster": "lab", "known": []}')
    assert reply[0] == status
    with pytest.raises(json.JSONDecodeError):
        json.loads(reply[1])
