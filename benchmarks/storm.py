"""A thousand nodes, each with a real slurmd and a running job, are reclaimed at once."""

import argparse
import re

from benchmarks import fleet
from nodetender_lab.cluster import Lab

COUNTING = '#!/bin/sh\necho "{0} $1 $2" >> /home/shared/slurm-calls\nexec /usr/bin/{0} "$@"\n'
CARRIER = "10.77.1.1"  # the one host on which all of them run


def storm(size):
    nodes = f"big-[1-{size}]"
    conf = [
        f"NodeName={nodes} Port=[17001-{17000 + size}] State=CLOUD",
        f"PartitionName=big Nodes={nodes}",
        *("SlurmdSpoolDir=/var/spool/slurmd/%n", "SlurmdPidFile=/run/slurmd-%n.pid"),
        *("ResumeRate=0", "SuspendRate=0", "ResumeTimeout=3000", "SlurmdTimeout=3000", "MessageTimeout=60"),
    ]
    tools = {f"/var/fleet/{tool}": COUNTING.format(tool) for tool in ("scontrol", "squeue", "scancel")}
    settings = {"scheduler": {"bin_dir": "/var/fleet"}}
    with Lab(fleet.spec(nodes, conf, static_nodes="carrier", files=tools, settings=settings)) as lab:
        addresses = {f"big-{n}": CARRIER for n in range(1, size + 1)}
        lab.run("scontrol", "update", f"nodename={nodes}", "nodeaddr=" + ",".join(addresses.values()))
        lab.run("scontrol", "update", f"nodename={nodes}", "state=power_up")
        lab.wait_until("they are wanted", lambda: count(lab, "idle#") == size)
        start = f"for n in $(seq {size}); do slurmd -b -N big-$n >/dev/null 2>&1; done"
        lab.run("sh", "-c", start, host="carrier", timeout=1800)
        lab.wait_until("they are up", lambda: count(lab, "idle") == size, 600)
        lab.submit("echo >> started; exec sleep 9000", "-p", "big", f"--array=1-{size}", "-o", "/dev/null")
        lab.wait_until("the jobs run", lambda: len(lab.read("started")) == size, 1800)
        fleet.list_instances(lab, addresses)
        lab.controller.start()
        lab.wait_until("all is adopted", lambda: fleet.passes(lab) >= 3)

        lab.host("carrier").power_off()
        lab.run("sdiag", "--reset")
        before, began = len(lab.read("slurm-calls").splitlines()), lab.now()
        fleet.list_instances(lab, addresses, state="terminated", reason="preempted")
        # Only the log is watched, so that every request that slurmctld counts is the controller's.
        # The names are not waited for: the first to return get jobs, which this provider cannot launch for.
        lab.wait_until("the jobs may start", lambda: restarted(lab.controller.log()) >= size, 300)
        seconds = lab.now() - began
        calls = lab.read("slurm-calls").splitlines()[before:]
        requests = re.findall(r"(REQUEST_\w+) +\( *\d+\) count:(\d+)", lab.run("sdiag").stdout)
        jobs = {e["target"] for e in lab.events() if (e["action"], e["outcome"]) == ("restart", "done")}
    print(f"{size:,} reclaimed at once: {len(jobs):,} jobs may start again after {seconds:.0f} s")
    print(
        f"{len(calls)} Slurm processes; requests: "
        + ", ".join(f"{n} {name}" for name, n in requests if n != "0")
    )


def restarted(log):
    """One line stands for a whole batch, as in "restart job 1_1, 1_2 and 998 more: ..."."""
    lines = re.findall(r" INFO restart job (.*?)(?: and ([\d,]+) more)?: ", log)
    return sum(len(ids.split(", ")) + int(more.replace(",", "") or 0) for ids, more in lines)


def count(lab, state):
    return lab.run("sinfo", "-h", "-N", "-p", "big", "-o", "%T").stdout.split().count(state)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000)
    storm(parser.parse_args().nodes)
