"""Nodes, from `scontrol show nodes` and `sinfo`. Only root and operators can set any of its text."""

import re
import socket
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple
from urllib.parse import unquote

from nodetender.model.nodes import Node, Power
from nodetender.model.ports import SchedulerError
from nodetender.model.reports import Question
from nodetender.schedulers.garbled import GarbledField, sentence
from nodetender.schedulers.slurm import fields as field
from nodetender.schedulers.slurm import marks
from nodetender.schedulers.slurm.layout import count_gpus
from nodetender.schedulers.slurm.marks import NOT_RESPONDING, REBOOT_TIMED_OUT, parse_reason, read_report
from nodetender.schedulers.slurm.tools import SlurmTools, moment, new_fence
from nodetender.text import printable

_SHOW = ("scontrol", "--all", "show", "nodes")
_BASE_STATES = {"IDLE", "ALLOCATED", "MIXED", "DOWN"}
_OTHER_BASE_STATES = {"FUTURE", "UNKNOWN", "ERROR"}  # Slurm has them, and no rule acts on them
_MOST_NAMED = 2000  # beyond this, listing them all is quicker

# Each of these begins a line. Free text may hold anything, but its further lines are indented deeper.
_WORDS = re.compile(r"\n   (NodeAddr|State|Partitions|BootTime|LastBusyTime)=(\S*)")
_TEXTS = re.compile(r"\n   (Reason|Comment|Extra)=(.*(?:\n(?!   \w+=).+)*)")
_PORT = re.compile(r"\n   NodeAddr=.* Port=(?P<Port>\S*)")
_CPUS = re.compile(r"\n   CPUAlloc=(\d{1,9}) CPU(?:Efctv|Tot)=(\d{1,9})")
_MEMORY = re.compile(r"\n   RealMemory=(\d{1,12}) AllocMem=(\d{1,12})")
_GRES = re.compile(r"\n   Gres=(\S*)")
_NAME = re.compile(r"NodeName=([^\s\ufffd]+)(?= +\w+=| *\n)")
_HOST_NAME = re.compile(r"\n   NodeAddr=.* NodeHostName=([\w.-]+)\s")
_STATE = re.compile(r"[A-Z_]+(?:\+[A-Z0-9_]+)*")
_ADDRESS = re.compile(r"[\w.:%+\[\]-]*")
# A blank line ends a record, unless it is in free text. A record whose first line is garbled has a state.
_RECORD_END = re.compile(r"\n\n(?=NodeName=|[^\n]+(?:\n   .*)*?\n   State=)")
_PARALLELCLUSTER = re.compile(r"[a-z0-9-]+-(st|dy)-[a-z0-9-]+-\d+")  # the names that it insists on
_SIGNATURE = re.compile(r" \[[^\[\]@]*@([^\[\]]*)\]$", re.MULTILINE)
_SINFO_FIELDS = (
    "StateComplete",
    "NodeAddr",
    "PartitionName",
    "CPUsState",
    "TimeStamp",
    "Reason",
    "Comment",
    "Extra",
)


def read_nodes(tools: SlurmTools, names: Sequence[str] = (), port: int | None = None) -> dict[str, Node]:
    """All nodes, or at least the named ones that Slurm shows. `port` is the cluster's SlurmdPort."""
    if 0 < len(names) <= _MOST_NAMED:
        finished = tools.attempt(*_SHOW, ",".join(names))
        if finished.status == 0:
            return parse_nodes(finished.stdout, port)
        # One hidden or deleted node fails the whole command.
    return parse_nodes(tools.run(*_SHOW), port)


def read_node_states(tools: SlurmTools, names: Sequence[str], port: int | None = None) -> dict[str, Node]:
    """As `read_nodes`, but one node alone comes from sinfo, which has no boot time.

    scontrol fetches every node whichever is named, and only sinfo asks slurmctld for one.
    """
    if len(set(names)) == 1 and (node := _read_with_sinfo(tools, names[0], port)):
        return {node.name: node}
    return read_nodes(tools, names, port)


