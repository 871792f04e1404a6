"""The Compute Engine calls that nodetender makes, with their paging, time limits and errors.

A reply gives an error's `reason`, and an operation its `code`.
"""

import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import google.auth
import requests
from google.auth import exceptions as auth
from google.auth.transport.requests import AuthorizedSession

from nodetender import lease_check
from nodetender.model.instances import Refusal
from nodetender.model.ports import ProviderError
from nodetender.providers.gce.settings import GceSettings
from nodetender.text import printable, rfc3339

Record = Mapping[str, Any]

_SHORTFALL = "VM_MIN_COUNT_NOT_REACHED"  # comes with the real cause, if that is known
# By how a code begins, in order of precedence.
_MEANINGS = {
    Refusal.THROTTLED: ("rateLimitExceeded", "userRateLimitExceeded", "RESOURCE_OPERATION_RATE_EXCEEDED"),
    Refusal.QUOTA: ("quotaExceeded", "QUOTA_EXCEEDED"),
    Refusal.CAPACITY: (
        "ZONE_RESOURCE_POOL_EXHAUSTED",
        "RESOURCE_POOL_EXHAUSTED",
        "IP_SPACE_EXHAUSTED",
        "insufficientCapacity",
    ),
}
_PASSING = (_SHORTFALL, "INTERNAL_ERROR", "SERVICE_UNAVAILABLE", "RESOURCE_NOT_READY", "TIMEOUT")

# Only a person can mend these. Any other refusal may pass by itself.
_INVALID = (
    "invalid",
    "badRequest",
    "notFound",
    "forbidden",
    "required",
    "INVALID_",
    "RESOURCE_NOT_FOUND",
    "PERMISSIONS_ERROR",
)

_SCOPE = "https://www.googleapis.com/auth/compute"
# In this version a listing names the zones that it could not reach, where it used to fail as a whole.
_HEADERS = {"x-goog-api-version": "2026-11-01", "user-agent": "nodetender (gzip)"}
_CLOCKS_DIFFER = 300  # seconds, at most, between ours and Google's
_LONGEST_LISTING = 600
_OPERATION_FIELDS = (
    "name,status,operationType,operationGroupId,clientOperationId,targetId,targetLink,endTime,error"
)
_VM_FIELDS = (
    "id,name,zone,status,labels,machineType,scheduling/provisioningModel,creationTimestamp,lastStopTimestamp,networkInterfaces/networkIP,"
    "scheduling/onHostMaintenance,resourceStatus/upcomingMaintenance"
)


class GceError(ProviderError):
    """Compute Engine answered a request with this status."""

    def __init__(self, status: int, body: object) -> None:
        error = body.get("error") if isinstance(body, dict) else None
        details: Record = error if isinstance(error, dict) else {}
        reasons = [str(each.get("reason")) for each in details.get("errors", ())]
        said = str(details.get("message", ""))
        refusal = _meaning(reasons)
        if status == 429:
            refusal = refusal or Refusal.THROTTLED
        elif status == 400 and "Machine type" in said and "does not exist in zone" in said:
            refusal = Refusal.CAPACITY  # no zone offers every type
        elif details and status in (400, 403, 404, 412, 413):  # without details it is some proxy's answer
            refusal = refusal or _invalid_or_other(reasons)
        words = filter(None, (f"Compute Engine answered {status}", ", ".join(reasons), said))
        super().__init__(printable(": ".join(words), 400), refusal)
        self.status = status


def errors_of(operation: Record) -> Sequence[Record]:
    errors: Sequence[Record] = operation.get("error", {}).get("errors", ())
    return errors


def lacked_capacity(errors: Iterable[Record]) -> bool:
    return _meaning([str(each.get("code")) for each in errors]) is Refusal.CAPACITY


def failed_launch(errors: Sequence[Record]) -> ProviderError:
    """The refusal for an operation that is over and made nothing.

    Its request id would only bring back the same operation. So what might pass by itself counts as a lack of
    capacity, which is tried again with a new token.
    """
    codes = [str(each.get("code")) for each in errors]
    refusal = _meaning(codes)
    if refusal is Refusal.THROTTLED or all(code.startswith(_PASSING) for code in codes):
        refusal = Refusal.CAPACITY
    causes = [each for each in errors if each.get("code") != _SHORTFALL] or errors
    said = "; ".join(dict.fromkeys(f"{each.get('code')}: {each.get('message', '')}" for each in causes))
    return ProviderError(
        printable(said or "Compute Engine made no VM", 400), refusal or _invalid_or_other(codes)
    )


def _invalid_or_other(codes: Sequence[str]) -> Refusal:
    return Refusal.CONFIG if any(code.startswith(_INVALID) for code in codes) else Refusal.OTHER


def _meaning(codes: Sequence[str]) -> Refusal | None:
    found = (refusal for refusal, starts in _MEANINGS.items() if any(c.startswith(starts) for c in codes))
    return next(found, None)


# The Compute Engine calls that nodetender makes, with paging and time limits.


