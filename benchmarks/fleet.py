"""A large pool without a host for each node. Its provider is a file."""

import json

import psutil

from nodetender_lab.spec import Pool, Spec

PROVIDER = """\
#!/bin/sh
cat >/dev/null
echo "$1" >> /home/shared/provider-calls
if [ "$1" = list ]; then cat /home/shared/listing.json; else echo '{"error": "capacity"}'; exit 1; fi
"""


def spec(nodes, slurm_conf, *, files=None, settings=None, **more):
    pool = {
        "providers": {"lab": {"kind": "command", "command": ["/var/fleet/provider"]}},
        "pools": {"big": {"nodes": nodes, "provider": "lab"}},
    }
    return Spec(
        pools=(Pool("unused", "unused1"),),  # turns power saving on
        slurm_conf=(*slurm_conf, "SuspendTime=86400"),
        prolog=False,
        controller=False,
        settings=pool | (settings or {}),
        files={"/var/fleet/provider": PROVIDER} | (files or {}),
        **more,
    )


def list_instances(lab, addresses, **fields):
    instances = [
        {"id": f"i-{name}", "node": name, "pool": "big", "token": "t", "state": "running", "address": address}
        | fields
        for name, address in addresses.items()
    ]
    lab.write("listing.new", json.dumps(instances))
    lab.run("mv", "/home/shared/listing.new", "/home/shared/listing.json")


def passes(lab):
    """Each listing sets off one pass."""
    return lab.read("provider-calls").count("list")


def cpu_seconds(process: psutil.Process):
    """Its own, and that of the commands that it has run."""
    return sum(process.cpu_times()[:4])


def peak_megabytes(process: psutil.Process):
    with open(f"/proc/{process.pid}/status") as status:  # noqa: PTH123
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024
