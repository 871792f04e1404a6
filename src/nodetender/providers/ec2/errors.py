"""What EC2's errors mean for us, in words that carry no secret."""

from botocore import exceptions as boto

from nodetender.model.instances import Refusal
from nodetender.model.ports import ProviderError
from nodetender.text import printable

_THROTTLED = {"RequestLimitExceeded", "RequestResourceCountExceeded", "Throttling", "ThrottlingException"}
_QUOTA = {"VcpuLimitExceeded", "MaxSpotInstanceCountExceeded", "InstanceLimitExceeded"}
_CAPACITY = {
    "InsufficientCapacity",
    "InsufficientFreeAddressesInSubnet",
    "InsufficientHostCapacity",
    "InsufficientInstanceCapacity",
    "InsufficientReservedInstanceCapacity",
    "InsufficientVolumeCapacity",
    "ReservationCapacityExceeded",
    "SpotMaxPriceTooLow",
    "UnfulfillableCapacity",
    "Unsupported",  # that zone does not offer the type
}
# These mend themselves, or say that an earlier call with the token got through.
_UNDECIDED = ("RequestExpired", "ExpiredToken", "RequestTimeout", "Idempotent")
# Their messages can quote the signed request, with its session token.
_ABOUT_SIGNATURES = ("SignatureDoesNotMatch", "IncompleteSignature", "InvalidSignature")


class Ec2Error(ProviderError):
    """EC2 answered, with this code."""

    def __init__(self, error: boto.ClientError) -> None:
        details = error.response.get("Error", {})
        self.code = str(details.get("Code") or "an error")
        said = "" if self.code.startswith(_ABOUT_SIGNATURES) else str(details.get("Message") or "")
        said = said.partition("Encoded authorization failure message")[0].strip()
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500)
        message = f"{error.operation_name}: {self.code}" + (f": {said}" if said else "")
        super().__init__(printable(message, 400), _refusal(self.code, status))


def _refusal(code: str, status: int) -> Refusal | None:
    if code in _THROTTLED or status == 429:
        return Refusal.THROTTLED
    if code in _CAPACITY:  # whatever the status: most of these come as 500
        return Refusal.CAPACITY
    if code in _QUOTA:
        return Refusal.QUOTA
    from_a_proxy = code.isdigit()  # botocore's stand-in for a code when the reply is not EC2's
    if status >= 500 or from_a_proxy or code.startswith(_UNDECIDED):
        return None
    return Refusal.CONFIG


def explain(error: Exception) -> ProviderError:
    """Only text that is known to be harmless is passed on: a credential program's output is not."""
    match error:
        case boto.ClientError():
            return Ec2Error(error)
        case boto.NoCredentialsError():
            return ProviderError("no AWS credentials were found; give this host a role", Refusal.CONFIG)
        case boto.NoRegionError():
            return ProviderError("no AWS region is set; add `region` to the provider", Refusal.CONFIG)
        case boto.PartialCredentialsError() | boto.ProfileNotFound() | boto.ConfigParseError():
            return ProviderError(printable(str(error), 200), Refusal.CONFIG)
        case boto.CredentialRetrievalError():
            return ProviderError(f"could not get AWS credentials from {error.kwargs.get('provider')}")
        case boto.ReadTimeoutError() | boto.ConnectTimeoutError():
            return ProviderError("EC2 did not answer in time")
        case boto.ConnectionError() | boto.HTTPClientError():
            return ProviderError(f"the connection to EC2 failed ({type(error).__name__})")
    return ProviderError(f"EC2 gave no usable answer ({type(error).__name__})")
