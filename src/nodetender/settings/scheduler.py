"""[scheduler]"""

from typing import Literal

from pydantic import Field

from nodetender.settings.values import AbsolutePath, Duration, Table


class SchedulerSettings(Table):
    kind: Literal["slurm"] = "slurm"
    conf: AbsolutePath | None = None
    bin_dir: AbsolutePath | None = None
    timeout: Duration = Field(default=30, gt=0)
