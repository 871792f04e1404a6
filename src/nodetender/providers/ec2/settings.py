"""[providers.NAME] with kind = "ec2", and what its pools accept in [pools.NAME.launch]."""

from typing import Annotated, ClassVar

from pydantic import Field

from nodetender.model.instances import Offering
from nodetender.model.ports import Provider
from nodetender.providers.offerings import in_order
from nodetender.settings.providers import Market, Markets, ProviderSettings, like
from nodetender.settings.values import Table

Region = Annotated[str, like(r"[a-z]+(-[a-z]+)+-\d+", 'a region such as "us-east-1"')]
TemplateVersion = Annotated[str, like(r"\d+|\$Latest|\$Default", 'a number, "$Latest" or "$Default"')]
InstanceType = Annotated[str, like(r"[a-z0-9-]+\.[a-z0-9-]+", 'an instance type such as "c7i.4xlarge"')]
Subnet = Annotated[str, like(r"subnet-[\w-]+", 'a subnet id such as "subnet-0a1b2c"')]


class Ec2Offering(Table):
    template: str = ""
    instance_type: InstanceType = ""
    subnet: Subnet = ""
    market: Market = "on-demand"


class Ec2Options(Table):
    template: str | None = Field(default=None, min_length=1)  # a name or an id; by default the pool's name
    template_version: TemplateVersion = "$Default"
    instance_types: tuple[InstanceType, ...] = ()
    subnets: tuple[Subnet, ...] = ()
    markets: Markets = ("on-demand",)
    offerings: tuple[Ec2Offering, ...] = ()

    @property
    def all_offerings(self) -> tuple[Offering, ...]:
        """Those that are spelled out come first. If no list is set beside them, there are no others."""
        own = [
            Offering(each.instance_type, each.subnet, each.market, each.template) for each in self.offerings
        ]
        listed = not own or self.model_fields_set & {"instance_types", "subnets", "markets"}
        rest = in_order(self.markets, self.instance_types, self.subnets) if listed else ()
        return tuple(dict.fromkeys((*own, *rest)))


class Ec2Settings(ProviderSettings):
    launch_options: ClassVar[type[Table] | None] = Ec2Options

    region: Region | None = None

    def make(self) -> Provider:
        from nodetender.providers.ec2.provider import Ec2Provider  # loads the cloud's library

        return Ec2Provider(self)
