"""How long an orphan lives, how soon a standby takes over, and how quickly the programs start.

sudo python -m benchmarks.reactions
"""

import random
import statistics
import sysconfig
import time

from nodetender_lab.cluster import Lab
from nodetender_lab.daemon import Daemon
from nodetender_lab.spec import Pool, Spec
from tests import postgres

POOL = (Pool("sp", "sp-[1-5]"),)
TIMES = 5


def show(what, seconds):
    spread = f"{min(seconds):.2f} to {max(seconds):.2f}"
    print(f"{what}: median {statistics.median(seconds):.2f} s, {spread}, n = {len(seconds)}", flush=True)


def start_up(lab):
    for argv in (["nodetender", "--help"], ["nodetender-wake"]):
        seconds = []
        for _ in range(4 * TIMES):
            began = time.monotonic()
            lab.run(f"{sysconfig.get_path('scripts')}/{argv[0]}", *argv[1:])
            seconds.append(time.monotonic() - began)
        show(" ".join(argv), seconds)


def orphans(lab):
    for number in range(1, TIMES + 1):
        lab.sleep(random.uniform(0, 5))
        lab.inject("orphan", f"sp-{number}")
    lab.wait_until("they are reaped", lambda: not lab.cloud.alive(), 120)
    show("an orphan's life", [each.ended_at - each.launched_at for each in lab.cloud.instances()])


def take_overs(lab):
    for argv in [["mkdir", "/tmp/db"], *postgres.set_up_commands("/tmp/db")]:
        lab.run("sh", "-c", 'cd /tmp && "$@" >/dev/null 2>&1', "-", *argv, user="user2")
    controllers = [
        Daemon(lab.head, ["nodetender", "run"], lab.head.folder / f"{n}.log") for n in range(TIMES + 1)
    ]
    leader, seconds = controllers[0], []
    leader.start()
    lab.wait_until("it leads", lambda: "this controller leads" in leader.log())
    for standby in controllers[1:]:
        standby.start()
        lab.wait_until("it stands by", lambda standby=standby: "standing by" in standby.log())
        lab.sleep(random.uniform(0, 2))
        leader.kill()
        began, leader = time.monotonic(), standby
        lab.wait_until("it has taken over", lambda standby=standby: "this controller leads" in standby.log())
        seconds.append(time.monotonic() - began)
    show("SIGKILL of the leader to the standby leading", seconds)


if __name__ == "__main__":
    with Lab(Spec(POOL)) as lab:
        start_up(lab)
        orphans(lab)
    database = "postgresql://nodetender@/postgres?host=/tmp/db"
    with Lab(Spec(POOL, controller=False, settings={"database": database})) as lab:
        take_overs(lab)