def _read_with_sinfo(tools: SlurmTools, name: str, port: int | None) -> Node | None:
    """None also for a node that is in no partition, or whose state sinfo may have wrong.

    slurmctld counts allocated CPUs only when it is asked for all nodes, so the count here may be old. sinfo
    goes by it, and calls a node MIXED even if it is idle, DOWN or off; on 22.05, only an undrained one.
    """
    fence = new_fence()
    layout = ",".join(f"{field}:{fence}" for field in _SINFO_FIELDS)
    listed = tools.attempt("sinfo", "--noheader", "--all", "--Node", f"--nodes={name}", f"--Format={layout}")
    if listed.status != 0 and "Invalid node name" not in listed.stderr:
        raise SchedulerError(f"sinfo failed: {listed.complaint}")
    *records, rest = listed.stdout.split(f"{fence}\n")  # one for each of its partitions
    rows = [dict(zip(_SINFO_FIELDS, record.split(fence), strict=False)) for record in records]
    if rest.strip():
        raise SchedulerError(f"sinfo was cut short at {name}")
    if not rows or any(len(row) != len(_SINFO_FIELDS) for row in rows):
        return None
    row, unset = rows[0], {"Reason": "none", "Comment": "(null)", "Extra": "(null)"}
    fields = {key: row[key].rstrip() for key, nothing in unset.items() if row[key] != nothing}
    fields |= {"State": row["StateComplete"].upper(), "NodeAddr": row["NodeAddr"]}
    fields["Partitions"] = ",".join(each["PartitionName"] for each in rows)
    try:
        node = _from_fields(name, fields, field.time(row, "TimeStamp"), port)
    except Exception:
        return None  # scontrol's record then says what is wrong with it
    base, counted = fields["State"].partition("+")[0], row["CPUsState"].partition("/")[0]
    if base == "MIXED" and (node.erased_drain or node.power is not Power.ON):
        return None
    if node.allocated_cpus == 0:
        return node
    return replace(
        node, allocated_cpus=max(int(counted) if counted.isdecimal() and len(counted) < 10 else 0, 1)
    )


def names_of_this_host(tools: SlurmTools) -> list[str]:
    """slurmd keeps the host name under which it started, and slurm.conf may give that to any node."""
    hosts = [socket.gethostname(), socket.gethostname().partition(".")[0]]
    with suppress(SchedulerError):
        status = tools.attempt("scontrol", "show", "slurmd", timeout=3).stdout
        hosts[:0] = re.findall(r"^Hostname *= (\S+)", status, re.MULTILINE)
    names = []
    for host in dict.fromkeys(hosts):
        aliases = tools.attempt("scontrol", "show", "aliases", host).stdout.split()
        names += aliases if len(aliases) == 1 else [host]
    return list(dict.fromkeys(names))


class _Parsed(NamedTuple):
    node: Node  # with no name if none can be read
    garbled: str = ""
    named: bool = True  # by its own NodeName


class AllNodes:
    """Reads them again and again. Most print just as they did last time, and are not parsed anew."""

    def __init__(self, tools: SlurmTools) -> None:
        self._tools = tools
        self._parsed: dict[str, _Parsed] = {}
        self._port = 0
        self._names: Collection[str] = ()

    def read(self, port: int) -> tuple[dict[str, Node], list[str]]:
        """The nodes, and a sentence for each record that could not be understood."""
        known = self._parsed if port == self._port else {}
        records = _records(self._tools.run(*_SHOW))
        self._parsed, self._port = {each: known.get(each) or _parse(each, port) for each in records}, port
        nodes = _by_name(self._parsed.values(), self._names)
        self._names = nodes.keys()
        return nodes, [each.garbled for each in self._parsed.values() if each.garbled]


def parse_nodes(output: str, port: int | None = None) -> dict[str, Node]:
    return _by_name([_parse(record, port) for record in _records(output)])


def _by_name(parsed: Collection[_Parsed], before: Collection[str] = ()) -> dict[str, Node]:
    """A record without a name may be that of any node that was listed `before`, and is not now."""
    nodes = {each.node.name: each.node for each in parsed if each.named}
    if guesses := [each.node.name for each in parsed if not each.named]:
        missing = [name for name in before if name not in nodes] or filter(None, guesses)
        nodes |= {name: Node(name, understood=False) for name in missing if name not in nodes}
    return nodes


def _records(output: str) -> list[str]:
    preamble, *records = _RECORD_END.split(f"\n\n{output}")
    if not records and preamble.strip() != "No nodes in the system":
        raise SchedulerError("scontrol show nodes printed no nodes")
    if records and not output.endswith("\n\n"):
        lines = {key for key, _ in _WORDS.findall(records[-1])}
        if not output.endswith("\n") or lines <= {"NodeAddr"}:
            raise SchedulerError(f"scontrol show nodes was cut short at: {printable(records[-1], 40)}")
    return records


def _parse(record: str, port: int | None) -> _Parsed:
    found = _NAME.match(record)
    if found is None or not found[1].isprintable():
        host, error = _HOST_NAME.search(record), GarbledField("first line", record.partition("\n")[0])
        name = host[1] if host else ""
        return _Parsed(Node(name, understood=False), sentence("node", name, error), named=False)
    try:
        return _Parsed(_node(found[1], record, port))
    except Exception as error:
        return _Parsed(Node(found[1], understood=False), sentence("node", found[1], error))


