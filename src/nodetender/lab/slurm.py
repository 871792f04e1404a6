"""Slurm on the lab's head node. It is read here independently of nodetender's adapter, which it checks."""

import re
from functools import partial

from ClusterShell.NodeSet import NodeSet

from nodetender.lab.daemon import Daemon
from nodetender.lab.host import Host
from nodetender.lab.rack import LAB
from nodetender.lab.spec import Spec
from nodetender.lab.stage import JobView, NodeView

SHARED = "/home/shared"
_JOB_FIELDS = ("JobArrayID", "State", "Reason", "RestartCnt", "NodeList", "Partition", "exit_code")


class SlurmOnHead:
    def __init__(self, head: Host, spec: Spec) -> None:
        self._head = head
        log = head.folder / "slurmctld.log"
        # `scontrol ping` would sleep between its tries.
        ready = partial(head.listens_on, 6817)
        self.daemon = Daemon(head, ["slurmctld", "-D"], log, user=spec.slurm_user, ready=ready)

    def start(self) -> None:
        self._head.run("sh", f"{LAB}/shell/munge.sh")
        self.daemon.start()

    def submit(self, script: str, options: tuple[str, ...], user: str) -> str:
        text = script if script.startswith("#!") else f"#!/bin/bash\n{script}\n"
        done = self._head.run("sbatch", "--parsable", f"--chdir={SHARED}", *options, user=user, input=text)
        return done.stdout.strip()

    def jobs(self) -> list[JobView]:
        fields = "--Format=" + ",".join(f"{name}:|" for name in _JOB_FIELDS)
        listing = self._head.run("squeue", "--noheader", "--all", "--array", "--states=all", fields)
        return [_job(line) for line in listing.stdout.splitlines()]

    def nodes(self) -> list[NodeView]:
        shown = self._head.run("scontrol", "show", "nodes").stdout
        records = re.split(r"^(?=NodeName=)", shown, flags=re.MULTILINE)
        return [_node(record) for record in records if record.startswith("NodeName=")]

    def describe(self) -> dict[str, str]:
        parts = {"slurmctld's log": self.daemon.log_tail(15)}
        if self.daemon.running:
            parts["squeue"] = self._head.run("squeue", "--all", "--states=all", check=False).stdout
            parts["sinfo"] = self._head.run(
                "sinfo", "--all", "--format=%20N %10P %16T %E", check=False
            ).stdout
        return parts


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
