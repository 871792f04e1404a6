"""What `scontrol show`, `sinfo` and `squeue` print."""

from collections.abc import Callable, Iterable, Sequence

from nodetender_lab.simulation.slurm.daemon import Slurmctld
from nodetender_lab.simulation.slurm.state import Job, Node, Refused
from nodetender_lab.spec import CLUSTER


def show_config(slurm: Slurmctld) -> str:
    config = slurm.config
    values = {
        "BOOT_TIME": _time(slurm.started_at),
        "ClusterName": CLUSTER,
        "KillWait": config.kill_wait,
        "MinJobAge": config.min_job_age,
        "ResumeTimeout": config.resume_timeout,
        "ReturnToService": config.return_to_service,
        "RebootProgram": "/sbin/reboot",
        "SlurmdTimeout": config.slurmd_timeout,
        "SuspendTime": config.suspend_time,
    }
    return "".join(f"{key} = {value}\n" for key, value in values.items())


def show_nodes(nodes: Iterable[Node]) -> str:
    return "\n".join(map(_node, nodes))


def show_partitions(slurm: Slurmctld) -> str:
    names = dict.fromkeys(node.partition for node in slurm.nodes.values())
    return "".join(f"PartitionName={name} State=UP MaxTime=UNLIMITED\n" for name in names)


def sinfo(slurm: Slurmctld, arguments: Sequence[str]) -> str:
    options = {key: value for key, _, value in (argument.partition("=") for argument in arguments)}
    node = slurm.nodes.get(options["--nodes"])
    if node is None:
        return ""
    values = {
        "StateComplete": "+".join(node.flags).lower(),
        "NodeAddr": node.address or node.name,
        "PartitionName": node.partition,
        "CPUsState": f"{sum(job.cpus for job in node.jobs if not job.completing)}/0/0/{node.cpus}",
        "TimeStamp": _time(node.reason_at) if node.shown_reason else "Unknown",
        "Reason": node.shown_reason or "none",
        "Comment": node.comment or "(null)",
        "Extra": node.extra or "(null)",
    }
    fields = (field.partition(":") for field in options["--Format"].split(","))
    return "".join(values[name] + end for name, _, end in fields) + "\n"


def squeue(slurm: Slurmctld, arguments: Sequence[str]) -> str:
    options = {key: value for key, _, value in (argument.partition("=") for argument in arguments)}
    jobs = list(slurm.queue.jobs.values())
    if ids := options.get("--jobs"):
        jobs = [job for job in jobs if job.id in ids.split(",")]
        if not jobs and "," not in ids:
            raise Refused("slurm_load_jobs error: Invalid job id specified")
    if names := options.get("--nodelist"):
        jobs = [job for job in jobs if any(node.name in names.split(",") for node in job.nodes)]
    if (states := options.get("--states", "all")) != "all":
        jobs = [job for job in jobs if job.shown_state in states.split(",")]
    if layout := options.get("--format"):
        return "".join(layout.replace("%A", j.id).replace("%x", ",".join(j.excluded)) + "\n" for j in jobs)
    fields = [
        (_FIELDS[name], end) for name, _, end in (f.partition(":") for f in options["--Format"].split(","))
    ]
    return "".join("".join([f"{value(job)}{end}" for value, end in fields]) + "\n" for job in jobs)


def _node(node: Node) -> str:
    texts = {
        "Reason": node.shown_reason and f"{node.shown_reason} [root@{_time(node.reason_at)}]",
        "Comment": node.comment,
        "Extra": node.extra,
    }
    return (
        f"NodeName={node.name} CPUTot={node.cpus} RealMemory=1000\n"
        f"   CPUAlloc={sum(job.cpus for job in node.jobs)} CPUTot={node.cpus}\n"
        f"   NodeAddr={node.address or node.name} NodeHostName={node.name}\n"
        f"   State={'+'.join(node.flags)}\n"
        f"   Partitions={node.partition}\n"
        f"   BootTime={_time(node.booted_at)}\n"
        f"   LastBusyTime={_time(node.last_busy or None)}\n"
    ) + "".join(f"   {key}={text}\n" for key, text in texts.items() if text)


def _time(moment: float | None) -> str:
    return "N/A" if moment is None else str(int(moment))


def _dependency(job: Job) -> str:
    return f"{job.dependency}({'failed' if job.doomed else 'unfulfilled'})" if job.dependency else "(null)"


def _always(text: str) -> Callable[[Job], str]:
    return lambda job: text


_FIELDS: dict[str, Callable[[Job], object]] = {
    "JobID": lambda job: job.id,
    "ArrayJobID": lambda job: job.id,
    "State": lambda job: job.shown_state,
    "UserName": lambda job: job.user,
    "Partition": lambda job: job.nodes[0].partition if job.nodes else ",".join(job.partitions),
    "NodeList": lambda job: ",".join([node.name for node in job.nodes]),
    "BatchHost": lambda job: job.nodes[0].name if job.nodes else "n/a",
    "NumCPUs": lambda job: job.cpus * job.node_count,
    "Requeue": lambda job: int(job.requeueable),
    "RestartCnt": lambda job: job.restarts,
    "PriorityLong": lambda job: 0 if job.held else 1000,
    "SubmitTime": lambda job: _time(job.submitted_at),
    "EligibleTime": lambda job: _time(job.eligible_at),
    "StartTime": lambda job: _time(job.started_at),
    "EndTime": lambda job: _time(job.ended_at),
    "exit_code": lambda job: f"{job.exit_code}:0",
    "Dependency": _dependency,
    "Reason": lambda job: job.reason,
    "admin_comment": lambda job: job.admin_comment or "(null)",
    "Comment": lambda job: job.comment or "(null)",
    "ReqNodes": lambda job: ",".join(job.required),
    "MinCpus": lambda job: job.cpus,
    "NumNodes": lambda job: job.node_count,
    "tres-alloc": lambda job: f"cpu={job.cpus * job.node_count},node={job.node_count}",
    "ReqSwitch": lambda job: job.switches,
    "Account": lambda job: job.account or "(null)",
    "BatchFlag": _always("1"),
    "TimeLimit": _always("UNLIMITED"),
    **dict.fromkeys(("MinMemory", "MaxNodes"), _always("0")),
    **dict.fromkeys(("ArrayTaskID", "HetJobID", "tres-per-node", "tres-per-task"), _always("N/A")),
    **dict.fromkeys(("QOS", "Reservation", "AllocNodes", "Feature"), _always("(null)")),
    "tres-per-job": _always("N/A"),
}
