"""Where machines come from. Each kind meets `model.ports.Provider`."""

from nodetender.model.ports import Provider
from nodetender.providers.command import CommandProvider
from nodetender.settings.providers import ProviderSettings


def make_provider(settings: ProviderSettings) -> Provider:
    return CommandProvider(settings)
