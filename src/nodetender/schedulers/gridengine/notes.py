"""What Grid Engine has no place for: that a node is wanted, why it is closed, and its agent's report.

These are kept in access lists that no queue uses. Only managers and operators can change one, and it needs no
host, so it can stand before a node has an address. The report has a list of its own, so that the agent and
the controller never undo each other's writes.
"""

import tempfile
from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from urllib.parse import quote_plus, unquote_plus

from nodetender.batches import batches
from nodetender.schedulers.gridengine.records import is_number
from nodetender.schedulers.gridengine.tools import GridTools

STATE = "nodetender."
REPORT = "nodetender-report."


@dataclass(frozen=True, slots=True)
class Note:
    """The entries of one list, each KEY=VALUE. Whatever is empty is left out."""

    wanted: str = ""  # since when; it stays for as long as the host does
    address: str = ""
    reason: str = ""
    since: str = ""
    disabled: str = ""  # the queues that we disabled, and so may enable
    down: str = ""
    single_use: str = ""
    question: str = ""
    report: str = ""
    booted: str = ""


BLANK = Note()
_KEYS = tuple(field.name for field in fields(Note))


def read_notes(tools: GridTools, nodes: Collection[str] | None = None) -> dict[str, Note]:
    """By the list's name; for these nodes, or for all."""
    if nodes is None:
        names = [name for name in tools.names("-sul") if name.startswith((STATE, REPORT))]
    else:
        names = [prefix + node for node in nodes for prefix in (STATE, REPORT)]
    return {each.get("name", ""): _note(each.get("entries", "")) for each in tools.objects("-su", names)}


def write_notes(tools: GridTools, new: Mapping[str, Note], old: Mapping[str, Note]) -> None:
    """`old` is what was read. A blank note takes its list away."""
    changed = {name: note for name, note in new.items() if note != BLANK and note != old.get(name)}
    for batch in batches(changed):
        with tempfile.TemporaryDirectory(prefix="nodetender-") as folder:
            arguments: list[str] = []
            for name in batch:
                Path(folder, name).write_text(_definition(name, changed[name]))
                arguments += "-Mu" if name in old else "-Au", f"{folder}/{name}"
            tools.run("qconf", *arguments)
    for batch in batches(name for name, note in new.items() if note == BLANK and name in old):
        tools.run("qconf", "-dul", ",".join(batch), harmless="does not exist| removed ")


def moment(text: str) -> float | None:
    return float(text) if is_number(text) else None


def _note(entries: str) -> Note:
    pairs = (entry.partition("=") for entry in entries.replace(",", " ").split())
    return Note(**{key: unquote_plus(value) for key, _, value in pairs if key in _KEYS})


def _definition(name: str, note: Note) -> str:
    entries = (f"{key}={quote_plus(value, safe=':')}" for key in _KEYS if (value := getattr(note, key)))
    return f"name {name}\ntype ACL\nfshare 0\noticket 0\nentries {','.join(entries)}\n"
