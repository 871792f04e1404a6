"""The fence agents' protocol, its settings, and what `doctor` says of them."""

import pytest

from nodetender.errors import UsageError
from nodetender.model.ports import PowerError
from nodetender.power.fence_agents import FenceAgents
from nodetender.settings.loading import parse_settings
from nodetender.setup.checks import fencing
from tests.setup.examples import site

SECRET = "hunter2"
OPTIONS = f'options = {{ ip = "{{node}}-bmc", password = "{SECRET}", ssl_insecure = true, ipport = 443 }}\n'


@pytest.fixture
def table(tmp_path):
    def with_agent(script, more=OPTIONS, name="fence_test"):
        agent = tmp_path / name
        agent.write_text(f'#!/bin/sh\ninput=$(cat)\necho "$*|$input" >>{tmp_path}/asked\n{script}\n')
        agent.chmod(0o755)
        return f'[power.rack]\nnodes = "n[1-2]"\nagent = "{agent}"\ntimeout = "2s"\n{more}'

    return with_agent


def control(text):
    return FenceAgents(parse_settings(text).power_of)


def test_the_options_go_to_standard_input_and_nothing_into_the_arguments(table, tmp_path):
    control(table("", OPTIONS + 'node_options = { n2 = { ip = "pdu", plug = 7 } }')).switch("n2", on=False)
    asked = f"|nodename=n2\nip=pdu\npassword={SECRET}\nssl_insecure=1\nipport=443\nplug=7\naction=off\n"
    assert (tmp_path / "asked").read_text() == asked


@pytest.mark.parametrize(
    ("script", "is_on"),
    [
        ("echo Status: ON", True),
        ("", True),
        ("echo Status: OFF; echo a warning >&2; exit 2", False),
        ("exit 2", False),
    ],
)
def test_the_status_is_the_exit_status(table, script, is_on):
    assert control(table(script)).is_on("n1") is is_on


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ("echo Failed: no login >&2; exit 1", "status 1: Failed: no login"),
        ("if then", "status 2: .*[Ss]yntax error"),
        ("echo Status: ON; exit 2", "status 2"),
        ("echo Status: OFF", "status 0"),
        ("sleep 60", "no answer within 2 s"),
    ],
)
def test_whatever_is_not_plainly_off_is_never_taken_for_off(table, script, said):
    with pytest.raises(PowerError, match=said):
        control(table(script)).is_on("n1")


@pytest.mark.parametrize(
    "script", [f"echo ipmitool -P {SECRET} >&2; exit 1", f"echo Status: {SECRET}; exit 2"]
)
def test_a_secret_that_the_agent_repeats_goes_no_further(table, script):
    text = table(script)
    with pytest.raises(PowerError, match=r"\*\*\*") as raised:
        control(text).is_on("n1")
    assert SECRET not in f"{raised.value} {parse_settings(text)!r}"


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ('options = { ip = "pdu" }', "n1 and n2 have the same options"),
        ('options = { action = "reboot" }', "action is nodetender's to choose"),
        ('options = { "--ip" = "{node}" }', "'--ip' is not the name of an option"),
        (f'options = {{ password = "{SECRET}\\naction=off" }}', "options.password: must be one line"),
        ("options = { ip = [] }", "options.ip: must be text"),
        ("node_options = { n3 = {} }", "names n3, which is not among its nodes"),
        ('[power.pdu]\nnodes = "n2"\nagent = "/bin/true"', r"pdu.nodes: overlaps \[power.rack\] in n2"),
        (
            '[providers.a]\nkind = "command"\ncommand = ["a"]\n[pools.sp]\nnodes = "n1"\nprovider = "a"',
            r"overlaps \[pools.sp\] in n1",
        ),
    ],
)
def test_a_mistake_in_a_power_table_is_named(table, more, message):
    with pytest.raises(UsageError, match=message) as raised:
        parse_settings(table("", more))
    assert SECRET not in str(raised.value)


def test_doctor_asks_each_device_for_its_status_alone_and_names_those_that_fail(table, tmp_path):
    text = table('case $input in *n2-bmc*) echo "n2-bmc is unreachable" >&2; exit 1; esac')
    [finding] = fencing.power_control(site(text))
    assert (
        finding.why
        == "the power control of n2 gives no status: fence_test exited with status 1: n2-bmc is unreachable"
    )
    assert [line for line in (tmp_path / "asked").read_text().split() if "action" in line] == [
        "action=status"
    ] * 2


def test_doctor_warns_of_a_password_that_others_can_read(table, tmp_path):
    path = tmp_path / "nodetender.toml"
    path.write_text(text := table("", name="fence_ipmilan"))
    path.chmod(0o644)
    found = [finding.why for finding in fencing.power_secrets(site(text, path))]
    assert ["anybody can read" in found[0], "ipmitool's command line" in found[1]] == [True, True]


def test_doctor_names_the_servers_that_cannot_be_fenced(table):
    acting = '[repairs]\nsilent_nodes = "act"\n'
    assert [each.why[:19] for each in fencing.silent_nodes(site(acting))] == ["n1 cannot be fenced"]
    assert list(fencing.silent_nodes(site(acting + table("")))) == []
