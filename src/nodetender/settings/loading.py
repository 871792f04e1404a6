"""Finding, reading and checking the settings file."""

import codecs
import re
import tomllib
import unicodedata
from collections.abc import Iterator, Mapping
from itertools import combinations
from pathlib import Path
from typing import Any

from nodetender import hostlists
from nodetender.errors import UsageError
from nodetender.providers import KINDS
from nodetender.settings import DEFAULT_PATH
from nodetender.settings.mistakes import Mistake, check, describe, suggestion
from nodetender.settings.power import PowerSettings
from nodetender.settings.providers import ProviderSettings
from nodetender.settings.tables import PoolSettings, Settings


def find_settings(given: Path | None) -> Path | None:
    """The file in use, or None when there is none and the defaults apply."""
    try:
        return given or (DEFAULT_PATH if DEFAULT_PATH.exists() else None)
    except PermissionError:
        return DEFAULT_PATH  # reading it will say what is wrong


def load_settings(given: Path | None) -> Settings:
    path = find_settings(given)
    if path is None:
        return Settings()
    try:
        raw = path.read_bytes()
        wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = raw.decode("utf-16" if wide else "utf-8-sig")
    except OSError as error:
        raise UsageError(f"cannot read the settings in {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}:{line}: this is not UTF-8 text; save the file as UTF-8") from None
    return parse_settings(text, str(path))


def parse_settings(text: str, source: str = "settings") -> Settings:
    """Raises UsageError, naming every mistake with its place."""
    try:
        table = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{source}: not valid TOML: {error}{_hint(text, str(error))}") from None
    mistakes: list[Mistake] = []
    providers = {
        name: provider
        for name, entry in _subtables(table, "providers").items()
        if (provider := _provider(name, entry, mistakes))
    }
    whole = table | {"providers": providers} if isinstance(table.get("providers"), dict) else table
    settings = check(Settings, whole, (), mistakes)
    pools = {
        name: pool
        for name, entry in _subtables(table, "pools").items()
        if (pool := check(PoolSettings, entry, (), []))  # its mistakes have just been listed
    }
    for name, pool in pools.items():
        if pool.provider not in (declared := _subtables(table, "providers")):
            problem = f"there is no [providers.{pool.provider}]{suggestion(pool.provider, declared)}"
            mistakes.append(Mistake(("pools", name, "provider"), problem))
        elif (provider := providers.get(pool.provider)) and provider.launch_options:
            check(provider.launch_options, pool.launch, ("pools", name, "launch"), mistakes)
    power = {
        name: control
        for name, entry in _subtables(table, "power").items()
        if (control := check(PowerSettings, entry, (), []))
    }
    mistakes.extend(_overlaps(pools, power))
    if settings and settings.health.check_every and not settings.drains.check:
        mistakes.append(Mistake(("health", "check_every"), "there is no [drains] check to run"))
    if mistakes or settings is None:
        raise UsageError(describe(mistakes, text, source))
    return settings


def _hint(text: str, error: str) -> str:
    """Pasted text brings characters that look right and are not."""
    place = re.search(r"line (\d+), column (\d+)", error)
    lines = text.replace("\r\n", "\n").split("\n")
    found = lines[int(place[1]) - 1][int(place[2]) - 1 :][:1] if place else ""
    if found and not (found.isascii() and found.isprintable()):
        return f"; the character there is {unicodedata.name(found, repr(found))}"
    return ""


def _subtables(table: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    value = table.get(key)
    return value if isinstance(value, dict) else {}


def _provider(name: str, entry: object, mistakes: list[Mistake]) -> ProviderSettings | None:
    kind = entry.get("kind") if isinstance(entry, dict) else None
    if isinstance(kind, str) and kind in KINDS:
        return check(KINDS[kind], entry, ("providers", name), mistakes)
    problem = f"must be one of {', '.join(map(repr, KINDS))}{suggestion(str(kind), KINDS)}"
    mistakes.append(Mistake(("providers", name, "kind"), problem))
    return None


def _overlaps(pools: Mapping[str, PoolSettings], power: Mapping[str, PowerSettings]) -> Iterator[Mistake]:
    nodes = {("pools", name): set(pool.nodes) for name, pool in pools.items()}
    nodes |= {("power", name): set(control.nodes) for name, control in power.items()}
    for first, second in combinations(nodes, 2):
        if shared := hostlists.fold(nodes[first] & nodes[second]):
            if second[0] == "pools":
                problem = f"overlaps pool {first[1]} in {shared}; a node belongs to one pool"
            else:
                problem = (
                    f"overlaps [{'.'.join(first)}] in {shared}; a node has one pool or one power control"
                )
            yield Mistake((*second, "nodes"), problem)
