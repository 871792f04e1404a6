"""Nodes, from `scontrol show nodes`. Only root and operators can set any of its text."""

import re
from collections.abc import Sequence

from nodetender.model.nodes import Node, Power
from nodetender.model.ports import SchedulerError
from nodetender.model.reports import Question
from nodetender.schedulers.slurm import marks
from nodetender.schedulers.slurm.extra import read_report
from nodetender.schedulers.slurm.reasons import closure_from
from nodetender.schedulers.slurm.tools import SlurmTools, moment

_SHOW = ("scontrol", "--all", "show", "nodes")
_BASE_STATES = {"IDLE", "ALLOCATED", "MIXED", "DOWN"}
_MOST_NAMED = 2000  # beyond this, listing them all is quicker

# Each of these begins a line. Free text may hold anything, but its further lines are indented deeper.
_WORDS = re.compile(r"\n   (NodeAddr|State|Partitions|BootTime)=(\S*)")
_TEXTS = re.compile(r"\n   (Reason|Comment|Extra)=(.*(?:\n(?!   \w+=).+)*)")
_PORT = re.compile(r"\n   NodeAddr=.* Port=(\d+)")
_PARALLELCLUSTER = re.compile(r"[a-z0-9-]+-(?:st|dy)-[a-z0-9-]+-\d+")  # the names that it insists on
_SIGNATURE = re.compile(r" \[[^\[\]@]*@([^\[\]]*)\]$", re.MULTILINE)


def read_nodes(tools: SlurmTools, names: Sequence[str] = (), port: int | None = None) -> dict[str, Node]:
    """All nodes, or at least the named ones that Slurm shows. `port` is the cluster's SlurmdPort."""
    if 0 < len(names) <= _MOST_NAMED:
        finished = tools.attempt(*_SHOW, ",".join(names))
        if finished.status == 0:
            return parse_nodes(finished.stdout, port)
        # One hidden or deleted node fails the whole command.
    return parse_nodes(tools.run(*_SHOW), port)


class AllNodes:
    """Reads them again and again. Most print just as they did last time, and are not parsed anew."""

    def __init__(self, tools: SlurmTools) -> None:
        self._tools = tools
        self._parsed: dict[tuple[str, int], Node] = {}

    def read(self, port: int) -> dict[str, Node]:
        keys = [(record, port) for record in _records(self._tools.run(*_SHOW))]
        self._parsed = {key: self._parsed.get(key) or _node(*key) for key in keys}
        return {node.name: node for node in self._parsed.values()}


def parse_nodes(output: str, port: int | None = None) -> dict[str, Node]:
    nodes = (_node(record, port) for record in _records(output))
    return {node.name: node for node in nodes}


def _records(output: str) -> list[str]:
    preamble, *records = f"\n\n{output}".split("\n\nNodeName=")
    if not records and preamble.strip() != "No nodes in the system":
        raise SchedulerError("scontrol show nodes printed no nodes")
    return records


def _node(record: str, port: int | None) -> Node:
    name = record.split(maxsplit=1)[0]
    fields = dict(reversed(_WORDS.findall(record)))
    if "State" not in fields:
        raise SchedulerError(f"scontrol show nodes was cut short at {name}")
    texts = {key: text.rstrip() for key, text in _TEXTS.findall(record)}
    base, *flags = fields["State"].split("+")
    closed = base == "DOWN" or "DRAIN" in flags or "FAIL" in flags
    reason, since = _unsigned(texts.get("Reason", ""))
    closure = closure_from(reason, since) if closed or reason else None
    address, own_port, comment = fields.get("NodeAddr"), _PORT.search(record), texts.get("Comment", "")
    return Node(
        name=name,
        power=_power(flags),
        address=None if address == name else address,
        port=int(own_port[1]) if own_port else port,
        partitions=tuple(filter(None, fields.get("Partitions", "").split(","))),
        understood=base in _BASE_STATES,
        reachable="NOT_RESPONDING" not in flags,
        busy=base in ("ALLOCATED", "MIXED") or "COMPLETING" in flags,
        completing="COMPLETING" in flags,
        down=base == "DOWN",
        closure=closure if closed else None,
        # With idle_on_node_suspend, powering down clears a drain and leaves its reason. A resume clears both.
        erased_closure=None if closed else closure,
        misregistered="INVALID_REG" in flags,
        elastic="CLOUD" in flags,
        dies_if_closed="CLOUD" in flags and _PARALLELCLUSTER.fullmatch(name) is not None,
        leaving="POWER_DOWN" in flags,
        in_maintenance="MAINTENANCE" in flags or "MAINT" in flags,
        rebooting="REBOOT_REQUESTED" in flags or "REBOOT_ISSUED" in flags,
        booted_at=moment(fields.get("BootTime")),
        single_use=marks.read_mark(comment, marks.SINGLE_USE) is not None,
        question=Question.decode(marks.read_mark(comment, marks.QUESTION)),
        report=read_report(texts.get("Extra", "")),
        comment=comment,
        extra=texts.get("Extra", ""),
    )


def _power(flags: Sequence[str]) -> Power:
    if "POWERING_DOWN" in flags:
        return Power.RELEASED
    if "POWERING_UP" in flags:
        return Power.WANTED
    return Power.OFF if "POWERED_DOWN" in flags else Power.ON


def _unsigned(text: str) -> tuple[str, float | None]:
    """A reason without its "[user@time]", which Slurm puts at the end of the first line."""
    signature = _SIGNATURE.search(text)
    lines = _SIGNATURE.sub("", text, count=1).split("\n")
    return "\n".join(line.strip() for line in lines), moment(signature and signature[1])
