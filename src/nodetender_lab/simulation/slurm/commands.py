"""`scontrol` and `scancel`, whoever runs them."""

from collections.abc import Callable, Mapping, Sequence

from nodetender import hostlists
from nodetender_lab.simulation.slurm import listings
from nodetender_lab.simulation.slurm.daemon import Slurmctld
from nodetender_lab.simulation.slurm.state import Job, Node, Refused

_READS = ("show", "write")


def is_read(tool: str, arguments: Sequence[str]) -> bool:
    return tool in ("sinfo", "squeue") or any(word in _READS for word in arguments[:3])


def run(slurm: Slurmctld, tool: str, *arguments: str) -> str:
    """What the command prints. Raises Refused if it fails, and ValueError if it is not simulated."""
    if not slurm.running:
        raise Refused("Unable to contact slurm controller (connect failure)")
    if tool == "squeue":
        return listings.squeue(slurm, arguments)
    if tool == "sinfo":
        return listings.sinfo(slurm, arguments)
    words = [word for word in arguments if not word.startswith("--")]
    if is_read(tool, arguments):
        return _show(slurm, words)
    slurm.changed()
    if tool == "scancel":
        options = dict(word.partition("=")[::2] for word in arguments if word.startswith("--"))
        _for_jobs(slurm, ",".join(words), lambda job: _cancel(slurm, job, options))
    else:
        _change(slurm, words)
    return ""


def _settings_in(words: Sequence[str]) -> dict[str, str]:
    """From the words after `scontrol update`."""
    pairs = (word.partition("=") for word in words)
    return {key.lower(): text.strip('"') if key == "reason" else text for key, _, text in pairs}


def _show(slurm: Slurmctld, words: Sequence[str]) -> str:
    match words:
        case ["show", "config"]:
            return listings.show_config(slurm)
        case ["show", "reservations"]:
            return "No reservations in the system\n"
        case ["show", "partitions"]:
            return listings.show_partitions(slurm)
        case ["show", "nodes", *names]:
            return listings.show_nodes(_nodes(slurm, names[0]) if names else slurm.nodes.values())
        case ["write", "batch_script", job, "-"]:
            return slurm.queue.jobs[job].script if job in slurm.queue.jobs else ""
        case ["show", "job", job]:
            return f"JobId={job}\n"
    raise ValueError(f"scontrol {' '.join(words)} is not simulated")


def _change(slurm: Slurmctld, words: Sequence[str]) -> None:
    match words:
        case ["update", *rest] if rest[0].startswith("nodename="):
            _update_nodes(slurm, _settings_in(rest))
        case ["update", *rest]:
            settings = _settings_in(rest)
            _for_jobs(slurm, settings["jobid"], lambda job: _update_job(slurm, job, settings))
        case ["reboot", names]:
            for node in _nodes(slurm, names):
                node.reboot = node.reboot or ("REBOOT_REQUESTED" if node.power == "ON" else None)
        case ["requeue", *only, ids]:
            _for_jobs(slurm, ids, lambda job: _requeue(slurm, job, only_incomplete=bool(only)))
        case ["hold" | "uhold" | "release" as verb, ids]:
            _for_jobs(slurm, ids, lambda job: _hold(slurm, job, verb))
        case ["reconfigure"]:
            slurm.reconfigure()
        case ["notify", *_]:
            pass
        case _:
            raise ValueError(f"scontrol {' '.join(words)} is not simulated")


def _nodes(slurm: Slurmctld, hostlist: str) -> list[Node]:
    names = hostlists.expand(hostlist) if "[" in hostlist else hostlist.split(",")
    if unknown := [name for name in names if name not in slurm.nodes]:
        raise Refused(f"Node {unknown[0]} not found")
    return [slurm.nodes[name] for name in names]


def _update_nodes(slurm: Slurmctld, settings: Mapping[str, str]) -> None:
    nodes, state = _nodes(slurm, settings["nodename"]), settings.get("state")
    if state in ("down", "drain") and not settings.get("reason"):
        raise Refused("You must specify a reason when DOWNING or DRAINING a node. Request denied")
    for node, address in (
        zip(nodes, settings["nodeaddr"].split(","), strict=True) if "nodeaddr" in settings else ()
    ):
        node.address = None if address == node.name else address
    invalid = [node for node in nodes if not _can_become(node, state)]
    for node in nodes:
        node.comment, node.extra = settings.get("comment", node.comment), settings.get("extra", node.extra)
        if settings.get("reason"):
            slurm.set_reason(node, settings["reason"])
        if state and node not in invalid:
            _set_state(slurm, node, state)
        if not (node.closed or slurm.resume_keeps_reason or (state or "").startswith("power_")):
            node.clear_reason()
    if invalid:
        raise Refused("slurm_update error: Invalid node state specified")


