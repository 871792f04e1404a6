"""The hosts block and the exports file, reduced to the members that they list."""

from nodetender.errors import NodetenderError
from nodetender.model.members import Member, MembershipView
from nodetender_lab.simulation.wire import Wire


class SimulatedFiles:
    def __init__(self, wire: Wire) -> None:
        self.members: frozenset[Member] = frozenset()
        self.writable = True
        self._wire = wire

    def read(self) -> MembershipView:
        return MembershipView(self.members, self.members, consistent=True)

    def publish(self, members: frozenset[Member]) -> None:
        if not self.writable:
            raise NodetenderError("cannot write /etc/hosts: Read-only file system")
        with self._wire.changing():
            self._wire.witness.publishing(members)
            self.members = members
