"""Playing a plot, and boiling one that fails down to what matters."""

import traceback
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import cache, partial

from nodetender.ledger.store import LedgerError
from nodetender_lab.errors import LabError
from nodetender_lab.simulation.books import Backup, Books
from nodetender_lab.simulation.cluster import SimulatedCluster
from nodetender_lab.simulation.seeds.deadlines import Deadlines
from nodetender_lab.simulation.seeds.happenings import HAPPENINGS, Moment
from nodetender_lab.simulation.seeds.people import People
from nodetender_lab.simulation.seeds.plots import Plot, Site, Step
from nodetender_lab.simulation.seeds.rest import unrest
from nodetender_lab.simulation.seeds.safety import Safety, Violation
from nodetender_lab.simulation.service import silenced
from nodetender_lab.simulation.slurm.state import Refused
from nodetender_lab.simulation.timeline import EPOCH

_SETTLING_SECONDS = 2400
_LOOK_SECONDS = 20

_books = cache(Books)


@dataclass(frozen=True)
class Failure:
    plot: Plot
    rule: str
    story: str

    def __str__(self) -> str:
        return f"{self.plot}\n{self.story}"


class Trial:
    def __init__(self, plot: Plot) -> None:
        _books().reset()
        self.plot = plot
        self.cluster = SimulatedCluster(plot.site.spec, seed=plot.seed, books=_books())
        self.cluster.cloud.faults.reuse_addresses = plot.site.reuses_addresses
        self.cluster.provider.census_period = plot.site.census_period
        self.cluster.slurmctld.resume_keeps_reason = plot.site.resume_keeps_reason
        self.people = People(self.cluster)
        self.safety = Safety(self.cluster, self.people)
        self.cluster.wire.witness = self.cluster.agents_wire.witness = self.safety
        self.deadlines = Deadlines(self.cluster, self.people, self.safety)

    def play(self) -> Failure | None:
        cluster = self.cluster
        try:
            with silenced():
                for step in self.plot.steps:
                    cluster.timeline.after(step.at, partial(self._happen, step))
                cluster.sleep(max((step.at + step.seconds for step in self.plot.steps), default=0) + 1)
                self._settle()
                cluster.books.flush()  # a row that the tables would refuse must not go unnoticed
        except Violation as violation:
            story = f"{cluster.now() - EPOCH:7.1f} s  VIOLATED {violation}\n{cluster.describe()}"
            return Failure(self.plot, violation.rule, story)
        except Exception:
            return Failure(self.plot, "exception", f"{traceback.format_exc()}{cluster.describe()}")
        return None

    def _happen(self, step: Step) -> None:
        with suppress(LabError, LedgerError, Refused):
            moment = Moment(self.cluster, self.people, step.pick, step.seconds, self._replace_ledger)
            HAPPENINGS[step.what].happen(moment)
        if step.what == "clock jumps":
            self.safety.start_counting_afresh()

    def _replace_ledger(self, backup: Backup | None) -> None:
        self.cluster.books.restore(backup)
        self.people.ignored.clear()
        self.safety.ledger_was_replaced()

    def _unrest(self) -> Iterator[tuple[str, str]]:
        yield from unrest(self.cluster, self.people)
        for what in self.deadlines.untold():
            yield "silence", f"{what}, and nothing was said to need a person"

    def _settle(self) -> None:
        deadline = self.cluster.now() + _SETTLING_SECONDS
        while trouble := next(self._unrest(), None):
            if self.cluster.now() > deadline:
                raise Violation(*trouble)
            if self.people.answer_calls_for_help():
                self.safety.start_counting_afresh()
            self.cluster.sleep(_LOOK_SECONDS)


def shrink(failure: Failure) -> Failure:
    """The simplest plot to be found that breaks the same rule."""
    while True:
        outcomes = (Trial(plot).play() for plot in _simpler(failure.plot))
        simpler = next((each for each in outcomes if each and each.rule == failure.rule), None)
        if simpler is None:
            return failure
        failure = simpler


def _simpler(plot: Plot) -> Iterator[Plot]:
    for index in reversed(range(len(plot.steps))):
        yield replace(plot, steps=plot.steps[:index] + plot.steps[index + 1 :])
    for field in fields(Site):
        if getattr(plot.site, field.name) != field.default:
            yield replace(plot, site=replace(plot.site, **{field.name: field.default}))  # type: ignore[arg-type]
