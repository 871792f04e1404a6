"""The lab's slurm.conf. Every timing is Slurm's default, unless the spec gives a line for it."""

import sysconfig
from ipaddress import IPv4Address

from nodetender.lab.rack import LAB
from nodetender.lab.slurm_releases import Release
from nodetender.lab.spec import CLUSTER, STATIC_PARTITION, Spec

HEAD_ADDRESS = "10.77.0.1"
CGROUP_CONF = "CgroupPlugin=disabled\n"
_REPEATABLE = ("nodename", "nodeset", "partitionname")


def static_addresses(spec: Spec) -> dict[str, str]:
    return {name: str(IPv4Address("10.77.1.1") + n) for n, name in enumerate(spec.static_names)}


def slurm_conf(spec: Spec, release: Release) -> str:
    replaced = {_key(line) for line in spec.slurm_conf}.difference(_REPEATABLE)
    own = [line for line in _general(spec) + _power_saving(spec, release) if _key(line) not in replaced]
    # The spec's lines come before the nodes, so that "NodeName=DEFAULT RealMemory=…" has its effect.
    return "".join(f"{line}\n" for line in [*own, *spec.slurm_conf, *_nodes(spec)])


def _key(line: str) -> str:
    return line.partition("=")[0].strip().lower()


def _program(name: str) -> str:
    return f"{sysconfig.get_path('scripts')}/{name}"


def _general(spec: Spec) -> list[str]:
    return [
        f"ClusterName={CLUSTER}",
        f"SlurmctldHost=head({HEAD_ADDRESS})",
        f"SlurmUser={spec.slurm_user}",
        "StateSaveLocation=/var/spool/slurmctld",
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
        lines.append(f"SuspendExcNodes={spec.static_nodes}")
    if spec.prolog:
        lines.append(f"PrologSlurmctld={_program('nodetender-prolog')}")
    if release.series < "23.02":
        lines.append("PrivateData=cloud")
    if release.series < "23.11":
        lines.append("CommunicationParameters=NoAddrCache")
    return lines


def _nodes(spec: Spec) -> list[str]:
    nodes = [f"NodeName={pool.nodes} State=CLOUD" for pool in spec.pools]
    partitions = [(pool.name, pool.nodes) for pool in spec.pools]
    if spec.static_nodes:
        nodes.append(f"NodeName={spec.static_nodes}")
        partitions.append((STATIC_PARTITION, spec.static_nodes))
    return nodes + [
        f"PartitionName={name} Nodes={members} Default={'NO' if position else 'YES'}"
        for position, (name, members) in enumerate(partitions)
    ]
