"""Edits of the settings file. Each is a table to merge into the site's own, where None removes a key."""

from collections.abc import Mapping, Sequence
from typing import Any

from nodetender import hostlists
from nodetender.settings.tables import RepairSettings
from nodetender_lab.spec import Spec

Edit = Mapping[str, Any]

_ANOTHER_PROVIDER = {"kind": "command", "command": ["cloud"]}


def shrunk(spec: Spec) -> Sequence[Edit]:
    nodes = _nodes(spec)
    return [{"pools": {"sp": {"nodes": hostlists.fold(part)}}} for part in (nodes[:1], nodes[1:], nodes[2:])]


def grown(spec: Spec) -> Sequence[Edit]:
    """By nodes that slurm.conf does not have yet."""
    return [{"pools": {"sp": {"nodes": "sp-[1-8]", "max_instances": 8}}}]


def renamed(spec: Spec) -> Sequence[Edit]:
    return [{"pools": {"sp": None, "batch": _pool(spec, _nodes(spec))}}]


def split(spec: Spec) -> Sequence[Edit]:
    """Some of its nodes move to a second pool."""
    nodes = _nodes(spec)
    parts = [(nodes[:1], nodes[1:]), (nodes[1:], nodes[:1]), (nodes[::2], nodes[1::2])]
    return [
        {"pools": {"sp": _pool(spec, kept), "batch": _pool(spec, moved) | {"min_instances": 0}}}
        for kept, moved in parts
    ]


def removed(spec: Spec) -> Sequence[Edit]:
    return [{"pools": None}]


def provider_renamed(spec: Spec) -> Sequence[Edit]:
    return [{"providers": {"lab": None, "cloud": _ANOTHER_PROVIDER}, "pools": {"sp": {"provider": "cloud"}}}]


def provider_removed(spec: Spec) -> Sequence[Edit]:
    return [{"providers": None, "pools": None}]


def keeping_stopped(spec: Spec) -> Sequence[Edit]:
    return [{"pools": {"sp": {"keep_stopped": True}}}]


def modes(spec: Spec) -> Sequence[Edit]:
    keys = list(RepairSettings.model_fields)
    groups = [[key] for key in keys] + [keys] * 4
    return [{"repairs": dict.fromkeys(group, mode)} for group in groups for mode in ("report", "off")]


def scoped(spec: Spec) -> Sequence[Edit]:
    return [{"scope": {"nodes": nodes}} for nodes in ("sp-1", "sp-[2-5]", "st-1")]


def _nodes(spec: Spec) -> Sequence[str]:
    return hostlists.expand(spec.pools[0].nodes)


def _pool(spec: Spec, nodes: Sequence[str]) -> dict[str, Any]:
    return {**spec.pools[0].settings, "nodes": hostlists.fold(nodes), "provider": "lab"}
