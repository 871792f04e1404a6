"""A job's runs, from `sacct`. No field that is asked for holds text of the job's owner."""

import re
from collections.abc import Iterator

from nodetender.model.jobs import AccountedRun
from nodetender.schedulers.slurm.job_records import exit_code_in
from nodetender.schedulers.slurm.tools import SlurmTools, moment
from nodetender.text import printable

_FIELDS = ("JobID", "JobIDRaw", "User", "State", "NodeList", "Submit", "Start", "End", "ExitCode")
_EXIT_CODE = re.compile(r"[0-9]{1,3}:[0-9]{1,3}")
_PATIENCE = 15  # seconds; somebody is waiting for the answer


def read_accounting(tools: SlurmTools, job: str) -> Iterator[AccountedRun]:
    """With `--duplicates`, which gives the runs before a requeue, and earlier jobs of the same id too."""
    options = ("--noheader", "--parsable2", "--allocations", "--duplicates", f"--format={','.join(_FIELDS)}")
    for line in tools.run("sacct", *options, f"--jobs={job}", timeout=_PATIENCE).splitlines():
        match printable(line).split("|"):
            case [id, raw_id, user, state, nodes, submitted, started, ended, code] if at := moment(submitted):
                placed = not nodes.startswith("None")
                yield AccountedRun(
                    job=id,
                    raw_id=raw_id,
                    user=user,
                    state=state.partition(" ")[0],  # as in "CANCELLED by 0"
                    nodes=nodes if placed else "",
                    submitted_at=at,
                    started_at=moment(started) if placed else None,
                    ended_at=moment(ended),
                    exit_code=exit_code_in(code) if _EXIT_CODE.fullmatch(code) else None,
                )
