from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodetender.errors import NodetenderError
from nodetender.membership import make_membership
from nodetender.membership.hosts_file import BEGIN, END, parse_hosts
from nodetender.model.members import FileProblem, ForeignEntry, Member
from tests.membership.examples import hosts_only, members, settings_with

LOCALHOST = "127.0.0.1 localhost\n"
PIECES = [
    b"\n",
    b"\r\n",
    b"\r",
    b"\t",
    b" ",
    b"#",
    b"\x0c",
    b"\xc2\x85",
    b"\xff",
    b"::1",
    b"10.0.0.1",
    b"node1",
]
foreign_bytes = st.lists(st.sampled_from(PIECES) | st.binary(max_size=6), max_size=30).map(
    lambda pieces: b"".join(pieces).replace(b"\0", b"")
)
member_sets = st.frozensets(
    st.builds(Member, st.integers(1, 12).map("node{}".format), st.sampled_from(["10.0.0.1", "FD00::0:1"])),
    max_size=4,
)


@pytest.fixture
def hosts(tmp_path):
    path = tmp_path / "hosts"
    path.write_text(LOCALHOST)
    return path


@pytest.fixture
def membership(hosts):
    return make_membership(hosts_only(hosts))


def test_without_either_table_there_is_no_membership():
    assert make_membership(settings_with("")) is None


@given(st.sampled_from([b"", b"\xef\xbb\xbf"]), foreign_bytes, st.lists(member_sets, max_size=3))
def test_any_file_is_back_to_its_own_bytes_when_the_last_node_has_left(tmp_path_factory, mark, rest, history):
    path = tmp_path_factory.getbasetemp() / "any-hosts"
    path.write_bytes(mark + rest)
    membership = make_membership(hosts_only(path))
    for wanted in history:
        membership.publish(wanted)
        view = membership.read()
        assert (view.members, view.published, view.consistent) == (wanted, wanted, True)
        assert path.read_bytes().startswith(mark)
        assert path.read_bytes().endswith(rest.removeprefix(b"\xef\xbb\xbf"))
    membership.publish(frozenset())
    assert path.read_bytes() == mark + rest


@given(foreign_bytes, foreign_bytes, member_sets)
def test_a_block_in_the_middle_changes_no_byte_on_either_side(above, below, wanted):
    above, below = (side.decode(errors="surrogateescape") for side in (above + b"\n", below))
    new = parse_hosts(f"{above}{BEGIN}\n10.9.9.9 node9\n{END}\n{below}", Path("hosts")).with_members(wanted)
    assert new.startswith(above)
    assert new.endswith(below)
    block = new[len(above) : len(new) - len(below)].splitlines()
    assert block == ([BEGIN, *(f"{m.address} {m.node}" for m in sorted(wanted)), END] if wanted else [])


def test_removing_node1_leaves_node10(hosts, membership):
    membership.publish(members(node1="10.0.0.1", node10="10.0.0.10"))
    membership.publish(members(node10="10.0.0.10"))
    assert hosts.read_text() == f"{BEGIN}\n10.0.0.10 node10\n{END}\n{LOCALHOST}"


def test_the_block_takes_the_line_endings_of_the_file(hosts, membership):
    hosts.write_bytes(b"::1\tlocalhost\r\n# end")
    membership.publish(members(node1="10.0.0.1"))
    assert hosts.read_bytes() == f"{BEGIN}\r\n10.0.0.1 node1\r\n{END}\r\n::1\tlocalhost\r\n# end".encode()


def test_reading_and_publishing_the_same_again_write_nothing(hosts, membership):
    membership.publish(members(node1="10.0.0.1"))
    written = hosts.stat().st_mtime_ns, hosts.parent.stat().st_mtime_ns
    membership.publish(membership.read().members)
    assert (hosts.stat().st_mtime_ns, hosts.parent.stat().st_mtime_ns) == written


def test_the_block_comes_back_after_another_program_rewrote_the_file(hosts, membership):
    membership.publish(members(node1="10.0.0.1"))
    assert membership.read().published
    hosts.write_text("127.0.1.1 head\n")
    assert not membership.read().published
    membership.publish(members(node1="10.0.0.1"))
    assert hosts.read_text() == f"{BEGIN}\n10.0.0.1 node1\n{END}\n127.0.1.1 head\n"


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (f"{BEGIN}\n10.0.0.1 node1\n10.0.0.9 printer\n", 2),
        (f"10.0.0.1 node1\n{END}\n", 3),
        (f"{END}\n{BEGIN}\n", 2),
        (f"{BEGIN}\n{BEGIN}\n{END}\n", 3),
        (f"{BEGIN}\n{END}\n{BEGIN}\n{END}\n", 4),
        (f"{BEGIN}\n{END}\n{END}\n", 4),
        (f"{BEGIN}\n10.0.0.9 printer # mine\n{END}\n", 3),
        ("\0\0\0", 2),
    ],
)
def test_a_damaged_block_is_refused_with_its_line(hosts, membership, text, line):
    hosts.write_text(LOCALHOST + text)
    with pytest.raises(NodetenderError, match=f"hosts:{line}: ") as refusal:
        membership.publish(members(node2="10.0.0.2"))
    assert hosts.read_text() == LOCALHOST + text
    view = membership.read()
    assert ([each.text for each in view.problems], view.consistent, view.foreign) == (
        [str(refusal.value)],
        False,
        (),
    )


@pytest.mark.parametrize("address", ["*", "", "10.0.0.0/8", "0.0.0.0", "host", "10.0.0.2\n", "fe80::1%a *"])
def test_a_bad_address_is_never_written_and_holds_up_nobody(membership, address):
    with pytest.raises(NodetenderError, match=r"'node2' at .* is not a host name with an IP address"):
        membership.publish(members(node1="10.0.0.1", node2=address))
    assert membership.read().members == members(node1="10.0.0.1")


def test_foreign_lines_are_found_by_name_alias_and_domain(hosts, membership):
    hosts.write_text(
        "10.0.0.1 node1.example.org node1\n10.0.0.2\tbuild NODE2 # node3\n"
        "#10.0.0.4 node4\n10.0.0.5 node5-ib node1000 my.node6\nFD00::0:7 node7"
    )
    membership.publish(members(node8="10.0.0.8"))
    assert membership.read().foreign == (
        ForeignEntry(str(hosts), 4, "node1", "10.0.0.1"),
        ForeignEntry(str(hosts), 5, "node2", "10.0.0.2"),
        ForeignEntry(str(hosts), 8, "node7", "fd00::7"),
    )


def test_a_file_that_cannot_be_read_is_a_problem_for_a_person(tmp_path):
    view = make_membership(hosts_only(tmp_path)).read()
    assert (view.problems, view.consistent) == (
        (FileProblem(str(tmp_path), f"cannot read {tmp_path}: Is a directory"),),
        False,
    )
