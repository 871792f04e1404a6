"""The fields of one record, read strictly: what Slurm would never print raises GarbledField."""

import re
from collections.abc import Mapping

from nodetender import hostlists
from nodetender.schedulers.garbled import GarbledField
from nodetender.schedulers.slurm.tools import moment

_NO_TIME = frozenset(("", "N/A", "None", "NONE", "Unknown", "UNLIMITED", "INVALID"))
_ISO_TIME = re.compile(r"[12][0-9]{3}-[0-9-]{5}T[0-9:]{8}")


def text(fields: Mapping[str, str], name: str, pattern: re.Pattern[str] | None = None) -> str:
    value = fields.get(name)
    if value is None or not (pattern.fullmatch(value) if pattern else value.isprintable()):
        raise GarbledField(name, value)
    return value


def number(fields: Mapping[str, str], name: str) -> int:
    value = fields.get(name)
    if value is None or not _is_number(value):
        raise GarbledField(name, value)
    return int(value)


def time(fields: Mapping[str, str], name: str) -> float | None:
    value = fields.get(name, "")
    if _is_number(value):
        return float(value)
    if value in _NO_TIME:
        return None
    if (parsed := moment(text(fields, name, _ISO_TIME))) is None:
        raise GarbledField(name, value)
    return parsed


def hosts(fields: Mapping[str, str], name: str) -> tuple[str, ...]:
    value = text(fields, name)
    try:
        return tuple(dict.fromkeys(hostlists.hostnames(value))) if value else ()
    except ValueError:
        raise GarbledField(name, value) from None


def _is_number(value: str) -> bool:
    """Eleven digits hold Slurm's 32 bits, and any time that a calendar can show."""
    return value.isdigit() and value.isascii() and len(value) <= 11
