"""Who is asking: the holder of the token, a user whom a proxy that holds it names, or anybody."""

import base64
import hmac
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from nodetender.errors import UsageError
from nodetender.settings.tables import WebSettings

_SHORTEST_TOKEN = 16
_LONGEST_FILE = 4096


@dataclass(frozen=True, slots=True)
class Visitor:
    user: str = ""
    is_admin: bool = False  # sees everybody's jobs, even where they are private


def read_token(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            token = file.read(_LONGEST_FILE).strip()
    except OSError as error:
        raise UsageError(f"cannot read {path}, which [web] token_file names: {error.strerror}") from None
    if len(token) < _SHORTEST_TOKEN or not (token.isascii() and token.isprintable()) or " " in token:
        raise UsageError(
            f"{path}, which [web] token_file names, must hold one word of at least {_SHORTEST_TOKEN} ASCII "
            "characters; `openssl rand -hex 24` prints one"
        )
    return token


class Door:
    def __init__(self, web: WebSettings) -> None:
        self._web, self._token = web, web.token_file and read_token(web.token_file).encode()

    def visitor(self, headers: Mapping[str, str], *, must_be_named: bool) -> Visitor | None:
        """None if they may not come in. A proxy that names no user must not make an admin of them."""
        if not self._token:
            return Visitor()
        if not hmac.compare_digest(_offered(headers.get("authorization", "")), self._token):
            return None
        if user := headers.get(self._web.user_header or ""):
            return Visitor(user, user in self._web.admins)
        return None if self._web.user_header and must_be_named else Visitor(is_admin=True)


def _offered(authorization: str) -> bytes:
    """A bearer token, or the password that a browser has asked for."""
    scheme, _, credentials = authorization.partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return base64.b64decode(credentials).partition(b":")[2]
    return credentials.strip().encode() if scheme.lower() == "bearer" else b""
