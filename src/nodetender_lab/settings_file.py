"""The lab's nodetender.toml."""

import json
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from nodetender_lab import cloud_client
from nodetender_lab.rack import LAB
from nodetender_lab.spec import Spec

CLOUD_SOCKET = LAB / "cloud.sock"
FENCE_AGENT = LAB / "fence_lab"
KERNEL_LOG = Path("/run/kmsg")  # each host's own, and gone after its reboot
CLOUD_CLIENT = (sys.executable, "-IS", str(Path(cloud_client.__file__)), str(CLOUD_SOCKET))


def settings_file(spec: Spec) -> str:
    own: dict[str, Any] = {}
    if spec.scheduler == "gridengine":
        # Debian's wrappers in /usr/bin cost more than the commands themselves.
        own["scheduler"] = {"kind": "gridengine", "bin_dir": "/usr/lib/gridengine"}
    if spec.nfs or spec.scheduler == "gridengine":
        own["hosts"] = {}
    if spec.nfs:
        own["exports"] = {"shares": {"/home": "rw,no_subtree_check,fsid=1"}}  # a tmpfs needs an fsid
    if spec.agents:
        own["health"] = {"kernel_log": str(KERNEL_LOG)}
    if spec.bmcs:
        own["power"] = {"lab": {"nodes": spec.static_nodes, "agent": str(FENCE_AGENT)}}
    if spec.pools:
        own["providers"] = {"lab": {"kind": "command", "command": CLOUD_CLIENT}}
        own["pools"] = {
            pool.name: {"nodes": pool.nodes, "provider": "lab", **pool.settings} for pool in spec.pools
        }
    return "\n".join(_table(_merged(own, spec.settings), ())).lstrip() + "\n"


def _merged(base: Mapping[str, Any], extra: Mapping[str, Any]) -> dict[str, Any]:
    """A value of None removes its key."""
    merged = dict(base)
    for key, value in extra.items():
        both_tables = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = _merged(merged[key], value) if both_tables else value
    return {key: value for key, value in merged.items() if value is not None}


def _table(table: Mapping[str, Any], place: tuple[str, ...]) -> Iterator[str]:
    tables = {key: value for key, value in table.items() if isinstance(value, Mapping)}
    if place and (len(tables) < len(table) or not table):
        yield f"\n[{'.'.join(map(_key, place))}]"
    yield from (f"{_key(key)} = {_value(value)}" for key, value in table.items() if key not in tables)
    for key, inner in tables.items():
        yield from _table(inner, (*place, key))


def _key(key: str) -> str:
    return key if key.isascii() and key.isidentifier() else _value(key)


def _value(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{_key(key)} = {_value(inner)}" for key, inner in value.items()) + " }"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_value, value)) + "]"
    return json.dumps(value, ensure_ascii=False)  # TOML writes its scalars as JSON does