def _node(name: str, record: str, port: int | None) -> Node:
    fields = dict(reversed(_WORDS.findall(record)))
    fields |= {key: text.rstrip() for key, text in _TEXTS.findall(record)}
    # Slurm puts "[user@time]" at the end of a reason's first line.
    signature = _SIGNATURE.search(fields.get("Reason", ""))
    fields["Reason"] = _SIGNATURE.sub("", fields.get("Reason", ""), count=1)
    since = None
    with suppress(GarbledField):  # a reason that has no signature may end in anything
        since = field.time({"time": signature[1]}, "time") if signature else None
    own_port = _PORT.search(record)
    if own_port and (port := field.number(own_port.groupdict(), "Port")) > 0xFFFF:
        raise GarbledField("Port", own_port[1])
    gres, node = _GRES.search(record), _from_fields(name, fields, since, port)
    return replace(node, free_cpus=_free_cpus(record), gpus=count_gpus(gres[1]) if gres else 0)


def _free_cpus(record: str) -> int | None:
    cpus, memory = _CPUS.search(record), _MEMORY.search(record)
    if memory and 0 < int(memory[1]) <= int(memory[2]):
        return 0
    return max(int(cpus[2]) - int(cpus[1]), 0) if cpus else None


def _from_fields(name: str, fields: Mapping[str, str], since: float | None, port: int | None) -> Node:
    base, *flags = field.text(fields, "State", _STATE).split("+")
    if base not in _BASE_STATES and base not in _OTHER_BASE_STATES:
        raise GarbledField("State", fields["State"])
    allocated = base in ("ALLOCATED", "MIXED")
    drained = base == "DOWN" or "DRAIN" in flags or "FAIL" in flags
    reason = "\n".join(line.strip() for line in fields.get("Reason", "").split("\n"))
    if base == "DOWN" and "DRAIN" not in flags and since and not reason:
        # Only for this does Slurm set a node down and add nothing to the blank reason that we left.
        reason = "Node unexpectedly rebooted"
    drain = parse_reason(reason, since) if drained or reason else None
    address = field.text(fields, "NodeAddr", _ADDRESS) if fields.get("NodeAddr", name) != name else None
    partitions = field.text(fields, "Partitions") if "Partitions" in fields else ""
    comment = fields.get("Comment", "")
    parallelcluster = _PARALLELCLUSTER.fullmatch(name) if "CLOUD" in flags else None
    return Node(
        name=name,
        power=_power(flags),
        address=address,
        port=port,
        partitions=tuple(filter(None, partitions.split(","))),
        understood=base in _BASE_STATES,
        reachable="NOT_RESPONDING" not in flags,
        busy=allocated or "COMPLETING" in flags,
        allocated_cpus=None if allocated else 0,
        completing="COMPLETING" in flags,
        down=base == "DOWN",
        timed_out=base == "DOWN" and NOT_RESPONDING in reason.removeprefix(": ").split(" : "),
        drain=drain if drained else None,
        # With idle_on_node_suspend, powering down clears a drain and leaves its reason. A resume clears both.
        erased_drain=None if drained else drain,
        misregistered="INVALID_REG" in flags,
        elastic="CLOUD" in flags,
        dies_if_drained=parallelcluster is not None,
        replaced_in_place=parallelcluster is not None and parallelcluster[1] == "st",
        leaving="POWER_DOWN" in flags,
        in_maintenance="MAINTENANCE" in flags or "MAINT" in flags,
        rebooting="REBOOT_REQUESTED" in flags or "REBOOT_ISSUED" in flags,
        reboot_timed_out=drained and reason.endswith(REBOOT_TIMED_OUT),
        booted_at=field.time(fields, "BootTime"),
        last_busy_at=moment(fields.get("LastBusyTime")),
        single_use=marks.read_mark(comment, marks.SINGLE_USE) is not None,
        drain_to_keep=unquote(marks.read_mark(comment, marks.KEEP_DRAIN) or ""),
        question=Question.decode(marks.read_mark(comment, marks.QUESTION)),
        report=read_report(fields.get("Extra", "")),
        comment=comment,
        extra=fields.get("Extra", ""),
    )


def _power(flags: Sequence[str]) -> Power:
    if "POWERING_DOWN" in flags:
        return Power.POWERING_DOWN
    if "POWERING_UP" in flags:
        return Power.POWERING_UP
    return Power.OFF if "POWERED_DOWN" in flags else Power.ON
