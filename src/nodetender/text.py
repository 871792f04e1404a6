"""Text for people: spans of time, moments, counts, and other people's words made harmless."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

DAY = 86400

_UNITS = {"d": DAY, "h": 3600, "m": 60, "s": 1, "ms": 0.001}
_AMOUNT = r"(\d+(?:\.\d+)?)\s*(ms|[dhms])\s*"
_LONGEST = 3650 * DAY


def parse_duration(text: str) -> float:
    """Seconds from "90s", "5m", "2h" or "1h30m". Raises ValueError."""
    if not re.fullmatch(f"(?:{_AMOUNT})+", text.strip()):
        raise ValueError(f'{text!r} is not a duration such as "90s", "5m" or "2h"')
    seconds = sum(float(amount) * _UNITS[unit] for amount, unit in re.findall(_AMOUNT, text))
    if seconds > _LONGEST:
        raise ValueError(f"{text!r} is longer than ten years")
    return seconds


def parse_month(text: str) -> tuple[float, float]:
    """From its first midnight to the next month's, in local time. Raises ValueError."""
    try:
        first = datetime.fromisoformat(f"{text}-01")
        return first.timestamp(), (first + timedelta(days=31)).replace(day=1).timestamp()
    except (ValueError, OverflowError):
        raise ValueError(f'{text!r} is not a month such as "2026-03"') from None


def duration(seconds: float) -> str:
    if seconds < 10:
        return f"{round(seconds, 1):g} s"
    if seconds < 120:
        return f"{seconds:.0f} s"
    if seconds < 7200:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.0f} h" if seconds < 2 * DAY else f"{seconds / DAY:.0f} days"


def rfc3339(moment: float | None) -> str | None:
    if moment is None:
        return None
    return datetime.fromtimestamp(moment, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def local_time(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).astimezone().strftime("%Y-%m-%d %H:%M:%S")


def zoned_time(moment: float) -> str:
    """For a reader who may be elsewhere."""
    return datetime.fromtimestamp(moment, UTC).astimezone().strftime("%Y-%m-%d %H:%M:%S %Z")


def hours(amount: float) -> str:
    if 0 < amount < 0.01:
        return "<0.01"
    return f"{amount:,.0f}" if amount >= 100 else f"{amount:.{1 if amount >= 1 else 2}f}"


def money(amount: float) -> str:
    """With no sign for the currency, which is that of the site's prices."""
    return "<0.01" if 0 < amount < 0.005 else f"{round(amount, 2) + 0:,.2f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def first_few(names: Sequence[str], most: int) -> str:
    rest = len(names) - most
    return ", ".join(names[:most]) + (f" and {rest:,} more" if rest > 0 else "")


def printable(text: str, limit: int | None = None) -> str:
    """One line with no control characters: a newline or an escape is spelled out."""
    if not text.isprintable():
        text = "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
    return text if limit is None or len(text) <= limit else text[: limit - 3] + "..."


def one_line(raw: bytes | str, limit: int = 200) -> str:
    """Printable and short: no escape sequences, line breaks or changes of writing direction."""
    text = raw.decode(errors="replace") if isinstance(raw, bytes) else raw
    text = " ".join(text.replace("\0", " ").split())
    if len(text) > limit:
        text = text[: limit - 3] + "..."
    return "".join(character if character.isprintable() else "?" for character in text)
