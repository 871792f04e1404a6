"""[web]: the dashboard, metrics and health check."""

from nodetender.settings.values import Table


class WebSettings(Table):
    pass
