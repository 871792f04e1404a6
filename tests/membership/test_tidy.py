from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodetender.errors import NodetenderError
from nodetender.membership.hosts_file import BEGIN, END
from nodetender.membership.tidy import apply_tidy, plan_tidy
from nodetender_lab import nfs
from tests.membership.examples import hosts_only, members, settings_with
from tests.membership.private_machine import on_private_machine, sh

HOSTS, EXPORTS = Path("/etc/hosts"), Path("/etc/exports")
LIVE = members(node10="10.0.0.10")


@pytest.fixture
def hosts(tmp_path):
    path = tmp_path / "hosts"
    path.write_text("10.0.0.10\tnode10\n10.0.0.1 node1.example.org build node1 # old\n10.0.0.2 node2")
    return path


def test_the_plan_shows_a_diff_and_changes_nothing(hosts):
    before = hosts.read_text()
    (edit,) = plan_tidy(hosts_only(hosts), LIVE).edits
    assert edit.diff == (
        f"--- {hosts}\n+++ {hosts}\n@@ -1,3 +1,2 @@\n 10.0.0.10\tnode10\n"
        "-10.0.0.1 node1.example.org build node1 # old\n-10.0.0.2 node2\n\\ No newline at end of file\n"
        "+10.0.0.1 build # old\n"
    )
    assert [(entry.line, entry.node) for entry in edit.stale] == [(2, "node1"), (3, "node2")]
    assert (hosts.read_text(), list(hosts.parent.iterdir())) == (before, [hosts])


def test_applying_keeps_a_backup_and_leaves_nothing_to_tidy(hosts):
    before = hosts.read_text()
    (backup,) = apply_tidy(plan_tidy(hosts_only(hosts), LIVE))
    assert (backup.read_text(), hosts.read_text()) == (before, "10.0.0.10\tnode10\n10.0.0.1 build # old\n")
    assert apply_tidy(plan_tidy(hosts_only(hosts), LIVE)) == ()


def test_a_file_that_changed_since_the_plan_is_left_alone(hosts):
    plan = plan_tidy(hosts_only(hosts), LIVE)
    hosts.write_text("10.0.0.2 node2 printer\n")
    with pytest.raises(NodetenderError, match="has changed since"):
        apply_tidy(plan)
    assert (hosts.read_text(), list(hosts.parent.iterdir())) == ("10.0.0.2 node2 printer\n", [hosts])


def test_our_own_block_is_not_tidied_and_a_damaged_one_stops_it(hosts):
    hosts.write_text(f"{BEGIN}\n10.0.0.1 node1\n{END}\n")
    assert not plan_tidy(hosts_only(hosts), LIVE).edits
    hosts.write_text(f"{BEGIN}\n10.0.0.1 node1\n")
    with pytest.raises(NodetenderError, match="hosts:1: "):
        plan_tidy(hosts_only(hosts), LIVE)


STALE_NAMES = [b" node1", b"\tNode1.example.org", b"  node2"]
names = st.lists(
    st.sampled_from([*STALE_NAMES, b" node10", b"\tnode1-ib", b" caf\xe9"]), min_size=1, max_size=4
)


@given(st.lists(st.tuples(names, st.sampled_from([b"\n", b"\r\n", b" # node1\n", b"#\xff\n\n"])), max_size=5))
def test_every_byte_but_the_stale_names_stays(tmp_path_factory, lines):
    path = tmp_path_factory.getbasetemp() / "untidy-hosts"
    path.write_bytes(b"".join(b"10.0.0.10" + b"".join(names) + ending for names, ending in lines))
    expected = b""
    for names, ending in lines:
        kept = b"".join(name for name in names if name not in STALE_NAMES)
        expected += b"10.0.0.10" + kept + ending if kept else ending.partition(b"\n")[2]
    for backup in apply_tidy(plan_tidy(hosts_only(path), LIVE)):
        backup.unlink()
    assert path.read_bytes() == expected


def granted(path):
    return [n for n in (1, 2, 3, 9, 10, 99) if nfs.may_mount("127.0.0.1", path, f"10.0.0.{n}")]


@on_private_machine
def test_mountd_forgets_the_dead_and_nobody_else():
    HOSTS.write_text("10.0.0.1 node1\n10.0.0.2 node2\n10.0.0.9 printer\n10.0.0.10 node10\n10.0.0.10 node4\n")
    EXPORTS.write_text(
        "/srv/home -rw node1 -async node10 printer(ro) -ro 10.0.0.2\n/srv/data 10.0.0.10(ro)\n"
    )
    sh("mkdir /etc/exports.d /srv/old; echo '/srv/old -rw node2' >/etc/exports.d/old.exports; exportfs -ra")
    kept = sorted(sh("grep -e node10 -e printer -e 10.0.0.10 /var/lib/nfs/etab").splitlines())
    with nfs.serving():
        assert (granted("/srv/home"), granted("/srv/old")) == ([1, 2, 9, 10], [2])
        assert len(apply_tidy(plan_tidy(settings_with("[hosts]\n[exports]"), LIVE))) == 3
        assert (granted("/srv/home"), granted("/srv/old"), granted("/srv/data")) == ([9, 10], [], [10])
    assert sorted(sh("cat /var/lib/nfs/etab").splitlines()) == kept
    assert HOSTS.read_text() == "10.0.0.9 printer\n10.0.0.10 node10\n"


@on_private_machine
def test_mountd_forgets_the_former_address_of_a_live_node_that_is_exported_by_name():
    HOSTS.write_text("10.0.0.1 node1\n")
    EXPORTS.write_text("/srv/home node1(rw,no_subtree_check)\n")
    sh("exportfs -ra")
    with nfs.serving():
        assert granted("/srv/home") == [1]
        HOSTS.write_text("10.0.0.3 node1\n")
        sh("exportfs -ra; exportfs -f")
        assert granted("/srv/home") == [1]  # which is why a reload is not enough
        HOSTS.write_text("10.0.0.1 node1\n10.0.0.3 node1\n")
        plan = plan_tidy(settings_with("[hosts]\n[exports]"), members(node1="10.0.0.3"))
        assert [edit.path for edit in plan.edits] == [HOSTS]
        apply_tidy(plan)
        assert granted("/srv/home") == [3]


@on_private_machine
def test_a_file_without_its_table_in_the_settings_is_not_tidied():
    HOSTS.write_text("10.0.0.1 node1\n")
    EXPORTS.write_text("/srv/home 10.0.0.1(rw)\n")
    for tables, paths in [("[hosts]", [HOSTS]), ("[exports]", [EXPORTS]), ("", [])]:
        assert [edit.path for edit in plan_tidy(settings_with(tables), LIVE).edits] == paths
