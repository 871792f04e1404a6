"""Prices and spending caps. Every amount is in the one currency that the site's prices are in."""

from nodetender.settings.values import Money, Share, Table


class TypePrices(Table):
    """An entry of [pools.NAME.prices]: an hour of one instance type, or of one offering's own template."""

    spot: Money | None = None
    on_demand: Money | None = None


class SpendSettings(Table):
    """[spend]: caps on all pools together."""

    max_per_day: Money | None = None
    max_per_month: Money | None = None
    warn_at: Share = 0.8  # of any cap, a pool's too
