"""EC2 as the controller sees it."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from nodetender.model.instances import Instance, LaunchProblem, Listing, MachineSize, Offering
from nodetender.model.records import Data, Launch
from nodetender.providers.ec2.api import Ec2Api
from nodetender.providers.ec2.calls import Ec2Launcher, Ec2Terminator
from nodetender.providers.ec2.checks import check_pool
from nodetender.providers.ec2.prices import SpotPrices
from nodetender.providers.ec2.settings import Ec2Options, Ec2Settings
from nodetender.providers.ec2.watching import Ec2Watch, StatusChecks

_SHORTEST_CENSUS_PERIOD = 10.0
_CENSUS_PERIOD_PER_INSTANCE = 0.03  # which holds the census to a few percent of a core


class Ec2Provider:
    def __init__(self, settings: Ec2Settings) -> None:
        self.census_period = _SHORTEST_CENSUS_PERIOD  # grows with the cluster
        self._api = Ec2Api(settings)
        self._health = StatusChecks(self._api)
        self._prices = SpotPrices(self._api)
        self._launcher = Ec2Launcher(self._api)
        self._terminator = Ec2Terminator(self._api)
        self._watches: dict[str, Ec2Watch] = {}

    def offerings(self, options: Data) -> tuple[Offering, ...]:
        offerings = Ec2Options.model_validate(options).all_offerings
        self._prices.follow(offerings)
        return offerings

    def check(self, cluster: str, pool: str, options: Data) -> Iterable[LaunchProblem | MachineSize]:
        return check_pool(self._api, self._launcher, cluster, pool, options, self.offerings(options))

    def status(self, cluster: str, known: Collection[str]) -> Listing:
        return self._prices.listing(self._watch(cluster).status(known), complete=False)

    def census(self, cluster: str, known: Collection[str]) -> Listing:
        instances = self._watch(cluster).census(known)
        self.census_period = max(_SHORTEST_CENSUS_PERIOD, len(instances) * _CENSUS_PERIOD_PER_INSTANCE)
        self._prices.refresh(instances)
        return self._prices.listing(instances, complete=True)

    def launch(self, cluster: str, launch: Launch) -> Sequence[Instance]:
        instances = self._launcher.launch(cluster, launch)
        self._watch(cluster).expect(instances)
        return instances

    def terminate(self, cluster: str, ids: Sequence[str], *, fence: bool = False) -> Mapping[str, str]:
        return self._terminator.terminate(cluster, ids, fence=fence)

    def _watch(self, cluster: str) -> Ec2Watch:
        return self._watches.setdefault(cluster, Ec2Watch(self._api, self._health, cluster))
