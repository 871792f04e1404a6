"""Running Slurm's commands so that their output is the same for everybody."""

import copy
import os
import secrets
import shutil
import time
from datetime import UTC, datetime
from pathlib import Path

from nodetender.model.ports import SchedulerError
from nodetender.programs import Finished, ProgramError, run_program

# Slurm starts its hooks with no PATH.
_USUAL_PLACES = "/usr/bin:/usr/local/bin:/opt/slurm/bin"
CONFIGLESS_CONF = "/run/slurm/conf/slurm.conf"  # where slurmd keeps what it fetched from slurmctld

# A user's defaults change what these commands list, and how.
_PERSONAL = (
    "SQUEUE_",
    "SINFO_",
    "SCONTROL_",
    "SCANCEL_",
    "SACCT_",
    "SLURM_CLUSTERS",
    "SLURM_JSON",
    "SLURM_YAML",
)

_EMPTY = ("(null)", "N/A")


class SlurmTools:
    def __init__(self, conf: Path | None = None, bin_dir: Path | None = None, timeout: float = 30) -> None:
        self._path = str(bin_dir or os.pathsep.join(filter(None, (os.environ.get("PATH"), _USUAL_PLACES))))
        self._timeout = timeout
        self._env = {name: value for name, value in os.environ.items() if not name.startswith(_PERSONAL)}
        # The commands take even "now" through the local calendar, where one hour a year comes twice.
        self._env |= {"SLURM_TIME_FORMAT": "%s", "TZ": "UTC"}
        if conf:
            self._env["SLURM_CONF"] = str(conf)

    @property
    def conf(self) -> Path | None:
        """The slurm.conf that the commands are given, if they do not look for it themselves."""
        conf = self._environment().get("SLURM_CONF")
        return Path(conf) if conf else None

    def with_conf(self, conf: Path, **variables: str) -> "SlurmTools":
        other = copy.copy(self)
        other._env = {**self._env, **variables, "SLURM_CONF": str(conf)}
        return other

    def now(self) -> float:
        """The adapter's only clocks are these two, so that a simulation can replace them."""
        return time.time()

    def elapsed(self) -> float:
        return time.monotonic()

    def attempt(self, tool: str, *arguments: str, timeout: float | None = None, stdin: str = "") -> Finished:
        """Raises SchedulerError only if the tool is missing or does not end in time."""
        program = shutil.which(tool, path=self._path)
        if program is None:
            raise SchedulerError(
                f"cannot find {tool}; put Slurm's commands on PATH or set [scheduler] bin_dir"
            )
        try:
            return run_program(
                [program, *arguments], timeout=timeout or self._timeout, env=self._environment(), stdin=stdin
            )
        except ProgramError as error:
            raise SchedulerError(str(error)) from None

    def run(self, tool: str, *arguments: str, timeout: float | None = None) -> str:
        finished = self.attempt(tool, *arguments, timeout=timeout)
        if finished.status != 0:
            raise SchedulerError(f"{tool} failed: {finished.complaint}")
        return finished.stdout

    def _environment(self) -> dict[str, str]:
        """Slurm's commands hang on a SLURM_CONF that is absent, as the head's is on a configless node."""
        conf = self._env.get("SLURM_CONF")
        if conf is None or os.access(conf, os.F_OK):
            return self._env
        if os.access(CONFIGLESS_CONF, os.F_OK):
            return {**self._env, "SLURM_CONF": CONFIGLESS_CONF}
        if "SLURM_CONF_SERVER" in self._env:
            return {name: value for name, value in self._env.items() if name != "SLURM_CONF"}
        raise SchedulerError(f"there is no {conf}, and no slurmd here has fetched a slurm.conf")


def new_fence() -> str:
    """A separator that no text in Slurm can hold."""
    return f"~{secrets.token_hex(6)}~"


def moment(text: str | None) -> float | None:
    """A time as Slurm's commands print it for us, in UTC; None for "Unknown", "N/A" and the like."""
    if not text or not text[0].isdigit():
        return None
    try:
        if text.isdigit():
            return float(text)
        parsed = datetime.fromisoformat(text)
        return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()
    except ValueError:
        return None


# The fields that a job's owner wrote. They are read for one job at a time, so they speak of no other.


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
