"""Incidents and the runs that they cut short, for whatever tells of them or adds them up."""

from collections import defaultdict
from collections.abc import Collection, Iterator

import sqlalchemy as sa

from nodetender.ledger import tables
from nodetender.ledger.queries import EVERYTHING, Selection, among
from nodetender.ledger.store import Ledger
from nodetender.model.records import FleetSize, Incident, LostRun

_Condition = sa.ColumnElement[bool]
_INCIDENTS, _RUNS = tables.incidents.c, tables.lost_runs.c


def incidents(
    ledger: Ledger, which: Selection = EVERYTHING, *, most: int | None = None, skip: int = 0
) -> list[Incident]:
    """Those under way first, so that no limit hides one behind the past, and then the latest."""
    order = _INCIDENTS.returned_at.is_not(None), _INCIDENTS.failed_at.desc(), _INCIDENTS.id.desc()
    query = tables.incidents.select().where(*_conditions(which)).order_by(*order).limit(most).offset(skip)
    with ledger.transaction() as connection:
        return [Incident(*row) for row in connection.execute(query)]


def count_by_cause(ledger: Ledger, which: Selection) -> dict[str, int]:
    query = sa.select(_INCIDENTS.cause, sa.func.count()).where(*_conditions(which)).group_by(_INCIDENTS.cause)
    with ledger.transaction() as connection:
        return {row[0]: row[1] for row in connection.execute(query)}


def numbered(ledger: Ledger, ids: Collection[int], *, after: int | None = None) -> dict[int, Incident]:
    """Those with these ids, and any with an id above `after`."""
    wanted = sa.or_(
        sa.false(), *among(_INCIDENTS.id, ids), *([] if after is None else [_INCIDENTS.id > after])
    )
    with ledger.transaction() as connection:
        return {row.id: Incident(*row) for row in connection.execute(tables.incidents.select().where(wanted))}


def unsettled(ledger: Ledger) -> tuple[list[int], int]:
    """The ids of those that may yet change, and the highest id of all."""
    with ledger.transaction() as connection:
        ids = list(connection.scalars(sa.select(_INCIDENTS.id).where(_INCIDENTS.open == sa.true())))
        return ids, connection.scalar(sa.select(sa.func.max(_INCIDENTS.id))) or 0


def _conditions(which: Selection) -> Iterator[_Condition]:
    if which.since is not None:
        yield _INCIDENTS.returned_at.is_(None) | (_INCIDENTS.returned_at >= which.since)
    if which.until is not None:
        yield _INCIDENTS.failed_at <= which.until
    if which.under_way:
        yield _INCIDENTS.returned_at.is_(None)
    yield from among(_INCIDENTS.node, which.nodes)
    yield from among(_INCIDENTS.cause, which.causes)
    if which.jobs:
        yield _INCIDENTS.id.in_(sa.select(_RUNS.incident).where(*among(_RUNS.job, which.jobs)))
    if which.instance:
        yield _INCIDENTS.instance == which.instance
    if which.pool:
        yield _INCIDENTS.pool == which.pool


def runs_of(ledger: Ledger, ids: Collection[int], jobs: Collection[str] = ()) -> dict[int, list[LostRun]]:
    """By incident. If `jobs` are given, only theirs."""
    found = defaultdict(list)
    for run in _lost_runs(ledger, *among(_RUNS.incident, ids), *among(_RUNS.job, jobs)) if ids else ():
        found[run.incident].append(run)
    return found


def runs_lost_between(ledger: Ledger, since: float, until: float | None = None) -> list[LostRun]:
    """Each once, however many nodes it lost."""
    period = [_RUNS.ended_at >= since, *([] if until is None else [_RUNS.ended_at < until])]
    return _lost_runs(ledger, _RUNS.counted == sa.true(), *period)


def runs_of_user(ledger: Ledger, user: str, most: int) -> list[LostRun]:
    """The latest."""
    query = tables.lost_runs.select().where(_RUNS.user == user).order_by(_RUNS.ended_at.desc()).limit(most)
    with ledger.transaction() as connection:
        return [LostRun(*row) for row in connection.execute(query)]


def _lost_runs(ledger: Ledger, *conditions: _Condition) -> list[LostRun]:
    query = tables.lost_runs.select().where(*conditions).order_by(_RUNS.ended_at, _RUNS.job)
    with ledger.transaction() as connection:
        return [LostRun(*row) for row in connection.execute(query)]


def instance_ends(ledger: Ledger, which: Selection) -> dict[str, float]:
    """Of the instances of those incidents, as far as they have ended."""
    instances = tables.instances.c
    theirs = instances.id.in_(sa.select(_INCIDENTS.instance).where(*_conditions(which)))
    query = sa.select(instances.id, instances.ended_at).where(theirs, instances.ended_at.is_not(None))
    with ledger.transaction() as connection:
        return {row[0]: row[1] for row in connection.execute(query)}


def fleet_sizes(ledger: Ledger) -> list[FleetSize]:
    """Oldest first. Incidents are complete from the first of these on."""
    query = tables.fleet_sizes.select().order_by(tables.fleet_sizes.c.since)
    with ledger.transaction() as connection:
        return [FleetSize(*row) for row in connection.execute(query)]
