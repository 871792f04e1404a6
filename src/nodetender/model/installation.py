"""Which installation of nodetender launched an instance. Two of them may share a cluster's name.

The installation's id travels inside the launch's token, which every provider already keeps on its instances.
A token is a UUID of version 8 that begins with the id. Any other token names no installation.
"""

import re
import secrets
import uuid

ID_PATTERN = r"[0-9a-f]{12}"

_TOKEN = re.compile(r"([0-9a-f]{8})-([0-9a-f]{4})-8[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}")


def new_installation_id() -> str:
    return secrets.token_hex(6)


def new_token(installation: str, entropy: int) -> str:
    """The last 74 bits of `entropy` make it unique."""
    high, low = divmod(entropy % 2**74, 2**62)
    return str(uuid.UUID(f"{installation}8{high:03x}{2**63 | low:016x}"))


def installation_of(token: str | None) -> str | None:
    found = _TOKEN.fullmatch(token or "")
    return found[1] + found[2] if found else None
