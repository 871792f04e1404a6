import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodetender.membership.exports_file import escape, parse_exports, without_clients


def without_dead(text):
    return without_clients(text, {w for e in parse_exports(text) for w in e.words if w.client == "dead"})


def grants(text):
    """Each client with its folder and all its options. A folder without a client is everybody's."""
    found = []
    for export in parse_exports(text):
        defaults = []
        for word in export.words:
            if word.sets_defaults:
                defaults += word.text[1:].split(",")
            else:
                found.append((export.folder.text, word.client, [*defaults, word.options]))
        if not export.words or export.words[-1].sets_defaults:
            found.append((export.folder.text, "*", defaults))
    return found


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("/a dead(rw)\tkept(ro) # why\r\n", "/a\tkept(ro) # why\r\n"),
        ("/a kept dead(rw)", "/a kept"),
        ("# c\n  /a dead(rw) # gone\n/b kept\n", "# c\n/b kept\n"),
        ("/a kept \\\n  dead(rw)\n/b kept\n", "/a kept\n/b kept\n"),
        ("/a \\\n dead \\\n dead(rw)\n/b kept\n", "/b kept\n"),
        ("/a -rw dead\n", ""),
        ("/a dead (rw)\n", ""),
        ("/a kept -rw dead\n", "/a kept\n"),
        ("/a -rw,async dead -ro kept\n", "/a -rw,async,ro kept\n"),
        ('"/a dead" kept # dead \\\n/b dead\n', '"/a dead" kept # dead \\\n'),
    ],
)
def test_only_the_named_client_goes(old, new):
    assert without_dead(old) == new


@st.composite
def export_lines(draw):
    line = draw(st.sampled_from(["/a", ' "/b c"', "/d\\040e"]))
    for _ in range(draw(st.integers(1, 4))):
        line += draw(st.sampled_from(["", "", " -rw", "\t-ro,async"]))
        line += draw(st.sampled_from([" ", "\t ", " \\\n  ", "\\\n"]))
        line += draw(st.sampled_from(["dead", "dead(rw)", "dead1(ro)", "@group", "10.0.0.0/8(rw)"]))
    return line + draw(st.sampled_from(["\n", "\r\n", " # dead\n"]))


@given(st.lists(export_lines() | st.sampled_from(["\n", "# /a dead \\\n"]), max_size=5))
def test_removing_a_client_changes_nobody_elses_rights_and_no_other_line(lines):
    old = "".join(lines)
    new = without_dead(old)
    assert grants(new) == [grant for grant in grants(old) if grant[1] != "dead"]
    assert new == "".join(
        without_dead(line) if any(grant[1] == "dead" for grant in grants(line)) else line for line in lines
    )


@given(st.text(st.sampled_from(' "#\\(é012a'), max_size=12))
def test_any_folder_name_reads_back_as_it_was(name):
    assert grants(f"{escape('/' + name)} host(rw)\n") == [("/" + name, "host", ["rw"])]