def _can_become(node: Node, state: str | None) -> bool:
    if state == "idle":
        return node.flags[0] in ("IDLE", "DOWN")
    return state != "resume" or node.closed or node.reboot is not None or node.power == "POWERING_DOWN"


def _open(slurm: Slurmctld, node: Node) -> None:
    node.down = node.drain = False
    node.last_busy = slurm.timeline.now()
    node.withheld &= node.not_responding and node.power != "POWERED_DOWN"


def _power_down(slurm: Slurmctld, node: Node, state: str) -> None:
    if node.power == "POWERING_DOWN":
        return
    node.leaving = True
    node.drain |= state == "power_down_asap"
    if state == "power_down_force":
        slurm.queue.evict(node)
    aborted = node.power == "POWERING_UP" and state == "power_down_force"
    # 22.05 forgets that it is off.
    if aborted or (node.power == "POWERED_DOWN" and not node.jobs and not slurm.resume_keeps_reason):
        slurm.set_power(node, "ON")


def _set_state(slurm: Slurmctld, node: Node, state: str) -> None:
    match state:
        case "resume":
            node.not_responding |= node.closed
            node.reboot = node.silent_since = None
            if node.power == "POWERING_DOWN":
                slurm.set_power(node, "POWERED_DOWN")
            _open(slurm, node)
        case "idle":
            _open(slurm, node)
        case "noresp":
            node.not_responding = node.withheld = True
        case "down":
            slurm.set_down(node, node.shown_reason)
        case "drain":
            node.drain = True
            if node.power != "ON":
                slurm.queue.evict(node)
        case "power_up":
            node.wants_power = node.power == "POWERED_DOWN"
        case "power_down" | "power_down_asap" | "power_down_force":
            _power_down(slurm, node, state)
        case _:
            raise ValueError(f"state={state} is not simulated")


def _for_jobs(slurm: Slurmctld, ids: str, change: Callable[[Job], None]) -> None:
    complaints = []
    for job_id in ids.split(","):
        try:
            if job_id not in slurm.queue.jobs:
                raise Refused("Invalid job id specified")
            change(slurm.queue.jobs[job_id])
        except Refused as refusal:
            complaints.append(f"error on job id {job_id}: {refusal}")
    if complaints:
        raise Refused("\n".join(complaints))


def _update_job(slurm: Slurmctld, job: Job, settings: Mapping[str, str]) -> None:
    if job.ended and settings.keys() != {"jobid", "admincomment"}:
        raise Refused("Job has already finished")
    if job.state != "PENDING" and not settings.keys() <= {"jobid", "admincomment", "comment"}:
        raise Refused("Job is no longer pending execution")
    job.admin_comment = settings.get("admincomment", job.admin_comment)
    if begin := settings.get("starttime"):
        job.eligible_at = slurm.timeline.head_clock() + float(begin.removeprefix("now") or 0)
    if partitions := settings.get("partition"):
        job.partitions = tuple(partitions.split(","))
    if dependency := settings.get("dependency"):
        job.dependency, job.doomed = dependency, False
    if excluded := settings.get("excnodelist"):
        job.excluded = hostlists.expand(excluded)
    slurm.queue.wants_pass = True


def _requeue(slurm: Slurmctld, job: Job, *, only_incomplete: bool) -> None:
    if only_incomplete and job.ended:
        raise Refused("Job has already finished")
    slurm.queue.requeue(job)


def _hold(slurm: Slurmctld, job: Job, verb: str) -> None:
    if job.ended:
        raise Refused("Job has already finished")
    job.held = verb != "release"
    job.reason = {"hold": "JobHeldAdmin", "uhold": "JobHeldUser", "release": "None"}[verb]
    slurm.queue.wants_pass = True


def _cancel(slurm: Slurmctld, job: Job, options: Mapping[str, str]) -> None:
    if job.ended:
        raise Refused("Job/step already completing or completed")
    if "--state" in options and job.shown_state != options["--state"].upper():
        return
    if "--signal" not in options:
        slurm.queue.end(job, "CANCELLED")
    elif job.process and job.process.host.answers and {"--batch", "--full"} & options.keys():
        job.process.signal(options["--signal"])  # otherwise it goes to the job's steps, and there are none
