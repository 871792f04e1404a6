"""Saying what is wrong with a settings file, and where."""

import difflib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, get_args

from pydantic import ValidationError

from nodetender.settings.values import Table
from nodetender.text import printable

Place = tuple[str | int, ...]
T = TypeVar("T", bound=Table)

# In TOML's words rather than Python's.
_PLAINLY = {
    "missing": "is required",
    "tuple_type": 'must be a list, as in ["a", "b"]',
    "model_type": "must be a table",
    "dict_type": "must be a table",
    "int_type": "must be a whole number, without quotes",
    "bool_type": "must be true or false, without quotes",
    "string_type": "must be text in quotes",
    "path_type": "must be a path in quotes",
    "string_pattern_mismatch": "must be one word of letters, digits, dots, hyphens and underscores",
    "too_short": "must not be empty",
}


@dataclass(frozen=True, slots=True)
class Mistake:
    place: Place
    problem: str


def check(model: type[T], value: object, place: Place, mistakes: list[Mistake]) -> T | None:
    """The value as that table, or None after adding to `mistakes`."""
    try:
        return model.model_validate(value)
    except ValidationError as error:
        mistakes.extend(Mistake(place + found["loc"], _problem(model, found)) for found in error.errors())
        return None


def suggestion(word: str, choices: Iterable[str]) -> str:
    nearest = difflib.get_close_matches(word.lower(), list(choices), n=1, cutoff=0.5)
    return f"; did you mean {nearest[0]!r}?" if nearest else ""


def describe(mistakes: Sequence[Mistake], text: str, source: str) -> str:
    lines = dict(_key_lines(text))

    def line_of(place: Place) -> int:
        return next((lines[place[:n]] for n in range(len(place), 0, -1) if place[:n] in lines), 1)

    return "\n".join(
        printable(f"{source}:{line_of(m.place)}: {'.'.join(map(str, m.place))}: {m.problem}")
        for m in sorted(mistakes, key=lambda m: line_of(m.place))
    )


def _problem(model: type[Table], error: Mapping[str, Any]) -> str:
    if error["type"] == "extra_forbidden":
        keys = _table_at(model, error["loc"][:-1]).model_fields
        return "unknown key" + (suggestion(str(error["loc"][-1]), keys) or f"; known are {', '.join(keys)}")
    if error["type"] == "literal_error":
        expected = error["ctx"]["expected"]
        return f"must be {expected}{suggestion(str(error['input']), re.findall(r'[a-z0-9-]{3,}', expected))}"
    message: str = error["msg"].removeprefix("Value error, ").replace("Input should", "must")
    return _PLAINLY.get(error["type"], message)


def _table_at(model: type[Table], place: Place) -> type[Table]:
    fields = model.model_fields
    for step in place:
        if step in fields and (inner := _table_in(fields[str(step)].annotation)):
            model, fields = inner, inner.model_fields
    return model


def _table_in(annotation: object) -> type[Table] | None:
    if isinstance(annotation, type) and issubclass(annotation, Table):
        return annotation
    return next(filter(None, map(_table_in, get_args(annotation))), None)


def _key_lines(text: str) -> Iterator[tuple[Place, int]]:
    """Where each table and key is written. tomllib keeps no positions, and a near miss here harms nothing."""
    table: Place = ()
    for number, line in enumerate(text.splitlines(), 1):
        if header := re.match(r"\s*\[+([^\[\],]+)\]+\s*(#|$)", line):
            table = _keys(header[1])
            yield table, number
        elif key := re.match(r"\s*([^=#]+)=", line):
            yield table + _keys(key[1]), number


def _keys(dotted: str) -> Place:
    return tuple(key.strip("\"'") for key in re.findall(r"\"[^\"]*\"|'[^']*'|[\w-]+", dotted))
