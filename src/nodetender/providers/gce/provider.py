"""Compute Engine as the controller sees it."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from nodetender.model.instances import Instance, LaunchProblem, Listing, MachineSize, Offering
from nodetender.model.records import Data, Launch
from nodetender.providers.gce.api import GceApi
from nodetender.providers.gce.calls import GceLauncher, delete
from nodetender.providers.gce.checks import check_pool
from nodetender.providers.gce.settings import GceOptions, GceSettings
from nodetender.providers.gce.watching import GceWatch


class GceProvider:
    census_period = 0.0

    def __init__(self, settings: GceSettings) -> None:
        self._api = GceApi(settings)
        self._launcher = GceLauncher(self._api)
        self._watches: dict[str, GceWatch] = {}

    def offerings(self, options: Data) -> tuple[Offering, ...]:
        return GceOptions.model_validate(options).all_offerings

    def check(self, cluster: str, pool: str, options: Data) -> Iterable[LaunchProblem | MachineSize]:
        return check_pool(self._api, pool, options, self.offerings(options))

    def status(self, cluster: str, known: Collection[str]) -> Listing:
        return self.census(cluster, known)

    def census(self, cluster: str, known: Collection[str]) -> Listing:
        return self._watch(cluster).census(known)

    def launch(self, cluster: str, launch: Launch) -> Sequence[Instance]:
        return self._launcher.launch(cluster, launch)

    def terminate(self, cluster: str, ids: Sequence[str], *, fence: bool = False) -> Mapping[str, str]:
        self._watch(cluster).deleting(ids)
        return delete(self._api, cluster, ids)

    def _watch(self, cluster: str) -> GceWatch:
        return self._watches.setdefault(cluster, GceWatch(self._api, cluster))
