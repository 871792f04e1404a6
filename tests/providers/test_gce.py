"""Compute Engine, where work is done by operations and a deleted VM leaves no trace in the listing."""

import json
import time
from datetime import datetime
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodetender.model.instances import PREEMPTED, InstanceState, Refusal
from nodetender.model.ports import ProviderError
from nodetender.providers.gce import calls, records, watching
from nodetender_lab.spec import CLUSTER
from tests.providers.rigs import again, by_id
from tests.providers.standins.gce import ZONES, GceRefusal

CREATE, LIST_OPERATIONS = "compute.instances.create", "compute.zoneOperations.list"


def failure(call, *arguments, **options):
    with pytest.raises(ProviderError) as caught:
        call(*arguments, **options)
    return caught.value


def show(gce, instance, **fields):
    gce.stand_in.habits.overrides[gce.truth(instance).id] = fields


def test_a_spot_vm_is_asked_for_with_deletion_and_leaves_the_templates_metadata_alone(gce):
    template = "regions/us-central1/instanceTemplates/compute"
    launch = gce.plan("sp-1", choice=1, markets=["spot"], machine_types=["c3-standard-8"], template=template)
    gce.send(launch)
    [request] = gce.stand_in.calls(CREATE)
    body = json.loads(request.body)
    properties = body["instanceProperties"]
    assert (request.query["requestId"], body["sourceInstanceTemplate"]) == (launch.token, template)
    assert set(properties) == {"labels", "machineType", "scheduling"}
    assert properties["scheduling"]["instanceTerminationAction"] == "DELETE"
    assert vars(gce.cloud.alive()[0].offering) == {
        "type": "c3-standard-8",
        "zone": ZONES[1],
        "market": "spot",
    }


def test_googles_scripts_give_a_vm_the_name_of_its_node(gce):
    made = gce.launch("sp-1", "sp-2")
    assert [gce.stand_in.host_name(gce.truth(each)) for each in made] == ["sp-1", "sp-2"]


def test_only_a_spot_vm_asks_for_a_longer_notice_and_an_offering_may_have_its_own_template(gce):
    gce.stand_in.habits.templates["reserved"] = {}
    options = {"offerings": [{"template": "reserved", "zone": ZONES[2]}], "markets": ["spot"]}
    for choice in (0, 1):
        gce.launch(f"sp-{choice}", choice=choice, preemption_notice="2m", **options)
    reserved, spot = (json.loads(request.body) for request in gce.stand_in.calls(CREATE))
    assert (reserved["sourceInstanceTemplate"], set(reserved["instanceProperties"])) == (
        "global/instanceTemplates/reserved",
        {"labels"},
    )
    assert spot["instanceProperties"]["scheduling"]["preemptionNoticeDuration"] == {"seconds": "120"}


def test_the_end_of_a_vm_is_looked_for_since_it_was_last_seen_or_after_a_restart_for_days(gce):
    first, second = gce.launch("sp-1", "sp-2")
    gce.census(first, second)
    gce.cloud.end(gce.truth(first).id, "preempted")
    gce.census(first, second)
    gce.restart()
    assert gce.census(first, second)[first.id].reason == PREEMPTED
    since = (
        datetime.fromisoformat(each.query["filter"].split('"')[1])
        for each in gce.stand_in.calls(LIST_OPERATIONS)
    )
    assert [round((time.time() - each.timestamp()) / 86400) for each in since] == [0, 7]


@given(st.lists(st.sampled_from("aeZ2_-. é"), max_size=10).map("".join))
def test_any_name_survives_as_a_label(text):
    label = records.to_label(text)
    assert records.from_label(label) == text
    assert set(label) <= set("abcdefghijklmnopqrstuvwxyz0123456789_-")


def test_clusters_whose_names_differ_only_in_what_labels_forbid_stay_apart(gce):
    for cluster in ("HPC.1", "hpc.1", "hpc-1"):
        gce.send(gce.plan("sp-1"), cluster)
    assert [len(gce.provider.census(each, ()).instances) for each in ("HPC.1", "hpc.1", "hpc-1")] == [1, 1, 1]


@pytest.mark.parametrize(("node", "pool"), [("GPU_1", "a"), ("1st", "a"), ("n" * 53, "a"), ("n1", "p" * 64)])
def test_a_name_that_compute_engine_cannot_hold_is_refused_before_any_call(gce, node, pool):
    assert (failure(gce.launch, node, pool=pool).refusal, gce.stand_in.requests) == (Refusal.CONFIG, [])


def test_a_successor_does_not_wait_for_its_predecessors_name(gce):
    node = "n" * 52
    assert len({each.id for each in gce.launch(node) + gce.launch(node)}) == 2


def test_a_copy_of_one_of_our_vms_is_not_taken_for_its_node(gce):
    [made] = gce.launch("sp-1")
    show(gce, made, name="sp-1-copy")
    assert gce.census()[made.id].node is None


