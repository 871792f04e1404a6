"""Our labels, and the VM names that tell each VM which node it is.

One call makes many VMs that differ only in name, so the name carries the node: `NODE-SUFFIX`, with a suffix
from the launch's token. A successor therefore never waits for its name to be free, and a repeated launch
collides with itself. boot/gce.sh reads the same name on the VM.
"""

import hashlib
import re

from nodetender.model.instances import Refusal
from nodetender.model.ports import ProviderError

CLUSTER = "nodetender-cluster"
POOL = "nodetender-pool"
TOKEN = "nodetender-token"

_LONGEST = 63
_SUFFIX = 10
_LONGEST_NODE = _LONGEST - _SUFFIX - 1


def to_label(text: str) -> str:
    """Labels allow few characters. The others are spelled as `_` and hex, so that no two names meet."""
    label = re.sub(r"[^a-z0-9-]", lambda found: "".join(f"_{byte:02x}" for byte in found[0].encode()), text)
    if len(label) > _LONGEST:
        raise ProviderError(f"{text!r} is too long for a Compute Engine label", Refusal.CONFIG)
    return label


def from_label(label: str) -> str:
    spelled = re.sub(rb"_([0-9a-f]{2})", lambda found: bytes([int(found[1], 16)]), label.encode())
    return spelled.decode(errors="replace")


def vm_name(node: str, token: str) -> str:
    if len(node) > _LONGEST_NODE or not re.fullmatch(r"[a-z][a-z0-9-]*", node):
        raise ProviderError(
            f"Compute Engine cannot name a VM after node {node}: that takes a small letter, "
            f"then small letters, digits and hyphens, {_LONGEST_NODE} at most",
            Refusal.CONFIG,
        )
    return f"{node}-{_suffix(token)}"


def node_of(name: str, token: str) -> str | None:
    """None for a VM that we did not name, such as a copy of one of ours."""
    node, _, suffix = name.rpartition("-")
    return node if node and suffix == _suffix(token) else None


def _suffix(token: str) -> str:
    # With digits alone, a VM that a person named "sp-1-20270203" would boot as node sp-1.
    return f"nt{hashlib.sha256(token.encode()).hexdigest()}"[:_SUFFIX]
