"""The signal that a job asked for. All of this is its owner's text, and decides only for that job."""

import re
import shlex
from collections.abc import Iterable, Iterator

from nodetender.model.evacuations import JobSignal
from nodetender.model.jobs import Job
from nodetender.model.ports import SchedulerError
from nodetender.schedulers.slurm.job_fields import read_fields
from nodetender.schedulers.slurm.tools import SlurmTools

_IN_COMMENT = re.compile(r"nodetender:signal=([\w:@]+)")
_SUBMIT_LINE = re.compile(r"^   SubmitLine=(.*)", re.MULTILINE)
# The options that take no value in the next word.
_SWITCHES = re.findall(
    r"\S+",
    "-H -O -Q -W -k -s -v --contiguous --exclusive --get-user-env --hold --ignore-pbs --nice --no-kill "
    "--no-requeue --overcommit --oversubscribe --parsable --propagate --quiet --reboot --requeue "
    "--spread-job --use-min-nodes --verbose --wait",
)


def read_declared_signal(tools: SlurmTools, job: Job, default: JobSignal | None) -> JobSignal | None:
    """The job's comment outranks its command line, where Slurm shows that, which outranks its script."""
    fields = read_fields(tools, job.id, "Comment", "BatchFlag")
    if wish := _IN_COMMENT.search(fields["Comment"]):
        return JobSignal.parse(wish[1])
    shown = _SUBMIT_LINE.search(tools.run("scontrol", "show", "job", job.id))
    if shown and (spec := signal_in_command(shown[1])):
        return JobSignal.parse(spec)
    written = tools.attempt("scontrol", "write", "batch_script", job.id, "-")
    if not written.stdout and fields["BatchFlag"] != "0":  # it exits 0 even if slurmctld did not answer
        raise SchedulerError(f"scontrol gave no script: {written.complaint}")
    return signal_in_script(written.stdout, default)


def signal_in_script(script: str, default: JobSignal | None) -> JobSignal | None:
    words = list(_directives(script))
    wish = _IN_COMMENT.search(_last_option(words, "--comment") or "")
    spec = wish[1] if wish else _last_option(words, "--signal")
    return JobSignal.parse(spec) if spec else default


def signal_in_command(command: str) -> str | None:
    return _last_option(_before_the_script(command), "--signal")


def _directives(script: str) -> Iterator[str]:
    """As sbatch reads them: at the start of a line, and only up to the first command."""
    for line in script.split("\n"):
        if line.startswith("#SBATCH"):
            try:
                words = shlex.split(line.removeprefix("#SBATCH"), comments=True)
            except ValueError:
                continue
            if words[:1] in (["hetjob"], ["packjob"]):
                return
            yield from words
        elif line.strip() and not line.lstrip().startswith("#"):
            return


def _before_the_script(command: str) -> Iterator[str]:
    """The options of sbatch itself. A `--signal` further on is the script's own argument."""
    may_be_a_value = False
    for word in command.split()[1:]:
        option = word.startswith("-")
        if word.startswith("--wrap") or not (option or may_be_a_value):
            return
        yield word
        whole = "=" in word or word in _SWITCHES or (len(word) > 2 and not word.startswith("--"))
        may_be_a_value = option and not whole


def _last_option(words: Iterable[str], option: str) -> str | None:
    value, before = None, ""
    for word in words:
        if before == option:
            value = word
        elif word.startswith(f"{option}="):
            value = word.partition("=")[2]
        before = word
    return value
