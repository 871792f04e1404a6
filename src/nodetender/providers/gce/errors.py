"""What Compute Engine's errors mean for us. A reply gives a `reason`, and an operation a `code`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from nodetender.model.instances import Refusal
from nodetender.model.ports import ProviderError
from nodetender.text import printable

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
            refusal = refusal or Refusal.CONFIG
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
    return ProviderError(printable(said or "Compute Engine made no VM", 400), refusal or Refusal.CONFIG)


def _meaning(codes: Sequence[str]) -> Refusal | None:
    found = (refusal for refusal, starts in _MEANINGS.items() if any(c.startswith(starts) for c in codes))
    return next(found, None)
