"""The ledger's open rows in memory, so that a pass need not read them all again."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from operator import attrgetter
from typing import Any

from nodetender.ledger.tables import TABLE_OF
from nodetender.model import records
from nodetender.model.records import Record
from nodetender.model.snapshot import LedgerView

Key = tuple[Any, ...]
Changes = Mapping[type[Any], Mapping[Key, Record | None]]  # None deletes


def _key_getter(names: list[str]) -> Callable[[Record], Key]:
    get = attrgetter(*names)
    return get if len(names) > 1 else lambda record: (get(record),)


KEY_OF = {kind: _key_getter(table.primary_key.columns.keys()) for kind, table in TABLE_OF.items()}


def _by_name(rows: Mapping[Key, Any]) -> dict[str, Any]:
    return {key[0]: row for key, row in rows.items()}


def _nested(rows: Mapping[Key, Any]) -> dict[str, dict[str, Any]]:
    nested: dict[str, dict[str, Any]] = {}
    for (outer, inner), row in rows.items():
        nested.setdefault(outer, {})[inner] = row
    return nested


def _by_instance(rows: Mapping[Key, Any]) -> dict[Key, list[Any]]:
    grouped: dict[Key, list[Any]] = {}
    for key, row in rows.items():
        grouped.setdefault(key[:2], []).append(row)
    return grouped


# Each makes a fresh mapping, because views are handed to other threads.
_PARTS: Mapping[type[Any], tuple[str, Callable[[Mapping[Key, Any]], Any]]] = {
    records.InstanceRecord: ("instances", dict),
    records.Launch: ("launches", _by_name),
    records.Run: ("runs", _by_instance),
    records.Repair: ("repairs", _nested),
    records.Memo: ("memos", _nested),
    records.Spending: ("spendings", _by_name),
    records.Attempt: ("attempts", dict),
    records.Concern: ("concerns", dict),
}


class OpenBusiness:
    def __init__(self, version: int, rows: Iterable[Record]) -> None:
        self.version = version  # of the ledger, which counts its writes
        self._rows: dict[type[Any], dict[Key, Record]] = {kind: {} for kind in TABLE_OF}
        for row in rows:
            self._rows[type(row)][KEY_OF[type(row)](row)] = row
        self._view = LedgerView()
        self._changed = set(TABLE_OF)

    def apply(self, changes: Changes) -> None:
        """Follow one write of our own."""
        self.version += 1
        for kind, rows in changes.items():
            self._changed.add(kind)
            for key, row in rows.items():
                if row is not None and getattr(row, "open", True):
                    self._rows[kind][key] = row
                else:
                    self._rows[kind].pop(key, None)

    def view(self) -> LedgerView:
        if self._changed:
            parts = {_PARTS[kind][0]: _PARTS[kind][1](self._rows[kind]) for kind in self._changed}
            self._view = replace(self._view, **parts)
            self._changed.clear()
        return self._view
