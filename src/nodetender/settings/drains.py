"""[drains]: when a drained node may return."""

from nodetender.settings.values import Table


class DrainSettings(Table):
    pass
