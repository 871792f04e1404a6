"""What the controller relies on. Every kind of provider passes all of it."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from nodetender.model.instances import NO_CAPACITY, PREEMPTED, InstanceState, Refusal
from nodetender.model.ports import ProviderError
from nodetender_lab.cloud_faults import Capacity
from nodetender_lab.spec import CLUSTER
from tests.providers.rigs import again


def refusal_of(call, *arguments):
    with pytest.raises(ProviderError) as caught:
        call(*arguments)
    assert "hush" not in str(caught.value)  # the stand-ins' keys and tokens
    return caught.value.refusal


def test_a_launch_gives_one_instance_for_each_node(rig):
    launch = rig.plan("sp-3", "sp-1", "sp-2", "gpu09")
    made = rig.send(launch)
    assert [(each.node, each.pool, each.token) for each in made] == [
        (node, "spot", launch.token) for node in launch.nodes
    ]
    assert {each.id for each in made} == set(map(rig.id_of, rig.cloud.alive()))


def test_a_provider_that_remembers_nothing_reads_back_node_pool_token_and_address(rig):
    made = rig.launch("sp-1", "sp-2", "sp-7", pool="Big_Pool.2")
    listing = rig.restart().census(CLUSTER, ())
    assert listing.complete
    assert {(e.id, e.node, e.pool, e.token, e.state, e.address) for e in listing.instances} == {
        (e.id, e.node, "Big_Pool.2", e.token, InstanceState.RUNNING, rig.truth(e).address) for e in made
    }


def test_an_empty_cloud_is_a_complete_listing(rig):
    listing = rig.provider.census(CLUSTER, ())
    assert (listing.instances, listing.complete) == ((), True)


def test_the_status_read_brings_an_address_that_came_late(rig):
    rig.cloud.faults.pending_seconds = 3600
    [made] = rig.launch("sp-1")
    assert (rig.census(made)[made.id].state, made.address) == (InstanceState.PENDING, None)
    rig.cloud.faults.pending_seconds = 0
    for _ in range(2):  # a later read must not leave the last word to the older census
        seen = rig.status(made)[made.id]
        assert (seen.state, seen.address) == (InstanceState.RUNNING, rig.truth(made).address)


@pytest.mark.parametrize("restarted", [False, True])
@pytest.mark.parametrize("reason", [PREEMPTED, NO_CAPACITY])
def test_the_next_status_read_confirms_an_end_with_its_reason(rig, reason, restarted):
    lost, kept = rig.launch("sp-1", "sp-2")
    rig.census(lost, kept)
    rig.cloud.end(rig.truth(lost).id, reason)
    if restarted:
        rig.restart()
    for read in (rig.status, rig.status, rig.census):
        seen = read(lost, kept)
        assert (seen[lost.id].state, seen[lost.id].reason) == (InstanceState.TERMINATED, reason)
        assert not seen.get(kept.id, kept).state.ended


def test_a_stopped_instance_is_reported_and_can_be_terminated(rig):
    [made] = rig.launch("sp-1")
    rig.census(made)
    rig.cloud.stop(rig.truth(made).id)
    assert rig.status(made)[made.id].state is InstanceState.STOPPED
    assert rig.terminate(made) == {}
    assert rig.status(made)[made.id].state is InstanceState.TERMINATED


def test_terminate_ends_only_what_it_is_given_and_may_be_repeated(rig):
    doomed, kept = rig.launch("sp-1", "sp-2")
    assert rig.terminate(doomed) == rig.terminate(doomed) == {}
    assert rig.cloud.alive() == [rig.truth(kept)]


def test_an_unknown_id_is_no_error_and_holds_up_no_other(rig):
    [made] = rig.launch("sp-1")
    assert rig.provider.terminate(CLUSTER, [made.id[:-3] + "999", "nonsense", made.id]) == {}
    assert rig.cloud.alive() == []


def test_an_unknown_id_is_not_called_terminated(rig):
    [made] = rig.launch("sp-1")
    listing = rig.provider.census(CLUSTER, {made.id, made.id[:-3] + "999", "nonsense"})
    assert [each.id for each in listing.instances] == [made.id]


def test_instances_of_another_cluster_or_with_no_tag_are_not_listed(rig):
    rig.send(rig.plan("sp-1"), cluster="lab2")
    rig.cloud.add("sp-2", cluster=None)
    assert rig.census() == rig.status() == {}


def test_instances_of_another_cluster_or_with_no_tag_are_not_terminated_even_on_request(rig):
    rig.send(rig.plan("sp-1"), cluster="lab2")
    rig.cloud.add("sp-2", cluster=None)
    others = rig.cloud.alive(None)
    rig.launch("sp-3")
    rig.provider.terminate(CLUSTER, [rig.id_of(each) for each in rig.cloud.alive(None)])
    assert rig.cloud.alive(None) == others


def test_an_instance_that_somebody_else_tagged_is_listed_so_that_it_can_be_found_an_orphan(rig):
    stray = rig.cloud.add(None)
    assert rig.census()[rig.id_of(stray)].node is None


def test_a_shortage_gives_fewer_instances_with_distinct_nodes(rig):
    rig.cloud.faults.capacity = [Capacity(2)]
    made = rig.launch("sp-1", "sp-2", "sp-3")
    assert len({each.node for each in made}) == len(made) == 2
    assert {key: each.node for key, each in rig.census().items()} == {each.id: each.node for each in made}


@pytest.mark.parametrize("refusal", Refusal)
def test_a_refusal_is_named_and_costs_one_call(rig, refusal):
    rig.cloud.faults.launch_error = refusal.value
    assert refusal_of(rig.launch, "sp-1") is refusal
    assert [call.verb for call in rig.cloud.calls].count("launch") == 1


def test_a_throttled_launch_goes_through_with_the_same_token(rig):
    launch = rig.plan("sp-1")
    rig.cloud.faults.launch_error = "throttled"
    assert refusal_of(rig.send, launch) is refusal_of(rig.send, again(launch)) is Refusal.THROTTLED
    rig.cloud.faults.launch_error = None
    assert len(rig.send(again(launch))) == len(rig.cloud.alive()) == 1


def test_a_repeated_token_gives_the_same_instances(rig):
    launch = rig.plan("sp-1", "sp-2")
    first, second = rig.send(launch), rig.send(launch)
    assert [(each.id, each.node) for each in first] == [(each.id, each.node) for each in second]
    assert len(rig.cloud.instances()) == 2


@pytest.mark.parametrize("restarted", [False, True])
@pytest.mark.parametrize("room", [1, 2])
def test_a_launch_whose_reply_is_lost_makes_no_second_instance(rig, room, restarted):
    launch = rig.plan("sp-1", "sp-2")
    rig.cloud.faults.capacity = [Capacity(room)]
    rig.cloud.faults.launch_reply = "lost"
    assert refusal_of(rig.send, launch) is None
    rig.cloud.mend()
    if restarted:
        rig.restart()
    made = rig.send(again(launch))
    assert {each.id for each in made} == set(map(rig.id_of, rig.cloud.instances()))
    assert len(made) == room


def test_a_repeated_token_whose_instance_has_ended_makes_no_other(rig):
    launch = rig.plan("sp-1")
    [made] = rig.send(launch)
    rig.cloud.end(rig.truth(made).id, PREEMPTED)
    rig.restart()
    assert [each.id for each in rig.send(again(launch))] == [made.id]
    assert rig.cloud.alive() == []


def test_launches_may_run_side_by_side(rig):
    with ThreadPoolExecutor(4) as workers:
        made = [each for batch in workers.map(rig.launch, ["a1", "a2", "a3", "a4"]) for each in batch]
    assert {key: each.node for key, each in rig.census().items()} == {each.id: each.node for each in made}
    assert len(made) == 4


@pytest.mark.parametrize("fault", ["fail", "throttled", "garbage"])
def test_a_read_that_went_wrong_is_an_error_and_not_an_empty_listing(rig, fault):
    [made] = rig.launch("sp-1")
    rig.cloud.faults.listing = fault
    for read in (rig.census, rig.status):
        assert refusal_of(read, made) in (None, Refusal.THROTTLED)


def test_a_listing_that_wrongly_omits_an_instance_does_not_end_it(rig):
    [made] = rig.launch("sp-1")
    rig.census(made)
    rig.cloud.faults.listing = "empty"
    assert not any(each.state.ended for read in (rig.status, rig.census) for each in read(made).values())


def test_a_cloud_that_hangs_is_given_up_on(rig):
    rig.restart(timeout="300ms")
    rig.cloud.faults.listing = rig.cloud.faults.launch_reply = "hang"
    began = time.monotonic()
    assert refusal_of(rig.census) is refusal_of(rig.launch, "sp-1") is None
    assert time.monotonic() - began < 30


def test_a_refused_termination_is_reported(rig):
    [made] = rig.launch("sp-1")
    rig.cloud.faults.terminate_error = "throttled"
    try:
        errors = rig.terminate(made)
    except ProviderError as error:
        errors = {made.id: str(error)}
    assert "throttled" in errors[made.id]


def test_making_a_provider_and_listing_its_offerings_call_nobody(rig):
    assert rig.restart().offerings(rig.options)
    assert rig.cloud.calls == []


def test_a_launch_for_one_job_makes_all_of_its_nodes_or_none(rig):
    rig.cloud.faults.capacity = [Capacity(2)]
    with pytest.raises(ProviderError) as refused:
        rig.send(replace(rig.plan("sp-1", "sp-2", "sp-3"), job="7"))
    assert (refused.value.refusal, rig.cloud.alive()) == (Refusal.CAPACITY, [])
    assert len(rig.send(replace(rig.plan("sp-1", "sp-2"), job="8"))) == 2


def test_a_refusal_that_may_pass_is_told_from_invalid_settings(rig):
    rig.cloud.faults.launch_error = "refused"
    with pytest.raises(ProviderError) as refused:
        rig.launch("sp-1")
    assert refused.value.refusal is Refusal.OTHER