@pytest.mark.parametrize(
    ("status", "reason", "message", "refusal"),
    [
        (503, "insufficientCapacity", "", Refusal.CAPACITY),
        (
            400,
            "invalid",
            "Machine type with name 'h3' does not exist in zone 'us-central1-a'",
            Refusal.CAPACITY,
        ),
        (403, "quotaExceeded", "", Refusal.QUOTA),
        (429, "tooMany", "", Refusal.THROTTLED),
        (403, "forbidden", "Required 'compute.instances.create' permission", Refusal.CONFIG),
        (412, "conditionNotMet", "", Refusal.OTHER),
        (409, "alreadyExists", "", None),
        (503, "backendError", "", None),
    ],
)
def test_a_rejected_request_has_its_meaning(gce, status, reason, message, refusal):
    gce.stand_in.habits.errors[CREATE] = [GceRefusal(status, reason, message)]
    error = failure(gce.launch, "sp-1")
    assert (error.refusal, reason in str(error)) == (refusal, True)


@pytest.mark.parametrize(
    ("codes", "refusal"),
    [
        (["VM_MIN_COUNT_NOT_REACHED"], Refusal.CAPACITY),
        (["VM_MIN_COUNT_NOT_REACHED", "IP_SPACE_EXHAUSTED"], Refusal.CAPACITY),
        (["VM_MIN_COUNT_NOT_REACHED", "QUOTA_EXCEEDED"], Refusal.QUOTA),
        (["VM_MIN_COUNT_NOT_REACHED", "INVALID_FIELD_VALUE"], Refusal.CONFIG),
        # The same token would only ever bring back the same failed operation.
        (["RESOURCE_OPERATION_RATE_EXCEEDED"], Refusal.CAPACITY),
        (["INTERNAL_ERROR"], Refusal.CAPACITY),
        (["SOMETHING_NEW"], Refusal.OTHER),
    ],
)
def test_a_failed_operation_has_its_meaning(gce, codes, refusal):
    gce.stand_in.habits.operation_errors = codes
    error = failure(gce.launch, "sp-1")
    assert (error.refusal, codes[-1] in str(error)) == (refusal, True)


def test_vms_that_are_not_listed_yet_are_no_shortage(gce):
    gce.stand_in.habits.unlisted = {0, 2}
    assert [each.node for each in gce.launch("sp-1", "sp-2", "sp-3")] == ["sp-1", "sp-2", "sp-3"]


def test_once_an_insert_is_accepted_no_error_is_a_refusal(gce):
    launch = gce.plan("sp-1")
    gce.stand_in.habits.errors["compute.zoneOperations.get"] = [GceRefusal(403, "forbidden")]
    gce.stand_in.habits.errors[LIST_OPERATIONS] = [GceRefusal(403, "rateLimitExceeded")]
    assert failure(gce.send, launch).refusal is failure(gce.send, again(launch)).refusal is None
    assert len(gce.send(again(launch))) == len(gce.stand_in.calls(CREATE)) == 1


def test_an_insert_that_is_still_at_work_is_unknown_and_the_next_call_waits_for_it(gce, monkeypatch):
    monkeypatch.setattr(calls, "_LONGEST_WAIT", 0.1)
    launch = gce.plan("sp-1", "sp-2")
    gce.stand_in.habits.inserts_finish = False
    assert failure(gce.send, launch).refusal is None
    gce.restart()
    assert failure(gce.send, again(launch)).refusal is None
    gce.stand_in.habits.inserts_finish = True
    assert (len(gce.send(again(launch))), len(gce.stand_in.calls(CREATE))) == (2, 1)


def test_a_request_id_that_has_been_forgotten_makes_no_second_vm(gce):
    launch = gce.plan("sp-1")
    [made] = gce.send(launch)
    gce.stand_in.habits.forgetful = True
    assert [each.id for each in gce.send(again(launch, after=30 * 86400))] == [made.id]
    assert len(gce.stand_in.calls(CREATE)) == 1


@pytest.mark.parametrize("named", [True, False])
def test_an_unreachable_zone_is_unknown_and_the_others_are_still_served(gce, named):
    [dark], [lost, doomed, *_] = gce.launch("sp-0"), gce.launch("sp-1", "sp-2", "sp-3", "sp-4", choice=1)
    habits = gce.stand_in.habits
    habits.unreachable, habits.names_the_unreachable, habits.page_size = {ZONES[0]}, named, 2
    gce.cloud.end(gce.truth(lost).id, "preempted")
    listing = gce.provider.census(CLUSTER, {dark.id, lost.id})
    seen = by_id(listing)
    assert (listing.complete, dark.id in seen, seen[lost.id].reason, len(seen)) == (
        False,
        False,
        PREEMPTED,
        4,
    )
    assert not any(ZONES[0] in request.path for request in gce.stand_in.calls(LIST_OPERATIONS))
    assert list(gce.terminate(dark, doomed)) == [dark.id]
    assert (gce.truth(dark).alive, gce.truth(doomed).alive) == (True, False)


