"""[providers.NAME], and what each kind of provider accepts in [pools.NAME.launch]."""

from typing import ClassVar, Literal

from pydantic import Field

from nodetender.settings.values import Argv, Duration, Table


class CommandSettings(Table):
    launch_options: ClassVar[type[Table] | None] = None  # the site's program decides what it accepts

    kind: Literal["command"]
    command: Argv
    timeout: Duration = Field(default=60, gt=0)


ProviderSettings = CommandSettings
KINDS: dict[str, type[ProviderSettings]] = {"command": CommandSettings}
