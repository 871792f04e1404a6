"""The lab's slurm.conf. Every timing but a fail-over's is Slurm's default, unless the spec changes it."""

import re
import sysconfig
from ipaddress import IPv4Address

from nodetender import hostlists
from nodetender_lab.rack import LAB
from nodetender_lab.slurm_releases import Release
from nodetender_lab.spec import BACKUP_HEAD, CLUSTER, STATIC_PARTITION, Spec

HEAD_ADDRESS = "10.77.0.1"
BACKUP_ADDRESS = "10.77.0.2"
SHARED_STATE = "shared/slurmctld"  # under the lab's folder
CGROUP_CONF = "CgroupPlugin=disabled\n"
_REPEATABLE = ("nodename", "nodeset", "partitionname")


def head_addresses(spec: Spec) -> dict[str, str]:
    """The primary comes first."""
    return {"head": HEAD_ADDRESS, **({BACKUP_HEAD: BACKUP_ADDRESS} if spec.backup_controller else {})}


def static_addresses(spec: Spec) -> dict[str, str]:
    return {name: str(IPv4Address("10.77.1.1") + n) for n, name in enumerate(spec.static_names)}


def slurm_conf(spec: Spec, release: Release) -> str:
    replaced = {_key(line) for line in spec.slurm_conf}.difference(_REPEATABLE)
    lines = _general(spec) + _power_saving(spec, release) + _site(spec)
    own = [line for line in lines if _key(line) not in replaced]
    # The spec's lines come before the nodes, so that "NodeName=DEFAULT RealMemory=…" has its effect.
    lines = [*own, *spec.slurm_conf, *_nodes(spec)]
    return "".join(f"{line}\n" for line in (_serving_itself(lines) if spec.configless else lines))


def _serving_itself(lines: list[str]) -> list[str]:
    """The same with enable_configless, beside any SlurmctldParameters of the spec's."""
    theirs = [line.partition("=")[2] for line in lines if _key(line) == "slurmctldparameters"]
    others = [line for line in lines if _key(line) != "slurmctldparameters"]
    return [*others, f"SlurmctldParameters={','.join([*theirs, 'enable_configless'])}"]


def _key(line: str) -> str:
    return line.partition("=")[0].strip().lower()


def _program(name: str) -> str:
    return f"{sysconfig.get_path('scripts')}/{name}"


def _hostlist(nodes: str) -> str:
    """Slurm 22.05 takes nothing after a bracket, as in n[1-2].lab, so such names are written out."""
    return ",".join(hostlists.expand(nodes)) if re.search(r"\][^,]", nodes) else nodes


def _general(spec: Spec) -> list[str]:
    state = LAB / SHARED_STATE if spec.backup_controller else "/var/spool/slurmctld"
    return [
        f"ClusterName={CLUSTER}",
        *(f"SlurmctldHost={name}({address})" for name, address in head_addresses(spec).items()),
        f"SlurmUser={spec.slurm_user}",
        f"StateSaveLocation={state}",
        "SlurmctldPidFile=/var/spool/slurmctld/slurmctld.pid",
        "SlurmdSpoolDir=/var/spool/slurmd",
        "SlurmdPidFile=/run/slurmd.pid",
        "SlurmdLogFile=/run/host/slurmd.log",
        "SlurmdParameters=config_overrides",
        "ProctrackType=proctrack/linuxproc",
        "TaskPlugin=task/none",
        "MpiDefault=none",
        "MailProg=/bin/true",
        "SelectType=select/cons_tres",
        "SelectTypeParameters=CR_CPU",
        "JobFileAppend=1",
        f"RebootProgram={LAB}/shell/reboot.sh",
        f"NodeName=DEFAULT CPUs={spec.cpus} RealMemory=1000",
    ]


def _power_saving(spec: Spec, release: Release) -> list[str]:
    if not spec.pools:
        return []
    wake = _program("nodetender-wake")
    lines = [f"ResumeProgram={wake}", f"SuspendProgram={wake}", f"ResumeFailProgram={wake}"]
    lines += ["SuspendTime=300", "TreeWidth=65533"]  # without a SuspendTime, power saving is off
    if spec.static_nodes:
        lines.append(f"SuspendExcNodes={_hostlist(spec.static_nodes)}")
    if spec.prolog:
        lines.append(f"PrologSlurmctld={_program('nodetender-prolog')}")
    if release.series < "23.02":
        lines.append("PrivateData=cloud")
    if release.series < "23.11":
        lines.append("CommunicationParameters=NoAddrCache")
    return lines


def _site(spec: Spec) -> list[str]:
    lines = []
    if spec.accounting:
        lines += [
            "AccountingStorageType=accounting_storage/slurmdbd",
            f"AccountingStorageHost={spec.accounting_host}",
            "AccountingStorageEnforce=associations,limits,qos",
            "AccountingStoreFlags=job_comment",
        ]
    if spec.multifactor:
        weights = {"Age": 1000, "JobSize": 1000, "Partition": 1000}
        if spec.accounting:  # shares and QOS are in its database
            weights |= {"Fairshare": 10000, "QOS": 2000}
        lines.append("PriorityType=priority/multifactor")
        lines += [f"PriorityWeight{factor}={weight}" for factor, weight in weights.items()]
    if spec.job_submit:
        lines.append("JobSubmitPlugins=lua")
    if spec.backup_controller:
        lines.append("SlurmctldTimeout=10")  # by default, a fail-over takes two minutes
    return lines


def _nodes(spec: Spec) -> list[str]:
    nodes = [f"NodeName={_hostlist(pool.nodes)} State=CLOUD" for pool in spec.pools]
    partitions = [(pool.name, pool.nodes) for pool in spec.pools]
    if spec.static_nodes:
        nodes.append(f"NodeName={_hostlist(spec.static_nodes)}")
        partitions.append((STATIC_PARTITION, spec.static_nodes))
    return nodes + [
        f"PartitionName={name} Nodes={_hostlist(members)} Default={'NO' if position else 'YES'}"
        for position, (name, members) in enumerate(partitions)
    ]
