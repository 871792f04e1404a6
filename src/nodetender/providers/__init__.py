"""Where machines come from. Each kind meets `model.ports.Provider`."""

from nodetender.errors import UsageError, to_install
from nodetender.model.ports import Provider
from nodetender.providers.command import CommandProvider
from nodetender.settings.providers import ProviderSettings


def make_provider(settings: ProviderSettings) -> Provider:
    """Makes no outside call, and loads a cloud's library only if it is used."""
    try:
        match settings.kind:
            case "command":
                return CommandProvider(settings)
            case "ec2":
                from nodetender.providers.ec2.provider import Ec2Provider

                return Ec2Provider(settings)
            case "gce":
                from nodetender.providers.gce.provider import GceProvider

                return GceProvider(settings)
    except ImportError as error:
        raise UsageError(
            f'a provider of kind "{settings.kind}" needs a library that is not installed '
            f"({error.name or error}); {to_install(settings.kind)}"
        ) from None
