"""Partitions: whom they admit, and whether their nodes could ever run a job.

Slurm checks little of this when root changes a job's partition; 26.05 does not even look at AllowGroups.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from nodetender import hostlists
from nodetender.schedulers.slurm.job_needs import Needs, generic_resources, time_limit
from nodetender.schedulers.slurm.tools import SlurmTools
from nodetender.text import counted, printable

_HARDWARE = re.compile(r"(?:\n   | )(CPUTot|CPUEfctv|RealMemory|AvailableFeatures|Gres|Partitions)=(\S*)")


@dataclass(frozen=True, slots=True)
class Machine:
    name: str
    resources: Mapping[str, float]
    features: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Partition:
    name: str
    settings: Mapping[str, str]
    machines: Sequence[Machine]

    def shuts_out(self, needs: Needs, user: str, groups_of: Callable[[str], Collection[str]]) -> str | None:
        """Why this owner could not have submitted this job here."""
        if self.settings.get("State", "UP") != "UP":
            return f"partition {self.name} is not up"
        groups = groups_of(user) if self.settings.get("AllowGroups", "ALL") != "ALL" else ()
        lists = {"Groups": groups, "Accounts": [needs.account], "Qos": [needs.qos]}
        closed = [key for key, names in lists.items() if not self._admits(key, names)]
        if closed or (self.settings.get("RootOnly") == "YES" and user != "root"):
            return f"its owner may not use partition {self.name}"
        hosts = self.settings.get("AllocNodes", "ALL")
        if hosts != "ALL" and needs.submitted_from not in hostlists.hostnames(hosts):
            return f"partition {self.name} takes no jobs from the host where it was submitted"
        if self.settings.get("ReqResv") == "YES":
            return f"partition {self.name} needs a reservation"
        return self._exceeded_limit(needs)

    def misfit(self, needs: Needs) -> str | None:
        """Why no nodes here could run the job, whatever their state. In doubt, it fits."""
        if len(self.machines) < int(self.settings.get("TotalNodes", 0)):
            return None  # before 23.02, powered-down nodes can be hidden
        if missing := needs.required - {machine.name for machine in self.machines}:
            return f"it asks for {hostlists.fold(missing)}, outside partition {self.name}"
        suited = [machine for machine in self.machines if machine.name not in needs.excluded]
        suited = [machine for machine in suited if _has_features(machine, needs.features)]
        if len(suited) < needs.nodes:
            kind = " with the features that it asks for" if needs.features else " that it does not exclude"
            return (
                f"it needs {counted(needs.nodes, 'node')}, and partition {self.name} has {len(suited)}{kind}"
            )
        for name, amount in needs.on_each_node.items():
            suited = [machine for machine in suited if machine.resources.get(name, 0) >= amount]
            if len(suited) < needs.nodes:
                return f"too few nodes of partition {self.name} have {_resource(name, amount)}"
        for name, amount in needs.in_all.items():
            largest = sorted((machine.resources.get(name, 0) for machine in suited), reverse=True)
            if sum(largest[: needs.most_nodes]) < amount:
                return f"the nodes that it could get in partition {self.name} lack {_resource(name, amount)}"
        return None

    def _admits(self, key: str, names: Collection[str]) -> bool:
        allowed, denied = self.settings.get(f"Allow{key}", "ALL"), self.settings.get(f"Deny{key}")
        if allowed != "ALL":
            return not set(allowed.split(",")).isdisjoint(names)
        return denied is None or set(denied.split(",")).isdisjoint(names)

    def _exceeded_limit(self, needs: Needs) -> str | None:
        if needs.seconds > time_limit(self.settings.get("MaxTime", "UNLIMITED")):
            return f"it exceeds MaxTime of partition {self.name}"
        if (needs.most_nodes or needs.nodes) < int(self.settings.get("MinNodes", 0)):
            return f"it is below MinNodes of partition {self.name}"
        asked = {
            "MaxNodes": needs.nodes,
            "MaxCPUsPerNode": needs.on_each_node.get("cpu", 0),
            "MaxMemPerNode": needs.on_each_node.get("mem", 0),
        }
        for key, amount in asked.items():
            if (limit := self.settings.get(key, "")).isdecimal() and amount > int(limit):
                return f"it exceeds {key} of partition {self.name}"
        return None


def read_partitions(tools: SlurmTools) -> dict[str, Partition]:
    listing = tools.run("scontrol", "--all", "--oneliner", "show", "partitions")
    return parse_partitions(listing, tools.run("scontrol", "--all", "show", "nodes"))


def parse_partitions(partitions: str, nodes: str) -> dict[str, Partition]:
    members = defaultdict(list)
    for record in f"\n\n{nodes}".split("\n\nNodeName=")[1:]:
        fields = dict(reversed(_HARDWARE.findall(record)))  # free text comes after the real fields
        try:
            machine = _machine(record.split(maxsplit=1)[0], fields)
        except (ValueError, IndexError):
            continue  # its partitions then lack a node, and in doubt a job fits
        for name in fields.get("Partitions", "").split(","):
            members[name].append(machine)
    lines = (dict(re.findall(r"(?:^| )(\w+)=(\S*)", line)) for line in partitions.splitlines())
    named = {line["PartitionName"]: line for line in lines if "PartitionName" in line}
    return {name: Partition(name, line, members[name]) for name, line in named.items()}


def _machine(name: str, fields: Mapping[str, str]) -> Machine:
    resources = {
        **generic_resources(fields.get("Gres", ""), prefix=""),
        "cpu": int(fields.get("CPUEfctv") or fields.get("CPUTot") or 0),
        "mem": int(fields.get("RealMemory") or 0),
    }
    return Machine(name, resources, frozenset(fields.get("AvailableFeatures", "").split(",")))


def misfit_in(partitions: Mapping[str, Partition], names: Sequence[str], needs: Needs) -> str | None:
    """A job that names several partitions needs only one that suits it."""
    grounds = [
        partitions[n].misfit(needs) if n in partitions else f"there is no partition {n}" for n in names
    ]
    return grounds[0] if all(grounds) else None


def _has_features(machine: Machine, constraint: str) -> bool:
    """Exact for a plain "a&b" or "a|b". With brackets or counts it errs towards yes."""
    if "*" in constraint or "[" in constraint:
        return not machine.features.isdisjoint(re.split(r"[\[\]()&|,*]", constraint))
    alternatives = (filter(None, re.split(r"[()&,]", part)) for part in constraint.split("|"))
    return any(machine.features.issuperset(names) for names in alternatives)


def _resource(name: str, amount: float) -> str:
    unit = {"cpu": "CPUs", "mem": "MB of memory"}.get(name) or f"of {printable(name, 40)}"
    return f"{amount:,.0f} {unit}"
