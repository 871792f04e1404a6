"""Makes the running Python and this package reachable on every host and for every user, at their usual paths.

They may lie under a folder that hosts replace (/home, /tmp, /var), or under a home that only its owner may
enter, such as /root. Such a home is covered with an empty folder, so nothing else in it is laid open.
"""

import shlex
import stat
import sys
from pathlib import Path

import nodetender
from nodetender_lab.rack import LAB, Rack

_REPLACED = ("/home", "/tmp", "/var")


def reveal_python(rack: Rack) -> str:
    """Set the folders aside in the rack, and return the shell lines with which a host puts them back."""
    commands: list[list[str]] = []
    for number, folder in enumerate(_folders()):
        closed = next((parent for parent in reversed(folder.parents) if not _is_open(parent)), None)
        if not closed and not any(folder.is_relative_to(top) for top in _REPLACED):
            continue
        aside = LAB / "python" / str(number)
        rack.path(aside).mkdir(parents=True)
        rack.run("mount", "--rbind", str(folder), str(aside))
        if closed and not closed.is_relative_to("/home") and not closed.is_relative_to("/tmp"):
            cover = ["mount", "-t", "tmpfs", "-o", "mode=755,X-mount.mkdir", "lab", str(closed)]
            if cover not in commands:
                commands.append(cover)
        commands.append(["mount", "--rbind", "-o", "X-mount.mkdir", str(aside), str(folder)])
    return "".join(f"{shlex.join(command)}\n" for command in commands)


def _folders() -> list[Path]:
    source = Path(nodetender.__file__).parents[1]
    wanted = {Path(sys.prefix), Path(sys.base_prefix), source}
    if (source.parent / "pyproject.toml").exists():
        wanted.add(source.parent)
    link = Path(sys.executable)
    while link.is_symlink():
        link = link.parent / link.readlink()
        wanted.add(link.parent)
    usable = {form for folder in wanted if _is_open(folder) for form in (folder, folder.resolve())}
    return sorted(folder for folder in usable if usable.isdisjoint(folder.parents))


def _is_open(folder: Path) -> bool:
    return bool(folder.stat().st_mode & stat.S_IXOTH)
