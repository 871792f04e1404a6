"""[jobs]: repairing jobs, and moving them between partitions."""

from nodetender.settings.values import Table


class JobSettings(Table):
    pass
