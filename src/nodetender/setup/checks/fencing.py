"""Whether silent nodes can be noticed and fenced. Each power control is asked for its status, and no more."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor

from nodetender.model.heartbeats import Contact, ProbeAnswer
from nodetender.model.nodes import Power
from nodetender.model.ports import PowerError
from nodetender.power.fence_agents import FenceAgents
from nodetender.setup.site import DoctorFinding, Site, failed, hosts, warning

_AT_ONCE = 64
_MOST_FAILURES = 10


def power_control(site: Site) -> Iterator[DoctorFinding]:
    agents, tables = FenceAgents(site.settings.power_of), site.settings.power

    def status(node: str) -> bool | str:
        try:
            return agents.is_on(node)
        except PowerError as error:
            return str(error).replace(node, "{node}")

    with ThreadPoolExecutor(_AT_ONCE) as pool:
        said = dict(zip(site.settings.power_of, pool.map(status, site.settings.power_of), strict=True))
    privileged = os.geteuid() in (0, site.controller_account.uid)
    for name, table in tables.items():
        errors = defaultdict(list)
        for node in table.nodes:
            if isinstance(error := said[node], str):
                errors[error].append(node)
        for error, nodes in list(errors.items())[:_MOST_FAILURES]:
            why = f"the power control of {hosts(nodes)} gives no status: {error.replace('{node}', nodes[0])}"
            mend = f"check the agent and the options of [power.{name}], and the way to the device"
            yield failed(why, mend) if privileged else warning(why, "run this as the controller's user")
        if len(errors) > _MOST_FAILURES:
            rest = [node for nodes in list(errors.values())[_MOST_FAILURES:] for node in nodes]
            yield warning(f"nor does that of {hosts(rest)}")
        if crossed := [node for node in table.nodes if said[node] is False and _answers(site, node)]:
            why = f"the power control of {hosts(crossed)} says off, though the node answers: it is another's"
            yield failed(why, f"correct the options of [power.{name}] before anything is fenced")


def _contacts(site: Site) -> Mapping[str, Contact]:
    heartbeats = site.decided.snapshot.heartbeats if site.decided else None
    return heartbeats.contacts if heartbeats else {}


def _answers(site: Site, node: str) -> bool:
    contact = _contacts(site).get(node)
    return contact is not None and contact.answer.heard


def power_secrets(site: Site) -> Iterator[DoctorFinding]:
    path = site.settings_path
    readable = path is not None and path.is_file() and path.stat().st_mode & 0o004
    for name, table in site.settings.power.items():
        if readable and table.holds_a_secret:
            why = f"anybody can read {path}, and [power.{name}] holds a password"
            yield warning(why, "give password_script, a program that only the controller's user can run")
        keys = table.options_for(table.nodes[0]).keys()
        if "ipmi" in table.agent.name and any(key.startswith("passw") for key in keys):
            why = f"{table.agent.name} puts the password of [power.{name}] on ipmitool's command line"
            yield warning(
                why, "give it no password, and an ipmitool_path that adds `-f FILE`, as the manual shows"
            )


def silent_nodes(site: Site) -> Iterator[DoctorFinding]:
    settings = site.settings
    unheard = [
        name
        for name, contact in _contacts(site).items()
        if contact.answer is not ProbeAnswer.ACCEPTED
        and (node := site.nodes.get(name))
        and node.reachable
        and not (node.down or node.rebooting)
    ]
    if unheard:
        why = f"slurmd on {hosts(unheard)} accepts no connection from here, though the scheduler hears it"
        yield warning(why, "unless it has only just failed, let this machine reach slurmd's port there")
    if settings.repairs.silent_nodes != "act":
        return
    if settings.scheduler.kind != "slurm":
        yield warning("silent nodes are fenced only on Slurm", 'silent_nodes = "off"')
    elif bare := [
        name
        for name, node in site.nodes.items()
        if node.power is Power.ON
        and not node.elastic
        and name not in settings.power_of
        and name not in settings.pool_of
    ]:
        yield warning(
            f"{hosts(bare)} cannot be fenced, and would be left to SlurmdTimeout", "add a [power] table"
        )


CHECKS = (power_control, power_secrets, silent_nodes)
