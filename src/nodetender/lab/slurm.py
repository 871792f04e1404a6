"""Slurm on the lab's head node. It is read here independently of nodetender's adapter, which it checks."""

import re
from pathlib import Path

from ClusterShell.NodeSet import NodeSet

from nodetender.lab.daemon import Daemon
from nodetender.lab.host import Host
from nodetender.lab.stage import JobView, NodeView

SHARED = "/home/shared"
_JOB_FIELDS = ("JobArrayID", "State", "Reason", "RestartCnt", "NodeList", "Partition", "exit_code")
_LISTENING_ON_6817 = re.compile(r":1AA1 0+:0000 0A")


def slurmctld(head: Host, user: str) -> Daemon:
    def listening() -> bool:
        # `scontrol ping` would sleep between its tries.
        return bool(_LISTENING_ON_6817.search(Path(f"/proc/{head.pid}/net/tcp").read_text()))

    return Daemon(head, ["slurmctld", "-D"], head.folder / "slurmctld.log", user=user, ready=listening)


def submit(head: Host, script: str, options: tuple[str, ...], user: str) -> str:
    text = script if script.startswith("#!") else f"#!/bin/bash\n{script}\n"
    done = head.run("sbatch", "--parsable", f"--chdir={SHARED}", *options, user=user, input=text)
    return done.stdout.strip()


def read_jobs(head: Host) -> list[JobView]:
    fields = ",".join(f"{name}:|" for name in _JOB_FIELDS)
    listing = head.run("squeue", "--noheader", "--all", "--array", "--states=all", f"--Format={fields}")
    return [_job(line) for line in listing.stdout.splitlines()]


def read_nodes(head: Host) -> list[NodeView]:
    records = re.split(r"^(?=NodeName=)", head.run("scontrol", "show", "nodes").stdout, flags=re.MULTILINE)
    return [_node(record) for record in records if record.startswith("NodeName=")]


def _job(line: str) -> JobView:
    job_id, state, reason, restarts, nodes, partition, status, _ = line.split("|")
    return JobView(job_id, state, reason, int(restarts), tuple(NodeSet(nodes)), partition, _exit_code(status))


def _exit_code(status: str) -> int:
    """22.05 prints the raw wait status, and later releases CODE:SIGNAL."""
    code, signal = map(int, status.split(":")) if ":" in status else divmod(int(status) & 0xFF7F, 256)
    return 128 + signal if signal else code


def _node(record: str) -> NodeView:
    def find(pattern: str) -> str:
        found = re.search(pattern, record, re.MULTILINE)
        return found[1] if found else ""

    return NodeView(
        name=find(r"^NodeName=(\S+)"),
        flags=frozenset(find(r"^ +State=(\S+)").replace("*", "+NOT_RESPONDING").split("+")),
        reason=find(r"^ +Reason=(.*?)(?: \[\w+@[^\]]*\])?$"),
        address=find(r"^ +NodeAddr=(\S+)"),
    )
