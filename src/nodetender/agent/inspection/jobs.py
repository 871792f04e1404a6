"""The job steps that have a slurmstepd on this node, and their processes. It needs no slurmctld."""

import re
from collections import defaultdict
from dataclasses import dataclass

from nodetender.agent.inspection.processes import Process, ProcessTable, describe, read_table

TITLE = re.compile(r"slurmstepd: \[(?P<job>[0-9]+|s[0-9A-Z]{13})\.(?P<step>\w+)")


@dataclass(frozen=True)
class Step:
    job: str
    name: str  # a number, "batch", "extern" or "interactive"
    stepd: Process
    processes: tuple[Process, ...]  # its descendants, oldest first

    @property
    def tasks(self) -> list[Process]:
        """The batch script, or the step's tasks on this node."""
        children = [p for p in self.processes if p.parent == self.stepd.pid and not p.is_stepd]
        return children[:1] if self.name == "batch" else children


def local_jobs() -> set[str]:
    """The jobs that are running something here, by raw job id."""
    return {step.job for step in find_steps(read_table())}


def find_steps(table: ProcessTable) -> list[Step]:
    children = defaultdict(list)
    for process in table.processes.values():
        children[process.parent].append(process)
    steps = []
    for stepd, description in describe([p for p in table.processes.values() if p.is_stepd]).items():
        # A task bears its slurmstepd's name and title until it has called exec.
        parent = table.processes.get(stepd.parent)
        if (title := TITLE.match(description.command)) and not (parent and parent.is_stepd):
            steps.append(Step(title["job"], title["step"], stepd, _descendants(stepd, children)))
    return steps


def _descendants(ancestor: Process, children: dict[int, list[Process]]) -> tuple[Process, ...]:
    found: set[Process] = set()
    waiting = [ancestor]
    while waiting:
        parent = waiting.pop()
        # The table is not one moment: a child older than its parent belonged to an earlier user of that pid.
        new = {child for child in children[parent.pid] if child.start_ticks >= parent.start_ticks} - found
        found |= new
        waiting += new
    return tuple(sorted(found, key=lambda process: (process.start_ticks, process.pid)))
