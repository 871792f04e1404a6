"""Launching on EC2, where a token, a tag and an error code each have their catch."""

import time
from concurrent.futures import ThreadPoolExecutor

import boto3
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodetender.model.instances import InstanceState, Offering, Refusal
from nodetender.model.ports import ProviderError
from nodetender.model.records import Launch
from nodetender.providers.ec2 import records
from nodetender_lab.cloud_faults import Capacity
from tests.providers.rigs import again
from tests.providers.standins.ec2 import Ec2Refusal


def failure(call, *arguments, **options):
    with pytest.raises(ProviderError) as caught:
        call(*arguments, **options)
    return caught.value


def lose_the_reply(ec2, *nodes):
    launch = ec2.plan(*nodes)
    ec2.cloud.faults.launch_reply = "lost"
    failure(ec2.send, launch)
    ec2.cloud.faults.launch_reply = None
    return launch


_names = st.builds(
    "{}{}".format,
    st.sampled_from(["", "n", "sp-", "r1n", "a.b_", "n0", "n12345678"]),
    st.sampled_from(["x", "0", "1", "2", "8", "9", "10", "11", "08", "09", "099", "100", "99"]),
)


@given(
    st.lists(_names, min_size=1, max_size=60, unique=True).flatmap(lambda n: st.sampled_from([n, sorted(n)]))
)
def test_any_node_list_comes_back_from_the_tags_in_its_order(nodes):
    tagged = records.tags_for("lab", Launch("t", "aws", "spot", tuple(nodes), Offering(), {}, 0, 0))
    assert [records.node_at(index, tagged) for index in range(len(nodes) + 1)] == [*nodes, None]


@pytest.mark.parametrize("edited", ["", "n[1-", "n1 *(rw)", "n1\nn2", "n[9-1]"])
def test_a_node_list_that_somebody_mangled_names_no_node(edited):
    assert records.node_at(0, {"nodetender:nodes:0": edited}) is None


def test_the_longest_names_fit_in_the_tags_at_the_default_batch_size(ec2):
    assert len(ec2.launch(*(f"{n}".ljust(63, "x") for n in range(100)))) == 100


def test_names_that_cannot_fit_are_refused_before_any_call(ec2):
    error = failure(ec2.launch, *(f"{n}".ljust(63, "x") for n in range(200)))
    assert (error.refusal, ec2.stand_in.requests) == (Refusal.CONFIG, [])
    assert "lower launch_batch" in str(error)


def test_the_offering_and_the_template_reach_ec2(ec2):
    template = {"template": "lt-0123456789abcdef0", "template_version": "7"}
    ec2.launch("sp-1", choice=1, instance_types=["c7i.large"], markets=["spot"], **template)
    assert {
        "LaunchTemplate.LaunchTemplateId": "lt-0123456789abcdef0",
        "LaunchTemplate.Version": "7",
        "InstanceType": "c7i.large",
        "SubnetId": "subnet-b",
        "InstanceMarketOptions.MarketType": "spot",
        "InstanceMarketOptions.SpotOptions.InstanceInterruptionBehavior": "terminate",
    }.items() <= ec2.stand_in.calls("RunInstances")[0].items()


def test_an_offering_with_a_template_of_its_own_comes_first_and_is_launched_from_it(ec2):
    ec2.stand_in.habits.templates["reserved"] = {}
    own = [{"template": "reserved", "subnet": "subnet-b"}]
    for choice in (0, 1):
        ec2.launch(f"sp-{choice}", choice=choice, offerings=own, template_version="7")
    keys = "LaunchTemplate.LaunchTemplateName", "LaunchTemplate.Version", "SubnetId"
    assert [[call[key] for key in keys] for call in ec2.stand_in.calls("RunInstances")] == [
        ["reserved", "$Default", "subnet-b"],
        ["compute", "7", "subnet-a"],
    ]
    assert ec2.provider.offerings({"offerings": own}) == (Offering("", "subnet-b", "on-demand", "reserved"),)


@pytest.mark.parametrize(
    ("options", "readable", "sent"),
    [
        (
            {"state": "pending", "httpTokens": "required", "httpPutResponseHopLimit": 2},
            True,
            {"HttpTokens": "required", "HttpPutResponseHopLimit": "2"},
        ),
        ({"httpTokens": "optional"}, True, {"HttpTokens": "optional"}),
        ({"httpTokens": "required"}, False, {"HttpTokens": "required"}),
    ],
)
def test_asking_for_tags_in_the_metadata_drops_none_of_the_templates_other_options(
    ec2, options, readable, sent
):
    ec2.stand_in.habits.templates["compute"] = {"metadataOptions": options}
    denied = [] if readable else [Ec2Refusal(403, "UnauthorizedOperation")]
    ec2.stand_in.habits.errors["DescribeLaunchTemplateVersions"] = denied
    ec2.launch("sp-1")
    [call] = ec2.stand_in.calls("RunInstances")
    asked = {key.partition(".")[2]: value for key, value in call.items() if key.startswith("MetadataOptions")}
    assert asked == sent | {"InstanceMetadataTags": "enabled"}


def test_the_template_is_by_default_named_after_the_pool(ec2):
    assert ec2.launch("sp-1", pool="compute", template=None)
    assert "InvalidLaunchTemplateName" in str(failure(ec2.launch, "sp-2", pool="other", template=None))


