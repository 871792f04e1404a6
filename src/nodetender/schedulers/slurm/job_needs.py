"""What one job asks for."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from nodetender import hostlists
from nodetender.model.ports import SchedulerError
from nodetender.schedulers.slurm.job_fields import read_excluded_nodes, read_fields
from nodetender.schedulers.slurm.tools import SlurmTools
from nodetender.text import printable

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