def test_a_vm_that_vanished_with_no_operation_to_show_for_it_is_merely_absent(gce):
    [made] = gce.launch("sp-1")
    gce.cloud.end(gce.truth(made).id)
    gce.stand_in.habits.forgetful = True
    assert gce.census(made) == {}


def test_operations_that_cannot_be_read_are_logged_and_asked_for_again(gce, caplog):
    [made] = gce.launch("sp-1")
    gce.cloud.end(gce.truth(made).id, "preempted")
    gce.stand_in.habits.errors[LIST_OPERATIONS] = [GceRefusal(403, "forbidden")]
    assert (gce.census(made), "forbidden" in caplog.text) == ({}, True)
    assert gce.census(made)[made.id].reason == PREEMPTED


def test_a_mass_preemption_is_confirmed_in_one_read_with_few_calls_and_asked_about_once(gce):
    made = gce.launch(*(f"sp-{n}" for n in range(120)))
    for each in gce.cloud.alive():
        gce.cloud.end(each.id, "preempted")
    for _ in range(2):
        assert [each.reason for each in gce.census(*made).values()] == [PREEMPTED] * 120
    assert len(gce.stand_in.calls(LIST_OPERATIONS)) == 1


def test_a_vm_that_was_preempted_by_stopping_says_so(gce):
    [made] = gce.launch("sp-1")
    gce.cloud.stop(gce.truth(made).id, "preempted")
    seen = gce.census(made)[made.id]
    assert (seen.state, seen.reason) == (InstanceState.STOPPED, PREEMPTED)


@pytest.mark.parametrize(("market", "seconds"), [("spot", 30), ("on-demand", 120)])
def test_a_vm_that_is_shutting_down_is_in_trouble_at_once_and_lost_when_its_time_is_up(
    gce, monkeypatch, market, seconds
):
    [made] = gce.launch("sp-1", markets=[market])
    clock = SimpleNamespace(time=time.time, monotonic=lambda: 0)
    monkeypatch.setattr(watching, "time", clock)
    show(gce, made, status="STOPPING")
    seen = gce.census(made)[made.id]
    assert (seen.state, seen.trouble) == (InstanceState.RUNNING, "Compute Engine is shutting it down")
    clock.monotonic = lambda: seconds - 1
    assert gce.census(made)[made.id].state is InstanceState.RUNNING
    clock.monotonic = lambda: seconds
    assert gce.census(made)[made.id].state is InstanceState.STOPPED


def test_a_vm_that_is_being_deleted_is_not_deleted_again(gce):
    [made] = gce.launch("sp-1")
    show(gce, made, status="STOPPING")
    assert gce.terminate(made) == {}
    assert gce.stand_in.calls("compute.instances.delete") == []


@pytest.mark.parametrize(
    ("status", "state", "troubled"),
    [
        ("STAGING", InstanceState.PENDING, False),
        ("REPAIRING", InstanceState.RUNNING, True),
        ("PENDING_STOP", InstanceState.RUNNING, True),
        ("SUSPENDED", InstanceState.STOPPED, False),
        ("SOMETHING_NEW", InstanceState.UNKNOWN, False),
    ],
)
def test_each_status_has_its_meaning(gce, status, state, troubled):
    [made] = gce.launch("sp-1")
    show(gce, made, status=status)
    seen = gce.census(made)[made.id]
    assert (seen.state, bool(seen.trouble)) == (state, troubled)


@pytest.mark.parametrize(("policy", "troubled"), [("TERMINATE", True), ("MIGRATE", False)])
def test_maintenance_is_trouble_only_for_a_vm_that_cannot_migrate(gce, policy, troubled):
    [made] = gce.launch("sp-1")
    upcoming = {"upcomingMaintenance": {"windowStartTime": "2031-02-03T09:00:00Z"}}
    show(gce, made, resourceStatus=upcoming, scheduling={"onHostMaintenance": policy})
    assert bool(gce.census(made)[made.id].trouble) is troubled


def test_a_protected_vm_holds_up_no_other(gce):
    protected, *others = gce.launch("sp-1", "sp-2", "sp-3")
    gce.stand_in.habits.protected = {gce.truth(protected).id}
    assert list(gce.terminate(protected, *others)) == [protected.id]
    assert gce.cloud.alive() == [gce.truth(protected)]


def test_a_broken_key_file_is_not_quoted(gce):
    gce.key_file.write_text('{"type": "service_account", "private_key": "hush"}')
    error = failure(gce.launch, "sp-1")
    assert (error.refusal, "credentials" in str(error), "hush" in str(error)) == (Refusal.CONFIG, True, False)
