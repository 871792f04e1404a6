"""[providers.NAME] with kind = "gce", and what its pools accept in [pools.NAME.launch]."""

from typing import Annotated, ClassVar, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from nodetender.model.instances import Offering
from nodetender.model.ports import Provider
from nodetender.providers.offerings import in_order
from nodetender.settings.providers import Market, Markets, ProviderSettings, like
from nodetender.settings.values import Duration, Table


def _guards_the_token(url: str) -> str:
    parts = urlsplit(url)
    local = parts.scheme == "http" and parts.hostname in ("localhost", "127.0.0.1", "::1")
    if not parts.hostname or parts.username or not (parts.scheme == "https" or local):
        raise ValueError("must be an https:// address with no user name, since it is sent the access token")
    return url.rstrip("/")


Project = Annotated[str, like(r"[a-z0-9][a-z0-9.:-]*", "a project id")]
MachineType = Annotated[str, like(r"[a-z0-9-]+", 'a machine type such as "c3-standard-8"')]
Zone = Annotated[str, like(r"[a-z-]+\d+-[a-z0-9]+", 'a zone such as "us-central1-a"')]


class GceOffering(Table):
    template: str = ""
    machine_type: MachineType = ""
    zone: Zone
    market: Market = "on-demand"


class GceOptions(Table):
    template: str | None = Field(default=None, min_length=1)  # a name or a path; by default the pool's name
    machine_types: tuple[MachineType, ...] = ()
    zones: tuple[Zone, ...] = ()
    markets: Markets = ("on-demand",)
    offerings: tuple[GceOffering, ...] = ()
    preemption_notice: Duration = 0

    @property
    def all_offerings(self) -> tuple[Offering, ...]:
        """Those that are spelled out come first."""
        own = [Offering(each.machine_type, each.zone, each.market, each.template) for each in self.offerings]
        rest = in_order(self.markets, self.machine_types, self.zones) if self.zones else ()
        return tuple(dict.fromkeys((*own, *rest)))

    @model_validator(mode="after")
    def _has_zones(self) -> Self:
        if not self.zones and (not self.offerings or self.model_fields_set & {"machine_types", "markets"}):
            raise ValueError('zones is required, as in zones = ["us-central1-a"]')
        return self


class GceSettings(ProviderSettings):
    launch_options: ClassVar[type[Table] | None] = GceOptions

    project: Project | None = None
    endpoint: Annotated[str, AfterValidator(_guards_the_token)] = "https://compute.googleapis.com"

    def make(self) -> Provider:
        from nodetender.providers.gce.provider import GceProvider  # loads the cloud's library

        return GceProvider(self)
