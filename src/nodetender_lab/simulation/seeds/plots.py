"""What a seed stands for: a small cluster, and what befalls it when."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import Any

from nodetender_lab.simulation.seeds.happenings import HAPPENINGS
from nodetender_lab.spec import Pool, Spec

_TROUBLED_SECONDS = 150
_LASTING_SECONDS = 800
ORPHAN_GRACE = 40
MOST_VANISHED = 2
SILENT_AFTER = 30


@dataclass(frozen=True)
class Step:
    at: float
    what: str  # a key of HAPPENINGS
    pick: int = 0  # chooses its node, job or variant among those that there are by then
    seconds: float = 30  # how long it lasts, if it is of a kind that does

    def __str__(self) -> str:
        return f"{self.at:7.1f} s  {self.what} (pick {self.pick}, {self.seconds:g} s)"


@dataclass(frozen=True)
class Site:
    nodes: int = 4
    cap: int = 4
    always_on: bool = False
    single_use: bool = False
    static_node: bool = False
    agents: bool = False
    two_markets: bool = False
    keeps_files: bool = False
    idle_on_node_suspend: bool = False
    resume_keeps_reason: bool = False
    reuses_addresses: bool = False
    census_period: float = 0
    boot_seconds: float = 5
    interval: int = 30
    fences: bool = False  # silent nodes; a static node then has two more beside it, and each has a BMC
    checks: bool = False  # it acts on health checks and lemons, and has three static nodes or none

    @property
    def spec(self) -> Spec:
        pool = {
            "max_instances": self.cap,
            "min_instances": int(self.always_on),
            "single_use": self.single_use,
            "launch_batch": 2,
            "orphan_grace": f"{ORPHAN_GRACE}s",
            "launch": {"markets": ["spot", "on-demand"] if self.two_markets else ["spot"]},
        }
        settings: dict[str, Any] = {
            "interval": f"{self.interval}s",
            "breaker": {"max_vanished": MOST_VANISHED},
            "drains": {"settle": "10s", "reboot_nodes": "st-1"},
        }
        if self.fences:
            settings |= {"repairs": {"silent_nodes": "act"}, "silent": {"after": f"{SILENT_AFTER}s"}}
            settings["drains"] |= {"reboot_nodes": "st-[1-3]", "reboot_timeout": "120s"}
        if self.checks:
            settings["repairs"] = dict.fromkeys(("health", "black_holes", "lemons"), "act")
            settings["drains"] |= {"reboot_nodes": "st-[1-3]", "reboot_timeout": "120s"}
        slurm_conf = (
            "SuspendTime=45",
            "ResumeTimeout=120",
            "SlurmdTimeout=120",
            "KillWait=10",
            "UnkillableStepTimeout=20",
            *(["SuspendExcNodes=sp-1"] if self.always_on else []),
            *(["SlurmctldParameters=idle_on_node_suspend"] if self.idle_on_node_suspend else []),
        )
        return Spec(
            pools=(Pool("sp", f"sp-[1-{self.nodes}]", pool),),
            static_nodes=("st-[1-3]" if self.fences or self.checks else "st-1") if self.static_node else "",
            bmcs=self.fences and self.static_node,
            agents=self.agents,
            boot_delay=self.boot_seconds,
            slurm_conf=slurm_conf,
            settings=settings | ({"hosts": {}} if self.keeps_files else {}),
        )


@dataclass(frozen=True)
class Plot:
    seed: int
    site: Site
    steps: tuple[Step, ...]

    def __str__(self) -> str:
        return "\n".join([f"seed {self.seed}: {self.site}", *map(str, self.steps)])


def plot_of(seed: int, kinds: Sequence[str] = (), **fixed: Any) -> Plot:
    """`kinds` narrows what may happen, and `fixed` settles some of the site's features."""
    chance = Random(seed)
    nodes = chance.randint(3, 5)
    site = Site(
        nodes=nodes,
        cap=chance.choice((nodes, nodes, 3)),
        always_on=chance.random() < 0.15,
        single_use=chance.random() < 0.15,
        static_node=chance.random() < 0.2,
        agents=chance.random() < 0.4,
        two_markets=chance.random() < 0.5,
        keeps_files=chance.random() < 0.3,
        idle_on_node_suspend=chance.random() < 0.3,
        resume_keeps_reason=seed % 3 == 2,
        reuses_addresses=chance.random() < 0.5,
        census_period=chance.choice((0, 0, 60)),
        boot_seconds=chance.choice((2, 10, 40)),
        interval=chance.choice((10, 30, 30, 30)),
    )
    if seed % 4 == 3 and not kinds:
        site = replace(site, fences=True, static_node=chance.random() < 0.6, agents=chance.random() < 0.7)
    elif seed % 8 == 5 and not kinds:
        site = replace(site, checks=True, static_node=chance.random() < 0.6, agents=True)
    site = replace(site, **fixed)
    steps = [_step(chance, "submit", chance.uniform(0, 20)) for _ in range(chance.randint(2, 4))]
    steps += [_step(chance, "submit a long job", chance.uniform(0, 10))] if site.fences or site.checks else []
    # A few kinds to a seed, in bursts: bugs live where two or three things happen at once.
    weights = [
        each.weight * (site.agents or not each.needs_agents)
        + each.weight_with_fences * site.fences
        + each.weight_with_checks * site.checks
        for each in HAPPENINGS.values()
    ]
    kinds = kinds or chance.choices(list(HAPPENINGS), weights, k=5)
    at = chance.uniform(0, 70)
    for _ in range(chance.randint(5, 10)):
        at = (at + chance.expovariate(1 / chance.choice((0.5, 4, 25)))) % _TROUBLED_SECONDS
        steps.append(_step(chance, chance.choice(kinds), at))
    notices = [step for step in steps if step.what in ("notice", "shutdown")]
    steps += [_step(chance, "agent crashes at a step", step.at) for step in notices if chance.random() < 0.3]
    return Plot(seed, site, tuple(sorted(steps, key=lambda step: step.at)))


def _step(chance: Random, what: str, at: float) -> Step:
    pick, seconds = chance.randrange(1000), chance.choice((3, 15, 50, 50, 140))
    lasts = HAPPENINGS[what].may_last and chance.random() < (
        0.2 if HAPPENINGS[what].weight_with_fences else 0.03
    )
    return Step(round(at, 1), what, pick, _LASTING_SECONDS if lasts else seconds)
