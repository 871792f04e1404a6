"""Replay a trace of server faults on the simulation, and see how well lemons are found. Needs no root.

The trace is in InfiniteHBD-Trace's format: a JSON list of events, each with node_id, event_time in days,
event_type (fault_start or fault_end) and fault_type (Level, Class, Desc). The thresholds are chosen on its
first half. The second half is then replayed from an empty ledger. Lemons are only reported, since the
trace's servers went on serving.
"""

import argparse
import itertools
import json
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

from nodetender.model.findings import SITE_CHECK, Advice, Finding, Severity
from nodetender.model.state import Topic
from nodetender.rules.lemons import LEMON, FaultTally
from nodetender.settings.health import LemonSettings
from nodetender.text import DAY
from nodetender_lab.simulation.cluster import SimulatedCluster
from nodetender_lab.simulation.service import silenced
from nodetender_lab.simulation.timeline import EPOCH
from nodetender_lab.spec import Spec

RESET, PERSON = "an unasked reset", "a person's drain"

# Model-labelled, from the names alone: how each kind of fault would show. The first match counts.
SIGNS = {
    "Double Bit ECC": "gpu-ecc",
    "GPU xid Error": "xid-119",
    "GPU Lost": "gpu-lost",
    "GPU device": "gpu-lost",
    "nvidia-smi Timeout": "gpu-hung",
    "Link Down": "link-down",
    "NIC Lost": "link-down",
    "File System": "read-only-fs",
    "Machine Check": "machine-check",
    "Kernel Panic": RESET,
    "System Crash": RESET,
    "Motherboard Failed": RESET,
    "Unknown Error / Unknown Error": PERSON,
    "Change": PERSON,
    "Troubleshooting": PERSON,
    "Temporarily Offline": PERSON,
    "": SITE_CHECK,  # fans, power supplies, link widths, stress tests and the rest
}
WINDOWS, COUNTS = (7, 14, 28, 56, 91), range(2, 8)  # days, and faults
SECONDS_TO_NOTICE = 25


@dataclass(frozen=True)
class Fault:
    node: str
    sign: str
    start: float  # seconds
    end: float


def read_trace(path):
    events = sorted(
        json.loads(path.read_bytes()), key=lambda e: (e["event_time"], e["event_type"] != "fault_start")
    )
    names, begun, faults = {}, defaultdict(list), []
    for event in events:
        node = names.setdefault(event["node_id"], f"n{len(names) + 1}")
        kind = " / ".join(event["fault_type"][part] for part in ("Level", "Class", "Desc"))
        if event["event_type"] == "fault_start":
            begun[node, kind].append(event["event_time"] * DAY)
        else:
            faults.append((node, kind, begun[node, kind].pop(0), event["event_time"] * DAY))
    last = events[-1]["event_time"] * DAY
    faults += [(node, kind, start, last) for (node, kind), starts in begun.items() for start in starts]
    return [
        Fault(node, next(s for words, s in SIGNS.items() if words in kind), *span)
        for node, kind, *span in faults
    ]


class Replay:
    """A fault lasts as long as in the trace, whatever is tried. Then a person resumes its server."""

    def __init__(self, faults, servers, limits):
        settings = {
            "interval": "10s",
            "repairs": {"health": "act", "lemons": "report"},
            "drains": {"check": ["check"]},
            "lemons": {"window": f"{limits.window:.0f}s", "faults": limits.faults},
        }
        self._cluster = SimulatedCluster(Spec(static_nodes=f"n[1-{servers}]", agents=True, settings=settings))
        self.records = defaultdict(set)  # the faults that the controller has counted
        self.flagged_at = {}  # in the trace's time
        self._standing = Counter()
        moments = defaultdict(list)
        for fault in faults:
            moments[fault.start].append((self._begin, fault))
            moments[max(fault.end, fault.start + SECONDS_TO_NOTICE)].append((self._end, fault))
        for at in sorted(moments):
            self._play(at, moments[at])

    def _play(self, at, changes):
        cluster = self._cluster
        cluster.timeline.skew += max(EPOCH + at - cluster.timeline.head_clock(), 0)
        cluster.controller.reload()  # as it does when its clock jumps
        for change, fault in changes:
            change(fault)
        cluster.sleep(SECONDS_TO_NOTICE)
        ledger = cluster.books.view()
        for name, memo in ledger.memos.get(Topic.NODE_RECORD, {}).items():
            self.records[name].update(Topic.NODE_RECORD.read(memo).faults)
        for alert in ledger.alerts.values():
            if alert.name == LEMON:
                self.flagged_at.setdefault(alert.target, at)

    def _begin(self, fault):
        self._standing[fault.node] += 1
        if fault.sign == RESET:
            self._cluster.inject("reboot", fault.node)
        elif fault.sign == PERSON:
            self._update(fault.node, "state=drain", "reason=under investigation")
        else:
            advice = Advice.WAIT if fault.sign in (SITE_CHECK, "link-down") else Advice.PERSON
            finding = Finding(fault.sign, Severity.DEGRADED, "as the trace has it", advice, fault.sign)
            self._cluster.host(fault.node).faults[finding] = Advice.PERSON

    def _end(self, fault):
        self._standing[fault.node] -= 1
        if not self._standing[fault.node]:
            self._cluster.host(fault.node).faults.clear()
            if self._cluster.node(fault.node).flags & {"DRAIN", "DOWN"}:
                self._update(fault.node, "state=resume")

    def _update(self, node, *settings):
        self._cluster.run("scontrol", "update", f"nodename={node}", *settings)


