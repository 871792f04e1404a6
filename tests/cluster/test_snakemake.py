"""The real Snakemake, started as docs/for-users.md says."""

import re
import subprocess
from pathlib import Path

import pytest

from nodetender_lab.notices import with_notices
from nodetender_lab.spec import Pool, Spec

pytestmark = pytest.mark.lengthy

PROJECT = Path(__file__).parents[2]

# A run signs its lines, and stops halfway until it is let go on. Two runs at once would mix their lines.
WRITE = """#!/bin/sh
run="$SLURM_JOB_ID $SLURMD_NODENAME $(date +%s%N)"
seq -f "$run %g" 1 5 >>"$1"
echo "$run" >>"runs-of-$1"
until [ -e "finish-$1" ]; do sleep 0.2; done
seq -f "$run %g" 6 10 >>"$1"
"""

SNAKEFILE = """
rule result:
    input: "first", "second"
    output: "result"
    localrule: True
    shell: "cat {input} >{output}"

rule first:
    output: "first"
    shell: "./write {output}"

rule second:
    input: "first"
    output: "second"
    shell: "./write {output}"
"""

# sacct reads NODE_FAIL only for a moment, which a poll seldom hits. This delays one poll until then.
# Every answer is the real sacct's.
SACCT = """#!/bin/sh
PATH=${PATH#*:}
case "$*" in *JobIdRaw,State*) ;; *) exec sacct "$@" ;; esac
cd /home/shared
answer=$(sacct "$@") || exit
if [ -e delay-a-poll ]; then
    mv delay-a-poll poll-delayed
    until echo "$answer" | grep -q NODE_FAIL; do
        sleep 0.1
        answer=$(sacct "$@")
    done
fi
echo $answer >>polls
echo "$answer"
"""


def recipe():
    [command] = re.findall(r"^snakemake .*", (PROJECT / "docs/for-users.md").read_text(), re.MULTILINE)
    return command


def start_snakemake(lab):
    subprocess.run([PROJECT / "scripts/set-up", "snakemake"], check=True)
    for name, text in {"Snakefile": SNAKEFILE, "write": WRITE, "bin/sacct": SACCT}.items():
        lab.write(name, text)
    path = f"/home/shared/bin:{PROJECT}/.venv/snakemake/bin"
    command = f"{recipe()} --slurm-init-seconds-before-status-checks 1; echo $? >status"
    script = f'cd /home/shared; PATH="{path}:$PATH"; ({command}) >log 2>&1 </dev/null &'
    lab.run("sh", "-c", script, user="user1")


def runs(lab, output):
    return lab.read(f"runs-of-{output}").splitlines()


def await_progress(lab, description, condition):
    lab.wait_until(description, lambda: condition() or lab.read("status"), 150)
    assert condition(), f"Snakemake ended before {description}:\n{lab.read('log')}"


def await_run(lab, output, number):
    """Returns its node."""
    await_progress(lab, f"run {number} of {output} is halfway", lambda: len(runs(lab, output)) >= number)
    return runs(lab, output)[number - 1].split()[1]


def cut_until_a_poll_reads_node_fail(lab, output):
    """Returns the number of cuts. Slurm's next report to slurmdbd ends NODE_FAIL, now and then at once."""
    lab.write("delay-a-poll", "yes")
    await_progress(lab, "a poll is delayed", lambda: lab.read("poll-delayed"))
    for cuts in range(1, 5):
        lab.inject("power-cut", await_run(lab, output, cuts))
        await_run(lab, output, cuts + 1)
        if "NODE_FAIL" in lab.read("polls"):
            return cuts
    pytest.fail("sacct never read NODE_FAIL")


@pytest.mark.timeout(900)  # the first run installs Snakemake
def test_each_output_is_written_by_one_run_after_a_notice_and_after_a_power_cut(start_lab):
    lab = start_lab(with_notices(Spec(pools=(Pool("spot", "sp[1-4]"),), accounting=True)))
    start_snakemake(lab)

    lab.inject("notice", await_run(lab, "first", 1))
    await_run(lab, "first", 2)
    lab.write("finish-first", "")

    await_run(lab, "second", 1)
    cuts = cut_until_a_poll_reads_node_fail(lab, "second")
    # By its next poll, Snakemake has submitted whatever it was going to.
    await_progress(lab, "a poll follows NODE_FAIL", lambda: re.search("NODE_FAIL.*\n.", lab.read("polls")))
    lab.write("finish-second", "")

    assert lab.wait_until("Snakemake has ended", lambda: lab.read("status"), 150) == "0\n", lab.read("log")
    last_runs = [runs(lab, output)[-1] for output in ("first", "second")]
    assert lab.read("result").splitlines() == [f"{run} {line}" for run in last_runs for line in range(1, 11)]
    jobs = {job.id: (job.state, job.restarts) for job in lab.jobs()}
    assert jobs == {"1": ("COMPLETED", 1), "2": ("COMPLETED", cuts)}
