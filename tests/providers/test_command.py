"""What the `command` provider makes of a site program's output."""

import json
from datetime import UTC, datetime

import pytest

from nodetender.model.instances import InstanceState, Refusal
from nodetender.model.ports import ProviderError
from nodetender.providers import make_provider
from nodetender.providers.command import CommandSettings
from tests.ledger.samples import LAUNCH

GOOD = {"id": "a", "state": "running"}


def printing(output, status=0):
    command = ("sh", "-c", f'printf %s "$0"; exit {status}', output)
    return make_provider(CommandSettings(kind="command", command=command))


def listing(output, status=0):
    return printing(output, status).census("lab", ())


def test_unknown_fields_are_ignored_and_an_unknown_state_is_unknown():
    then = datetime.now(UTC).replace(microsecond=0)
    entry = {"id": 7, "state": "migrating", "colour": "red", "ended_at": f"{then:%Y-%m-%dT%H:%M:%SZ}"}
    [instance] = listing(json.dumps([entry])).instances
    assert (instance.id, instance.state, instance.ended_at) == ("7", InstanceState.UNKNOWN, then.timestamp())


@pytest.mark.parametrize(
    "output",
    ["", "{}", "null", '[{"id": "a", "state": "running"}', "[" * 50_000, json.dumps([0] * 1001)],
    ids=range(6),
)
def test_what_is_no_list_of_instances_is_refused(output):
    with pytest.raises(ProviderError, match="did not print a JSON list of instances"):
        listing(output)


@pytest.mark.parametrize(
    "field",
    [
        {"address": "10.0.0.1 *(rw)"},
        {"address": ["x"]},
        {"state": None},
        {"pool": "a\0b"},
        {"reason": {"code": 1}},
        {"ended_at": "yesterday"},
        {"ended_at": float("nan")},
        {"ended_at": 10**400},
    ],
    ids=range(8),
)
def test_a_bad_field_makes_its_instance_unknown_and_no_other(field):
    found = listing(
        json.dumps([{"id": "b", "state": "terminated", "node": "n2", "token": "t"} | field, GOOD])
    )

    bad, good = found.instances
    assert (bad.id, bad.state, bad.node, bad.token, bad.address) == (
        "b",
        InstanceState.UNKNOWN,
        "n2",
        "t",
        None,
    )
    assert (good.state, found.complete) == (InstanceState.RUNNING, True)
    [said] = found.garbled
    assert said.startswith(f"instance b: {next(iter(field))}: ")


@pytest.mark.parametrize(
    "entry",
    [None, "b", [], {}, *({"id": each} for each in (None, "", True, ["b"], "b\0", "\ud800", "b" * 513))],
)
def test_an_entry_with_no_usable_id_leaves_the_rest_but_no_complete_listing(entry):
    found = listing(json.dumps([GOOD, entry]))
    assert ([each.id for each in found.instances], found.complete) == (["a"], False)
    assert [said.partition(":")[0] for said in found.garbled] == ["entry 1"]


def test_an_id_that_is_listed_twice_is_passed_on_twice():
    found = listing(json.dumps([GOOD, GOOD | {"state": "terminated"}]))
    assert [each.state for each in found.instances] == [InstanceState.RUNNING, InstanceState.TERMINATED]


@pytest.mark.parametrize(
    "when", ["0001-01-01T00:00:00Z", "0001-01-01T00:00:00+14:00", "9999-12-31T23:59:59Z", 0, -1]
)
def test_an_absurd_end_is_no_end(when):
    found = listing(json.dumps([GOOD | {"ended_at": when}]))
    assert [(each.state, each.ended_at) for each in found.instances] == [(InstanceState.RUNNING, None)]


def test_a_bad_entry_in_the_answer_to_a_launch_leaves_the_outcome_unknown():
    with pytest.raises(ProviderError, match="instance b: state") as caught:
        printing(json.dumps([GOOD, {"id": "b"}])).launch("lab", LAUNCH)
    assert caught.value.refusal is None


@pytest.mark.parametrize("script", ["yes", "yes >&2"])
def test_a_flood_is_refused(script):
    with pytest.raises(ProviderError, match="more than the limit of 16 MiB"):
        make_provider(CommandSettings(kind="command", command=("sh", "-c", script))).census("lab", ())


@pytest.mark.parametrize(
    ("output", "refusal"),
    [
        ('{"error": "quota", "message": "no more"}', Refusal.QUOTA),
        ('{"error": "no more"}', None),
        ("no more", None),
    ],
)
def test_a_failure_is_a_refusal_only_if_it_names_one(output, refusal):
    with pytest.raises(ProviderError, match="no more") as caught:
        listing(output, status=1)
    assert caught.value.refusal is refusal


def test_a_missing_program_is_named():
    provider = make_provider(CommandSettings(kind="command", command=("/nowhere/our-cloud",)))
    with pytest.raises(ProviderError, match="cannot run /nowhere/our-cloud"):
        provider.census("lab", ())


@pytest.mark.parametrize(
    ("given", "price"),
    [
        (0.25, 0.25),
        (3, 3),
        ("0.25", 0.25),
        (0, 0),
        *((odd, None) for odd in (None, -1, "free", "NaN", 1e400, True, {})),
    ],
)
def test_a_price_that_makes_no_sense_is_unknown_and_spoils_nothing_else(given, price):
    [instance] = listing(json.dumps([GOOD | {"price": given, "on_demand_price": 1}])).instances
    assert (instance.state, instance.price, instance.on_demand_price) == (InstanceState.RUNNING, price, 1)
