"""What the `command` provider makes of a site program's output."""

import json

import pytest

from nodetender.model.instances import InstanceState, Refusal
from nodetender.model.ports import ProviderError
from nodetender.providers import make_provider
from nodetender.settings.providers import CommandSettings


def listing(output, status=0):
    command = ("sh", "-c", f'printf %s "$0"; exit {status}', output)
    return make_provider(CommandSettings(kind="command", command=command)).census("lab", ())


def test_unknown_fields_are_ignored_and_an_unknown_state_is_unknown():
    entry = {"id": 7, "state": "migrating", "colour": "red", "ended_at": "2027-01-01T00:00:00Z"}
    [instance] = listing(json.dumps([entry])).instances
    assert (instance.id, instance.state, instance.ended_at) == ("7", InstanceState.UNKNOWN, 1798761600)


@pytest.mark.parametrize(
    "output",
    [
        "",
        "{}",
        '[{"id": "a", "state": "running"}, {"state": "running"}]',
        '[{"id": "a", "state": "running", "address": "10.0.0.1 *(rw)"}]',
    ],
)
def test_one_bad_entry_spoils_the_whole_listing(output):
    with pytest.raises(ProviderError, match="did not print a JSON list of instances"):
        listing(output)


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
