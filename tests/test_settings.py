import pytest

from nodetender.errors import UsageError
from nodetender.settings.loading import load_settings, parse_settings

GOOD = """\
interval = "1m30s"

[providers.site]
kind = "command"
command = ["/usr/local/bin/our-cloud"]

[pools.spot]
nodes = "sp-[08-10], big1"
provider = "site"
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_settings_load_however_an_editor_saved_them(tmp_path, encoding, newline):
    path = tmp_path / "nodetender.toml"
    path.write_text(GOOD, encoding, newline=newline)
    settings = load_settings(path)
    assert settings.interval == 90
    assert settings.pools["spot"].nodes == ("big1", "sp-08", "sp-09", "sp-10")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("interval", "intreval", r":1: intreval: unknown key; did you mean 'interval'\?"),
        ('"1m30s"', "90", ":1: interval: a duration needs quotes and a unit"),
        ('"1m30s"', '"0s"', ":1: interval: must be greater"),
        ('"command"', '"comand"', r":4: providers.site.kind: .*did you mean 'command'\?"),
        ('["/usr/local/bin/our-cloud"]', '"our-cloud"', ":5: providers.site.command: must be a list"),
        ("08-10", "1-999999999", ":8: pools.spot.nodes: .* names 1,000,000,000 hosts"),
        ("08-10", "10-08", ":8: pools.spot.nodes: .* is not a host list"),
        ("big1", "@group", ":8: pools.spot.nodes: .* is not a host list"),
        ('provider = "site"', 'provider = "sight"', r":9: pools.spot.provider: .*did you mean 'site'\?"),
        ('provider = "site"', "", ":7: pools.spot.provider: is required"),
        ("[pools.spot]", "[pools.spot]\nmax_instances = true", ":8: .*must be a whole number"),
        ("[pools.spot]", "[pools.spot]\nmin_instances = 5", ":7: .*holds at most 4"),
        (
            "[pools.spot]",
            '[pools.b]\nnodes = "big1"\nprovider = "site"\n[pools.spot]',
            "overlaps pool b in big1",
        ),
        ('"1m30s"', "\u201c90s\u201d", "line 1, .* is LEFT DOUBLE QUOTATION MARK"),
        ("[pools.spot]", "[pools.spot", "not valid TOML: .*line 7"),
    ],
)
def test_a_mistake_is_named_with_its_place(old, new, message):
    with pytest.raises(UsageError, match=message):
        parse_settings(GOOD.replace(old, new))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[black_holes]\nfailures = 1", ":2: black_holes.failures: must be greater than or equal to 4"),
        ("[lemons]\nfaults = 1", ":2: lemons.faults: must be greater than or equal to 2"),
        ("[lemons]\nresets_per_day = 0", ":2: lemons.resets_per_day: must be greater"),
        ('[health]\ncheck_every = "5m"', r":2: health.check_every: there is no \[drains\] check"),
        ('[health]\nseverity = { xid79 = "off" }', r"no finding is called 'xid79'; did you mean 'xid-79'\?"),
        ('[drains]\nadopt = { "NHC*" = "check" }', "adopt needs check"),
        ('[drains]\ncheck = ["nhc"]\nadopt = { "*" = "check" }', "could take in people's drains"),
    ],
)
def test_settings_that_would_drain_sound_nodes_or_return_bad_ones_are_refused(text, message):
    with pytest.raises(UsageError, match=message):
        parse_settings(text)


def test_every_mistake_is_named_at_once():
    with pytest.raises(UsageError) as raised:
        parse_settings('state_dir = "here"\n[repairs]\ndrains = "on"\n[scope]\nnode = "n1"')
    assert [line.split(": ")[:2] for line in str(raised.value).splitlines()] == [
        ["settings:1", "state_dir"],
        ["settings:3", "repairs.drains"],
        ["settings:5", "scope.node"],
    ]


def test_a_file_that_was_asked_for_must_exist(tmp_path):
    with pytest.raises(UsageError, match="No such file"):
        load_settings(tmp_path / "missing.toml")
