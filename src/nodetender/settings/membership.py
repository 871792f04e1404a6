"""[hosts] and [exports]"""

from nodetender.settings.values import Table


class HostsSettings(Table):
    pass


class ExportsSettings(Table):
    pass