@pytest.mark.parametrize(
    ("status", "code", "refusal"),
    [
        (400, "Unsupported", Refusal.CAPACITY),
        (400, "InsufficientFreeAddressesInSubnet", Refusal.CAPACITY),
        (400, "SpotMaxPriceTooLow", Refusal.CAPACITY),
        (400, "MaxSpotInstanceCountExceeded", Refusal.QUOTA),
        (403, "UnauthorizedOperation", Refusal.CONFIG),
        (400, "InvalidParameterValue", Refusal.CONFIG),
        (400, "VolumeLimitExceeded", Refusal.OTHER),
        (401, "AuthFailure.ServiceLinkedRoleCreationNotPermitted", Refusal.OTHER),
        (400, "SomethingNew", Refusal.OTHER),
        (400, "RequestExpired", None),
        (500, "InternalError", None),
        (503, "Unavailable", None),
    ],
)
def test_an_error_code_has_its_meaning_and_is_not_retried_behind_our_back(ec2, status, code, refusal):
    ec2.stand_in.habits.errors["RunInstances"] = [Ec2Refusal(status, code)]
    error = failure(ec2.launch, "sp-1")
    assert (error.refusal, code in str(error), len(ec2.stand_in.calls("RunInstances"))) == (refusal, True, 1)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("SignatureDoesNotMatch", "The canonical string should have been x-amz-security-token:hush-token"),
        ("UnauthorizedOperation", "You are not authorized. Encoded authorization failure message: hush"),
    ],
)
def test_an_error_quotes_no_secret(ec2, code, message):
    ec2.stand_in.habits.errors["RunInstances"] = [Ec2Refusal(403, code, message)]
    assert "hush" not in str(failure(ec2.launch, "sp-1"))


def test_what_a_failing_credential_program_printed_is_not_passed_on(ec2, monkeypatch, tmp_path):
    (tmp_path / "config").write_text("[default]\ncredential_process = sh -c 'echo hush >&2; exit 1'\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    assert str(failure(ec2.census)) == "could not get AWS credentials from custom-process"


def test_missing_credentials_are_named_and_looked_for_again(ec2, monkeypatch):
    with monkeypatch.context() as without:
        without.delenv("AWS_ACCESS_KEY_ID")
        assert "no AWS credentials" in str(failure(ec2.launch, "sp-1"))
    assert ec2.launch("sp-1")


def test_a_missing_region_is_named(ec2):
    ec2.restart(region=None)
    assert "add `region`" in str(failure(ec2.census))


def test_after_a_lost_reply_instances_that_are_not_listed_yet_are_found_by_their_token(ec2):
    launch = lose_the_reply(ec2, "sp-1", "sp-2", "sp-3")
    ec2.stand_in.habits.unlisted = {1, 2}
    assert len(ec2.send(again(launch))) == len(ec2.cloud.instances()) == 3


@pytest.mark.parametrize("restarted", [False, True])
@pytest.mark.parametrize("code", ["RequestLimitExceeded", "UnauthorizedOperation"])
def test_after_a_lost_reply_a_rejected_call_is_no_proof_that_nothing_was_made(ec2, code, restarted):
    launch = lose_the_reply(ec2, "sp-1")
    if restarted:
        ec2.restart()
    ec2.stand_in.habits.unlisted = {0}
    ec2.stand_in.habits.errors["RunInstances"] = [Ec2Refusal(400, code)]
    assert failure(ec2.send, again(launch)).refusal is None


def test_after_a_lost_reply_a_look_that_fails_is_no_proof_either(ec2):
    launch = lose_the_reply(ec2, "sp-1")
    ec2.stand_in.habits.errors["DescribeInstances"] = [Ec2Refusal(401, "AuthFailure")]
    assert failure(ec2.send, again(launch, after=3600)).refusal is None


def test_a_rejection_counts_once_any_instance_would_have_shown(ec2):
    ec2.cloud.faults.launch_error = "config"
    assert failure(ec2.send, again(ec2.plan("sp-1"), after=301)).refusal is Refusal.CONFIG


def test_a_request_that_never_arrived_can_fall_back_at_once_for_lack_of_capacity(ec2):
    ec2.cloud.faults.capacity = [Capacity(0)]
    assert failure(ec2.send, again(ec2.plan("sp-1"))).refusal is Refusal.CAPACITY


def test_a_token_that_ec2_has_forgotten_makes_no_second_instance(ec2):
    ec2.cloud.faults.capacity = [Capacity(1)]
    launch = lose_the_reply(ec2, "sp-1", "sp-2")
    ec2.cloud.faults.capacity = []
    ec2.stand_in.forget_tokens()
    assert len(ec2.send(again(launch, after=86400))) == len(ec2.cloud.instances()) == 1


def test_an_instance_that_ended_unseen_and_lost_its_tags_is_still_tied_to_its_launch(ec2):
    launch = lose_the_reply(ec2, "sp-1")
    ec2.stand_in.habits.terminated_lose_tags = True
    ec2.cloud.end(ec2.cloud.alive()[0].id, "preempted")
    assert [(each.node, each.state) for each in ec2.send(again(launch))] == [
        ("sp-1", InstanceState.TERMINATED)
    ]


@pytest.mark.parametrize("seconds_to_find_credentials", [0, 2])
def test_a_thousand_nodes_take_ten_calls_and_none_is_throttled(ec2, monkeypatch, seconds_to_find_credentials):
    find = boto3.Session.get_credentials

    def find_slowly(session):  # the first calls are held up, and reach EC2 just before the next ones
        time.sleep(seconds_to_find_credentials)
        return find(session)

    monkeypatch.setattr(boto3.Session, "get_credentials", find_slowly)
    nodes = [f"sp-{n}" for n in range(1, 1001)]
    with ThreadPoolExecutor(4) as workers:
        made = workers.map(lambda start: ec2.launch(*nodes[start : start + 100]), range(0, 1000, 100))
    assert [each.node for batch in made for each in batch] == nodes
    assert (len(ec2.stand_in.requests), ec2.stand_in.throttled) == (11, {})  # with one for the template
