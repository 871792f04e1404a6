import pytest

from nodetender.errors import UsageError
from tests.membership.examples import settings_with


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ('shares = { "/home" = "rw,no_subtre_check" }', "did you mean 'no_subtree_check'"),
        ('shares = { "/home" = "rw) *(rw" }', "not an export option"),
        ('shares = { "/home" = "rw sync" }', "not an export option"),
        ('shares = { "/home" = "rw=1" }', "not an export option"),
        ('shares = { "/home" = "" }', "expected export options"),
        ('shares = { "/home" = "fsid=zz" }', "as in fsid=1"),
        ('shares = { "/home" = "anonuid" }', "as in anonuid=65534"),
        ('shares = { "home" = "rw" }', "not an absolute path"),
        ('shares = { "/home\\n/" = "rw" }', "not an absolute path"),
        ('shares = { "/home" = "rw", "/home/" = "ro" }', "listed twice"),
        ("shares = { '/a\\101' = 'rw' }", "has a backslash"),
        ('path = "/etc/exports"', "for nodetender alone"),
    ],
)
def test_a_mistake_in_the_exports_is_refused_with_its_place(line, complaint):
    with pytest.raises(UsageError, match=rf"settings:\d+: exports\..*{complaint}"):
        settings_with(f"[exports]\n{line}")


def test_spaces_between_options_and_a_final_slash_are_dropped():
    settings = settings_with('[exports]\nshares = { "/home/" = "rw, sec=krb5p:sys, fsid=0" }')
    assert settings.exports.shares == {"/home": "rw,sec=krb5p:sys,fsid=0"}
