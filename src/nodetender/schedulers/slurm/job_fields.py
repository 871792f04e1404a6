"""The fields that a job's owner wrote. They are read for one job at a time, so they speak of no other."""

from nodetender.model.ports import SchedulerError
from nodetender.schedulers.slurm.tools import SlurmTools, new_fence

_EMPTY = ("(null)", "N/A")


def read_fields(tools: SlurmTools, job: str, *fields: str) -> dict[str, str]:
    """Fields as `squeue --Format` names them, "" where unset. The text is raw: escape it to show it."""
    fence = new_fence()
    # The id comes first, because the id of a heterogeneous job lists its other components too.
    layout = ",".join(f"{field}:{fence}" for field in ("JobID", *fields))
    return dict(zip(fields, _record(tools, job, f"--Format={layout}", fence, len(fields)), strict=True))


def read_excluded_nodes(tools: SlurmTools, job: str) -> str:
    """The host list of `--exclude`, for which `--Format` has no name."""
    fence = new_fence()
    return _record(tools, job, f"--format=%A{fence}%x{fence}", fence, 1)[0]


def _record(tools: SlurmTools, job: str, layout: str, fence: str, count: int) -> list[str]:
    options = ("--noheader", "--local", "--all", "--array", "--states=all")
    output = tools.run("squeue", *options, f"--jobs={job}", layout)
    values = output.split(fence)[:-1]
    records = [values[start : start + count + 1] for start in range(0, len(values), count + 1)]
    if len(records) > 1:
        records = [record for record in records if record[0].strip() == job]
    if len(records) != 1 or len(records[0]) != count + 1:
        raise SchedulerError(f"squeue did not list job {job}")
    return ["" if value in _EMPTY else value for value in records[0][1:]]
