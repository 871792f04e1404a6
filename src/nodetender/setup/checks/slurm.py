"""What matters on every Slurm cluster."""

import math
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from nodetender.ledger.opening import ledger_path
from nodetender.model.nodes import Power
from nodetender.setup.accounts import Account
from nodetender.setup.site import DoctorFinding, Site, failed, hosts, warning
from nodetender.setup.slurm_facts import SlurmFacts, find_provisioner

_NOTICE_SECONDS = {"ec2": 120, "gce": 30, "azure": 30}
_SECONDS_TO_ACT = 10  # of a notice: to see it, warn the jobs and requeue them
_MOST_TROUBLES = 10
_OLDEST_TRIED = (22, 5)
_BAD_CONSTRAINTS_FIXED = {(23, 11): 11, (24, 5): 6, (24, 11): 1}  # going by Slurm's source


def slurm_controllers(site: Site, slurm: SlurmFacts) -> Iterator[DoctorFinding]:
    for role, host in slurm.silent_controllers:
        harm = (
            "a backup has taken over, and every Slurm command first waits for the primary"
            if role == "primary"
            else "it could not take over"
        )
        yield warning(
            f"the {role} slurmctld on {host} does not answer, so {harm}",
            f"on {host}: systemctl start slurmctld",
        )


def private_data(site: Site, slurm: SlurmFacts) -> Iterator[DoctorFinding]:
    web, ledger = site.settings.web, ledger_path(site.settings)
    if not slurm.config.private_jobs:
        return
    if web and not web.token_file:
        why = (
            f"PrivateData hides jobs, but the dashboard at {web.listen} asks for no login. So it shows "
            "nobody any job or incident, and anybody the nodes and the metrics"
        )
        yield warning(why, "set [web] token_file")
    with suppress(OSError):
        if not site.settings.database and ledger.stat().st_mode & 0o004:
            why = f"PrivateData hides jobs, but anybody can read {ledger}, which names them"
            yield warning(why, f"chmod o= {ledger}*, as a running controller does")


def job_requeue(site: Site, slurm: SlurmFacts) -> Iterator[DoctorFinding]:
    if slurm.config.text("JobRequeue").lower() in ("0", "no"):
        why = "JobRequeue is off, so a job that loses its node ends for good unless it asked for --requeue"
        yield failed(why, slurm_conf=("JobRequeue=1",))


def job_output(site: Site, slurm: SlurmFacts) -> Iterator[DoctorFinding]:
    if slurm.config.text("JobFileAppend").lower() in ("0", "no"):
        why = "JobFileAppend is off, so a requeued job's output file is truncated when it starts again"
        yield warning(why, slurm_conf=("JobFileAppend=1",))


def kill_wait(site: Site, slurm: SlurmFacts) -> Iterator[DoctorFinding]:
    provisioner = find_provisioner(slurm)
    clouds = {site.settings.agent.cloud, provisioner and provisioner.cloud}
    clouds |= {provider.kind for provider in site.settings.providers.values()}
    longer = site.settings.agent.preemption_notice
    notices = [int(max(seconds, longer)) for cloud, seconds in _NOTICE_SECONDS.items() if cloud in clouds]
    wait, notice = slurm.config.number("KillWait"), min(notices, default=max(_NOTICE_SECONDS.values()))
    if (notices or site.settings.pools) and wait >= notice:
        why = (
            f"KillWait is {wait} s and a spot notice gives {notice} s, "
            "so a node can die while Slurm still waits for its requeued job to end"
        )
        found = failed if notices and wait > notice else warning
        yield found(why, slurm_conf=(f"KillWait={notice - _SECONDS_TO_ACT}",))


def unkillable_step_timeout(site: Site, slurm: SlurmFacts) -> Iterator[DoctorFinding]:
    timeout = slurm.config.number("UnkillableStepTimeout", 60)
    least = max(60, 5 * slurm.config.number("MessageTimeout", 10))
    if timeout < least:
        why = (
            f"UnkillableStepTimeout is {timeout} s, less than a minute or five times MessageTimeout, "
            'so a job that is merely slow to end drains its node with "Kill task failed"'
        )
        yield warning(why, slurm_conf=(f"UnkillableStepTimeout={max(least, 180)}",))


