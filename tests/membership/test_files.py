import os
import resource
import signal
import struct
from pathlib import Path

import pytest

from nodetender.errors import NodetenderError
from nodetender.membership.files import FileChanged, replace_file
from tests.membership.private_machine import in_child, on_private_machine, sh

OLD, LONG = "127.0.0.1 localhost\n", "10.0.0.1 node1\n" * 2000


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "hosts"
    path.write_text(OLD)
    return path


def test_a_symlink_stays_a_symlink(file):
    link = file.with_name("link")
    link.symlink_to("hosts")
    replace_file(link, OLD, "new")
    assert (link.is_symlink(), file.read_text()) == (True, "new")


def test_what_another_program_wrote_meanwhile_is_not_lost(file):
    with pytest.raises(FileChanged):
        replace_file(file, "what we read", "new")
    assert (file.read_text(), list(file.parent.iterdir())) == (OLD, [file])


def test_a_crash_in_mid_write_leaves_the_old_file_and_the_next_write_clears_up(file):
    def die_after_one_page():
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
        replace_file(file, OLD, LONG)

    assert in_child(die_after_one_page) == -signal.SIGXFSZ
    assert (file.read_text(), len(list(file.parent.iterdir()))) == (OLD, 2)
    replace_file(file, OLD, LONG)
    assert (file.read_text(), list(file.parent.iterdir())) == (LONG, [file])


@on_private_machine
def test_owner_mode_and_extended_attributes_are_kept_and_none_is_inherited(file):
    attributes = {"user.note": b"\0\xff", "security.selinux": b"system_u:object_r:net_conf_t:s0\0"}
    os.chown(file, 12, 34)
    file.chmod(0o640)
    for name, value in attributes.items():
        os.setxattr(file, name, value)
    entries = [(1, 6, -1), (2, 6, 99), (4, 4, -1), (16, 6, -1), (32, 4, -1)]  # user 99 may write
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    os.setxattr(file.parent, "system.posix_acl_default", acl)
    replace_file(file, OLD, "new")
    status = file.stat()
    assert (file.read_text(), status.st_uid, status.st_gid, status.st_mode) == ("new", 12, 34, 0o100640)
    assert {name: os.getxattr(file, name) for name in os.listxattr(file)} == attributes


@pytest.mark.parametrize("folder", ["rw", "ro"])
@on_private_machine
def test_a_bind_mount_is_written_in_place(file, folder):
    sh(f"touch /srv/hosts; mount --bind {file} /srv/hosts; mount -o remount,{folder} /srv")
    mounted = Path("/srv/hosts")
    with pytest.raises(NodetenderError, match="cannot write /srv/hosts"):
        replace_file(mounted, OLD, LONG)
    replace_file(mounted, OLD, LONG, may_overwrite=True)
    assert file.read_text() == LONG
    replace_file(mounted, LONG, "short", may_overwrite=True)
    assert file.read_text() == "short"
    assert sh("ls -A /srv").split() == ["data", "home", "hosts"]


@pytest.mark.parametrize("path", ["/srv/data/hosts", "/srv/mounted"])
@on_private_machine
def test_a_full_disk_leaves_the_old_file(path):
    sh("mount -t tmpfs -o size=16k small /srv/data")
    Path("/srv/data/hosts").write_text(OLD)
    sh("touch /srv/mounted; mount --bind /srv/data/hosts /srv/mounted")
    with pytest.raises(NodetenderError, match="No space left on device"):
        replace_file(Path(path), OLD, LONG, may_overwrite=True)
    assert (Path(path).read_text(), sh("ls -A /srv/data")) == (OLD, "hosts\n")
