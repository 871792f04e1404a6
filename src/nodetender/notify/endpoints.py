"""Where messages go, through Apprise. Any part of a URL may be a secret, so no part is ever shown."""

import hashlib
import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

from pydantic import SecretStr

from nodetender.errors import NodetenderError, UsageError, to_install
from nodetender.notify.outbox import Message, tamed
from nodetender.settings.tables import NotifySettings

if TYPE_CHECKING:
    from apprise import Apprise

_USER = "{user}"


class Undelivered(NodetenderError):
    pass


@dataclass(frozen=True, slots=True)
class Endpoint:
    url: str = field(repr=False)
    place: str  # where the URL is written, which is how people are told of it

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(self.url.encode()).hexdigest()[:12]

    def send(self, sender: str, message: Message) -> None:
        """Waits for the endpoint, as long as its socket's time limits allow."""
        complaints: list[str] = []
        delivered = self.connect(message.user).notify(
            title=tamed(f"{sender}: {message.title}"),
            body="\n".join(map(tamed, message.lines)),
            body_format="text",
            notify_type="warning" if message.urgent else "info",
            log_callback=lambda entry, _: complaints.append(entry.message),
            log_level=logging.WARNING,
        )
        if not delivered:
            reason = self._without_url(complaints[0]) if complaints else "it did not take the message"
            raise Undelivered(f"cannot notify {self.place}: {reason}")

    def connect(self, user: str = "nobody") -> "Apprise":
        """Only reads the URL; nothing goes over the network yet."""
        try:
            import apprise
        except ImportError:
            raise UsageError(f"[notify] needs Apprise; {to_install('notify')}") from None
        logging.getLogger("apprise").propagate = False  # it quotes URLs
        # With a time limit of its own, Apprise sends from threads that keep the process from ending.
        client = apprise.Apprise(
            asset=apprise.AppriseAsset(
                app_id="nodetender", async_mode=False, service_timeout=0, image_url_mask="", image_url_logo=""
            )
        )
        if not client.add([self.url.replace(_USER, user)]):
            example = "mailto://example.org?smtp=localhost&to=admin@example.org"
            raise UsageError(f"{self.place} is not a URL that Apprise can use, such as {example}")
        return client

    def _without_url(self, complaint: str) -> str:
        parts = re.findall(r"[^:/?&=@,#]{3,}", self.url.partition("://")[2])
        for part in sorted({*parts, *map(unquote, parts)}, key=len, reverse=True):
            complaint = complaint.replace(part, "***")
        return tamed(" ".join(complaint.split()))


def admin_endpoints(settings: NotifySettings) -> list[Endpoint]:
    """Raises UsageError for one that is of no use."""
    found = (
        endpoint
        for number, entry in enumerate(settings.urls, 1)
        for endpoint in _endpoints(entry, f"entry {number} of [notify] urls")
    )
    return list({endpoint.url: endpoint for endpoint in found}.values())


def owner_endpoint(settings: NotifySettings) -> Endpoint | None:
    if settings.owner_url is None:
        return None
    endpoint, *others = _endpoints(settings.owner_url, "[notify] owner_url")
    if others or _USER not in endpoint.url:
        raise UsageError(f"[notify] owner_url must be one URL, with {_USER} for the owner's login name")
    return endpoint


def _endpoints(entry: SecretStr, place: str) -> Iterator[Endpoint]:
    text = entry.get_secret_value().strip()
    for endpoint in _listed(Path(text), place) if text.startswith("/") else [Endpoint(text, place)]:
        endpoint.connect()
        yield endpoint


def _listed(path: Path, place: str) -> list[Endpoint]:
    try:
        lines = [line.strip() for line in path.read_text("utf-8-sig", errors="replace").splitlines()]
    except OSError as error:
        raise UsageError(f"cannot read {path}, which {place} names: {error.strerror}") from None
    found = [Endpoint(url, f"{path}:{n}") for n, url in enumerate(lines, 1) if url and url[0] != "#"]
    if not found:
        raise UsageError(f"{path}, which {place} names, holds no URL")
    return found
