"""Adding a host, and removing it so completely that its name can be used again.

qconf exits 0 for some failures and 1 for some repeats, so each is judged by what is listed afterwards.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

from nodetender.batches import batches
from nodetender.schedulers.gridengine.hosts import HostNames
from nodetender.schedulers.gridengine.tools import GridTools, parse_objects


def add_hosts(tools: GridTools, names: HostNames, groups: Mapping[str, str]) -> dict[str, str]:
    """`groups` has each node's host group. Gives an error for each node that was not added."""
    # Its daemon registers only from an administrative host, and its agent moves jobs only from a submit host.
    said = _qconf(tools, "-ah", groups)
    admitted = set(map(names.node_of, tools.names("-sh")))
    errors = {node: f"{said[node]}; the head must resolve it" for node in groups if node not in admitted}
    _qconf(tools, "-as", (node for node in groups if node in admitted))
    members = defaultdict(list)
    for node in groups.keys() & admitted:
        members[groups[node]].append(node)
    for group, nodes in members.items():
        said |= _qconf(tools, "-aattr hostgroup hostlist", nodes, group)
    listed = set(map(names.node_of, tools.names("-sel")))
    for node in groups.keys() - listed - errors.keys():
        errors[node] = f"{said[node]}; {groups[node]} must exist, and be in a queue's hostlist"
    return errors


def remove_hosts(tools: GridTools, names: HostNames, nodes: Collection[str]) -> dict[str, str]:
    """They must hold no job. Gives an error for each node that is still there."""

    def among(hosts: Iterable[str]) -> list[str]:
        return [host for host in hosts if names.node_of(host) in nodes]

    hosts = among(tools.names("-sel"))
    for group in _host_groups(tools):
        _qconf(tools, "-dattr hostgroup hostlist", among(_words(group["hostlist"])), group["group_name"])
    for queue in list(tools.objects("-sq", tools.names("-sql"))):
        _qconf(tools, "-dattr queue hostlist", among(_words(queue["hostlist"])), queue["qname"])
        overridden = among(set(re.findall(r"\[([^@=\]]+)=", " ".join(queue.values()))))
        for host in overridden:
            tools.attempt("qconf", "-purge", "queue", "*", f"{queue['qname']}@{host}")
    for listing, removal in (("-sconfl", "-dconf"), ("-ss", "-ds"), ("-sh", "-dh")):
        _qconf(tools, removal, among(tools.names(listing)))
    said = _qconf(tools, "-de", hosts)
    return {names.node_of(host): said.get(host, "it came back") for host in among(tools.names("-sel"))}


def _host_groups(tools: GridTools) -> Iterator[dict[str, str]]:
    for batch in batches(tools.names("-shgrpl")):
        yield from parse_objects(tools.run("qconf", *(word for group in batch for word in ("-shgrp", group))))


def _words(hostlist: str) -> list[str]:
    return hostlist.replace(",", " ").split()


def _qconf(tools: GridTools, command: str, hosts: Iterable[str], *rest: str) -> dict[str, str]:
    """For each host, what qconf said to its batch."""
    said: dict[str, str] = {}
    between = " " if "attr" in command else ","  # an attribute's value with commas would be one long name
    for batch in batches(hosts):
        finished = tools.attempt("qconf", *command.split(), between.join(batch), *rest)
        said |= dict.fromkeys(batch, finished.complaint)
    return said
