"""Faults that leave a node up and answering."""

import os

from nodetender_lab.cluster import Lab
from nodetender_lab.faults import Fault
from nodetender_lab.settings_file import KERNEL_LOG
from nodetender_lab.work import BROKEN


def log_as_kernel(lab: Lab, node: str, message: str) -> None:
    """A lab's nodes share the machine's kernel, so their agents follow a file in the place of its log."""
    record = f"3,{int(lab.now() * 1000)},0,-;{message}"
    lab.run("sh", "-c", 'printf "%s\\n" "$1" >>"$0"', os.fspath(KERNEL_LOG), record, host=node)


def lose_gpu(lab: Lab, node: str) -> None:
    log_as_kernel(lab, node, "NVRM: Xid (PCI:0000:9b:00): 79, pid=0, GPU has fallen off the bus.")


def break_jobs(lab: Lab, node: str) -> None:
    lab.run("touch", BROKEN, host=node)


FAULTS = (
    Fault("xid-79", "its kernel logs that a GPU has fallen off the bus", lose_gpu),
    Fault("black-hole", "the lab's own jobs die on it at once, until it is rebooted", break_jobs),
)
