"""Where machines come from. A new kind is a folder and a line in KINDS.

The folder holds its settings, a `model.ports.Provider`, and the `boot.sh` that `boot-script` prints.
"""

from collections.abc import Mapping

from nodetender.errors import UsageError, to_install
from nodetender.model.ports import Provider
from nodetender.providers.command import CommandSettings
from nodetender.providers.ec2.settings import Ec2Settings
from nodetender.providers.gce.settings import GceSettings
from nodetender.settings.providers import ProviderSettings

KINDS: Mapping[str, type[ProviderSettings]] = {
    "command": CommandSettings,
    "ec2": Ec2Settings,
    "gce": GceSettings,
}


def make_provider(settings: ProviderSettings) -> Provider:
    try:
        return settings.make()
    except ImportError as error:
        raise UsageError(
            f'a provider of kind "{settings.kind}" needs a library that is not installed '
            f"({error.name or error}); {to_install(settings.kind)}"
        ) from None
