"""Reading and terminating on EC2, whose listings lag, page and linger."""

import time

import pytest

from nodetender.model.instances import PREEMPTED, InstanceState
from nodetender.model.ports import ProviderError
from nodetender.providers.ec2 import api, watching
from nodetender_lab.spec import CLUSTER
from tests.providers.rigs import by_id
from tests.providers.standins.ec2 import Bucket, Ec2Refusal


@pytest.fixture
def eager_health(monkeypatch):
    monkeypatch.setattr(watching, "_PERIOD", 0)


def nodes(count):
    return [f"sp-{n}" for n in range(count)]


def test_a_listing_is_followed_through_its_pages_and_the_empty_ones_between(ec2):
    made = ec2.launch(*nodes(12))
    ec2.restart()
    ec2.stand_in.habits.page_size, ec2.stand_in.habits.empty_pages = 5, True
    assert set(ec2.census()) == {each.id for each in made}


def test_a_throttled_page_is_asked_for_again(ec2):
    made = ec2.launch("sp-1")
    ec2.stand_in.habits.errors["DescribeInstances"] = [Ec2Refusal(503, "RequestLimitExceeded")]
    assert ec2.census(*made)[made[0].id].state is InstanceState.RUNNING


def test_a_new_instance_that_is_not_listed_yet_is_not_absent_for_five_minutes(ec2, monkeypatch):
    ec2.stand_in.habits.unlisted = {0}
    [made] = ec2.launch("sp-1")
    assert ec2.census(made) == ec2.census(made) == {made.id: made}
    monkeypatch.setattr(watching, "LISTED_WITHIN", 0)
    assert ec2.census(made) == ec2.status(made) == {}


def test_the_status_read_does_not_vouch_for_an_instance_that_the_census_misses(ec2):
    [made] = ec2.launch("sp-1")
    ec2.status(made)
    ec2.cloud.faults.listing = "empty"
    assert ec2.census(made) == ec2.status(made) == {}


@pytest.mark.parametrize(
    ("shown", "state"),
    [
        ("stopping", InstanceState.STOPPED),
        ("shutting-down", InstanceState.TERMINATED),
        ("new", InstanceState.UNKNOWN),
    ],
)
def test_states_in_between_and_unknown_ones(ec2, shown, state):
    [made] = ec2.launch("sp-1")
    ec2.stand_in.habits.states[made.id] = shown
    assert ec2.census(made)[made.id].state is state


def test_a_reclaim_is_seen_with_its_time_although_the_tags_are_gone(ec2):
    [made] = ec2.launch("sp-1")
    ec2.census(made)
    ec2.stand_in.habits.terminated_lose_tags = True
    ec2.cloud.end(made.id, "preempted")
    seen = ec2.status(made)[made.id]
    assert (seen.reason, seen.ended_at) == (PREEMPTED, int(ec2.truth(made).ended_at))


def test_an_instance_that_dies_after_its_launch_keeps_ec2s_own_reason(ec2):
    [made] = ec2.launch("sp-1")
    ec2.cloud.end(made.id, "Client.VolumeLimitExceeded")
    assert ec2.status(made)[made.id].reason == "Client.VolumeLimitExceeded"


def test_a_lagging_server_does_not_bring_a_terminated_instance_back(ec2):
    [made] = ec2.launch("sp-1")
    ec2.cloud.end(made.id)
    ec2.status(made)
    ec2.stand_in.habits.states[made.id] = "running"
    assert ec2.census(made)[made.id].state is InstanceState.TERMINATED


def test_a_large_cluster_is_watched_with_one_call_and_counted_less_often(ec2, monkeypatch):
    monkeypatch.setattr(watching, "_TERMINATED_PER_SECOND", 1)
    made = ec2.launch(*nodes(500))
    ec2.census(*made)
    assert ec2.provider.census_period == 15

    def look():
        ec2.stand_in.requests.clear()
        seen = ec2.status(*made)
        [call] = ec2.stand_in.calls("DescribeInstances")
        return seen, "terminated" in call.values()

    assert look() == ({}, True)
    for each in made[:100]:
        ec2.cloud.end(each.id, "preempted")
    assert [each.reason for each in look()[0].values()] == [PREEMPTED] * 100

    # The hundred stay listed. They are not read again at once, and the next reclaim shows all the same.
    ec2.stand_in.habits.states[made[-1].id] = "shutting-down"
    ec2.cloud.end(made[-1].id, "preempted")
    seen, reread = look()
    assert (seen[made[-1].id].reason, len(seen), reread) == (PREEMPTED, 101, False)


