"""What a job asks for, and whether a partition would admit it and could ever run it."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from nodetender import hostlists
from nodetender.model.ports import SchedulerError
from nodetender.schedulers.slurm.tools import SlurmTools, read_excluded_nodes, read_fields
from nodetender.text import counted, printable

_FIELDS = (
    "Comment",
    "Account",
    "QOS",
    "Reservation",
    "AllocNodes",
    "ReqNodes",
    "Feature",
    "MinCpus",
    "MinMemory",
    "NumNodes",
    "MaxNodes",
    "TimeLimit",
    "tres-alloc",  # of a pending job: what it asks for in all
    "tres-per-node",
    "tres-per-task",
    "tres-per-job",
)
_SCALES = {"": 1, "K": 2**10, "M": 2**20, "G": 2**30, "T": 2**40, "P": 2**50}

_HARDWARE = re.compile(r"(?:\n   | )(CPUTot|CPUEfctv|RealMemory|AvailableFeatures|Gres|Partitions)=(\S*)")


@dataclass(frozen=True)
class Needs:
    comment: str = ""
    account: str = ""
    qos: str = ""
    reservation: str = ""
    submitted_from: str = ""
    required: frozenset[str] = frozenset()
    excluded: frozenset[str] = frozenset()
    features: str = ""
    nodes: int = 1
    most_nodes: int | None = None
    seconds: float = math.inf
    on_each_node: Mapping[str, float] = field(default_factory=dict)  # "cpu", "mem" in MB, "gpu", ...
    in_all: Mapping[str, float] = field(default_factory=dict)


def read_needs(tools: SlurmTools, job: str) -> Needs:
    fields, excluded = read_fields(tools, job, *_FIELDS), read_excluded_nodes(tools, job)
    try:
        return _needs(fields, excluded)
    except Exception as error:
        raise SchedulerError(f"cannot tell what job {job} asks for: {printable(str(error), 120)}") from None


def _needs(fields: Mapping[str, str], excluded: str) -> Needs:
    totals = dict(re.findall(r"(\w+)=([^,]+)", fields["tres-alloc"]))
    memory = _megabytes(fields["MinMemory"])  # for a node or for a CPU; 0 is all that the node has
    return Needs(
        comment=fields["Comment"],
        account=fields["Account"],
        qos=fields["QOS"],
        reservation=fields["Reservation"],
        submitted_from=fields["AllocNodes"],
        required=_hosts(fields["ReqNodes"]),
        excluded=_hosts(excluded),
        features=fields["Feature"],
        nodes=int(_amount(fields["NumNodes"].partition("-")[0])),
        most_nodes=int(_amount(fields["MaxNodes"] or "0")) or None,
        seconds=time_limit(fields["TimeLimit"]),
        on_each_node={
            **generic_resources(fields["tres-per-task"]),
            **generic_resources(fields["tres-per-node"]),
            "cpu": _amount(fields["MinCpus"]),
            "mem": memory,
        },
        in_all={
            **generic_resources(fields["tres-per-job"]),
            "cpu": _amount(totals.get("cpu", "0")),
            "mem": _megabytes(totals.get("mem", "0")) if memory else 0,
        },
    )


def generic_resources(text: str, prefix: str = "gres[:/]") -> dict[str, float]:
    """From a job's "gres/gpu:a100:2" or, with no prefix, a node's "gpu:a100:4(S:0-1)".

    A typed resource counts under its plain name too.
    """
    amounts: dict[str, float] = {}
    for entry in re.sub(r"\(.*?\)|:no_consume", "", text).split(","):
        if found := re.fullmatch(rf"{prefix}(\w.*?)(?:[:=](\d+[KMGTP]?))?", entry.strip(), re.IGNORECASE):
            for name in {found[1], found[1].partition(":")[0]}:
                amounts[name] = amounts.get(name, 0) + _amount(found[2] or "1")
    return amounts


def time_limit(text: str) -> float:
    """Seconds from "1-02:00:00" or "5:00". A job with none of its own takes its partition's."""
    if not text[:1].isdigit():
        return math.inf if text == "UNLIMITED" else 0
    days, _, clock = text.rpartition("-")
    parts = [int(part) for part in reversed(clock.split(":"))]
    return int(days or 0) * 86400 + sum(part * unit for part, unit in zip(parts, (1, 60, 3600), strict=False))


