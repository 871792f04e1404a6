"""[notify]: telling people."""

from nodetender.settings.values import Table


class NotifySettings(Table):
    pass
