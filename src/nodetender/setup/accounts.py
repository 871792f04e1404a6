"""What another user may do to a file, judged without becoming that user."""

import os
import pwd
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, slots=True)
class Account:
    name: str
    uid: int
    groups: frozenset[int] = frozenset()

    @classmethod
    def of(cls, uid: int) -> "Account":
        try:
            entry = pwd.getpwuid(uid)
        except KeyError:
            return cls(str(uid), uid)
        return cls(entry.pw_name, uid, frozenset(os.getgrouplist(entry.pw_name, entry.pw_gid)))

    @classmethod
    def named(cls, name: str) -> "Account | None":
        try:
            return cls.of(pwd.getpwnam(name).pw_uid)
        except KeyError:
            return None

    def obstacle(self, path: Path, access: int) -> Path | None:
        """The file or folder that denies this access, such as os.W_OK. None also if we cannot tell."""
        for way in (path, Path(os.path.realpath(path))):
            for folder in reversed(way.parents):
                if not self._may(folder, os.X_OK):
                    return folder
        return None if self._may(path, access) else path

    def _may(self, path: Path, access: int) -> bool:
        if self.uid == os.geteuid():
            return os.access(path, access)
        try:
            status = path.stat()
        except OSError as error:
            return isinstance(error, PermissionError)
        if self.uid == 0:
            return not access & os.X_OK or path.is_dir() or bool(status.st_mode & 0o111)
        with suppress(OSError):
            if "system.posix_acl_access" in os.listxattr(path):
                return True  # the mode does not tell
        shift = 6 if status.st_uid == self.uid else 3 if status.st_gid in self.groups else 0
        return (status.st_mode >> shift) & access == access
