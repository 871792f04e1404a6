"""What pools need of Slurm's power saving."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from nodetender.hostlists import expand, fold
from nodetender.schedulers.slurm.config import LIMIT_KEYS, limit_in
from nodetender.setup.accounts import Account
from nodetender.setup.site import DoctorFinding, Site, failed, program, warning
from nodetender.setup.slurm_facts import SlurmFacts, calls, find_provisioner

POWER_PROGRAMS = ("ResumeProgram", "SuspendProgram", "ResumeFailProgram")
_WAKE, _PROLOG = "nodetender-wake", "nodetender-prolog"


def power_programs(site: Site, slurm: SlurmFacts) -> Iterator[DoctorFinding]:
    if provisioner := find_provisioner(slurm):
        why = f"{provisioner.name} launches this cluster's nodes, and would fight with nodetender's pools"
        yield failed(why, "take [pools] out of the settings")
        return
    for key in POWER_PROGRAMS:
        line, current = (f"{key}={program(_WAKE)}",), slurm.config.text(key)
        if not current and key != "ResumeFailProgram":
            yield failed(f"there is no {key}, so power saving is off and pools get no nodes", slurm_conf=line)
        elif not current:
            yield warning(f"there is no {key}, so a failed boot is seen a little later", slurm_conf=line)
        elif not calls(current, _WAKE):
            why = f"{key} is {current}, which does not call {_WAKE}; it must leave pool nodes alone"
            yield warning(why, f"have it call {program(_WAKE)}")


def suspend_time(site: Site, slurm: SlurmFacts) -> Iterator[DoctorFinding]:
    for name, pool in site.settings.pools.items():
        partitions = site.partitions_of(name)
        if partitions and pool.min_instances < pool.cap and not any(map(slurm.suspends, partitions)):
            why = f"Slurm's power saving is off for pool {name}, so its idle instances are never released"
            mend = f"in slurm.conf, add SuspendTime=300 to PartitionName={partitions[0]}"
            yield failed(why, f"{mend}, and keep it out of SuspendExcParts")


def suspend_exceptions(site: Site, slurm: SlurmFacts) -> Iterator[DoctorFinding]:
    """Both troubles are mended by the one line, so they make one finding."""
    spared, pools = _never_suspended(slurm), site.settings.pools.values()
    exposed = {
        name: node
        for name, node in site.nodes.items()
        if name not in spared and node.partitions and all(map(slurm.suspends, node.partitions))
    }
    kept = [name for pool in pools for name in pool.nodes[: pool.min_instances] if name in exposed]
    static = [
        name for name, node in exposed.items() if not node.elastic and name not in site.settings.pool_of
    ]
    if Path(slurm.config.text("SuspendProgram")).name not in ("", _WAKE):
        static = []  # the site's own program may look after them
    harms = [f"{fold(static)}, which no pool would bring back"] if static else []
    harms += [f"{fold(kept)}, which min_instances would launch again and again"] if kept else []
    if harms:
        found = failed if static else warning
        line = slurm.extended("SuspendExcNodes", fold([*static, *kept]))
        yield found(f"when they are idle, Slurm powers down {', and '.join(harms)}", slurm_conf=(line,))


def power_rates(site: Site, slurm: SlurmFacts) -> Iterator[DoctorFinding]:
    most = sum(pool.cap for pool in site.settings.pools.values())
    for key, harm in (("ResumeRate", "jobs wait"), ("SuspendRate", "idle instances run on")):
        if 0 < (rate := slurm.config.number(key)) < most:
            why = f"{key} is {rate} nodes a minute and the pools hold {most:,}, so {harm} after a burst"
            yield warning(why, slurm_conf=(f"{key}=0",))


def prolog(site: Site, slurm: SlurmFacts) -> Iterator[DoctorFinding]:
    if any(calls(each, _PROLOG) for each in slurm.prologs):
        return
    single = [name for name, pool in site.settings.pools.items() if pool.single_use]
    found = failed if single else warning
    harm = (
        f"the single_use nodes of {', '.join(single)} can take a second job"
        if single
        else "a job waits up to 30 s more after its nodes have booted"
    )
    why = f"PrologSlurmctld does not run {_PROLOG}, so {harm}"
    ours = site.prolog_wrapper or program(_PROLOG)
    if slurm.prologs:
        yield found(why, f"call {ours} at the end of {slurm.prologs[-1]}")
    else:
        yield found(why, slurm_conf=(f"PrologSlurmctld={ours}",))


def prolog_limit(site: Site, slurm: SlurmFacts) -> Iterator[DoctorFinding]:
    """ResumeTimeout is the site's own word on how long a boot may take."""
    key = next((key for key in LIMIT_KEYS if slurm.config.text(key)), None)
    if key is None or not any(calls(each, _PROLOG) for each in slurm.prologs):
        return
    limit, usual = limit_in(f"{key}={slurm.config.text(key)}"), slurm.config.number("ResumeTimeout")
    partitions = (
        slurm.partitions.get(p, {}) for pool in site.settings.pools for p in site.partitions_of(pool)
    )
    own = (fields.get("ResumeTimeout", "") for fields in partitions)
    boot = max((int(text) if text.isdecimal() else usual for text in own), default=usual)
    if limit < boot:
        why = (
            f"{key} is {limit:g} s and a boot may take {boot} s (ResumeTimeout). {_PROLOG} returns before "
            "that limit, so a job whose nodes come up later waits up to 30 s more"
        )
        yield warning(why, slurm_conf=(f"{key}={boot}",))


