"""With the real exportfs and rpc.mountd."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from nodetender.errors import NodetenderError
from nodetender.membership import make_membership
from nodetender.model.members import FileProblem, ForeignEntry
from nodetender_lab import nfs
from tests.membership.examples import many_members, members, settings_with
from tests.membership.private_machine import on_private_machine, sh

HOSTS, EXPORTS, TABLE = Path("/etc/hosts"), Path("/etc/exports"), Path("/var/lib/nfs/etab")
OURS = Path("/etc/exports.d/nodetender.exports")
ONE, TWO = members(node1="10.0.0.1"), members(node2="10.0.0.2")


def sharing(shares='"/srv/home" = "rw,no_subtree_check"'):
    return make_membership(settings_with(f"[hosts]\n[exports]\nshares = {{ {shares} }}"))


def granted(address, path="/srv/home"):
    return nfs.may_mount("127.0.0.1", path, address)


def exported():
    return sorted(line.partition("(")[0].replace("\t", " ") for line in TABLE.read_text().splitlines())


def wrap_exportfs(script):
    """Runs `script` before each call of the real one."""
    wrapper = Path("/run/exportfs")
    wrapper.write_text(f'#!/bin/sh\n{script}\nexec {sh("command -v exportfs").strip()} "$@"\n')
    wrapper.chmod(0o755)
    os.environ["PATH"] = f"/run:{os.environ['PATH']}"


@on_private_machine
def test_a_successor_is_granted_at_its_first_try_and_the_old_address_is_refused():
    membership = sharing()
    with nfs.serving():
        membership.publish(members(node1="10.0.0.1", node10="10.0.0.10"))
        assert (granted("10.0.0.1"), granted("10.0.0.2")) == (True, False)
        membership.publish(members(node1="10.0.0.2", node10="10.0.0.10"))
        assert (granted("10.0.0.2"), granted("10.0.0.1"), granted("10.0.0.10")) == (True, False, True)
        assert sh("getent hosts node1").split() == ["10.0.0.2", "node1"]
        membership.publish(frozenset())
        assert (granted("10.0.0.10"), exported(), OURS.read_text()) == (False, [], "")


@on_private_machine
def test_the_labs_client_tells_granted_from_refused_from_no_answer():
    def ask(source):
        return subprocess.call([*program, "mount", "127.0.0.1", "/srv/home", "--source", source])

    program = [sys.executable, "-m", "nodetender_lab.nfs"]
    sharing().publish(ONE)
    assert ask("10.0.0.1") == nfs.FAILED
    assert subprocess.Popen([*program, "serve"], stdout=subprocess.PIPE).stdout.readline() == b"ready\n"
    assert (ask("10.0.0.1"), ask("10.0.0.2")) == (nfs.GRANTED, nfs.REFUSED)


@on_private_machine
def test_a_foreign_export_by_name_follows_the_node_too():
    EXPORTS.write_text("/srv/data node1(rw,no_subtree_check)\n/srv/home node1(ro,no_subtree_check)\n")
    membership = sharing()
    with nfs.serving():
        for new, old in [("10.0.0.1", "10.0.0.2"), ("10.0.0.2", "10.0.0.1")]:
            membership.publish(members(node1=new))
            for path in ("/srv/data", "/srv/home"):
                assert (granted(new, path), granted(old, path)) == (True, False)
    view = membership.read()
    assert (view.published, view.consistent) == (members(node1="10.0.0.2"), True)
    assert [each.text for each in view.problems] == [
        "/etc/exports:2 exports /srv/home to 10.0.0.2 too, and its options win"
    ]


@on_private_machine
def test_three_hundred_nodes_cost_one_reload_and_reading_costs_none():
    wrap_exportfs('echo "$@" >>/run/calls')
    membership = sharing()
    membership.publish(many_members(300))
    membership.publish(many_members(300))
    assert membership.read().published == many_members(300)
    assert (len(exported()), Path("/run/calls").read_text()) == (300, "-ra\n")


@on_private_machine
def test_odd_folders_links_ipv6_and_a_shared_address_are_exported():
    Path('/srv/a "b" #é').mkdir()
    Path("/srv/link").symlink_to("data")
    membership = sharing("""'/srv/a "b" #é' = "ro", "/srv/link" = "sec=krb5,ro,sec=sys,rw,insecure" """)
    wanted = members(node1="FD00::0:1", node2="10.0.0.2", node3="10.0.0.2")
    membership.publish(wanted)
    view = membership.read()
    assert (view.published, view.consistent, len(exported())) == (wanted, True, 4)


@pytest.mark.parametrize(
    "mishap",
    [
        "exportfs -ua",
        f"rm {OURS}",
        f"echo /srv/data >>{OURS}; exportfs -ra",
        "exportfs -o ro 10.0.0.1:/srv/home",
        "exportfs 10.0.0.9:/srv/home",
        "echo >/etc/hosts",
    ],
)
@on_private_machine
def test_what_another_program_undid_is_noticed_and_put_right(mishap):
    membership = sharing()
    membership.publish(ONE)
    table = TABLE.read_text()
    sh(mishap)
    assert not membership.read().consistent
    membership.publish(ONE)
    assert (membership.read().consistent, TABLE.read_text()) == (True, table)


@on_private_machine
def test_changed_shares_are_noticed_and_applied():
    sharing().publish(ONE)
    membership = sharing('"/srv/data" = "ro"')
    assert (membership.read().consistent, membership.read().published) == (False, frozenset())
    membership.publish(ONE)
    assert exported() == ["/srv/data 10.0.0.1"]


@on_private_machine
def test_a_reload_that_never_happened_is_made_up_for():
    sharing().publish(ONE)
    wrap_exportfs("test ! -e /run/broken || exit 0")
    sh("touch /run/broken")
    with pytest.raises(NodetenderError, match=r"still exports to 10\.0\.0\.1"):
        sharing().publish(frozenset())
    sh("rm /run/broken")
    assert not sharing().read().consistent
    sharing().publish(frozenset())
    assert exported() == []


@on_private_machine
def test_a_missing_folder_lets_nobody_in_but_the_dead_still_leave():
    sharing().publish(ONE | TWO)
    before = OURS.read_text()
    membership = sharing('"/srv/home" = "rw", "/srv/typo" = "rw"')
    assert membership.read().problems == (
        FileProblem("/srv/typo", "cannot export /srv/typo: there is no such folder"),
    )
    with pytest.raises(NodetenderError, match="/srv/typo"):
        membership.publish(ONE | TWO | members(node3="10.0.0.3"))
    assert OURS.read_text() == before
    with pytest.raises(NodetenderError, match="/srv/typo"):
        membership.publish(TWO)
    assert (exported(), membership.read().members) == (["/srv/home 10.0.0.2"], TWO)


@on_private_machine
def test_options_that_this_exportfs_rejects_are_taken_back_and_not_tried_again():
    sharing().publish(ONE)
    before = OURS.read_text(), TABLE.read_text()
    settings = settings_with("[exports]")
    settings.exports.shares["/srv/home"] = "rw,from_a_later_release"
    membership = make_membership(settings)
    wrap_exportfs('echo "$@" >>/run/calls')
    for _ in range(2):
        with pytest.raises(NodetenderError, match=r"unknown keyword.*restart nodetender"):
            membership.publish(ONE)
        assert (OURS.read_text(), TABLE.read_text()) == before
    assert Path("/run/calls").read_text() == "-ra\n-ra\n"


@on_private_machine
def test_a_damaged_hosts_block_does_not_keep_a_dead_address_exported():
    membership = sharing()
    membership.publish(ONE | TWO)
    sh("sed -i '/^# END/d' /etc/hosts")
    with pytest.raises(NodetenderError, match="/etc/hosts:1: "):
        membership.publish(TWO)
    assert exported() == ["/srv/home 10.0.0.2"]


@on_private_machine
def test_a_full_disk_keeps_the_old_exports_but_not_a_dead_name():
    sh("mkdir /etc/exports.d; mount -t tmpfs -o size=4k small /etc/exports.d")
    membership = sharing()
    membership.publish(ONE)
    before = OURS.read_text()
    with pytest.raises(NodetenderError, match="No space left"):
        membership.publish(TWO)
    assert (OURS.read_text(), "node1" in HOSTS.read_text()) == (before, False)
    assert (membership.read().members, membership.read().published) == (ONE | TWO, frozenset())


@on_private_machine
def test_other_peoples_mistakes_do_not_fail_us_and_their_text_in_our_file_is_kept():
    EXPORTS.write_text("/srv/gone 10.0.0.9(rw)\n/srv/data 10.0.0.9(nonsense)\n")
    sh(f"mkdir /etc/exports.d; echo '/srv/data 10.0.0.7(ro)' >{OURS}")
    sharing().publish(ONE)
    assert exported() == ["/srv/gone 10.0.0.9", "/srv/home 10.0.0.1"]
    assert sh("cat /etc/exports.d/*.bak") == "/srv/data 10.0.0.7(ro)\n"


@on_private_machine
def test_a_file_where_exportfs_does_not_look_is_not_taken_for_published():
    tables = '[exports]\npath = "/srv/our.exports"\nshares = { "/srv/home" = "rw" }'
    membership = make_membership(settings_with(tables))
    with pytest.raises(NodetenderError, match=r"it reads /etc/exports\.d, not /srv"):
        membership.publish(ONE)
    assert (membership.read().published, HOSTS.read_text()) == (frozenset(), "127.0.0.1 localhost\n")


@on_private_machine
def test_foreign_exports_are_found_by_name_alias_and_address():
    HOSTS.write_text("10.0.0.1 node1 first\n10.0.0.5 node5\n10.0.0.5 printer\n127.0.0.1 localhost node6\n")
    EXPORTS.write_text("/srv/a first node* @node1 localhost 10.0.0.5 \\\n node2.example.org(rw) 10.0.0.0/24")
    sh("mkdir /etc/exports.d; cd /etc/exports.d; echo '/srv/b 10.0.0.1/32' | tee a.exports a.exports.old")
    assert [entry for entry in sharing().read().foreign if entry.path != str(HOSTS)] == [
        ForeignEntry("/etc/exports", 1, "node1", "10.0.0.1"),
        ForeignEntry("/etc/exports", 2, "node2", None),
        ForeignEntry("/etc/exports.d/a.exports", 1, "node1", "10.0.0.1"),
    ]
