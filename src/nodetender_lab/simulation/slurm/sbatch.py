"""`sbatch`, with the few options that scenarios and plots use."""

import argparse
import re
from collections.abc import Sequence
from functools import cache

from nodetender import hostlists
from nodetender.errors import UsageError
from nodetender_lab.simulation.slurm.daemon import Slurmctld
from nodetender_lab.simulation.slurm.state import Job
from nodetender_lab.work import Work


def submit(slurm: Slurmctld, script: str, options: Sequence[str], user: str) -> Job:
    directives = [
        word for line in re.findall(r"^#SBATCH (.*)", script, re.MULTILINE) for word in line.split()
    ]
    given, now = _parse((*directives, *options)), slurm.timeline.head_clock()
    first = next(iter(slurm.nodes.values()))
    required = hostlists.expand(given.nodelist) if given.nodelist else ()
    job = Job(
        id=str(len(slurm.queue.submitted) + 1),
        user=user,
        script=script,
        work=Work.from_script(script),
        partitions=tuple((given.partition or first.partition).split(",")),
        submitted_at=now,
        eligible_at=now,
        node_count=max(given.nodes, len(required)),
        cpus=first.cpus if given.exclusive else given.cpus_per_task,
        required=required,
        requeueable=not given.no_requeue,
        dependency=given.dependency,
        awaited=slurm.queue.jobs.get(given.dependency.partition(":")[2]),
        comment=given.comment,
        account=given.account,
        switches=given.switches,
        can_wedge=given.exclusive,
        held=given.hold,
        reason="JobHeldUser" if given.hold else "None",
    )
    slurm.queue.add(job)
    return job


@cache
def _parse(words: tuple[str, ...]) -> argparse.Namespace:
    given, unknown = _parser().parse_known_args(words)
    if unknown:
        raise UsageError(f"the simulated sbatch has no option {unknown[0]}")
    return given


@cache
def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("sbatch", add_help=False, allow_abbrev=False)
    parser.add_argument("-N", "--nodes", type=int, default=1)
    parser.add_argument("-c", "--cpus-per-task", type=int, default=1)
    parser.add_argument("--switches", type=int, default=0)
    for names in (
        "-p --partition",
        "-w --nodelist",
        "-d --dependency",
        "--comment",
        "-A --account",
        "--signal",
        "-J --job-name",
    ):
        parser.add_argument(*names.split(), default="")
    for name in ("--exclusive", "--no-requeue", "--requeue", "--hold"):
        parser.add_argument(name, action="store_true")
    return parser
