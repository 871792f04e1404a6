"""Whether each pool could launch, asked of its provider before any job depends on it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from nodetender.errors import NodetenderError
from nodetender.model.instances import LaunchProblem, MachineSize, Offering
from nodetender.providers import make_provider
from nodetender.rules.spending import ALL_POOLS, caps_in, price_of
from nodetender.schedulers.slurm.placement import Hardware, read_hardware
from nodetender.schedulers.slurm.tools import SlurmTools
from nodetender.settings.mistakes import suggestion
from nodetender.setup.site import DoctorFinding, Site, failed, hosts, warning
from nodetender.text import duration, first_few, parse_duration

_USABLE_MEMORY = 0.95  # the firmware and the kernel keep the rest from slurmd


def launches(site: Site) -> Iterator[DoctorFinding]:
    settings, snapshot = site.settings, site.decided.snapshot if site.decided else None
    if snapshot is None or snapshot.scheduler is None:
        return
    cluster, sizes = settings.cluster or snapshot.scheduler.cluster, defaultdict(list)
    providers = {name: make_provider(table) for name, table in settings.providers.items()}
    for name, pool in settings.pools.items():
        if not snapshot.provider(pool.provider).readings:
            continue  # another check says that, and why
        for found in dict.fromkeys(providers[pool.provider].check(cluster, name, pool.launch)):
            if isinstance(found, LaunchProblem):
                yield (failed if found.fatal else warning)(f"pool {name}: {found.why}", found.mend)
            else:
                sizes[name].append(found)
    if not sizes or settings.scheduler.kind != "slurm":
        return
    try:
        chosen = settings.scheduler
        hardware = read_hardware(SlurmTools(chosen.conf, chosen.bin_dir, chosen.timeout))
    except NodetenderError as error:
        yield warning(f"cannot compare the instance types with slurm.conf: {error}", "run this again")
        return
    for name, theirs in sizes.items():
        nodes = {node: hardware[node] for node in settings.pools[name].nodes if node in hardware}
        for size in theirs:
            yield from _shortfalls(name, size, nodes)


def _shortfalls(pool: str, size: MachineSize, nodes: Mapping[str, Hardware]) -> Iterator[DoctorFinding]:
    """A node that registers with less than slurm.conf promises is drained, and its instance is wasted."""
    for key, has, unit, line in (
        ("configured cpu", size.cpus, "CPUs", f"CPUs={size.cpus}"),
        ("mem", size.memory, "MiB of memory", f"RealMemory={int(size.memory * _USABLE_MEMORY)}"),
        ("gpu", size.gpus, "GPUs", f"Gres=gpu:{size.gpus}"),
    ):
        if has is None:
            continue
        usable = has * _USABLE_MEMORY if key == "mem" else has
        promised = {name: each.resources.get(key, 0) for name, each in nodes.items()}
        if short := [name for name, amount in promised.items() if amount > usable]:
            most, names = int(max(promised.values())), hosts(short)
            why = f"pool {pool}: {size.type} has {has:,} {unit}, and slurm.conf gives {names} {most:,}"
            mend = f"choose a larger type, or give those nodes {line} in slurm.conf"
            yield (
                failed(why, mend)
                if most > has
                else warning(f"{why}, which may be more than slurmd finds", mend)
            )


def prices(site: Site) -> Iterator[DoctorFinding]:
    settings, snapshot = site.settings, site.decided.snapshot if site.decided else None
    capped = {cap.pool for cap in caps_in(settings)}
    for name, pool in settings.pools.items() if snapshot else ():
        assert snapshot
        offerings = snapshot.offerings[name]
        named = {word for each in offerings for word in (each.type, each.template)}
        for key in sorted(pool.prices.keys() - named) if all(each.type for each in offerings) else ():
            why = f"[pools.{name}.prices] names {key}, which the pool does not launch{suggestion(key, named)}"
            yield warning(why, "correct the name")
        unpriced = [each for each in offerings if price_of(snapshot, settings, name, each) is None]
        harms = ["the spending cap does not count it"] * (not capped.isdisjoint((name, ALL_POOLS)))
        harms += ['order = "price" tries it last'] * (pool.order == "price")
        if unpriced and harms:
            which = "its instances" if unpriced == [Offering()] else first_few([*map(str, unpriced)], 3)
            why = (
                f"pool {name} has no price for {which}; unless the provider gives one, {' and '.join(harms)}"
            )
            yield warning(why, f"set price, on_demand_price or prices in [pools.{name}]")


def preemption_notice(site: Site) -> Iterator[DoctorFinding]:
    expected = site.settings.agent.preemption_notice
    for name, pool in site.settings.pools.items():
        if site.settings.providers[pool.provider].kind == "gce" and site.settings.agent.cloud == "gce":
            asked = parse_duration(str(pool.launch.get("preemption_notice", "0s")))
            if asked != expected:
                why = f"pool {name} asks for {duration(asked)} of notice; agents expect {duration(expected)}"
                yield warning(
                    why, "give preemption_notice one value in [agent] and in the pool's launch table"
                )


CHECKS = (launches, prices, preemption_notice)
