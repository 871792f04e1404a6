"""Which of a pool's offerings to launch first: their record of reclaims, and the order that follows."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from math import inf

from nodetender.model.costs import HOUR
from nodetender.model.decisions import Note, Target, note
from nodetender.model.evacuations import Occasion
from nodetender.model.instances import Offering
from nodetender.model.records import InstanceRecord, Memo, Write
from nodetender.model.snapshot import Snapshot
from nodetender.model.state import OfferingRecord, Topic
from nodetender.rules.spending import price_of, untallied_ends
from nodetender.rules.supply import subject_of
from nodetender.settings.tables import Settings
from nodetender.text import DAY, duration

_HALF_LIFE = 2 * DAY  # of the record
_FORGOTTEN_AFTER = 14 * DAY
_PASSED_OVER_SECONDS = 1800  # for each reclaim in its record
_LONGEST_PASSED_OVER = 12 * HOUR
_TRUSTED_HOURS = 10  # every record begins with so many without a loss, so that one reclaim decides little


def keep_records(snapshot: Snapshot, settings: Settings) -> Iterator[Note]:
    """A reclaim counts from its notice, since the replacement is launched while the instance still runs."""
    now, writes = snapshot.now, list[Write]()
    records: dict[tuple[str, Offering], OfferingRecord] = {}

    def record_of(pool: str, offering: Offering) -> OfferingRecord:
        return records.get((pool, offering)) or _recalled(snapshot, pool, offering)

    ended = untallied_ends(snapshot)
    for row in ended:
        if row.pool and row.offering.market:
            known = record_of(row.pool, row.offering)
            records[row.pool, row.offering] = replace(
                known, hours=known.hours + _hours(row, row.ended_at or now)
            )
    # The provider says "preempted"; an instance that we ended on its notice has "preemption" in our words.
    reclaimed = [row for row in ended if "preempt" in (row.end_reason or "")]
    reclaimed += (row for row in snapshot.ledger.backing.values() if row.alive and _has_notice(snapshot, row))
    for row in reclaimed:
        if not (row.pool and row.offering.market) or snapshot.memo(Topic.RECLAIM_COUNTED, row.id):
            continue
        known = record_of(row.pool, row.offering)
        seconds = min((known.reclaims + 1) * _PASSED_OVER_SECONDS, _LONGEST_PASSED_OVER)
        lost = known.lost_hours + _lost_hours(snapshot, row)
        records[row.pool, row.offering] = OfferingRecord(known.hours, lost, known.reclaims + 1, now + seconds)
        if row.alive:
            writes.append(Memo(Topic.RECLAIM_COUNTED, row.id, now, now + HOUR))
        rivals = [each for each in snapshot.offerings.get(row.pool, ()) if each.market == row.offering.market]
        if known.passed_over_until <= now and rivals[1:]:
            why = f"{row.offering} was reclaimed, so any that last longer come first for {duration(seconds)}"
            writes.append(Target.of_pool(row.pool).event(now, "passed-over", why))
    for (pool, offering), record in records.items():
        subject = subject_of(pool, offering)
        writes.append(Topic.OFFERING_RECORD.memo(subject, now, record, until=now + _FORGOTTEN_AFTER))
    if writes:
        yield note(*writes)


def _has_notice(snapshot: Snapshot, row: InstanceRecord) -> bool:
    node = snapshot.node(row.node)
    report = node.current_report if node and node.drain and row.up_at is not None else None
    return bool(report and report.notice and report.notice.kind in (Occasion.PREEMPTION, Occasion.REBALANCE))


def _hours(row: InstanceRecord, until: float) -> float:
    return max(min(until - max(row.launched_at, row.tallied_until or 0), _HALF_LIFE), 0) / HOUR


def _lost_hours(snapshot: Snapshot, row: InstanceRecord) -> float:
    """Its boot, and the time since its oldest job began. Nothing tells what a checkpoint has saved."""
    end = row.ended_at or snapshot.now
    up_at = min(row.up_at or end, end)
    runs = snapshot.ledger.runs.get(row.key, ())
    began = min((run.started_at for run in runs if run.ended_at is None), default=end)
    return max(min(up_at - row.launched_at + max(end - max(began, up_at), 0), _HALF_LIFE), 0) / HOUR


def _recalled(snapshot: Snapshot, pool: str, offering: Offering) -> OfferingRecord:
    memo = snapshot.memo(Topic.OFFERING_RECORD, subject_of(pool, offering))
    record = Topic.OFFERING_RECORD.read_if_whole(memo)
    if memo is None or record is None:
        return OfferingRecord()
    left = 0.5 ** (max(snapshot.now - memo.at, 0) / _HALF_LIFE)
    until = min(record.passed_over_until, memo.at + _LONGEST_PASSED_OVER)  # the clock may have been set back
    return OfferingRecord(record.hours * left, record.lost_hours * left, record.reclaims * left, until)


def best_first(snapshot: Snapshot, settings: Settings, pool: str) -> list[Offering]:
    """One that is passed over gives its place only to those of its market that have lasted longer."""
    listed = list(snapshot.offerings[pool])
    if len(listed) < 2:
        return listed
    records = _with_running(snapshot, pool, listed)

    def useful_hour(offering: Offering) -> float:
        price, record = price_of(snapshot, settings, pool, offering), records[offering]
        return inf if price is None else price * record.hours / max(record.hours - record.lost_hours, 1)

    rates = {offering: record.reclaims / record.hours for offering, record in records.items()}
    passed_over = (each for each in listed if snapshot.now < records[each].passed_over_until)
    to_beat = min((rates[each] for each in passed_over), default=inf)

    if settings.pools[pool].order == "price":
        listed.sort(key=useful_hour)
    by_market = defaultdict(list)
    for offering in sorted(listed, key=lambda each: 0 if rates[each] < to_beat else rates[each]):
        by_market[offering.market].append(offering)
    return [by_market[place.market].pop(0) for place in listed]


def _with_running(
    snapshot: Snapshot, pool: str, offerings: Sequence[Offering]
) -> Mapping[Offering, OfferingRecord]:
    hours = dict.fromkeys(offerings, float(_TRUSTED_HOURS))
    for row in snapshot.ledger.instances.values():
        if row.pool == pool and row.alive and row.offering in hours:
            hours[row.offering] += _hours(row, snapshot.now)
    records = {offering: _recalled(snapshot, pool, offering) for offering in offerings}
    return {
        offering: replace(known, hours=known.hours + hours[offering]) for offering, known in records.items()
    }