def flagged_by(limits, records):
    """When other thresholds would have flagged each server, by the controller's own rule and records."""
    flagged_at = {}
    for name, record in records.items():
        faults = sorted(record, key=lambda each: each.at)
        for count, last in enumerate(faults, 1):
            recent = [each for each in faults[:count] if each.at > last.at - limits.window]
            if FaultTally(recent, limits.window).makes_a_lemon(limits):
                flagged_at.setdefault(name, last.at - EPOCH)
    return flagged_at


def foreseen(faults, flagged_at):
    return sum(fault.start > flagged_at.get(fault.node, fault.start) for fault in faults)


def choose(faults, servers):
    """The thresholds that foresee most faults while flagging no more than `max_share` of the servers."""
    records = Replay(faults, servers, LemonSettings()).records
    show("First half, at the defaults", faults, flagged_by(LemonSettings(), records), servers)
    grid = [
        LemonSettings(window=f"{days}d", faults=count) for days, count in itertools.product(WINDOWS, COUNTS)
    ]
    flags = [(limits, flagged_by(limits, records)) for limits in grid]
    allowed = [(limits, flagged) for limits, flagged in flags if len(flagged) <= limits.max_share * servers]
    return max(allowed, key=lambda pair: (foreseen(faults, pair[1]), -len(pair[1])), default=flags[-1])


def show(title, faults, flagged_at, servers):
    on_flagged, later = sum(fault.node in flagged_at for fault in faults), foreseen(faults, flagged_at)
    print(
        f"{title}: {len(flagged_at)} of {servers} servers flagged ({len(flagged_at) / servers:.1%}).",
        f"They had {on_flagged} of {len(faults)} faults ({on_flagged / len(faults):.1%}),",
        f"and {later} ({later / len(faults):.1%}) began after the flag.",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.fault_trace", description=__doc__)
    parser.add_argument("trace", type=Path)
    parser.add_argument("--servers", type=int, default=400, help="with those that never fail; by default 400")
    given = parser.parse_args()
    try:
        faults = read_trace(given.trace)
    except (OSError, ValueError, LookupError, TypeError) as error:
        parser.error(f"cannot read {given.trace} as a trace: {error!r}")
    if (named := len({fault.node for fault in faults})) > given.servers:
        parser.error(f"the trace names {named} servers; give --servers")
    middle = max(fault.end for fault in faults) / 2
    first, second = ([f for f in faults if (f.start >= middle) == late] for late in (False, True))
    if not (first and second):
        parser.error("each half of the trace must have a fault")
    print(
        "They show as:", ", ".join(f"{n} {sign}" for sign, n in Counter(f.sign for f in faults).most_common())
    )
    with silenced():
        limits, flagged_at = choose(first, given.servers)
        print(f"Chosen by day {middle / DAY:.0f}: {limits.faults} faults in {limits.window / DAY:.0f} days")
        show("First half", first, flagged_at, given.servers)
        replay = Replay(second, given.servers, limits)
    show("Second half", second, replay.flagged_at, given.servers)
    show("Second half, at the defaults", second, flagged_by(LemonSettings(), replay.records), given.servers)
    print(f"The controller counted {sum(map(len, replay.records.values()))} of the second half's faults.")


if __name__ == "__main__":
    main()
