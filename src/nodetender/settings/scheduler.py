"""[scheduler]"""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from nodetender.settings.values import AbsolutePath, Duration, Table

_ONLY_FOR = {"slurm": {"conf"}, "gridengine": {"root", "cell", "host_groups", "boot_timeout"}}


class SchedulerSettings(Table):
    kind: Literal["slurm", "gridengine"] = "slurm"
    conf: AbsolutePath | None = None
    bin_dir: AbsolutePath | None = None
    timeout: Duration = Field(default=30, gt=0)
    root: AbsolutePath | None = None
    cell: str | None = Field(default=None, pattern=r"^[\w.-]+$")
    host_groups: dict[str, Annotated[str, Field(pattern=r"^@[\w.-]+$")]] = Field(default_factory=dict)
    boot_timeout: Duration = Field(default=600, ge=1)

    @model_validator(mode="after")
    def _keys_fit_the_kind(self) -> Self:
        for kind, keys in _ONLY_FOR.items():
            if kind != self.kind and (given := keys & self.model_fields_set):
                raise ValueError(f'{min(given)} is only for kind = "{kind}"')
        return self
