"""`inspect`"""

import os
from collections.abc import Collection
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Annotated, Any

import typer

from nodetender.cli.output import AsJson, print_json, print_line, print_table
from nodetender.text import duration, rfc3339

if TYPE_CHECKING:
    from nodetender.agent.inspection import Evidence, Leftover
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
    """Show what ended jobs left on this node, and its memory and mounts. Exits 1 unless it is clean."""
    from nodetender.agent.inspection import Verdict, inspect_node
    from nodetender.agent.own_node import OwnNode
    from nodetender.errors import UsageError
    from nodetender.schedulers.choice import make_scheduler
    from nodetender.settings.loading import load_settings

    settings = load_settings(context.obj)
    checks, scheduler = settings.drains.checks, make_scheduler(settings)
    if check and not checks.command:
        raise UsageError("--check needs [drains] check in the settings")
    if os.geteuid() != 0:
        typer.echo("nodetender: only root sees every process, so this may miss some", err=True)
    name = node or OwnNode(scheduler).likeliest_name()
    evidence = inspect_node(
        lambda: _running(scheduler, name), checks if check else replace(checks, command=())
    )
    if as_json:
        print_json({"node": name, **_as_data(evidence)})
    else:
        _print(name, evidence)
    if evidence.verdict is not Verdict.CLEAN:
        raise typer.Exit(1)


def _running(scheduler: "Scheduler", node: str) -> Collection[str]:
    """A person needs the evidence most when the scheduler is away. Nothing is killed on this guess."""
    from nodetender.agent.inspection import local_jobs, running_jobs
    from nodetender.model.ports import SchedulerError

    try:
        return running_jobs(scheduler, node)
    except SchedulerError as error:
        typer.echo(f"nodetender: {error}; any job with a slurmstepd here is taken to be running", err=True)
        return [job for job in local_jobs() if job.isdigit()]


def _as_data(evidence: "Evidence") -> dict[str, Any]:
    return {
        "verdict": evidence.verdict,
        "gist": evidence.gist,
        "processes": [_process(leftover) for leftover in evidence.leftovers],
        "unread": evidence.unread,
        "memory": asdict(evidence.memory),
        "failed_mounts": [asdict(fault) for fault in evidence.mount_faults],
        "check": asdict(evidence.site_check) if evidence.site_check else None,
    }


def _process(leftover: "Leftover") -> dict[str, Any]:
    from nodetender.agent.inspection import seconds_waiting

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


def _print(name: str, evidence: "Evidence") -> None:
    clean = evidence.gist == evidence.verdict
    print_line(f"{name} is clean" if clean else f"{name} is {evidence.verdict}: {evidence.gist}")
    if evidence.leftovers:
        headings = ("PID", "USER", "JOB", "STANDING", "STATE", "WAITS ON", "FOR", "COMMAND")
        print_table(headings, (_row(_process(leftover)) for leftover in evidence.leftovers))
    memory = evidence.memory
    pressure = "" if memory.pressure is None else f"; tasks wait for it {memory.pressure:g}% of the time"
    print_line(f"memory: {memory.available / _GIB:.1f} of {memory.total / _GIB:.1f} GiB available{pressure}")
    swap = f"{memory.swap_free / _GIB:.1f} of {memory.swap_total / _GIB:.1f} GiB free"
    print_line(f"swap: {swap if memory.swap_total else 'none'}")
    for fault in evidence.mount_faults:
        print_line(f"mount: {fault}")
    if evidence.site_check:
        print_line(f"the site's check {evidence.site_check.summary}")


def _row(process: dict[str, Any]) -> list[str | None]:
    job = process["job"] and process["job"] + ("" if process["job_proved"] else "?")
    waiting = None if process["waiting_seconds"] is None else duration(process["waiting_seconds"])
    middle = [process[key] for key in ("standing", "state", "waits_on")]
    return [str(process["pid"]), process["user"], job, *middle, waiting, process["command"]]
