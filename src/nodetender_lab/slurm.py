"""Slurm on the lab's head node. It is read here independently of nodetender's adapter, which it checks."""

import re
from functools import partial

from nodetender import hostlists
from nodetender_lab.accounting import Accounting
from nodetender_lab.daemon import Daemon
from nodetender_lab.host import Host
from nodetender_lab.rack import LAB
from nodetender_lab.spec import Spec
from nodetender_lab.stage import JobView, NodeView

SHARED = "/home/shared"
SAVE_SECONDS = 7  # slurmctld saves its state at most every 5 s, and looks for changes once a second
_JOB_FIELDS = ("JobArrayID", "State", "Reason", "RestartCnt", "NodeList", "Partition", "exit_code")


class SlurmOnHead:
    def __init__(self, head: Host, spec: Spec, backup_head: Host | None = None) -> None:
        self._head = head  # that of the slurmctld in charge, where commands run
        self._backup_head = backup_head
        self.daemon = self._in_charge = _slurmctld(head, spec)
        self.backup = _slurmctld(backup_head, spec) if backup_head else None
        self.accounting = Accounting(backup_head or head, spec) if spec.accounting else None

    def start(self) -> None:
        for host in filter(None, (self._head, self._backup_head)):
            host.run("sh", f"{LAB}/shell/munge.sh")
        if self.accounting:
            self.accounting.start()
        self.daemon.start()
        if self.backup:
            # A primary that is starting waits 30 s for a backup that listens and does not answer yet.
            self._head.run("squeue")
            self.backup.start()

    def turn_to_backup(self) -> None:
        assert self._backup_head
        assert self.backup
        self._head, self._in_charge = self._backup_head, self.backup

    def answers(self) -> bool:
        """`scontrol ping` would not tell: it calls a backup UP that only stands by."""
        return self._head.run("squeue", "--noheader", check=False).returncode == 0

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
        parts = {"slurmctld's log": self._in_charge.log_tail(15)}
        if self._in_charge.running:
            parts["squeue"] = self._head.run("squeue", "--all", "--states=all", check=False).stdout
            parts["sinfo"] = self._head.run(
                "sinfo", "--all", "--format=%20N %10P %16T %E", check=False
            ).stdout
        return parts


def _slurmctld(host: Host, spec: Spec) -> Daemon:
    # `scontrol ping` would sleep between its tries.
    ready = partial(host.listens_on, 6817)
    return Daemon(host, ["slurmctld", "-D"], host.folder / "slurmctld.log", user=spec.slurm_user, ready=ready)


def _job(line: str) -> JobView:
    job_id, state, reason, restarts, nodes, partition, status, _ = line.split("|")
    return JobView(
        job_id,
        state,
        reason,
        int(restarts),
        hostlists.hostnames(nodes) if nodes else (),
        partition,
        _exit_code(status),
    )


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
