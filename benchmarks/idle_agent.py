"""What an agent costs while nothing happens: memory, CPU with its children's, and calls to slurmctld.

One node for each cloud's notices, on real Slurm, with a job running on each. Every health check is on: the
machine's own kernel log, and stand-ins for eight GPUs, nine ports and a site's check.
"""

import argparse
import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil

from nodetender_lab.cluster import Lab
from nodetender_lab.notices import with_notices
from nodetender_lab.spec import Spec
from tests.agent.fake_gpus import query, with_gpus

COUNTED = "/var/lib/counted"
WRAPPER = '#!/bin/sh\ndate +%s.%N >>/run/host/calls\nexec "/usr/bin/${0##*/}" "$@"\n'
PADDING = "<supported_graphics_clock>1980 MHz</supported_graphics_clock>\n" * 430  # a real H100 prints 26 kB
PORTS = """mount -t tmpfs tmpfs /sys/class
for n in 0 1 2 3 4 5 6 7 8; do
    port=/sys/class/infiniband/mlx5_$n/ports/1
    mkdir -p $port/counters
    echo "4: ACTIVE" >$port/state
    echo 0 >$port/counters/link_downed
done"""


def agent_on(host):
    for process in host.processes():
        with suppress(psutil.NoSuchProcess):
            if process.cmdline()[-1:] == ["agent"]:
                return process
    raise SystemExit(f"no agent runs on {host.name}")


def cpu_seconds(process):
    times = process.cpu_times()
    return times.user + times.system + times.children_user + times.children_system


def measure(cloud, seconds):
    spec = Spec(
        static_nodes="n1",
        controller=False,
        settings={
            "scheduler": {"bin_dir": COUNTED},
            "repairs": {"health": "act", "black_holes": "act"},
            "drains": {"check": ["true"], "required_mounts": ["/home"]},
            "health": {"kernel_log": "/dev/kmsg", "check_every": "5m"},
        },
        boot_commands=(PORTS, "cp /var/lib/eight-gpus /run/gpus/query"),
        files={f"{COUNTED}/{tool}": WRAPPER for tool in ("scontrol", "sinfo", "squeue", "scancel", "sdiag")}
        | {"/var/lib/eight-gpus": query(8).replace("</gpu>", f"{PADDING}</gpu>")},
    )
    with Lab(with_notices(with_gpus(spec), cloud)) as lab:
        lab.submit("sleep 3000")
        host = lab.host("n1")
        lab.wait_until("the agent has started", (host.folder / "calls").exists)
        lab.sleep(15)
        agent = agent_on(host)
        began, before = time.time(), cpu_seconds(agent)
        lab.sleep(seconds)
        share = (cpu_seconds(agent) - before) / (time.time() - began)
        megabytes = agent.memory_info().rss / 1e6
        calls = [at for at in map(float, (host.folder / "calls").read_text().split()) if at > began]
    gaps = ", ".join(f"{later - earlier:.0f}" for earlier, later in itertools.pairwise(calls))
    return f"{cloud}: {megabytes:.1f} MB, {share:.2%} of a core, {len(calls)} calls, {gaps} s apart"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=300)
    seconds = parser.parse_args().seconds
    with ThreadPoolExecutor() as labs:
        for line in labs.map(measure, ("ec2", "gce", "azure"), itertools.repeat(seconds)):
            print(line)


if __name__ == "__main__":
    main()
