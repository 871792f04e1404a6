"""Putting drafts on disk without losing what a person wrote."""

import os
from pathlib import Path

from nodetender.errors import NodetenderError
from nodetender.membership.files import back_up, read_file, replace_file
from nodetender.setup.drafts import Draft


def write_draft(draft: Draft, *, force: bool) -> str:
    """Gives a line that says what happened."""
    path = draft.path
    if not os.path.lexists(path):
        _create(path, draft.text)
        return f"wrote     {path}"
    old = read_file(path)
    if old == draft.text:
        return f"unchanged {path}"
    if not force:
        return f"kept      {path}, which exists and differs"
    backup = back_up(path, old)
    replace_file(path, old, draft.text)
    return f"replaced  {path}; the old one is {backup.name}"


def _create(path: Path, text: str) -> None:
    """For all to read, whatever the umask: SlurmUser runs the prolog, and users run `status`."""
    try:
        if not path.parent.is_dir():
            path.parent.mkdir(parents=True)
            path.parent.chmod(0o755)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
        path.chmod(0o755 if text.startswith("#!") else 0o644)
    except OSError as error:
        remedy = "run this as root, name another place with --config, or only look with --dry-run"
        raise NodetenderError(f"cannot write {path}: {error.strerror}; {remedy}") from None
