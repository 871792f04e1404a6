"""[web]: the dashboard, metrics and health check."""

import re

from pydantic import field_validator

from nodetender.settings.values import Table

_LISTEN = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([A-Za-z0-9.-]+)):([0-9]{1,5})")


class WebSettings(Table):
    listen: str = "127.0.0.1:9723"

    @property
    def address(self) -> tuple[str, int]:
        return _address(self.listen)

    @field_validator("listen")
    @classmethod
    def _is_an_address(cls, listen: str) -> str:
        _address(listen)
        return listen


def _address(listen: str) -> tuple[str, int]:
    match = _LISTEN.fullmatch(listen)
    if match is None or not 0 < int(match[3]) < 65536:
        raise ValueError('expected an address and a port, as in "127.0.0.1:9723" or "[::1]:9723"')
    return match[1] or match[2], int(match[3])