class GceApi:
    def __init__(self, settings: GceSettings) -> None:
        self._settings = settings
        self._connection: tuple[requests.Session, str] | None = None
        self._connecting = threading.Lock()

    def all_vms(self, label: str, value: str) -> tuple[list[Record], set[str]]:
        """Those with this label, and the zones that did not answer, with "" for any that went unnamed."""
        gaps = "unreachables,warning/code,items/*/warning/code"
        fields = f"kind,nextPageToken,{gaps},items/*/instances({_VM_FIELDS})"
        vms: list[Record] = []
        unreachable: list[str] = []
        for page in self._pages("aggregated/instances", f'labels.{label} = "{value}"', fields):
            zones = page.get("items", {})
            vms.extend(vm for zone in zones.values() for vm in zone.get("instances", ()))
            unreachable.extend(page.get("unreachables", ()))
            for scope, part in {"": page, **zones}.items():
                if part.get("warning", {}).get("code") in ("UNREACHABLE", "PARTIAL_SUCCESS"):
                    unreachable.append(scope)
        return vms, {scope.rpartition("/")[2] for scope in unreachable}

    def vms(self, zone: str, label: str, value: str) -> list[Record]:
        fields = f"kind,nextPageToken,items({_VM_FIELDS})"
        pages = self._pages(f"zones/{zone}/instances", f'labels.{label} = "{value}"', fields)
        return [vm for page in pages for vm in page.get("items", ())]

    def bulk_insert(self, zone: str, request_id: str, body: Record) -> Record:
        return self._call("POST", f"zones/{zone}/instances/bulkInsert", {"requestId": request_id}, body)

    def delete(self, zone: str, number: str) -> None:
        """By its number, since a name can pass to another VM."""
        self._call("DELETE", f"zones/{zone}/instances/{number}")

    def operation(self, zone: str, name: str) -> Record:
        return self._call("GET", f"zones/{zone}/operations/{name}")

    def operations(self, zone: str, since: float) -> list[Record]:
        """Those begun since then. Filters on other fields draw on a small quota of their own."""
        question = f'creationTimestamp > "{rfc3339(since - _CLOCKS_DIFFER)}"'
        pages = self._pages(
            f"zones/{zone}/operations", question, f"kind,nextPageToken,items({_OPERATION_FIELDS})"
        )
        return [operation for page in pages for operation in page.get("items", ())]

    def resource(self, path: str) -> Record:
        """By its URL, by a path that begins with its project, or by one within our own."""
        _, elsewhere, rest = path.partition("projects/")
        project, _, within = rest.partition("/")
        return self._call("GET", within, project=project) if elsewhere else self._call("GET", path)

    def _pages(self, path: str, question: str, fields: str | None = None) -> Iterator[Record]:
        query = {"filter": question, "maxResults": "500"} | ({"fields": fields} if fields else {})
        deadline = time.monotonic() + _LONGEST_LISTING
        while time.monotonic() < deadline:
            page = self._call("GET", path, query)
            yield page
            if not page.get("nextPageToken"):
                return
            query["pageToken"] = page["nextPageToken"]
        raise ProviderError("Compute Engine's listing did not come to an end")

    def _call(
        self,
        method: str,
        path: str,
        query: Mapping[str, str] | None = None,
        body: Record | None = None,
        project: str = "",
    ) -> Record:
        # Only an error's kind is passed on: its text can quote a key, a token or a proxy's password.
        try:
            session, ours = self._connect()
            lease_check.require()
            reply = session.request(
                method,
                f"{self._settings.endpoint}/compute/v1/projects/{project or ours}/{path}",
                params=query,
                json=body,
                headers=_HEADERS,
                timeout=self._settings.timeout,
                allow_redirects=False,
            )
        except auth.DefaultCredentialsError:
            problem = "no usable Google credentials were found; give this host a service account"
            raise ProviderError(problem, Refusal.CONFIG) from None
        except auth.GoogleAuthError as error:
            raise ProviderError(f"could not get a Google access token ({type(error).__name__})") from None
        except requests.Timeout:
            raise ProviderError("Compute Engine did not answer in time") from None
        except OSError as error:
            raise ProviderError(f"the connection to Compute Engine failed ({type(error).__name__})") from None
        return _answer(reply)

    def _connect(self) -> tuple[requests.Session, str]:
        """The session and the project. Made on first use: looking for credentials can be a network call."""
        with self._connecting:
            if self._connection is None:
                credentials, their_project = google.auth.default(scopes=[_SCOPE])
                if not (project := self._settings.project or their_project):
                    problem = "the Google credentials name no project; add `project` to the provider"
                    raise ProviderError(problem, Refusal.CONFIG)
                session = AuthorizedSession(credentials)  # type: ignore[no-untyped-call]
                self._connection = session, project
            return self._connection


def _answer(reply: requests.Response) -> Record:
    try:
        body: Any = reply.json()
    except ValueError:
        body = None
    if reply.status_code != 200:
        raise GceError(reply.status_code, body)
    # An empty list is left out of a reply, so only `kind` tells an empty listing from a proxy's "{}".
    if not isinstance(body, dict) or not str(body.get("kind")).startswith("compute#"):
        raise ProviderError("Compute Engine gave no usable answer")
    return body
