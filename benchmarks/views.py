"""The views at 10,000 nodes and 50,000 jobs, over a made-up ledger with a million events in 30 days.

Prints the processor time of each, without the scheduler's read: python -m benchmarks.views
"""

import random
import tempfile
import time
from dataclasses import replace
from functools import partial

from prometheus_client import generate_latest

from nodetender.controller.status import ControllerStatus
from nodetender.ledger import queries
from nodetender.ledger.opening import open_for_reading, open_for_writing
from nodetender.model.decisions import Target, TargetKind
from nodetender.model.instances import InstanceState, Offering
from nodetender.model.jobs import Job, Phase
from nodetender.model.nodes import DrainedBy, DrainReason, Node, Power, Purpose
from nodetender.model.records import Alert, FleetSize, Incident, InstanceRecord, LostRun, Outcome, Price, Run
from nodetender.model.snapshot import SchedulerView, Snapshot
from nodetender.settings.loading import parse_settings
from nodetender.views.bill import bill
from nodetender.views.report import report
from nodetender.views.status import status
from nodetender.views.stories import story
from nodetender.web import pages
from nodetender.web.login import Visitor
from nodetender.web.metrics import Metrics
from nodetender.web.source import ControllerView

DAY = 86400
LIVES = 185_000  # of instances, with five or six events each
SETTINGS = """
state_dir = "{folder}"
providers.site = {{ kind = "command", command = ["false"] }}
pools.spot = {{ nodes = "spot[0001-6000]", provider = "site" }}
"""


def made_up_cluster(now, dice):
    names = [f"spot{n:04}" for n in range(1, 6001)] + [f"r{n // 40:02}n{n % 40:02}" for n in range(4000)]
    nodes = {}
    for name in names:
        node, luck = Node(name, partitions=("onsite",), busy=dice.random() < 0.85), dice.random()
        if name > "spot5200":
            node = replace(node, power=Power.POWERING_UP if name < "spot5300" else Power.OFF, busy=False)
        elif name.startswith("r42"):
            node = replace(node, reachable=False)
        elif luck < 0.004:
            node = replace(
                node, drain=DrainReason(DrainedBy.OTHER, f"ticket {dice.randrange(9999)}", now - DAY)
            )
        elif luck < 0.007:
            reason = Purpose.REPAIRING.reason("waiting for its jobs to end")
            node = replace(node, drain=DrainReason(DrainedBy.US, reason, now - 600, Purpose.REPAIRING))
        nodes[name] = node
    jobs = [Job(str(n), Phase.RUNNING, "RUNNING", "user1", nodes=(name,)) for n, name in enumerate(names)]
    jobs += [Job(str(n), Phase.PENDING, "PENDING", "user2") for n in range(len(jobs), 50_000)]
    return SchedulerView("hpc", nodes, {job.id: job for job in jobs})


def made_up_life(number, at, dice):
    """An instance that runs one job. One in five is preempted."""
    name, job, end = f"spot{dice.randrange(1, 5200):04}", str(100_000 + number), at + 60
    preempted, offering = (
        dice.random() < 0.2,
        Offering(dice.choice(["c7i.4xlarge", "c6i.4xlarge"]), "a", "spot"),
    )
    row = InstanceRecord(
        "site", f"i-{number:08x}", InstanceState.TERMINATED, at, at, name, "spot", "", offering
    )
    row = replace(row, ended_at=end, end_reason="preempted" if preempted else "idle", open=False)
    row = replace(row, up_at=at + 10, prices=(Price(at, 0.3, 0.7),))
    node, instance = Target.of_node(name, row), Target.of_instance(row)
    yield row
    yield Run("site", row.id, job, 0, "user1", "COMPLETED", at, end, 0, open=False)
    for action in ("launch", "up", "address"):
        yield node.event(at, action, f"the scheduler wants it; {row.id} was launched", Outcome.DONE)
    yield instance.event(end, "ended", row.end_reason)
    if not preempted:
        yield instance.event(end, "terminate", "the scheduler powered its node down", Outcome.DONE)
        return
    its_job, seconds = Target(TargetKind.JOB, job, name, row.id, "spot"), dice.lognormvariate(3.5, 1)
    incident = Incident(number, name, "reclaimed", "", end, end + 2, "spot", row.id, offering, idle_at=end)
    yield replace(
        incident, lost_at=end, returned_at=end + 3, closed_at=end + 3, ending="returned", open=False
    )
    run = LostRun(number, job, 0, job, "user1", "", 1, at, end, True, "restarted", "", end + seconds, name)
    yield replace(run, open=False)
    yield its_job.event(end, "interrupted", f"its node {name} was reclaimed by the cloud")
    yield node.event(end, "down", f"its instance {row.id} has ended: preempted", Outcome.DONE)
    yield node.event(end + 1, "return", "its pool can launch", Outcome.DONE)
    yield its_job.event(end + 2, "recovered", "it started again")
    if number % 100 == 0:
        culprit = {"user": f"user{dice.randrange(9)}", "command": f"solver{dice.randrange(5)} --fast"}
        facts = {"cause": "kill failed", "culprits": [culprit]}
        yield node.event(end + 3, "drained", "a process is stuck", facts=facts)


def fill(settings, now, dice):
    with open_for_writing(settings) as ledger:
        for start in range(0, LIVES, 5000):
            lives = ((n, now - 100 - 30 * DAY * (1 - n / LIVES)) for n in range(start, start + 5000))
            ledger.write(write for number, at in lives for write in made_up_life(number, at, dice))
        ledger.write([FleetSize(now - 31 * DAY, 4000)])
        stuck = (f"r{dice.randrange(100):02}n{dice.randrange(40):02}" for _ in range(9))
        why = "set aside after 3 reboots in a day; pid {} of user1 is still stuck"
        ledger.write(
            Alert("set-aside", "node", n, why.format(i), now - 7200, True) for i, n in enumerate(stuck)
        )


def measure(source):
    ledger, now = source.ledger, time.time()
    print(f"{queries.latest_event(ledger):,} events")
    works = {
        "status": lambda: status(source.present(), ledger),
        "why NODE": lambda: story(source.present(), ledger, "spot0042", 30),
        "why JOB": lambda: story(source.present(), ledger, "100042", 30),
        "why INSTANCE": lambda: story(source.present(), ledger, "i-0000002a", 30),
        "events --last 50": lambda: queries.events(ledger, last=50),
        "events --needs-person": lambda: queries.events(ledger, queries.Selection(needs_person=True)),
        "report (7 days)": lambda: report(ledger, now - 7 * DAY, now),
        "its bill by user": lambda: bill(ledger, now - 7 * DAY, now, "user"),
        "report (30 days)": lambda: report(ledger, now - 30 * DAY, now),
        "/metrics": partial(generate_latest, Metrics(source)),
        **{
            f"/{n}": partial(pages.render, source, Visitor(), n, {})
            for n in ("", "nodes", "jobs", "incidents")
        },
    }
    for name, work in works.items():
        work()
        began = time.process_time()
        work()
        print(f"{name:<24}{time.process_time() - began:6.2f} s")


def main():
    now, dice = time.time(), random.Random(1)
    with tempfile.TemporaryDirectory() as folder:
        settings = parse_settings(SETTINGS.format(folder=folder))
        fill(settings, now, dice)
        snapshot = Snapshot(time.time(), scheduler=made_up_cluster(now, dice))
        with open_for_reading(settings) as ledger:
            measure(ControllerView(settings, ControllerStatus(time.time(), snapshot=snapshot), ledger))


if __name__ == "__main__":
    main()
