"""One word for each node."""

from enum import StrEnum

from nodetender.model.nodes import Closer, Node, Power, Purpose


class State(StrEnum):
    """The most pressing first."""

    NEEDS_PERSON = "needs a person"
    DOWN = "out of service"  # silent, or closed by the scheduler itself
    REPAIRING = "being repaired"
    UNKNOWN = "unknown"
    DRAINED = "drained by others"
    MAINTENANCE = "in maintenance"
    BOOTING = "booting"
    LEAVING = "leaving"
    BUSY = "busy"
    IDLE = "idle"
    PARKED = "parked"
    OFF = "off"

    @property
    def key(self) -> str:
        """For JSON, metrics and style sheets."""
        return self.name.lower()


_CLOSED_FOR = {
    Purpose.SET_ASIDE: State.NEEDS_PERSON,
    Purpose.PARKED: State.PARKED,
    Purpose.STOPPED: State.PARKED,
    Purpose.RETIRING: State.LEAVING,
    Purpose.NOTICE: State.LEAVING,
}
_NOT_ON = {Power.OFF: State.OFF, Power.WANTED: State.BOOTING, Power.RELEASED: State.LEAVING}


def state_of(node: Node) -> State:
    closure = node.closure
    if not node.understood:
        return State.UNKNOWN
    if node.in_maintenance:
        return State.MAINTENANCE
    if closure and closure.purpose:
        return _CLOSED_FOR.get(closure.purpose, State.REPAIRING)
    if node.rebooting:
        return State.BOOTING
    if closure:
        return State.DRAINED if closure.by is Closer.OTHER else State.DOWN
    if node.power is not Power.ON:
        return _NOT_ON[node.power]
    if node.down or not node.reachable:
        return State.DOWN
    if node.leaving:
        return State.LEAVING
    return State.BUSY if node.busy else State.IDLE
