"""The clouds' settings, and the offerings that they make."""

import subprocess
import sys

import pytest

from nodetender.errors import UsageError
from nodetender.providers import make_provider
from nodetender.settings.loading import parse_settings


def settings(kind, launch="", provider=""):
    pool = f'[pools.spot]\nnodes = "sp-[1-4]"\nprovider = "cloud"\n[pools.spot.launch]\n{launch}'
    return parse_settings(f'[providers.cloud]\nkind = "{kind}"\n{provider}\n{pool}')


def offerings(kind, launch):
    parsed = settings(kind, launch)
    return [
        str(each) for each in make_provider(parsed.providers["cloud"]).offerings(parsed.pools["spot"].launch)
    ]


def test_every_subnet_comes_before_the_next_type_and_every_type_before_the_next_market():
    launch = (
        'instance_types = ["a.x", "b.x"]\nsubnets = ["subnet-1", "subnet-2"]\nmarkets = ["spot", "on-demand"]'
    )
    assert offerings("ec2", launch) == [
        f"{market} {kind} subnet-{n}"
        for market in ("spot", "on-demand")
        for kind in ("a.x", "b.x")
        for n in (1, 2)
    ]


def test_without_choices_there_is_on_demand_as_the_template_has_it():
    assert offerings("ec2", "") == ["on-demand"]
    assert offerings("gce", 'zones = ["us-east1-b", "us-east1-b"]') == ["on-demand us-east1-b"]


@pytest.mark.parametrize(
    ("kind", "launch", "provider", "complaint"),
    [
        ("ec2", 'instance_type = ["c7i.large"]', "", "did you mean 'instance_types'"),
        ("ec2", 'markets = ["ondemand"]', "", "did you mean 'on-demand'"),
        ("ec2", "markets = []", "", "markets: must not be empty"),
        ("ec2", 'subnets = ["us-east-1a"]', "", "'us-east-1a' is not a subnet id"),
        ("ec2", "", 'region = "us-east-1a"', "'us-east-1a' is not a region"),
        ("gce", "", "", "zones is required"),
        ("gce", 'zones = ["us-central1"]', "", "'us-central1' is not a zone"),
        (
            "gce",
            'zones = ["us-east1-b"]',
            'endpoint = "http://example.invalid"',
            "must be an https:// address",
        ),
    ],
)
def test_a_mistake_is_named(kind, launch, provider, complaint):
    with pytest.raises(UsageError, match=complaint):
        settings(kind, launch, provider)


@pytest.mark.parametrize(("kind", "library"), [("ec2", "boto3"), ("gce", "google.auth")])
def test_a_missing_extra_is_one_sentence_that_says_what_to_install(kind, library):
    program = f"""
import sys
sys.modules["{library}"] = None
from nodetender.errors import UsageError
from nodetender.providers import KINDS, make_provider
try:
    make_provider(KINDS["{kind}"](kind="{kind}"))
except UsageError as error:
    print(error)
"""
    [line] = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True
    ).stdout.splitlines()
    remedy = f"install the {kind} extra (pip install '.[{kind}]' in nodetender's source folder)"
    assert line.endswith(f"is not installed ({library}); {remedy}")
