"""Whether a job of the soak ran twice, and whether Slurm alone is to blame for that."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

from nodetender_lab.cluster import Lab
from nodetender_lab.errors import NotRepaired
from nodetender_lab.spec import Spec
from nodetender_lab.work import Mark, Work, marks

_UNSAVED_SECONDS = 8  # slurmctld saves its jobs up to 5 s late, and takes a moment to hear of an end
_DOWN_SECONDS = 12  # the longest that the soak leaves slurmctld down, with its start
_CONTROL_SECONDS = 12  # so that its start has long been saved
_MISSED_AFTER_SECONDS = 25  # a new slurmctld misses no job within BatchStartTimeout and MessageTimeout
_CONTROL_TRIES = 3
_HEARTBEAT = 'while sleep 1 && kill -0 $$; do mark alive; done & trap "kill $!" EXIT'


class Control(NamedTuple):
    """What Slurm alone did after a kill of slurmctld, in this run."""

    ends_twice: bool
    starts_twice: bool
    misses_ends: bool


@dataclass(frozen=True)
class Kills:
    """When slurmctld was killed, and the jobs whose ends it forgot by that."""

    times: Sequence[float]
    forgotten: Collection[str]
    unheard: Collection[str] = ()  # jobs whose node was lost after a kill, before their end was reported

    def missed(self, job: str, log: Sequence[Mark]) -> bool:
        """True if each end but the last came while slurmctld was down, and its node died before saying so."""
        lost = [mark.at for mark in log if mark.event == "finished"][:-1]
        in_time = all(any(0 <= end - kill <= _DOWN_SECONDS for kill in self.times) for end in lost)
        return bool(lost) and in_time and job in self.unheard

    def explain(self, job: str, log: Sequence[Mark]) -> bool:
        """True if the job ended more than once, and each end but the last was lost in a kill."""
        lost = [mark.at for mark in log if mark.event == "finished"][:-1]
        in_time = all(any(0 <= kill - end <= _UNSAVED_SECONDS for kill in self.times) for end in lost)
        return bool(lost) and in_time and job in self.forgotten

    def lost_starts(self, log: Sequence[Mark]) -> list[Mark]:
        """Starts just before a kill that were repeated after it under the same number, so with no requeue."""
        starts = sorted((mark for mark in log if mark.event == "started"), key=lambda mark: mark.at)
        return [
            first
            for first, second in pairwise(starts)
            if first.run == second.run
            and any(abs(kill - first.at) <= _UNSAVED_SECONDS and kill < second.at for kill in self.times)
        ]


def with_heartbeat(work: Work) -> str:
    """Its script, which also leaves a mark every second, so that a copy shows even if it never ends."""
    before, after = work.script.split("\nmark started\n")
    return "\n".join([before, "mark started", _HEARTBEAT, after])


def double_runs(job: str, log: Sequence[Mark], kills: Kills, control: Control) -> Iterator[str]:
    """Each way in which the job ran twice with no excuse."""
    lost = {(start.run, start.node) for start in kills.lost_starts(log) if control.starts_twice}
    if pair := _two_at_once([mark for mark in log if (mark.run, mark.node) not in lost]):
        old, new = pair
        yield (
            f"job {job} ran twice at once: run {old.run} was alive on {old.node} "
            f"{old.at - new.at:.1f} s after run {new.run} had started on {new.node}"
        )
    ends = sum(mark.event == "finished" for mark in log)
    if control.misses_ends and kills.missed(job, log):
        return
    if ends > 1 and not kills.explain(job, log):
        yield f"job {job} reached its end {ends} times, and no kill of slurmctld explains that"
    elif ends > 1 and not control.ends_twice:
        yield f"job {job} reached its end {ends} times after a kill of slurmctld, but the control did not"


def _two_at_once(log: Sequence[Mark]) -> tuple[Mark, Mark] | None:
    """A mark of an earlier copy, and the start of the later one that came before it."""
    start = None
    for mark in sorted(log, key=lambda mark: mark.at):
        if mark.event == "started":
            start = mark
        elif start and (mark.run, mark.node) != (start.run, start.node):
            return mark, start
    return None


def forgotten_by(slurmctld_log: str) -> set[str]:
    """Jobs whose end slurmctld logged, and which it then recovered as running.

    They are requeued when their node next registers or goes.
    """
    done, forgotten = set(), set()
    for line in slurmctld_log.splitlines():
        if found := re.search(r"_job_complete: JobId=([\d_+]+)\S* done", line):
            done.add(found[1])
        elif found := re.search(r"Requeuing JobId=([\d_+]+)", line):
            done.discard(found[1])
        elif found := re.search(r"Recovered JobId=([\d_+]+)\S* StepId=batch", line):
            forgotten |= done & {found[1], f"{found[1]}+0"}  # this line names no component
    return forgotten


def unheard_by(slurmctld_log: str) -> set[str]:
    """Jobs that slurmctld recovered as running, and requeued for a lost node without hearing of an end."""
    recovered, unheard = set(), set()
    for line in slurmctld_log.splitlines():
        if found := re.search(r"Recovered JobId=([\d_+]+)\S* StepId=batch", line):
            recovered |= {found[1], f"{found[1]}+0"}
        elif found := re.search(r"_job_complete: JobId=([\d_+]+)", line):
            recovered.discard(found[1])
        elif found := re.search(r"Requeuing JobId=([\d_+]+)", line):
            unheard |= recovered & {found[1]}
            recovered.discard(found[1])
    return unheard


def run_control(spec: Spec) -> Control:
    """The same kills under the same slurm.conf lines, with no controller, agent or hook."""
    bare = Spec(static_nodes="n[1-2]", controller=False, agents=False, prolog=False)

    def shows(trial: Callable[[Lab], bool]) -> bool:
        with Lab(replace(bare, cpus=spec.cpus, slurm_conf=spec.slurm_conf)) as lab:
            return trial(lab)

    return Control(
        shows(_ends_twice),
        shows(lambda lab: any(_starts_twice(lab, f"start{n}") for n in range(_CONTROL_TRIES))),
        shows(_misses_an_end),
    )


def _misses_an_end(lab: Lab) -> bool:
    job = lab.submit(Work(_CONTROL_SECONDS, rerun_seconds=1, log="missed").script)
    [start] = lab.wait_until("the job starts", lambda: marks(lab.read("missed"), "started"))
    lab.sleep(max(start.at + _CONTROL_SECONDS - 3 - lab.now(), 0))
    lab.slurmctld.kill()
    killed_at = lab.now()
    lab.wait_until("the job ends", lambda: marks(lab.read("missed"), "finished"))
    lab.inject("power-cut", start.node)
    lab.slurmctld.start()
    _lose_its_node(lab, "missed", "power-on")
    return Kills([killed_at], (), {job}).missed(job, marks(lab.read("missed")))


def _ends_twice(lab: Lab) -> bool:
    for log in (f"control{n}" for n in range(_CONTROL_TRIES)):
        job, kills = _kill_just_after_an_end(lab, log)
        if job in kills.forgotten:
            _lose_its_node(lab, log)
            return kills.explain(job, marks(lab.read(log)))
    return False


def _starts_twice(lab: Lab, log: str) -> bool:
    """The job waits behind two others, and starts on n2 just before the kill. Meanwhile n1 comes free."""
    for node in ("n1", "n2"):
        lab.submit(f"until [ -e {log}-{node} ]; do sleep 0.1; done", "--exclusive", f"--nodelist={node}")
    lab.submit(with_heartbeat(Work(60, log=log)), "--exclusive")
    lab.sleep(_CONTROL_SECONDS)
    lab.submit("true", "--hold")  # slurmctld saves at once, and then not for 5 s
    lab.write(f"{log}-n2", "")
    lab.wait_until("the job starts", lambda: marks(lab.read(log), "started"))
    lab.slurmctld.kill()
    kills = Kills([lab.now()], ())
    lab.write(f"{log}-n1", "")
    lab.slurmctld.start()
    with suppress(NotRepaired):
        lab.wait_until("it starts again", lambda: kills.lost_starts(marks(lab.read(log))), 40)
    lab.run("scancel", "--user=user1")
    return bool(kills.lost_starts(marks(lab.read(log))))


def _kill_just_after_an_end(lab: Lab, log: str) -> tuple[str, Kills]:
    job = lab.submit(Work(_CONTROL_SECONDS, rerun_seconds=1, log=log).script)
    [start] = lab.wait_until("the job starts", lambda: marks(lab.read(log), "started"))
    lab.sleep(max(start.at + _CONTROL_SECONDS - 1 - lab.now(), 0))
    lab.submit("true", "--hold")  # slurmctld saves at once, and then not for 5 s
    lab.wait_until("the job ends", lambda: lab.job(job).state == "COMPLETED")
    lab.slurmctld.kill()
    killed_at = lab.now()
    lab.slurmctld.start()
    return job, Kills([killed_at], forgotten_by(lab.slurmctld.log()))


def _lose_its_node(lab: Lab, log: str, boot: str = "reboot") -> None:
    """Until then the job only seems to run. It may then sit out Slurm's requeue delay."""
    lab.sleep(_MISSED_AFTER_SECONDS)
    lab.inject(boot, marks(lab.read(log))[0].node)
    with suppress(NotRepaired):
        lab.wait_until("it ends again", lambda: len(marks(lab.read(log), "finished")) > 1, 240)
