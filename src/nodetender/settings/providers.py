"""[providers.NAME], and what each kind of provider accepts in [pools.NAME.launch]."""

import re
from typing import Annotated, ClassVar, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from nodetender.settings.values import Argv, Duration, Table


def _like(pattern: str, what: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"{text!r} is not {what}")
        return text

    return AfterValidator(check)


def _guards_the_token(url: str) -> str:
    parts = urlsplit(url)
    local = parts.scheme == "http" and parts.hostname in ("localhost", "127.0.0.1", "::1")
    if not parts.hostname or parts.username or not (parts.scheme == "https" or local):
        raise ValueError("must be an https:// address with no user name, since it is sent the access token")
    return url.rstrip("/")


Markets = Annotated[tuple[Literal["spot", "on-demand"], ...], Field(min_length=1)]
Region = Annotated[str, _like(r"[a-z]+(-[a-z]+)+-\d+", 'a region such as "us-east-1"')]
TemplateVersion = Annotated[str, _like(r"\d+|\$Latest|\$Default", 'a number, "$Latest" or "$Default"')]
InstanceType = Annotated[str, _like(r"[a-z0-9-]+\.[a-z0-9-]+", 'an instance type such as "c7i.4xlarge"')]
Subnet = Annotated[str, _like(r"subnet-[\w-]+", 'a subnet id such as "subnet-0a1b2c"')]
Project = Annotated[str, _like(r"[a-z0-9][a-z0-9.:-]*", "a project id")]
MachineType = Annotated[str, _like(r"[a-z0-9-]+", 'a machine type such as "c3-standard-8"')]
Zone = Annotated[str, _like(r"[a-z-]+\d+-[a-z0-9]+", 'a zone such as "us-central1-a"')]


class CommandSettings(Table):
    launch_options: ClassVar[type[Table] | None] = None  # the site's program decides what it accepts

    kind: Literal["command"]
    command: Argv
    timeout: Duration = Field(default=60, gt=0)


class Ec2Options(Table):
    template: str | None = Field(default=None, min_length=1)  # a name or an id; by default the pool's name
    template_version: TemplateVersion = "$Default"
    instance_types: tuple[InstanceType, ...] = ()
    subnets: tuple[Subnet, ...] = ()
    markets: Markets = ("on-demand",)


class Ec2Settings(Table):
    launch_options: ClassVar[type[Table] | None] = Ec2Options

    kind: Literal["ec2"]
    region: Region | None = None
    timeout: Duration = Field(default=60, gt=0)  # of one request


class GceOptions(Table):
    template: str | None = Field(default=None, min_length=1)  # a name or a path; by default the pool's name
    machine_types: tuple[MachineType, ...] = ()
    zones: tuple[Zone, ...] = Field(min_length=1)
    markets: Markets = ("on-demand",)


class GceSettings(Table):
    launch_options: ClassVar[type[Table] | None] = GceOptions

    kind: Literal["gce"]
    project: Project | None = None
    endpoint: Annotated[str, AfterValidator(_guards_the_token)] = "https://compute.googleapis.com"
    timeout: Duration = Field(default=60, gt=0)  # of one request


ProviderSettings = CommandSettings | Ec2Settings | GceSettings
KINDS: dict[str, type[ProviderSettings]] = {
    "command": CommandSettings,
    "ec2": Ec2Settings,
    "gce": GceSettings,
}
