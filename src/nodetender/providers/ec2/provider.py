"""EC2 as the controller sees it."""

from collections.abc import Collection, Mapping, Sequence

from nodetender.model.instances import Instance, Listing, Offering
from nodetender.model.records import Data, Launch
from nodetender.providers.choices import in_order
from nodetender.providers.ec2.api import Ec2Api
from nodetender.providers.ec2.health import Health
from nodetender.providers.ec2.launching import Launcher
from nodetender.providers.ec2.terminating import Terminator
from nodetender.providers.ec2.watching import Watch
from nodetender.settings.providers import Ec2Options, Ec2Settings

_SHORTEST_CENSUS_PERIOD = 10.0
_CENSUS_PERIOD_PER_INSTANCE = 0.03  # which holds the census to a few percent of a core


class Ec2Provider:
    def __init__(self, settings: Ec2Settings) -> None:
        self.census_period = _SHORTEST_CENSUS_PERIOD  # grows with the cluster
        self._api = Ec2Api(settings)
        self._health = Health(self._api)
        self._launcher = Launcher(self._api)
        self._terminator = Terminator(self._api)
        self._watches: dict[str, Watch] = {}

    def offerings(self, options: Data) -> tuple[Offering, ...]:
        chosen = Ec2Options.model_validate(options)
        return in_order(chosen.markets, chosen.instance_types, chosen.subnets)

    def status(self, cluster: str, known: Collection[str]) -> Listing:
        return Listing(tuple(self._watch(cluster).status(known)), complete=False)

    def census(self, cluster: str, known: Collection[str]) -> Listing:
        instances = self._watch(cluster).census(known)
        self.census_period = max(_SHORTEST_CENSUS_PERIOD, len(instances) * _CENSUS_PERIOD_PER_INSTANCE)
        return Listing(tuple(instances), complete=True)

    def launch(self, cluster: str, launch: Launch) -> Sequence[Instance]:
        instances = self._launcher.launch(cluster, launch)
        self._watch(cluster).expect(instances)
        return instances

    def terminate(self, cluster: str, ids: Sequence[str]) -> Mapping[str, str]:
        return self._terminator.terminate(cluster, ids)

    def _watch(self, cluster: str) -> Watch:
        return self._watches.setdefault(cluster, Watch(self._api, self._health, cluster))
