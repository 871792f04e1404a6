"""What a lab consists of."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from nodetender import hostlists
from nodetender.errors import UsageError

CLUSTER = "lab"  # Slurm's name for the cluster, and the tag on its instances
STATIC_PARTITION = "static"
BACKUP_HEAD = "head2"
_SLURM_ONLY = ("accounting", "multifactor", "job_submit", "backup_controller", "configless", "odd_host_names")


@dataclass(frozen=True)
class Pool:
    """Cloud nodes: a Slurm partition and a nodetender pool of the same name."""

    name: str
    nodes: str
    settings: Mapping[str, Any] = field(default_factory=dict)  # more keys for [pools.NAME]


@dataclass(frozen=True)
class Spec:
    pools: tuple[Pool, ...] = ()  # the first is the default partition
    static_nodes: str = ""  # a host list: always on, in no pool, in the partition "static"
    cpus: int = 1  # of each node
    boot_delay: float = 0.0  # seconds from power to slurmd
    boot_commands: tuple[str, ...] = ()  # shell lines that a node runs before slurmd; $NODE is its name
    scheduler: Literal["slurm", "gridengine"] = "slurm"
    nfs: bool = False  # the head exports /home, and a pool node that is refused its mount never comes up

    slurm_conf: tuple[str, ...] = ()  # more lines; one such as "KillWait=2" replaces the lab's own
    slurm_user: str = "slurm"
    prolog: bool = True  # whether nodetender-prolog is the PrologSlurmctld

    accounting: bool = False  # slurmdbd and MariaDB, with user1 and user2 in the account "research"
    multifactor: bool = False  # priority/multifactor
    job_submit: str = ""  # the text of a job_submit.lua
    backup_controller: bool = False  # a backup slurmctld on "head2", which then has the accounting too
    configless: bool = False  # nodes have no slurm.conf and no SLURM_CONF, and slurmd fetches its own
    odd_host_names: bool = False  # a node's host name is such as ip-10-77-1-1.lab.internal

    settings: Mapping[str, Any] = field(default_factory=dict)  # merged into nodetender.toml
    controller: bool = True  # whether it starts with the lab
    controller_user: str = "root"
    agents: bool = False  # whether each node runs `nodetender agent`

    bmcs: bool = False  # whether the static nodes are under [power], with a fence agent of the lab's own
    files: Mapping[str, str] = field(default_factory=dict)  # on every host, under /etc or /var; "#!" runs

    def __post_init__(self) -> None:
        chosen = [name for name in _SLURM_ONLY if getattr(self, name)]
        if chosen and self.scheduler != "slurm":
            raise UsageError(f"only a lab on Slurm can have {', '.join(chosen)}")

    @property
    def accounting_host(self) -> str:
        """One that outlasts a fail-over."""
        return BACKUP_HEAD if self.backup_controller else "head"

    @property
    def static_names(self) -> list[str]:
        return list(hostlists.expand(self.static_nodes)) if self.static_nodes else []
