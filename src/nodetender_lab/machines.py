"""Lab hosts behind the fake cloud's instances."""

from collections.abc import Callable

from nodetender_lab.cloud_model import Instance
from nodetender_lab.errors import LabError
from nodetender_lab.host import Host
from nodetender_lab.image import write_file
from nodetender_lab.rack import LAB, Rack

_DESCRIBED_HOSTS, _LOG_LINES = 8, 8


class LabMachines:
    def __init__(self, rack: Rack, on_halt: Callable[[str], None], configless: bool) -> None:
        """`on_halt` is given the id of an instance that switched itself off."""
        self.on_boot: list[Callable[[str, Host], None]] = []  # given the instance's id, at each boot
        self._rack = rack
        self._on_halt = on_halt
        self._configless = configless
        self._hosts: dict[str, Host] = {}
        self._closed = False

    def host(self, instance: Instance) -> Host:
        if instance.id not in self._hosts:
            raise LabError(f"instance {instance.id} of node {instance.node} has not booted")
        return self._hosts[instance.id]

    def power_on(self, instance: Instance) -> None:
        assert instance.address
        if self._closed:
            return
        if instance.id not in self._hosts:
            self._hosts[instance.id] = Host(
                self._rack,
                instance.id,
                instance.address,
                ("sh", f"{LAB}/shell/node.sh"),
                on_boot=lambda: self._booted(instance.id),
                on_halt=lambda: self._on_halt(instance.id),
                configless=self._configless,
            )
        self.name(instance)
        self._hosts[instance.id].power_on()

    def power_off(self, instance: Instance) -> None:
        if not self._closed:
            self._hosts[instance.id].power_off()

    def name(self, instance: Instance) -> None:
        if instance.node and not self._closed:
            write_file(self._hosts[instance.id].folder / "node", instance.node)

    def describe(self) -> dict[str, str]:
        """The ends of the logs on the newest hosts."""
        return {
            f"{log.name} of {id}": "\n".join(lines[-_LOG_LINES:])
            for id, host in list(self._hosts.items())[-_DESCRIBED_HOSTS:]
            for log in sorted(host.folder.glob("*.log"))
            if (lines := log.read_text(errors="replace").splitlines())
        }

    def close(self) -> None:
        """Touch no host from now on: the rack is about to take them all with it."""
        self._closed = True

    def _booted(self, instance_id: str) -> None:
        for callback in self.on_boot:
            callback(instance_id, self._hosts[instance_id])
