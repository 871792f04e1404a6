"""A made-up week of 4,960 servers and a pool of 40, whose figures can be worked out on paper."""

from dataclasses import replace

from nodetender.model.instances import InstanceState, Offering
from nodetender.model.records import FleetSize
from tests.rules.builders import record
from tests.views.site import incident, lost_run

HOUR, DAY = 3600, 86400
SMALL, LARGE = Offering("small", "a", "spot"), Offering("large", "a", "spot")


def week(start):
    """Hour 0 is `start`. The comments give each part's hours out of service."""

    def hour(number):
        return start + number * HOUR

    yield FleetSize(hour(-100), 4960)
    # Drained by a person since before the week, and still so: 168, with 4 GPUs.
    yield incident(1, hour(-50), "gpu1", "drained by others", out=None, gpus=4, detail="bad DIMM")
    # At hour 30, 240 instances are reclaimed in six waves, a minute apart. Each name is out for 36 s: 2.4.
    for number in range(240):
        at, name, offering = (
            hour(30) + 60 * (number // 40),
            f"sp-{number % 40 + 1}",
            (SMALL, LARGE)[number % 4 == 0],
        )
        ended = {"state": InstanceState.TERMINATED, "end_reason": "preempted", "open": False}
        yield record(name, id=f"i-{number}", offering=offering, launched_at=at - 18, ended_at=at, **ended)
        yield (
            its := incident(
                10 + number, at, name, out=36, instance=f"i-{number}", offering=offering, lost_at=at
            )
        )
        yield lost_run(its, str(100 + number), lost=15, seconds=20 + number, user=f"user{number % 2 + 1}")
    # A job of 10 hours on 8 servers loses two at once, and cannot be requeued. They are out for 3 and 5.
    for number, out in ((300, 3), (301, 5)):
        yield (its := incident(number, hour(70), f"n{number}", "power lost", out=out * HOUR))
        yield lost_run(its, "50", lost=10 * HOUR, nodes=8, seconds=None, counted=number == 300)
    # A GPU node fails twice. The first time its jobs run on for 2 of the 6 hours: 4 and 1, with 8 GPUs.
    first = incident(302, hour(100), "gpu2", "failed health check", out=6 * HOUR, gpus=8, detail="Xid 79")
    yield replace(first, idle_at=hour(102))
    yield incident(303, hour(130), "gpu2", "failed health check", out=HOUR, gpus=8, detail="Xid 79")
    # Ten servers have 4 hours of maintenance, of which half lies after the week: 20.
    yield from (incident(310 + n, hour(166), f"n{n}", "maintenance", out=4 * HOUR) for n in range(10))