def single_use_sharing(site: Site, slurm: SlurmFacts) -> Iterator[DoctorFinding]:
    for name, pool in site.settings.pools.items():
        for partition in site.partitions_of(name) if pool.single_use else ():
            if _shares_nodes(slurm, partition):
                why = f"pool {name} is single_use, but jobs that start together can share one of its nodes"
                yield warning(why, f"in slurm.conf, add OverSubscribe=EXCLUSIVE to PartitionName={partition}")


def address_cache(site: Site, slurm: SlurmFacts) -> Iterator[DoctorFinding]:
    options = slurm.config.text("CommunicationParameters").lower()
    if slurm.version < (23, 11) and "noaddrcache" not in options:
        why = "this Slurm remembers a node's old address, and may not reach the instance that succeeds it"
        yield warning(why, slurm_conf=(slurm.extended("CommunicationParameters", "NoAddrCache"),))


def hook_permissions(site: Site, slurm: SlurmFacts) -> Iterator[DoctorFinding]:
    account = Account.named(slurm.user)
    for hook in dict.fromkeys([*map(slurm.config.text, POWER_PROGRAMS), *slurm.prologs]):
        if account is None or not (calls(hook, _WAKE) or calls(hook, _PROLOG)):
            continue
        ours = [program(name) for name in (_WAKE, _PROLOG) if Path(hook).name != name and calls(hook, name)]
        needed = [each for script in (Path(hook), *ours) for each in (script, *_interpreter(script))]
        if barred := next(filter(None, (account.obstacle(each, os.X_OK) for each in needed)), None):
            why = f"SlurmUser {account.name} cannot run {hook}"
            if os.access(barred, os.F_OK):
                yield failed(f"{why}: no permission on {barred}", f"chmod a+rx {barred}, or install in /opt")
            else:
                yield failed(f"{why}: there is no {barred}", f"the hooks are in {program(_WAKE).parent}")


def _interpreter(script: Path) -> list[Path]:
    with suppress(OSError), script.open("rb") as file:
        if found := re.match(rb"#! ?(/\S+)", file.read(256)):
            return [Path(os.fsdecode(found[1]))]
    return []


def _shares_nodes(slurm: SlurmFacts, partition: str) -> bool:
    fields = slurm.partitions.get(partition, {})
    sharing = fields.get("OverSubscribe", "NO")
    if sharing == "EXCLUSIVE" or fields.get("Exclusive") in ("NODE", "TOPO"):  # the latter in new releases
        return False
    whole_nodes = slurm.config.text("SelectType") == "select/linear"
    return sharing != "NO" or not (whole_nodes or fields.get("TotalCPUs") == fields.get("TotalNodes"))


def _never_suspended(slurm: SlurmFacts) -> set[str]:
    try:
        return set(expand(re.sub(r":\d+", "", slurm.config.text("SuspendExcNodes"))))
    except ValueError:
        return set()


CHECKS = (
    power_programs,
    suspend_time,
    suspend_exceptions,
    power_rates,
    prolog,
    prolog_limit,
    single_use_sharing,
    address_cache,
    hook_permissions,
)
