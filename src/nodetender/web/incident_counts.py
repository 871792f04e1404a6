"""The metrics' sums over incidents, which only grow while their rows are still being filled in."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable

from nodetender.ledger import incident_queries
from nodetender.ledger.store import Ledger
from nodetender.model.records import Incident, LostRun
from nodetender.views.report import RECOVERY_BOUNDS

_Sums = dict[tuple[str, str], float]  # by name and label


class IncidentCounts:
    """What an incident had come to when this began is left out: the controller before has counted it."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        ids, self._latest = incident_queries.unsettled(ledger)
        runs = incident_queries.runs_of(ledger, ids)
        unsettled = incident_queries.numbered(ledger, ids)
        self._counted = {id: _sums(each, runs.get(id, ())) for id, each in unsettled.items()}
        self.totals: _Sums = defaultdict(float)
        self.still_out: Counter[str] = Counter()

    def catch_up(self, pools: Collection[str]) -> None:
        self._latest = min(
            self._latest, incident_queries.unsettled(self._ledger)[1]
        )  # it may have been replaced
        changing = incident_queries.numbered(self._ledger, self._counted, after=self._latest)
        runs, earlier = incident_queries.runs_of(self._ledger, changing), self._counted
        self._counted, self._latest = {}, max((self._latest, *changing))
        self.still_out = Counter(each.cause for each in changing.values() if each.ending is None)
        for id, incident in changing.items():
            counted = earlier.get(id, {})
            for (name, label), value in _sums(incident, runs.get(id, ())).items():
                if (more := value - counted.get((name, label), 0)) > 0:
                    retired = label == incident.pool and label not in pools
                    self.totals[name, "" if retired else label] += more
                    counted[name, label] = value
            if incident.open:
                self._counted[id] = counted


def _sums(incident: Incident, runs: Iterable[LostRun]) -> _Sums:
    sums: _Sums = defaultdict(float)
    if incident.returned_at is not None:  # only then is its cause certain
        sums["incidents", incident.cause] = 1
        sums["out_of_service_seconds", incident.cause] = incident.seconds_out(0, incident.returned_at)
    for run in (each for each in runs if each.counted):
        sums["job_interruptions", incident.pool or ""] += 1
        sums["lost_node_seconds", incident.pool or ""] += run.node_seconds
        if (seconds := run.recovery_seconds) is not None:
            sums["recoveries", str(bisect_left(RECOVERY_BOUNDS, seconds))] += 1
            sums["recovery_seconds", ""] += seconds
    return sums