@pytest.mark.parametrize("check", ["system", "instance", "attached-ebs"])
def test_a_failed_status_check_is_trouble_in_both_reads_until_it_passes(ec2, eager_health, check):
    sick, well = ec2.launch("sp-1", "sp-2")
    ec2.census(sick, well)
    ec2.stand_in.habits.impaired[sick.id] = check, time.time() - 600
    for read in (ec2.census, ec2.status):
        assert [key for key, each in read(sick, well).items() if each.trouble] == [sick.id]
    ec2.stand_in.habits.impaired.clear()
    assert not any(each.trouble for read in (ec2.census, ec2.status) for each in read(sick, well).values())


def test_a_check_that_has_only_just_failed_is_no_trouble_yet(ec2):
    [made] = ec2.launch("sp-1")
    ec2.stand_in.habits.impaired[made.id] = "instance", time.time()
    assert ec2.census(made)[made.id].trouble is None


@pytest.mark.parametrize(
    ("event", "trouble"),
    [
        (
            ("instance-retirement", "degraded"),
            "EC2 has scheduled instance-retirement for 2031-02-03 09:00 UTC",
        ),
        (("instance-stop", "[Completed] degraded"), None),
        (("system-reboot", "[Canceled] maintenance"), None),
        (("system-maintenance", "network work"), None),
    ],
)
def test_a_scheduled_end_is_trouble_unless_it_is_over(ec2, event, trouble):
    [made] = ec2.launch("sp-1")
    ec2.stand_in.habits.events[made.id] = event
    assert ec2.census(made)[made.id].trouble == trouble


def test_status_checks_that_cannot_be_read_are_logged_once_and_spoil_no_census(ec2, eager_health, caplog):
    [made] = ec2.launch("sp-1")
    ec2.stand_in.habits.errors["DescribeInstanceStatus"] = [Ec2Refusal(403, "UnauthorizedOperation")] * 2
    assert list(ec2.census(made)) == list(ec2.census(made)) == [made.id]
    assert caplog.text.count("cannot read EC2's status checks") == 1


@pytest.mark.parametrize("named", [True, False])
def test_a_protected_instance_holds_up_no_other(ec2, named):
    made = ec2.launch(*nodes(20)) + ec2.launch("sp-99", choice=1)
    protected = {made[3].id, made[17].id}
    ec2.stand_in.habits.protected, ec2.stand_in.habits.names_the_protected = protected, named
    errors = ec2.terminate(*made)
    assert set(errors) == {each.id for each in ec2.cloud.alive()} == protected
    assert "OperationNotPermitted" in errors[made[3].id]


def test_many_protected_instances_do_not_starve_one_that_is_not(ec2):
    made = ec2.launch(*nodes(60))
    ec2.stand_in.habits.protected = {each.id for each in made[:-1]}
    ec2.stand_in.limits["terminated"] = Bucket(10_000, 20)
    assert len(ec2.terminate(*made)) == 60
    assert len(ec2.terminate(*made)) == len(ec2.cloud.alive()) == 59


def test_an_id_that_ec2_disowns_half_way_holds_up_no_other(ec2):
    bad, good = ec2.launch("sp-1", "sp-2")
    refusal = Ec2Refusal(400, "InvalidInstanceID.NotFound", f"The instance ID '{bad.id}' does not exist")
    ec2.stand_in.habits.errors["TerminateInstances"] = [refusal]
    assert list(ec2.terminate(bad, good)) == [bad.id]
    assert not ec2.truth(good).alive


def test_nothing_is_terminated_while_its_tags_cannot_be_read(ec2):
    made = ec2.launch("sp-1")
    ec2.cloud.faults.listing = "fail"
    with pytest.raises(ProviderError):
        ec2.terminate(*made)
    assert ec2.stand_in.calls("TerminateInstances") == []


