"""[agent]: the node agent."""

from nodetender.settings.values import Table


class AgentSettings(Table):
    pass
