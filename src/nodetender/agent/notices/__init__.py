"""A cloud's warnings that this instance is about to end or restart, read from its metadata service."""

from nodetender.agent.notices.azure import AzureSource
from nodetender.agent.notices.ec2 import Ec2Source
from nodetender.agent.notices.gce import GceSource
from nodetender.agent.notices.watcher import Notice, NoticeKind, NoticeReading, NoticeSource, Watcher
from nodetender.errors import UsageError

__all__ = ["Notice", "NoticeKind", "NoticeReading", "NoticeSource", "Watcher", "source_for"]


def source_for(
    cloud: str, url: str | None, *, rebalance: bool = False, preemption_notice: float = 0
) -> NoticeSource:
    """The source for a cloud, at `url`, or at the cloud's own address for None. Nothing is contacted yet."""
    if cloud == "ec2":
        return Ec2Source(Ec2Source.DEFAULT_URL if url is None else url, rebalance=rebalance)
    if cloud == "gce":
        return GceSource(GceSource.DEFAULT_URL if url is None else url, preemption_notice)
    if cloud == "azure":
        return AzureSource(AzureSource.DEFAULT_URL if url is None else url)
    raise UsageError(f"there are no notices for the cloud {cloud!r}; choose ec2, gce or azure")
