"""Compute Engine as the controller sees it."""

from collections.abc import Collection, Mapping, Sequence

from nodetender.model.instances import Instance, Listing, Offering
from nodetender.model.records import Data, Launch
from nodetender.providers.choices import in_order
from nodetender.providers.gce.api import GceApi
from nodetender.providers.gce.deleting import delete
from nodetender.providers.gce.launching import Launcher
from nodetender.providers.gce.watching import Watch
from nodetender.settings.providers import GceOptions, GceSettings


class GceProvider:
    census_period = 0.0

    def __init__(self, settings: GceSettings) -> None:
        self._api = GceApi(settings)
        self._launcher = Launcher(self._api)
        self._watches: dict[str, Watch] = {}

    def offerings(self, options: Data) -> tuple[Offering, ...]:
        chosen = GceOptions.model_validate(options)
        return in_order(chosen.markets, chosen.machine_types, chosen.zones)

    def status(self, cluster: str, known: Collection[str]) -> Listing:
        return self.census(cluster, known)

    def census(self, cluster: str, known: Collection[str]) -> Listing:
        return self._watch(cluster).census(known)

    def launch(self, cluster: str, launch: Launch) -> Sequence[Instance]:
        return self._launcher.launch(cluster, launch)

    def terminate(self, cluster: str, ids: Sequence[str]) -> Mapping[str, str]:
        self._watch(cluster).deleting(ids)
        return delete(self._api, cluster, ids)

    def _watch(self, cluster: str) -> Watch:
        return self._watches.setdefault(cluster, Watch(self._api, cluster))