def test_an_instance_that_shuts_down_is_followed_until_it_has_ended(ec2):
    [made] = ec2.launch("sp-1")
    ec2.stand_in.habits.shutdown_seconds = 600
    ec2.terminate(made)
    assert [each.ending for read in (ec2.status, ec2.census) for each in read(made).values()] == [True, True]
    ec2.stand_in.habits.shutdown_seconds = 0
    seen = ec2.status(made)[made.id]
    assert (seen.state, seen.ending) == (InstanceState.TERMINATED, False)


@pytest.mark.skipif(not api._can_skip_shutdown(), reason="this botocore does not know SkipOsShutdown")
@pytest.mark.parametrize("fence", [False, True])
def test_only_a_fenced_instance_gets_no_time_to_shut_down(ec2, fence):
    [made] = ec2.launch("sp-1")
    ec2.stand_in.habits.shutdown_seconds = 600
    assert ec2.provider.terminate(CLUSTER, [made.id], fence=fence) == {}
    assert ec2.status(made)[made.id].ending is not fence


def test_with_several_network_cards_the_address_is_that_of_the_first(ec2):
    ec2.stand_in.habits.network_cards = 4
    [made] = ec2.launch("sp-1")
    assert ec2.census(made)[made.id].address == ec2.truth(made).address


def test_while_a_zone_is_disrupted_the_others_news_is_read_and_their_instances_can_be_terminated(ec2):
    [dark], [lost, doomed] = ec2.launch("sp-0"), ec2.launch("sp-1", "sp-2", choice=1)
    ec2.census(dark, lost, doomed)
    habits = ec2.stand_in.habits
    habits.disrupted, habits.unlisted = {"us-east-1a"}, {2}
    new = ec2.launch("sp-3", "sp-4", "sp-5", choice=1)
    ec2.cloud.end(lost.id, "preempted")
    seen = ec2.status(dark, lost, doomed, *new)
    assert (seen[lost.id].reason, seen[new[0].id].state, dark.id in seen) == (
        PREEMPTED,
        InstanceState.RUNNING,
        False,
    )
    with pytest.raises(ProviderError, match="Unavailable"):
        ec2.census(dark, lost, doomed)
    ec2.terminate(dark, doomed)
    assert (ec2.truth(dark).alive, ec2.truth(doomed).alive) == (True, False)
    habits.disrupted = {"us-east-1a", "us-east-1b"}
    with pytest.raises(ProviderError, match="Unavailable"):
        ec2.status(dark, *new[:2])


def test_spot_instances_and_offerings_have_the_latest_price_of_their_zone(ec2, monkeypatch):
    prices = ec2.stand_in.habits.spot_prices = {
        ("c7i.large", "us-east-1a"): 0.03,
        ("c7i.large", "us-east-1b"): 0.04,
    }
    options = {"instance_types": ["c7i.large"], "markets": ["spot", "on-demand"]}
    made = [ec2.launch(f"sp-{choice}", choice=choice, **options)[0] for choice in range(3)]
    listing = ec2.provider.census(CLUSTER, ())
    assert [by_id(listing)[each.id].price for each in made] == [0.03, 0.04, None]
    assert {str(offering): price for offering, price in listing.prices.items()} == {
        "spot c7i.large subnet-a": 0.03,
        "spot c7i.large subnet-b": 0.04,
    }
    prices["c7i.large", "us-east-1a"] = 0.05
    assert (ec2.census()[made[0].id].price, len(ec2.stand_in.calls("DescribeSpotPriceHistory"))) == (0.03, 1)
    monkeypatch.setattr("nodetender.providers.ec2.prices._PERIOD", 0)
    assert ec2.census()[made[0].id].price == 0.05


def test_a_role_that_may_not_read_prices_spoils_no_listing(ec2, caplog):
    ec2.stand_in.habits.errors["DescribeSpotPriceHistory"] = [Ec2Refusal(403, "UnauthorizedOperation")]
    [made] = ec2.launch("sp-1", markets=["spot"])
    assert (ec2.census(made)[made.id].price, "spot prices" in caplog.text) == (None, True)
