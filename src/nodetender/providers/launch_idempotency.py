"""Which launches may already have made instances that nobody has been told about."""

from collections.abc import Iterator
from contextlib import contextmanager

from nodetender.model.instances import Refusal
from nodetender.model.ports import ProviderError
from nodetender.model.records import Launch


class UnconfirmedLaunches:
    """A refusal tells the controller that a token made nothing, and it then launches elsewhere.

    A cloud that throttles or rejects a call speaks only for that call, so a provider has to know whether an
    earlier one with the same token could have got through.
    """

    def __init__(self) -> None:
        self._unanswered: set[str] = set()
        self._only_throttled: set[str] = set()

    @contextmanager
    def attempt(self, launch: Launch) -> Iterator[bool]:
        """Wraps one call, and gives whether an earlier one may have made instances."""
        token = launch.token
        sent_before = launch.sent_at > launch.created_at or launch.answered_at is not None
        in_doubt = token in self._unanswered or (sent_before and token not in self._only_throttled)
        self._only_throttled.discard(token)
        self._unanswered.add(token)
        try:
            yield in_doubt
        except ProviderError as error:
            if error.refusal:
                self._unanswered.discard(token)
            if error.refusal is Refusal.THROTTLED:
                self._only_throttled.add(token)
            raise
        self._unanswered.discard(token)


@contextmanager
def proving_nothing() -> Iterator[None]:
    """A refusal in here says nothing about what a launch made, and leaves its outcome unknown."""
    try:
        yield
    except ProviderError as error:
        raise ProviderError(str(error)) from None
