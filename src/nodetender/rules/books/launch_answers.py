"""What a provider's answer to a launch means."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from nodetender.hostlists import fold
from nodetender.model.decisions import Kind, Target
from nodetender.model.instances import SLOWEST_LISTING, Instance, Refusal
from nodetender.model.ports import ProviderError
from nodetender.model.records import Launch, Outcome, Write
from nodetender.model.snapshot import Snapshot
from nodetender.rules.books.sightings import launched
from nodetender.rules.pools import supply

_QUOTA_SECONDS = 600


def record_answer(
    snapshot: Snapshot, launch: Launch, answer: Sequence[Instance] | ProviderError
) -> list[Write]:
    if isinstance(answer, ProviderError):
        return list(_failure(snapshot, launch, answer))
    writes: list[Write] = [replace(launch, answered_at=snapshot.now, outcome=Outcome.DONE, open=False)]
    claimed: set[str] = set()
    for instance in answer:
        key = launch.provider, instance.id
        # A listing may have shown it first, and knows better.
        if key not in snapshot.ledger.instances and key not in snapshot.ledger.closed:
            writes.append(launched(snapshot, launch, instance, claimed))
        why = f"the scheduler wants it; it is {instance.id}" + (
            f" ({launch.offering})" if str(launch.offering) else ""
        )
        target = Target(Kind.NODE, instance.node or instance.id, instance.node, instance.id, launch.pool)
        writes.append(target.event(snapshot.now, "launch", why, Outcome.DONE))
    if unserved := set(launch.nodes) - {instance.node for instance in answer}:
        writes += supply.avoid(snapshot, launch.pool, [launch.offering], f"none left for {fold(unserved)}")
    return writes


def _failure(snapshot: Snapshot, launch: Launch, error: ProviderError) -> Iterator[Write]:
    if error.refusal and _is_in_doubt(snapshot, launch):
        yield replace(launch, answered_at=snapshot.now, outcome=Outcome.UNKNOWN, tries=1)
        return
    outcome = error.refusal or Outcome.UNKNOWN
    again = outcome == launch.outcome
    unresolved = error.refusal in (None, Refusal.THROTTLED)
    tries = launch.tries + 1 if again else 1
    yield replace(launch, answered_at=snapshot.now, outcome=outcome, tries=tries, open=unresolved)
    if not again:
        why = f"the scheduler wants {fold(launch.nodes)}"
        result = Outcome.FAILED if error.refusal else Outcome.UNKNOWN
        detail = f"{error.refusal}: {error}" if error.refusal else str(error)
        yield Target.of_pool(launch.pool).event(snapshot.now, "launch", why, result, detail)
    match error.refusal:
        case Refusal.CAPACITY:
            yield from supply.avoid(snapshot, launch.pool, [launch.offering], str(error))
        case Refusal.QUOTA:
            yield from _over_quota(snapshot, launch, error)
        case Refusal.CONFIG:
            yield supply.stop(
                snapshot, launch.pool, f"the provider refuses its settings (config error): {error}"
            )


def _is_in_doubt(snapshot: Snapshot, launch: Launch) -> bool:
    """True if an earlier call with this token got no answer. A refusal of this one says nothing about it."""
    unanswered = launch.sent_at > launch.created_at and launch.outcome != Refusal.THROTTLED
    return unanswered and snapshot.now - launch.created_at < SLOWEST_LISTING


def _over_quota(snapshot: Snapshot, launch: Launch, error: ProviderError) -> Iterator[Write]:
    """Quotas go by market, so another market may still serve."""
    offerings = snapshot.offerings.get(launch.pool, ())
    same = [offering for offering in offerings if offering.market == launch.offering.market]
    if any(o not in same and not supply.is_over_quota(snapshot, launch.pool, o) for o in offerings):
        yield from supply.avoid(snapshot, launch.pool, same, f"over quota: {error}", _QUOTA_SECONDS)
    else:
        yield supply.stop(snapshot, launch.pool, f"the provider's quota is used up: {error}")
