"""Host lists, as in `gpu[01-08],login1`."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import product
from math import prod

from nodetender.text import printable

MOST_HOSTS = 200_000
_LONGEST_RANGE = 65_536  # Slurm's limit, also on all the numbers in a bracket that is not a name's last

_TERM = re.compile(r"(?:[^\[\], \t\n]|\[[^\[\]]*\])+")
_BRACKET = re.compile(r"\[([^\[\]]*)\]")
_RANGE = re.compile(r"( *\+?[0-9]{1,19})(?:-( *\+?[0-9]{1,19})?)?")
_PLAIN_BRACKET = re.compile(r"[0-9]+(?:-[0-9]+)?(?:,[0-9]+(?:-[0-9]+)?)*")
_HOST_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]*")
_LAST_NUMBER = re.compile(r"(.*[^0-9]|)([0-9]{1,18})", re.DOTALL)

_Range = tuple[range, int]  # the numbers, and the width to which they are padded


def hostnames(hostlist: str) -> tuple[str, ...]:
    """What `scontrol show hostnames` prints: in its order, and with repeats.

    Raises ValueError for what Slurm refuses, for stray brackets and control characters, and at once for an
    absurd size. Text after a name's last bracket, and a newline between names, are read as after 22.05.
    """
    terms = _TERM.findall(hostlist)
    if _TERM.sub("", hostlist).strip(", \t\n"):
        raise _refusal(hostlist, "its brackets do not match")
    if not all(term.isprintable() and "\ufffd" not in term for term in terms):
        raise _refusal(hostlist, "it holds characters that cannot be printed")
    pieces = [_BRACKET.split(term) for term in terms]  # text, bracket, text, ..., text
    brackets = [[_ranges(hostlist, bracket) for bracket in term[1::2]] for term in pieces]
    size = sum(prod(map(_count, term)) for term in brackets)
    if size > MOST_HOSTS:
        raise ValueError(f"{printable(hostlist, 80)!r} names {size:,} hosts; the most is {MOST_HOSTS:,}")
    if any(_count(bracket) > _LONGEST_RANGE for term in brackets for bracket in term[:-1]):
        raise _refusal(hostlist, f"Slurm takes at most {_LONGEST_RANGE:,} numbers before a further bracket")
    if any(len(numbers) > _LONGEST_RANGE for term in brackets for each in term for numbers, _ in each):
        raise _refusal(hostlist, f"Slurm takes at most {_LONGEST_RANGE:,} numbers in one range")
    return tuple(name for term, its in zip(pieces, brackets, strict=True) for name in _names(term[::2], its))


@lru_cache(maxsize=4096)
def expand(hostlist: str) -> tuple[str, ...]:
    """The hosts in a list that a person wrote, each once and in natural order. Raises ValueError.

    This also refuses the slips that Slurm lets through: an empty list, a name that no host can have, and
    brackets such as `n[1, 2]`, which to Slurm means n1 and n02.
    """
    names = tuple(sorted(dict.fromkeys(hostnames(hostlist)), key=natural))
    if not names:
        raise _refusal(hostlist, "it is empty")
    if not all(map(_PLAIN_BRACKET.fullmatch, _BRACKET.findall(hostlist))):
        raise _refusal(hostlist, "a bracket holds only numbers and ranges, with commas between them")
    if odd := next((name for name in names if not _HOST_NAME.fullmatch(name)), None):
        raise _refusal(hostlist, f"no host can be called {printable(odd, 40)!r}")
    return names


def fold(names: Iterable[str], room: int | None = None) -> str:
    """A host list, cut to `room` characters. Only a number that ends a name is folded, as in Slurm 22.05."""
    families: dict[str, list[str]] = defaultdict(list)
    for name in set(names):
        match = _LAST_NUMBER.fullmatch(name)
        head, number = match.groups() if match else (name, "")
        families[head].append(number)
    parts = []
    for head in sorted(families, key=lambda head: (natural(head), head)):
        numbers = sorted(families[head], key=lambda number: (len(number), number))
        if not numbers[0]:
            parts.append(head + numbers.pop(0))
        if numbers:
            parts.append(head + (f"[{','.join(_runs(numbers))}]" if numbers[1:] else numbers[0]))
    return ",".join(parts) if room is None else clipped(",".join(parts), room)


def clipped(hostlist: str, room: int) -> str:
    """Cut at a comma, so that no half of a number passes for a whole one."""
    if len(hostlist) <= room:
        return hostlist
    kept, comma, _ = hostlist[: room - 3].rpartition(",")
    return f"{kept}{comma}..." if comma else hostlist[: room - 3] + "..."


def natural(name: str) -> list[str | int]:
    """A sort key that puts n2 before n10."""
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"([0-9]{1,18})", name))]


def _runs(numbers: list[str]) -> Iterator[str]:
    first = last = numbers[0]
    for number in (*numbers[1:], ""):
        if number != str(int(last) + 1).zfill(len(first)) or int(number) - int(first) == _LONGEST_RANGE:
            yield first if first == last else f"{first}-{last}"
            first = number
        last = number


def _ranges(hostlist: str, bracket: str) -> list[_Range]:
    ranges = []
    for part in bracket.split(","):
        found = _RANGE.fullmatch(part)
        if found is None:
            raise _refusal(hostlist, f"{printable(part, 40)!r} is neither a number nor a range")
        first, last = int(found[1]), int(found[2] or found[1])
        if first > last:
            raise _refusal(hostlist, f"{part} runs backwards")
        ranges.append((range(first, last + 1), len(found[1])))
    return ranges


def _count(bracket: Iterable[_Range]) -> int:
    return sum(numbers.stop - numbers.start for numbers, _ in bracket)


def _names(texts: Sequence[str], brackets: Sequence[Iterable[_Range]]) -> Iterator[str]:
    """In Slurm's order: the last bracket varies fastest, then the first, the second, and so on."""
    if not brackets:
        yield texts[0]
        return
    *leading, last = (
        [str(number).zfill(width) + text for numbers, width in bracket for number in numbers]
        for bracket, text in zip(brackets, texts[1:], strict=True)
    )
    for chosen in product(*reversed(leading)):
        head = texts[0] + "".join(reversed(chosen))
        yield from (head + end for end in last)


def _refusal(hostlist: str, why: str) -> ValueError:
    return ValueError(f"{printable(hostlist, 80)!r} is not a host list such as 'gpu[01-08],login1': {why}")
