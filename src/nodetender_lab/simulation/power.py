"""The lab's BMCs, as the controller's power control."""

from nodetender.model.ports import PowerError
from nodetender_lab.cloud import Cloud
from nodetender_lab.cloud_model import NoReply
from nodetender_lab.power import PowerAction, power
from nodetender_lab.simulation.wire import Wire

_TIME_LIMIT = 60
_SWITCHING_SECONDS = 3


class SimulatedPower:
    def __init__(self, cloud: Cloud, wire: Wire) -> None:
        self._cloud, self._wire = cloud, wire

    def is_on(self, node: str) -> bool:
        return self._call(node, "status")

    def switch(self, node: str, *, on: bool) -> None:
        with self._wire.changing():
            self._wire.witness.switching(node, on=on)
            self._wire.extra_seconds = _SWITCHING_SECONDS
            self._call(node, "on" if on else "off")

    def _call(self, node: str, action: PowerAction) -> bool:
        try:
            return power(self._cloud, node, action)
        except NoReply as failure:
            if self._cloud.faults.bmc == "hang":
                self._wire.extra_seconds = _TIME_LIMIT
            raise PowerError(str(failure)) from None
