"""`inspect`"""

import os
from collections.abc import Collection
from contextlib import suppress
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Annotated, Any

import typer

from nodetender.cli.output import AsJson, print_json, print_line, print_table
from nodetender.text import duration, rfc3339

if TYPE_CHECKING:
    from nodetender.agent.checks.inspection import Inspection
    from nodetender.agent.checks.leftovers import Leftover
    from nodetender.model.findings import Finding
    from nodetender.model.ports import Scheduler

commands = typer.Typer()

_GIB = 1024**3


@commands.command()
def inspect(
    context: typer.Context,
    node: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", envvar="NODETENDER_NODE", help="This node; by default slurmd's name for it."
        ),
    ] = None,
    check: Annotated[bool, typer.Option("--check", help="Run the site's own check too.")] = False,
    as_json: AsJson = False,
) -> None:
    """Run the health checks on this node, and show what they find. Exits 1 unless it is clean."""
    from nodetender.agent.checks import inspect_node
    from nodetender.agent.checks.inspection import Inspection
    from nodetender.agent.monitors import Monitors
    from nodetender.agent.own_node import OwnNode
    from nodetender.errors import NodetenderError, UsageError
    from nodetender.model.ports import SchedulerError
    from nodetender.model.reports import Verdict
    from nodetender.schedulers.choice import make_scheduler
    from nodetender.settings.loading import load_settings

    settings = load_settings(context.obj)
    checks, scheduler = settings.checks, make_scheduler(settings)
    if check and not checks.command:
        raise UsageError("--check needs [drains] check in the settings")
    if os.geteuid() != 0:
        with suppress(SchedulerError):  # with the scheduler away, it shows no more than `ps`
            if scheduler.hides_jobs():
                raise NodetenderError("jobs are private on this cluster, so only root may inspect a node")
        typer.echo("nodetender: only root sees every process, so this may miss some", err=True)
    name = node or OwnNode(scheduler).likeliest_name()
    inspection = inspect_node(
        lambda: _running(scheduler, name), checks if check else replace(checks, command=())
    )
    if settings.repairs.health != "off":
        monitors = Monitors(scheduler, settings.health, checks, lasting=False)
        monitors.read_layout(name)
        monitors.look_now()
        inspection = Inspection((*inspection.findings, *monitors.findings))
    if as_json:
        print_json({"node": name, **_as_data(inspection)})
    else:
        _print(name, inspection)
    if inspection.verdict is not Verdict.CLEAN:
        raise typer.Exit(1)


def _running(scheduler: "Scheduler", node: str) -> Collection[str]:
    """A person needs the evidence most when the scheduler is away. Nothing is killed on this guess."""
    from nodetender.agent.checks.leftovers import running_jobs
    from nodetender.agent.job_steps import local_jobs
    from nodetender.model.ports import SchedulerError

    try:
        return running_jobs(scheduler, node)
    except SchedulerError as error:
        typer.echo(f"nodetender: {error}; any job with a slurmstepd here is taken to be running", err=True)
        return [job for job in local_jobs() if job.isdigit()]


def _as_data(inspection: "Inspection") -> dict[str, Any]:
    from nodetender.agent.checks import leftovers, memory, mounts, site_check
    from nodetender.model.reports import finding_data

    return {
        "verdict": inspection.verdict,
        "gist": inspection.gist,
        "processes": [_process(leftover) for leftover in inspection.details(leftovers.Leftover)],
        "unread": [each.pid for each in inspection.details(leftovers.UnreadProcess)],
        "memory": asdict(inspection.details(memory.Memory)[0]),
        "failed_mounts": [asdict(fault) for fault in inspection.details(mounts.MountFault)],
        "check": next(map(asdict, inspection.details(site_check.SiteCheckResult)), None),
        "findings": list(map(finding_data, _other_findings(inspection))),
    }


def _other_findings(inspection: "Inspection") -> list["Finding"]:
    """Those that have no place of their own in the output."""
    from nodetender.model.findings import worst_first

    return worst_first(each for each in inspection.findings if not each.details and each.name != "memory")


def _process(leftover: "Leftover") -> dict[str, Any]:
    from nodetender.agent.processes import seconds_waiting

    return {
        "pid": leftover.process.pid,
        "user": leftover.owner,
        "job": leftover.job,
        "job_proved": leftover.job_proved,
        "standing": leftover.standing,
        "state": leftover.process.state,
        "waits_on": leftover.waits_on or None,
        "waiting_seconds": seconds_waiting(leftover.process),
        "started_at": rfc3339(leftover.started_at),
        "command": leftover.command,
    }


def _print(name: str, inspection: "Inspection") -> None:
    from nodetender.agent.checks import leftovers, mounts, site_check
    from nodetender.agent.checks.memory import Memory

    clean = inspection.gist == inspection.verdict
    print_line(f"{name} is clean" if clean else f"{name} is {inspection.verdict}: {inspection.gist}")
    if processes := inspection.details(leftovers.Leftover):
        headings = ("PID", "USER", "JOB", "STANDING", "STATE", "WAITS ON", "FOR", "COMMAND")
        print_table(headings, (_row(_process(leftover)) for leftover in processes))
    (memory,) = inspection.details(Memory)
    pressure = "" if memory.pressure is None else f"; tasks wait for it {memory.pressure:g}% of the time"
    print_line(f"memory: {memory.available / _GIB:.1f} of {memory.total / _GIB:.1f} GiB available{pressure}")
    swap = f"{memory.swap_free / _GIB:.1f} of {memory.swap_total / _GIB:.1f} GiB free"
    print_line(f"swap: {swap if memory.swap_total else 'none'}")
    for fault in inspection.details(mounts.MountFault):
        print_line(f"mount: {fault.finding.evidence}")
    for result in inspection.details(site_check.SiteCheckResult):
        print_line(result.finding.evidence)
    if findings := _other_findings(inspection):
        rows = (
            (f.name, f.severity.word, f.advice.word if f.is_fault else None, f.evidence) for f in findings
        )
        print_table(("CHECK", "SEVERITY", "REMEDY", "FOUND"), rows)


def _row(process: dict[str, Any]) -> list[str | None]:
    job = process["job"] and process["job"] + ("" if process["job_proved"] else "?")
    waiting = None if process["waiting_seconds"] is None else duration(process["waiting_seconds"])
    middle = [process[key] for key in ("standing", "state", "waits_on")]
    return [str(process["pid"]), process["user"], job, *middle, waiting, process["command"]]
