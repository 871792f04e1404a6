"""[notify]: telling people."""

from typing import Self

from pydantic import Field, SecretStr, model_validator

from nodetender.settings.values import Duration, Table


class NotifySettings(Table):
    # Each is an Apprise URL, or the absolute path of a file of them: everybody may read the settings.
    urls: tuple[SecretStr, ...] = ()
    owner_url: SecretStr | None = None  # {user} stands for the login name of a job's owner
    group_for: Duration = 30
    repeat_after: Duration = 3600
    digest_every: Duration | None = Field(default=None, gt=0)

    @model_validator(mode="after")
    def _digest_has_readers(self) -> Self:
        if self.digest_every and not self.urls:
            raise ValueError("digest_every is set, but there are no urls to send it to")
        return self