def reboot_program(site: Site, slurm: SlurmFacts) -> Iterator[DoctorFinding]:
    if not slurm.config.text("RebootProgram"):
        found = failed if site.settings.drains.reboot_nodes else warning
        why = "there is no RebootProgram, so a node with unkillable processes cannot be rebooted"
        yield found(why, slurm_conf=("RebootProgram=/sbin/reboot",))


def reboot_timeout(site: Site, slurm: SlurmFacts) -> Iterator[DoctorFinding]:
    drains, timeout = site.settings.drains, slurm.config.number("ResumeTimeout", 60)
    if drains.reboot_nodes and drains.reboot_timeout is None and timeout <= 60:
        why = f"ResumeTimeout is {timeout} s, so a node that takes longer to reboot is set aside"
        yield warning(why, slurm_conf=("ResumeTimeout=900",))


def slurmd_timeout(site: Site, slurm: SlurmFacts) -> Iterator[DoctorFinding]:
    timeout, least = slurm.config.number("SlurmdTimeout"), math.ceil(2 * site.settings.silent.after)
    if site.settings.repairs.silent_nodes == "act" and 0 < timeout < least:
        why = (
            f"SlurmdTimeout is {timeout} s, less than twice [silent] after, "
            "so Slurm may requeue a silent node's jobs before the node is fenced"
        )
        yield warning(why, slurm_conf=(f"SlurmdTimeout={max(least, 300)}",))


def hidden_cloud_nodes(site: Site, slurm: SlurmFacts) -> Iterator[DoctorFinding]:
    elastic = site.settings.pools or slurm.config.text("ResumeProgram")
    if elastic and slurm.version < (23, 2) and "cloud" not in slurm.listed("PrivateData"):
        found = failed if site.settings.pools else warning
        why = "this Slurm hides cloud nodes that are powered down, so nodetender cannot see them"
        yield found(why, slurm_conf=(slurm.extended("PrivateData", "cloud"),))


def slurm_version(site: Site, slurm: SlurmFacts) -> Iterator[DoctorFinding]:
    name, series = slurm.config.text("SLURM_VERSION"), slurm.version[:2]
    if series < _OLDEST_TRIED:
        yield warning(f"Slurm {name} is older than any that nodetender was tried on", "upgrade Slurm")
    if _wedges_jobs(slurm):
        why = f"Slurm {name} can leave a job that lost its node pending for ever, as BadConstraints"
        mend = (
            "upgrade to 23.11.11, 24.05.6, 24.11.1 or later; "
            'until then, [repairs] held_jobs = "act" and cancel_and_requeue = "act" cure such jobs'
        )
        yield warning(why, mend)


def cured_jobs_accounting(site: Site, slurm: SlurmFacts) -> Iterator[DoctorFinding]:
    keeps_accounts = slurm.config.text("AccountingStorageType").endswith("slurmdbd")
    if keeps_accounts and _wedges_jobs(slurm) and site.settings.repairs.cancel_and_requeue == "act":
        why = (
            "when cancel_and_requeue cures a job, accounting keeps its first run but ends that run at the "
            "cure, so the time for which the job was stuck is billed too"
        )
        mend = (
            "upgrade Slurm, or keep the controller running so that this is seconds. Before its first start, "
            "save `sacct -D` of the jobs that have been BadConstraints for long"
        )
        yield warning(why, mend)


def _wedges_jobs(slurm: SlurmFacts) -> bool:
    series = slurm.version[:2]
    fixed = next((patch for each, patch in _BAD_CONSTRAINTS_FIXED.items() if each == series), None)
    return series < (24, 11) if fixed is None else slurm.version < (*series, fixed)


