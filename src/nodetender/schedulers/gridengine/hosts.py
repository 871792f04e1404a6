"""Execution hosts and their queues, from `qhost`."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from xml.etree.ElementTree import Element

from nodetender.schedulers.garbled import GarbledField, sentence
from nodetender.schedulers.gridengine.tools import MALFORMED, GridTools, is_host, is_number, parse_records

_QUEUE_STATES = frozenset("aAcCdDEoPsSu")


@dataclass(frozen=True, slots=True)
class Queue:
    name: str  # of the cluster queue
    states: str
    slots_used: int


@dataclass(frozen=True, slots=True)
class Host:
    name: str  # as Grid Engine spells it, perhaps with a domain
    queues: tuple[Queue, ...]
    registered: bool  # its daemon has spoken since the host was added
    heard: bool  # and has not fallen silent
    garbled: str = ""  # why its record could not be understood. Its name is empty if that cannot be read

    @property
    def understood(self) -> bool:
        return not self.garbled and all(_QUEUE_STATES.issuperset(queue.states) for queue in self.queues)

    @property
    def busy(self) -> bool:
        return any(queue.slots_used for queue in self.queues)

    @property
    def enabled(self) -> tuple[str, ...]:
        return tuple(queue.name for queue in self.queues if "d" not in queue.states)


class HostNames:
    """A node goes by its host's short name, unless a pool spells it otherwise."""

    def __init__(self, pool_nodes: Collection[str]) -> None:
        self._pooled = {name.lower(): name for name in pool_nodes}

    def node_of(self, host: str) -> str:
        short = host.partition(".")[0]
        return self._pooled.get(host.lower()) or self._pooled.get(short.lower()) or short

    def index(self, hosts: Iterable[Host]) -> dict[str, Host]:
        """Namesakes in different domains keep their full names, so that neither is taken for the other."""
        by_node: dict[str, list[Host]] = {}
        for host in (host for host in hosts if host.name):
            by_node.setdefault(self.node_of(host.name), []).append(host)
        return {node if len(alike) == 1 else h.name: h for node, alike in by_node.items() for h in alike}


def read_hosts(tools: GridTools, only: str | None = None) -> list[Host]:
    """All, or at least the one named. Naming a host fails if it does not resolve."""
    named = tools.attempt("qhost", "-xml", "-q", "-h", only) if only else None
    found = parse_hosts(named.stdout) if named and named.status == 0 else []
    return found or parse_hosts(tools.run("qhost", "-xml", "-q"))


def parse_hosts(output: str) -> list[Host]:
    listed = parse_records(output, "qhost", "qhost", "host").findall("host")
    return [_host(element) for element in listed if element.get("name") != "global"]


def _host(element: Element) -> Host:
    name = element.get("name", "")
    try:
        if element.get(MALFORMED):
            raise GarbledField("well-formed XML", None)
        if not is_host(name):
            raise GarbledField("name", name)
        queues = tuple(_queue(queue) for queue in element.findall("queue"))
    except Exception as error:
        name = name if is_host(name) else ""
        return Host(name, (), registered=True, heard=True, garbled=sentence("host", name, error))
    values = _values(element, "hostvalue")
    # The architecture is kept when a host falls silent; the load is not.
    registered = values.get("arch_string", "-") != "-"
    heard = values.get("load_avg", "-") != "-" and not any("u" in queue.states for queue in queues)
    return Host(name, queues, registered, heard)


def _queue(element: Element) -> Queue:
    name, values = element.get("name", ""), _values(element, "queuevalue")
    states, used = values.get("state_string", ""), values.get("slots_used", "")
    if not name or not name.isprintable():
        raise GarbledField("queue", name)
    if not _QUEUE_STATES.issuperset(states):
        raise GarbledField("state_string", states)
    if not is_number(used):
        raise GarbledField("slots_used", used)
    return Queue(name, states, int(used))


def _values(element: Element, tag: str) -> dict[str, str]:
    return {value.get("name", ""): value.text or "" for value in element.findall(tag)}
