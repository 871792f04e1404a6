"""The signal that a job asked for. All of this is its owner's text, and decides only for that job."""

import re
import shlex
from collections.abc import Iterable, Iterator

from nodetender.model.evacuations import Declarations, JobSignal
from nodetender.model.ports import SchedulerError
from nodetender.schedulers.slurm.tools import SlurmTools, read_fields

_IN_COMMENT = re.compile(r"nodetender:signal=([\w:@]+)")
_SUBMIT_LINE = re.compile(r"^   SubmitLine=(.*)", re.MULTILINE)
# The options that take no value in the next word.
_SWITCHES = re.findall(
    r"\S+",
    "-H -O -Q -W -k -s -v --contiguous --exclusive --get-user-env --hold --ignore-pbs --nice --no-kill "
    "--no-requeue --overcommit --oversubscribe --parsable --propagate --quiet --reboot --requeue "
    "--spread-job --use-min-nodes --verbose --wait",
)


def read_declarations(tools: SlurmTools, raw_id: str, default: JobSignal | None, script: str) -> Declarations:
    """For the signal, the comment outranks the command line, where Slurm shows that, and then the script."""
    fields = read_fields(tools, raw_id, "Comment", "BatchFlag")
    shown = tools.run("scontrol", "show", "job", raw_id)
    submitted, expedited = _SUBMIT_LINE.search(shown), "ExpeditedRequeue=Yes" in shown
    if wish := _IN_COMMENT.search(fields["Comment"]):
        return Declarations(JobSignal.parse(wish[1]), expedited)
    if submitted and (spec := signal_in_command(submitted[1])):
        return Declarations(JobSignal.parse(spec), expedited)
    if not script and fields["BatchFlag"] != "0":
        script = read_script(tools, raw_id)
    return Declarations(signal_in_script(script, default), expedited)


def read_script(tools: SlurmTools, raw_id: str) -> str:
    written = tools.attempt("scontrol", "write", "batch_script", raw_id, "-")
    if not written.stdout:  # it exits 0 even if slurmctld did not answer
        raise SchedulerError(f"scontrol gave no script: {written.complaint}")
    return written.stdout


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
