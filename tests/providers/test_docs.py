"""The providers' pages say what the code does."""

import json
import re
from pathlib import Path

import botocore.session
import pytest
from botocore import xform_name

from nodetender.providers import ec2 as ec2_package
from nodetender.providers import make_provider
from nodetender.settings.loading import parse_settings
from tests.providers.rigs import again

DOCS = Path(__file__).parents[2] / "docs"


def block(page, language):
    return re.search(f"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)[1]


def use_every_call(rig):
    list(rig.provider.check("lab", "spot", rig.options | {"markets": ["spot"]}))
    launch = rig.plan("sp-1")
    made = rig.send(launch)
    rig.send(again(launch))
    rig.census(*made)
    rig.terminate(*made)
    rig.status(*made)


def test_the_ec2_policy_allows_the_calls_that_the_code_makes_and_no_other(ec2):
    statements = json.loads(block("ec2.md", "json"))["Statement"]
    allowed = {action.removeprefix("ec2:") for each in statements for action in each["Action"]}
    use_every_call(ec2)
    made = {action for action, _ in ec2.stand_in.requests}
    source = "".join(path.read_text() for path in Path(ec2_package.__file__).parent.glob("*.py"))
    words = set(re.findall(r"\w+", source))
    operations = botocore.session.get_session().get_service_model("ec2").operation_names
    assert made == {name for name in operations if xform_name(name) in words}
    assert allowed == made | {"CreateTags"}  # which tagging at creation needs


def test_the_gce_role_allows_the_calls_that_the_code_makes_and_no_other(gce):
    for_calls = block("gce.md", "yaml").partition("# For what")[0]
    use_every_call(gce)  # the stand-in answers no call whose permission it does not know
    assert set(re.findall(r"- (\S+)", for_calls)) == {permission for permission, _ in gce.stand_in.requests}


@pytest.mark.parametrize(("page", "choices"), [("ec2.md", 8), ("gce.md", 8), ("command-provider.md", 1)])
def test_the_example_settings_work(page, choices):
    settings = parse_settings(block(page, "toml"))
    [pool] = settings.pools.values()
    assert len(make_provider(settings.providers[pool.provider]).offerings(pool.launch)) == choices
