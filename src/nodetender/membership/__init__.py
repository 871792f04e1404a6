"""The head node's hosts block and NFS exports, which follow the live instances."""

from nodetender.membership.publisher import Publisher
from nodetender.model.ports import Membership
from nodetender.settings.tables import Settings


def make_membership(settings: Settings) -> Membership | None:
    """None when the settings have neither [hosts] nor [exports]. Touches no file."""
    return Publisher(settings) if settings.hosts or settings.exports else None
