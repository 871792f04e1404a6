"""The systemd units, fitted to this installation."""

import re
from importlib.resources import files
from pathlib import Path

from nodetender.setup.installation import program

CONTROLLER_UNIT = "nodetender.service"
_SHIPPED_PROGRAM = "/opt/nodetender/bin/nodetender"


def units(settings_path: Path, user: str) -> dict[str, str]:
    """By file name. With the settings named, a missing file is an error and not a quiet dry run."""
    command = f"{_word(program('nodetender'))} --config {_word(settings_path)}"
    texts = {}
    for unit in sorted(files("nodetender").joinpath("units").iterdir(), key=lambda each: each.name):
        texts[unit.name] = unit.read_text().replace(_SHIPPED_PROGRAM, command)
    texts[CONTROLLER_UNIT] = texts[CONTROLLER_UNIT].replace("\nUser=root\n", f"\nUser={user}\n")
    return texts


def _word(path: Path) -> str:
    text = str(path).replace("%", "%%").replace("$", "$$")
    return text if re.fullmatch(r"[\w/.%$+-]+", text) else '"' + re.sub(r'(["\\])', r"\\\1", text) + '"'