def slurm_permissions(site: Site, slurm: SlurmFacts) -> Iterator[DoctorFinding]:
    account = site.controller_account
    if account.uid != 0 and account.name != slurm.user:
        why = (
            f"{account.name} is neither root nor SlurmUser, and may lack permission to change nodes and jobs"
        )
        yield warning(why, f"run the controller as root or {slurm.user}")
    asker = Account.of(os.geteuid())
    if asker.uid != 0 and asker.name != slurm.user and {"jobs", "nodes"} & set(slurm.listed("PrivateData")):
        why = f"PrivateData may hide jobs or nodes from {asker.name}, so `plan` and `doctor` may miss some"
        yield warning(why, f"run them as root or {slurm.user}")


def partition_names(site: Site, slurm: SlurmFacts) -> Iterator[DoctorFinding]:
    fallback = site.settings.jobs.fallback
    named = {
        "[scope] partitions": site.settings.scope.partitions,
        "[jobs] fallback": [*fallback, *fallback.values()],
    }
    for place, names in named.items():
        if unknown := [name for name in names or () if "*" not in name and name not in slurm.partitions]:
            why = f"{place} names {', '.join(unknown)}, and Slurm shows no such partition"
            yield failed(why, f"choose from {', '.join(slurm.partitions)}")


def job_submit(site: Site, slurm: SlurmFacts) -> Iterator[DoctorFinding]:
    """Slurm passes root's changes to a job through slurm_job_modify too."""
    if "lua" not in (plugin.removeprefix("job_submit/") for plugin in slurm.listed("JobSubmitPlugins")):
        return
    with suppress(OSError):
        script = Path(slurm.config.text("SLURM_CONF")).parent / "job_submit.lua"
        if not _may_refuse_root(script.read_text(errors="replace")):
            return
    why = (
        "slurm_job_modify in job_submit.lua may refuse root's changes. Jobs are still warned and requeued, "
        "but sit out the requeue delay, carry no note for their owner, and cannot be held, cured or moved"
    )
    yield warning(why, "begin it with: if modify_uid == 0 then return slurm.SUCCESS end")


def _may_refuse_root(lua: str) -> bool:
    code = re.sub(r"--.*", "", lua)
    found = re.search(
        r"function\s+slurm_job_modify\s*\(([^)]*)\)(.*?)(?=^\s*(?:local\s+)?function\b|\Z)", code, re.M | re.S
    )
    if found is None:
        return True
    uid, body = found[1].rpartition(",")[2].strip(), found[2]
    only_succeeds = set(re.findall(r"\breturn\s+([\w.]+)", body)) <= {"slurm.SUCCESS", "0"}
    return not only_succeeds and not (uid and re.search(rf"\b{re.escape(uid)}\s*[=~]=\s*0\b", body))


def agents(site: Site, slurm: SlurmFacts) -> Iterator[DoctorFinding]:
    up = [node for node in site.nodes.values() if node.power is Power.ON and node.reachable and not node.down]
    confused: dict[str, list[str]] = defaultdict(list)
    for node in up:
        if node.current_report and node.current_report.trouble:
            confused[node.current_report.trouble].append(node.name)
    for trouble, names in list(confused.items())[:_MOST_TROUBLES]:
        yield warning(
            f"the agent on {hosts(names)} runs, but {trouble}",
            "correct the settings, or take --node and NODETENDER_NODE out of its unit",
        )
    if silent := [node.name for node in up if node.current_report is None]:
        why = f"no agent has reported from {hosts(silent)}; without one, a drained node is never returned"
        mend = "on each: systemctl enable --now nodetender-agent, or if it runs, `nodetender doctor`"
        yield warning(why, mend)


CHECKS = (
    slurm_controllers,
    private_data,
    job_requeue,
    job_output,
    kill_wait,
    unkillable_step_timeout,
    reboot_program,
    reboot_timeout,
    slurmd_timeout,
    hidden_cloud_nodes,
    slurm_version,
    cured_jobs_accounting,
    slurm_permissions,
    partition_names,
    job_submit,
    agents,
)
