"""A cluster that is set up well, to be spoilt one line at a time."""

from pathlib import Path

from nodetender.model.nodes import Node, Power
from nodetender.model.reports import NodeReport
from nodetender.settings.loading import parse_settings
from nodetender.setup.site import Site, program
from nodetender.setup.slurm_facts import parse_slurm_facts

WAKE, PROLOG = program("nodetender-wake"), program("nodetender-prolog")

REPORT = NodeReport("boot", 1)

CONFIG = {
    "ClusterName": "hpc",
    "SLURM_VERSION": "24.11.5",
    "SlurmUser": "root(0)",
    "JobRequeue": "1",
    "JobFileAppend": "1",
    "KillWait": "30 sec",
    "MessageTimeout": "10 sec",
    "UnkillableStepTimeout": "60 sec",
    "RebootProgram": "/sbin/reboot",
    "PrivateData": "none",
    "SelectType": "select/cons_tres",
    "PrologSlurmctld[0]": PROLOG,
    "ResumeProgram": WAKE,
    "SuspendProgram": WAKE,
    "ResumeFailProgram": WAKE,
    "ResumeTimeout": "600 sec",
    "ResumeRate": "300 nodes/min",
    "SuspendRate": "60 nodes/min",
    "SuspendTime": "300 sec",
    "SuspendExcNodes": "n1",
}

POOL = """
[providers.site]
kind = "command"
command = ["true"]

[pools.sp]
nodes = "sp-[1-4]"
provider = "site"
"""


def slurm(partition="OverSubscribe=NO", **changes):
    config = "".join(f"{key:23} = {value}\n" for key, value in (CONFIG | changes).items())
    partitions = f"PartitionName=sp TotalCPUs=8 TotalNodes=4 {partition}\nPartitionName=static\n"
    return parse_slurm_facts(config, partitions)


def site(settings=POOL, path=Path("/dev/null"), report=REPORT):
    nodes = [Node(f"sp-{n}", elastic=True, power=Power.OFF, partitions=("sp",)) for n in range(1, 5)]
    nodes.append(Node("n1", partitions=("static",), report=report))
    return Site(parse_settings(settings), path, {n.name: n for n in nodes}, sees_scheduler=True)
