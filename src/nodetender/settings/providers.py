"""What the settings of every kind of provider share. Each kind has its own, beside its adapter."""

import re
from abc import abstractmethod
from typing import Annotated, ClassVar, Literal

from pydantic import AfterValidator, Field

from nodetender.model.ports import Provider
from nodetender.settings.values import Duration, Table


def like(pattern: str, what: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"{text!r} is not {what}")
        return text

    return AfterValidator(check)


Market = Literal["spot", "on-demand"]
Markets = Annotated[tuple[Market, ...], Field(min_length=1)]


class ProviderSettings(Table):
    """[providers.NAME]"""

    launch_options: ClassVar[type[Table] | None] = None  # checks [pools.NAME.launch]; None accepts anything

    kind: str
    timeout: Duration = Field(default=60, gt=0)  # of one call

    @abstractmethod
    def make(self) -> Provider:
        """Makes no outside call."""
