"""Reading and replacing files that other programs use too. Text here round-trips any bytes."""

import errno
import fcntl
import os
import re
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from nodetender.errors import NodetenderError

_LOCK_WAIT = 10
_CHECKSUMS = {"security.ima", "security.evm"}  # these describe the old content; the kernel makes new ones


class FileChanged(NodetenderError):
    """Another program wrote the file after we had read it."""


def read_file(path: Path) -> str:
    """A missing file reads as an empty one."""
    with explained(f"read {path}"):
        try:
            return path.read_bytes().decode(errors="surrogateescape")
        except FileNotFoundError:
            return ""


def split_lines(text: str) -> tuple[str, ...]:
    """At newlines only, as the C library does; `str.splitlines` knows many more endings."""
    return tuple(re.findall(r"[^\n]*\n|[^\n]+", text))


def replace_file(path: Path, old: str, new: str, *, may_overwrite: bool = False) -> None:
    """Put `new` in place of `old` in one step, keeping links, owner, mode and extended attributes.

    A rename cannot replace a bind mount; with `may_overwrite`, such a file is written in place.
    """
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{target.name}.nodetender-new")

    def check_unchanged() -> None:
        if read_file(target) != old:
            raise FileChanged(f"another program changed {path} meanwhile; it was left as it is")

    with explained(f"write {path}"), locked(target.parent, fcntl.flock, os.O_RDONLY):
        if target.exists() and not target.is_file():
            raise NodetenderError(f"cannot write {path}: it is not a regular file")
        try:
            draft.unlink(missing_ok=True)  # a crash may have left one
            _create(draft, new, like=target)
            check_unchanged()
            draft.replace(target)
            _sync_folder(target.parent)
        except OSError as error:
            # EROFS: a container whose root is read-only, with the file mounted into it.
            if not (may_overwrite and error.errno in (errno.EBUSY, errno.EROFS)):
                raise
            check_unchanged()
            _overwrite(target, _encode(new))
        finally:
            with suppress(OSError):
                draft.unlink()


def back_up(path: Path, text: str) -> Path:
    """A copy beside the file, under a name that exportfs does not read."""
    backup = path.with_name(f"{path.name}.nodetender-{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}.bak")
    with explained(f"write the backup {backup}"):
        _create(backup, text, like=path)
        _sync_folder(path.parent)
    return backup


@contextmanager
def explained(doing: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise NodetenderError(f"cannot {doing}: {error.strerror}") from None


@contextmanager
def locked(path: Path, lock: Callable[[int, int], object], flags: int) -> Iterator[None]:
    descriptor = os.open(path, flags, 0o600)
    try:
        deadline = time.monotonic() + _LOCK_WAIT
        while True:
            try:
                lock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise NodetenderError(f"another program keeps {path} locked") from None
                time.sleep(0.02)
        yield
    finally:
        os.close(descriptor)


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _create(path: Path, text: str, like: Path) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        _write(descriptor, _encode(text), 0)
        if like.exists():
            _copy_attributes(like, descriptor)
        else:
            os.fchmod(descriptor, 0o644)
        os.fsync(descriptor)
    except OSError:
        path.unlink()
        raise
    finally:
        os.close(descriptor)


def _copy_attributes(source: Path, descriptor: int) -> None:
    status = source.stat()
    os.fchown(descriptor, status.st_uid, status.st_gid)
    wanted, inherited = _extended_attributes(source), _extended_attributes(descriptor)
    for name in inherited.keys() - wanted.keys():  # the folder's default ACL, for one
        os.removexattr(descriptor, name)
    for name, value in wanted.items() - inherited.items():
        os.setxattr(descriptor, name, value)
    os.fchmod(descriptor, stat.S_IMODE(status.st_mode))


def _extended_attributes(file: Path | int) -> dict[str, bytes]:
    try:
        return {name: os.getxattr(file, name) for name in os.listxattr(file) if name not in _CHECKSUMS}
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        return {}


def _overwrite(path: Path, data: bytes) -> None:
    """The nearest thing to one step: the file is never empty, and its content changes in one write."""
    descriptor = os.open(path, os.O_WRONLY)
    try:
        size = os.fstat(descriptor).st_size
        try:
            # Claim the room with blank lines first, so that a full disk shows while the old text is whole.
            _write(descriptor, b"\n" * (len(data) - size), size)
            os.fsync(descriptor)
        except OSError:
            os.ftruncate(descriptor, size)
            raise
        _write(descriptor, data.ljust(size, b"\n"), 0)
        os.ftruncate(descriptor, len(data))
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _write(descriptor: int, data: bytes, offset: int) -> None:
    while data:
        written = os.pwrite(descriptor, data, offset)
        data, offset = data[written:], offset + written


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
