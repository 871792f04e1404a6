"""What a scheduler can be asked to do to a node."""

from dataclasses import dataclass

from nodetender.model.nodes import Node


@dataclass(frozen=True, slots=True)
class NodeCall:
    node: Node


@dataclass(frozen=True, slots=True)
class Close(NodeCall):
    """No new jobs; those that run go on."""

    reason: str


@dataclass(frozen=True, slots=True)
class Park(NodeCall):
    """Close a node that is powered down, and clear its being down."""

    reason: str


@dataclass(frozen=True, slots=True)
class Retire(NodeCall):
    """Close it, and release it once its jobs have ended."""

    reason: str


@dataclass(frozen=True, slots=True)
class MarkDown(NodeCall):
    """Give up on it now: its jobs are requeued, or end if they cannot be."""

    reason: str


@dataclass(frozen=True, slots=True)
class PowerDown(NodeCall):
    """Release a node that is down."""


@dataclass(frozen=True, slots=True)
class PowerUp(NodeCall):
    pass


@dataclass(frozen=True, slots=True)
class Reopen(NodeCall):
    pass


@dataclass(frozen=True, slots=True)
class GiveAddress(NodeCall):
    address: str


@dataclass(frozen=True, slots=True)
class MarkSingleUse(NodeCall):
    single_use: bool
