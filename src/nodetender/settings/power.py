"""[silent] and [power.NAME]: when a silent node is fenced, and how a server's power is switched."""

import re
from collections.abc import Mapping
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, model_validator

from nodetender.settings.values import AbsolutePath, Duration, Hosts, Table

_SECRET = re.compile(r"pass|secret|token|community|_kg$|key")
_NO_SECRET = re.compile(r"_(script|file|path)$")


def is_secret(option: str) -> bool:
    """True for a fence agent's option that holds a secret itself, rather than the way to one."""
    return bool(_SECRET.search(option)) and not _NO_SECRET.search(option)


def _as_text(value: object) -> str:
    if not isinstance(value, str | int):
        raise ValueError("must be text in quotes, a whole number, true or false")
    text = str(int(value) if isinstance(value, bool) else value)
    if not text.isprintable():
        raise ValueError("must be one line of printable text")
    return text


def _checked(options: dict[str, SecretStr]) -> dict[str, SecretStr]:
    for key in options:
        if not re.fullmatch(r"[\w-]+", key, re.ASCII) or key.startswith("-"):
            raise ValueError(f"{key!r} is not the name of an option, such as ip or ssl_insecure")
        if key in ("action", "option"):
            raise ValueError(f"{key} is nodetender's to choose")
    return options


Options = Annotated[dict[str, Annotated[SecretStr, BeforeValidator(_as_text)]], AfterValidator(_checked)]


class SilentSettings(Table):
    after: Duration = Field(default=60, ge=1)
    witnesses: Hosts = ()


class PowerSettings(Table):
    nodes: Hosts = Field(min_length=1)
    agent: AbsolutePath
    options: Options = Field(default_factory=dict)
    node_options: dict[str, Options] = Field(default_factory=dict)
    timeout: Duration = Field(default=60, gt=0)

    def options_for(self, node: str) -> Mapping[str, str]:
        options = self.options | self.node_options.get(node, {})
        return {
            key: value.get_secret_value()
            if is_secret(key)
            else value.get_secret_value().replace("{node}", node)
            for key, value in options.items()
        }

    @property
    def holds_a_secret(self) -> bool:
        return any(
            map(is_secret, (key for each in (self.options, *self.node_options.values()) for key in each))
        )

    @model_validator(mode="after")
    def _names_one_device_for_each_node(self) -> Self:
        if strangers := self.node_options.keys() - set(self.nodes):
            raise ValueError(f"node_options names {min(strangers)}, which is not among its nodes")
        seen: dict[object, str] = {}
        for node in self.nodes:
            options = self.options_for(node)
            # An agent of the site's own may find the device by `nodename` alone, and then has no address.
            if options.keys() & {"ip", "ipaddr", "plug", "port"}:
                other = seen.setdefault(frozenset(options.items()), node)
                if other != node:
                    raise ValueError(
                        f"{other} and {node} have the same options, so fencing one would switch off the "
                        "other; put {node} in the address, or give each its own in node_options"
                    )
        return self
