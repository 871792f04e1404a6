"""What it costs to watch many running EC2 instances, and how soon a reclaim is seen meanwhile.

    sudo python -m benchmarks.ec2_watch [--instances 10000]

Real Slurm and the real controller at its default interval, against the tests' stand-in for EC2. No host boots
behind the instances, so Slurm shows their nodes as powering up. It measures from one census to the next.
At full size it takes about eight minutes.
"""

import argparse
import statistics
import time

import psutil

from nodetender_lab.cluster import Lab
from nodetender_lab.spec import Pool, Spec
from tests.providers.lab_clouds import Ec2Lab, connect_cloud
from tests.providers.standins.ec2 import Bucket, Ec2

RECLAIMS = 5
DESCRIBE_LIMIT = 20  # calls a second


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--instances", type=int, default=10_000)
    count = parser.parse_args().instances
    spec = Spec(
        pools=(Pool("spot", f"sp-[1-{count}]", {"launch_batch": 1000}),),
        slurm_conf=("ResumeRate=0", "ResumeTimeout=7200"),
        prolog=False,
    )
    lab, ec2 = connect_cloud(Lab, Ec2Lab(), spec)
    with lab:
        lab.controller.start()
        fill(lab, ec2, count)
        measure_cost(lab, ec2)
        measure_reclaims(lab)


def fill(lab: Lab, ec2: Ec2, count: int) -> None:
    lab.cloud.faults.failed_boots = 10 * count
    ec2.limits["launched"] = Bucket(10 * count, 2)  # by EC2's own limit this would take over an hour
    lab.run("scontrol", "update", f"nodename=sp-[1-{count}]", "state=power_up")
    lab.wait_until("all are launched", lambda: len(lab.cloud.instances()) >= count, 900)
    lab.wait_until("all have addresses", lambda: all(n.address != n.name for n in lab.nodes()), 900)
    # A fresh controller counts them all at once, and from then on at the pace for that many.
    lab.controller.stop()
    ec2.requests.clear()
    lab.controller.start()
    lab.wait_until("the start-up is over", lambda: censuses(ec2) >= 2, 900)


def measure_cost(lab: Lab, ec2: Ec2) -> None:
    """Over one whole period, so that it holds exactly one census."""
    process, before = lab.controller.process, censuses(ec2)
    began, calls, spent = time.time(), len(ec2.calls("Describe")), cpu_seconds(process)
    lab.wait_until("the next census begins", lambda: censuses(ec2) > before, 900)
    seconds = time.time() - began
    whole, deciding, commands = (
        100 * (now - then) / seconds for now, then in zip(cpu_seconds(process), spent, strict=True)
    )
    rate = (len(ec2.calls("Describe")) - calls) / seconds
    print(f"from census to census: {seconds:.0f} s")
    print(f"the controller:        {whole:.1f}% of a core, and {process.memory_info().rss / 2**20:.0f} MiB")
    print(f"  of it, deciding:     {deciding:.1f}%")
    print(f"  reading EC2, Slurm:  {whole - deciding:.1f}%")
    print(f"Slurm's commands:      {commands:.1f}% more")
    print(
        f"describe calls:        {rate:.2f} a second, {100 * rate / DESCRIBE_LIMIT:.1f}% of the limit",
        flush=True,
    )


def measure_reclaims(lab: Lab) -> None:
    """The first falls into the census that has just begun."""
    delays = []
    for instance in lab.cloud.alive()[:RECLAIMS]:
        began = time.time()
        lab.cloud.end(instance.id, "preempted")
        lab.wait_until("it is noticed", lambda seen=instance.id: seen in lab.controller.log_tail(), 120)
        delays.append(time.time() - began)
        time.sleep(7.3)  # out of step with the interval
    print(f"a reclaim is seen in:  {statistics.median(delays):.1f} s, at worst {max(delays):.1f} s")


def censuses(ec2: Ec2) -> int:
    """Only the first page of a census asks for running instances, and has no token."""
    return sum(
        "running" in each.values() and "NextToken" not in each for each in ec2.calls("DescribeInstances")
    )


def cpu_seconds(process: psutil.Process) -> tuple[float, float, float]:
    """Of the whole process, of its main thread, and of the programs that it ran."""
    times, main_thread = (
        process.cpu_times(),
        min(process.threads(), key=lambda thread: thread.id != process.pid),
    )
    deciding = main_thread.user_time + main_thread.system_time
    return times.user + times.system, deciding, times.children_user + times.children_system


if __name__ == "__main__":
    main()
