"""The kinds of value that settings take."""

import re
from pathlib import Path
from typing import Annotated, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    StrictBool,
    StrictInt,
)

from nodetender import hostlists
from nodetender.text import parse_duration


class Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, hide_input_in_errors=True)


def _duration(value: object) -> float:
    if not isinstance(value, str):
        raise ValueError('a duration needs quotes and a unit, as in "90s", "5m" or "2h"')
    return parse_duration(value)


def _hosts(value: object) -> tuple[str, ...]:
    if isinstance(value, list) and all(isinstance(part, str) for part in value):
        value = ",".join(value)
    if not isinstance(value, str):
        raise ValueError('expected a host list such as "gpu[01-08],login1"')
    return hostlists.expand(value) if value.strip() else ()


def _absolute(path: Path) -> Path:
    if not path.is_absolute():
        raise ValueError(f"{str(path)!r} is not an absolute path")
    return path


def _postgres(url: SecretStr) -> SecretStr:
    if not re.fullmatch(
        r"postgres(ql)?://([^/]*@)?(\[[^\]/]*\]|[^:/?@]*)(:\d+)?([/?].*)?", url.get_secret_value()
    ):
        raise ValueError('must be a URL such as "postgresql://nodetender@db.example.org/nodetender"')
    return url


MOST_MONEY = 1e15

DatabaseUrl = Annotated[SecretStr, AfterValidator(_postgres)]
Duration = Annotated[float, BeforeValidator(_duration)]
Hosts = Annotated[tuple[str, ...], BeforeValidator(_hosts)]
AbsolutePath = Annotated[Path, AfterValidator(_absolute)]
Count = Annotated[StrictInt, Field(ge=0)]
PositiveCount = Annotated[StrictInt, Field(ge=1)]
Share = Annotated[float, Field(ge=0, le=1, strict=True)]
Money = Annotated[float, Field(ge=0, le=MOST_MONEY, strict=True)]
Switch = StrictBool
Argv = Annotated[tuple[str, ...], Field(min_length=1)]
Mode = Literal["act", "report", "off"]