def _hosts(text: str) -> frozenset[str]:
    return frozenset(hostlists.hostnames(text))


def _amount(text: str) -> float:
    scale = text[-1:].upper() if text[-1:].isalpha() else ""
    if scale not in _SCALES:
        raise ValueError(f"{text!r} is not an amount")
    return float(text[:-1] if scale else text) * _SCALES[scale]


def _megabytes(text: str) -> float:
    return _amount(text) / _SCALES["M"] if text[-1:].isalpha() else float(text or 0)


# Partitions: whom they admit, and whether their nodes could ever run a job.
#
# Slurm checks little of this when root changes a job's partition; 26.05 does not even look at AllowGroups.


@dataclass(frozen=True, slots=True)
class Hardware:
    name: str
    resources: Mapping[str, float]
    features: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Partition:
    name: str
    settings: Mapping[str, str]
    machines: Sequence[Hardware]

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


def read_hardware(tools: SlurmTools) -> dict[str, Hardware]:
    return {
        machine.name: machine for machine, _ in _machines(tools.run("scontrol", "--all", "show", "nodes"))
    }


def _machines(nodes: str) -> Iterator[tuple[Hardware, list[str]]]:
    """Each with its partitions."""
    for record in f"\n\n{nodes}".split("\n\nNodeName=")[1:]:
        fields = dict(reversed(_HARDWARE.findall(record)))  # free text comes after the real fields
        try:
            machine = _machine(record.split(maxsplit=1)[0], fields)
        except (ValueError, IndexError):
            continue  # its partitions then lack a node, and in doubt a job fits
        yield machine, fields.get("Partitions", "").split(",")


def parse_partitions(partitions: str, nodes: str) -> dict[str, Partition]:
    members = defaultdict(list)
    for machine, names in _machines(nodes):
        for name in names:
            members[name].append(machine)
    lines = (dict(re.findall(r"(?:^| )(\w+)=(\S*)", line)) for line in partitions.splitlines())
    named = {line["PartitionName"]: line for line in lines if "PartitionName" in line}
    return {name: Partition(name, line, members[name]) for name, line in named.items()}


def _machine(name: str, fields: Mapping[str, str]) -> Hardware:
    resources = {
        **generic_resources(fields.get("Gres", ""), prefix=""),
        "cpu": int(fields.get("CPUEfctv") or fields.get("CPUTot") or 0),
        "configured cpu": int(fields.get("CPUTot") or 0),  # with those kept for the system
        "mem": int(fields.get("RealMemory") or 0),
    }
    return Hardware(name, resources, frozenset(fields.get("AvailableFeatures", "").split(",")))


def misfit_in(partitions: Mapping[str, Partition], names: Sequence[str], needs: Needs) -> str | None:
    """A job that names several partitions needs only one that suits it."""
    grounds = [
        partitions[n].misfit(needs) if n in partitions else f"there is no partition {n}" for n in names
    ]
    return grounds[0] if all(grounds) else None


def _has_features(machine: Hardware, constraint: str) -> bool:
    """Exact for a plain "a&b" or "a|b". With brackets or counts it errs towards yes."""
    if "*" in constraint or "[" in constraint:
        return not machine.features.isdisjoint(re.split(r"[\[\]()&|,*]", constraint))
    alternatives = (filter(None, re.split(r"[()&,]", part)) for part in constraint.split("|"))
    return any(machine.features.issuperset(names) for names in alternatives)


def _resource(name: str, amount: float) -> str:
    unit = {"cpu": "CPUs", "mem": "MB of memory"}.get(name) or f"of {printable(name, 40)}"
    return f"{amount:,.0f} {unit}"
