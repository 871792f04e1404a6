"""An epilog that does not end, and a slurmstepd that is stopped. Either keeps its job COMPLETING."""

import time
from collections.abc import Iterator

from nodetender.agent.checks.inspection import CheckContext
from nodetender.agent.exit_gate import StepDaemons
from nodetender.agent.job_steps import find_steps
from nodetender.agent.processes import ProcessTable, boot_time, daemon_pids, describe, read_table
from nodetender.model.findings import Advice, Finding, Severity
from nodetender.text import one_line


def check(context: CheckContext) -> Iterator[Finding]:
    table = read_table()
    gates = StepDaemons().gates()  # an evacuation stops daemons on purpose
    for step in find_steps(table):
        if step.stepd.state in "Tt" and step.job not in gates:
            evidence = f"the slurmstepd of job {step.job}, pid {step.stepd.pid}, is stopped"
            yield Finding("hung-step-daemon", Severity.DEGRADED, evidence, Advice.WAIT)
    yield from _hung_epilogs(table, context.settings.epilog_seconds)


def _hung_epilogs(table: ProcessTable, limit: float) -> Iterator[Finding]:
    """What an epilog left running in the background has another parent, and holds nothing up."""
    daemons = {*daemon_pids("slurmd"), *(pid for pid, each in table.processes.items() if each.is_stepd)}
    booted_at, now = boot_time(), time.time()
    old = [
        each
        for each in table.processes.values()
        if each.uid == 0 and each.parent in daemons and now - each.started_at(booted_at) > limit
    ]
    for process, said in describe(old).items():
        if said.is_epilog:
            what = f"pid {process.pid} ({one_line(said.command, 60)})"
            evidence = f"the epilog of job {said.job}, {what}, has not ended"
            yield Finding("hung-epilog", Severity.DEGRADED, evidence, Advice.WAIT)
