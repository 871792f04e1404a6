"""Running the checks. Whatever cannot be read is a finding, and the checks that can do without it go on."""

import os
import tomllib
from collections.abc import Generator, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from nodetender.agent.own_node import OwnNode, find_slurmd
from nodetender.controller.loop import look_once
from nodetender.errors import NodetenderError
from nodetender.ledger import sqlite
from nodetender.ledger.opening import ledger_path
from nodetender.ledger.running import controller_is_running
from nodetender.ledger.store import LedgerError
from nodetender.schedulers.choice import make_scheduler
from nodetender.settings.loading import find_settings, load_settings
from nodetender.settings.tables import Settings
from nodetender.setup.checks import fencing, head_node, providers, slurm, slurm_pools
from nodetender.setup.site import PROLOG_WRAPPER, CheckStatus, DoctorFinding, Site, failed
from nodetender.setup.slurm_facts import SlurmFacts, read_slurm_facts

Result = tuple[str, DoctorFinding]  # with the check's name


def examine(config: Path | None) -> list[Result]:
    """The worst first."""
    return sorted(
        _results(find_settings(config)), key=lambda result: list(CheckStatus).index(result[1].status)
    )


def examine_slurm(site: Site, facts: SlurmFacts) -> Iterator[Result]:
    for check in (*slurm.CHECKS, *(slurm_pools.CHECKS if site.settings.pools else ())):
        yield from _named(check.__name__, check(site, facts))


def _results(path: Path | None) -> Iterator[Result]:
    try:
        settings = load_settings(path)
    except NodetenderError as error:
        yield from _named("settings", (failed(line, "correct the file") for line in str(error).splitlines()))
        if path and (salvaged := _scheduler_alone(path)):
            yield from _scheduler(Site(salvaged, None, {}))
        return
    yield from _named("settings", ())
    wrapper = path and path.absolute().with_name(PROLOG_WRAPPER)
    wrapper = wrapper if wrapper and os.access(wrapper, os.F_OK) else None
    site = Site(settings, path, {}, controller_is_running(settings), prolog_wrapper=wrapper)
    site = yield from _scheduler(site)
    if damage := _damage(settings):
        yield "ledger", damage
    elif site.sees_scheduler:
        site = yield from _look(site)
    for check in (*head_node.CHECKS, *fencing.CHECKS, *(providers.CHECKS if settings.pools else ())):
        found = list(check(site))
        if found or site.decided:  # a check that could not look has not passed
            yield from _named(check.__name__, found)


def _scheduler(site: Site) -> Generator[Result, None, Site]:
    """Gives the site with its nodes, if they can be read."""
    chosen = site.settings.scheduler
    try:
        facts = read_slurm_facts(chosen) if chosen.kind == "slurm" else None
        site = replace(site, nodes=make_scheduler(site.settings).read().nodes, sees_scheduler=True)
    except NodetenderError as error:
        mend = "see that the scheduler is up, and that [scheduler] in the settings leads to it"
        yield "scheduler", failed(str(error), mend)
        return site
    yield from _named("scheduler", ())
    if facts:
        yield from examine_slurm(site, facts)
        if find_slurmd():
            yield from _named("this-node", _this_node(site.settings))
    return site


def _this_node(settings: Settings) -> Iterator[DoctorFinding]:
    """An agent that cannot find its node cannot report that either."""
    try:
        OwnNode(make_scheduler(settings), os.environ.get("NODETENDER_NODE")).read()
    except NodetenderError as error:
        mend = (
            "start slurmd with -N and the node's name, and check the node's NodeAddr and this machine's clock"
        )
        yield failed(f"an agent here cannot tell which node it is: {error}", mend)


def _damage(settings: Settings) -> DoctorFinding | None:
    path = ledger_path(settings)
    if settings.database or not (found := sqlite.damage_in(path)):
        return None
    aside = path.with_name("damaged")
    mend = (
        f"stop the controller, and run: mkdir {aside} && mv {path}* {aside}. Then copy a backup to {path}, "
        "or start without: the controller adopts what it finds running, and the history, a pause and the "
        "list of ignored nodes are lost"
    )
    return failed(f"the ledger {path} is damaged: {found}", mend)


def _look(site: Site) -> Generator[Result, None, Site]:
    """Gives the site with what a controller would decide, if one could start."""
    try:
        decided = look_once(site.settings)
    except LedgerError as error:
        yield "ledger", failed(str(error), "run this as the controller's user; check state_dir and database")
        return site
    except NodetenderError as error:
        yield "providers", failed(str(error), "the controller does not start until this is mended")
        return site
    yield from _named("ledger", ())
    return replace(site, decided=decided)


def _scheduler_alone(path: Path) -> Settings | None:
    """Of bad settings, enough to reach the right cluster."""
    try:
        return Settings.model_validate(
            {"scheduler": tomllib.loads(path.read_text("utf-8-sig")).get("scheduler", {})}
        )
    except (OSError, ValueError):
        return None


def _named(check: str, findings: Iterable[DoctorFinding]) -> list[Result]:
    return [
        (check.replace("_", "-"), finding) for finding in list(findings) or [DoctorFinding(CheckStatus.OK)]
    ]
