"""What the tests of evacuations share."""

from contextlib import contextmanager, suppress

import psutil

from nodetender_lab.work import Work, marks


def saver(log, signal="USR1", *, declared="B:USR1", seconds=1, exit_code=0):
    """A script that saves on a signal and exits. Its second run goes on until it is cancelled."""
    work = Work(600, log=log, saves_on=signal, save_seconds=seconds, exit_code_after_saving=exit_code)
    return "#SBATCH --mail-type=END\n" + (f"#SBATCH --signal={declared}\n" if declared else "") + work.script


def story(lab, log):
    """As in ["started 0", "warned 0", "saved 0", "started 1"]."""
    return [f"{mark.event} {mark.run}" for mark in marks(lab.read(log))]


def reached(lab, log, step, timeout=60):
    lab.wait_until(f"{log} has {step}", lambda: step in story(lab, log), timeout)
    return marks(lab.read(log))[story(lab, log).index(step)]


ONE_RERUN = ["started 0", "warned 0", "saved 0", "started 1"]


@contextmanager
def only(lab, *names):
    """Jobs that start meanwhile run on these nodes, without being tied to them."""
    others = ",".join(
        node.name for node in lab.nodes() if node.name not in names and not node.flags & {"DOWN", "DRAIN"}
    )
    lab.run("scontrol", "update", f"nodename={others}", "state=drain", "reason=test")
    yield
    lab.run("scontrol", "update", f"nodename={others}", "state=resume")


def started_on(lab, nodes, script, log, *options):
    with only(lab, *nodes):
        job = lab.submit(script, *options)
        reached(lab, log, "started 0")
    return job


def drained_for(lab, name):
    """The reason of a drained node. On 24.11 a reason can outlast the drain."""
    node = lab.node(name)
    return node.reason if "DRAIN" in node.flags else ""


def held(lab, job):
    return "Held" in lab.job(job).reason


def comment(lab, job):
    return lab.run("squeue", "-h", "-t", "all", "-j", job, "-O", "admin_comment:400").stdout.strip()


def processes_on(lab, node, word):
    found = []
    for process in lab.host(node).processes():
        with suppress(psutil.NoSuchProcess):
            found += [process] * any(word == each.split(" ")[0] for each in process.cmdline())
    return found


def kill_agent(lab, node, *, and_gatekeeper=False):
    for process in processes_on(lab, node, "gatekeeper") * and_gatekeeper + processes_on(lab, node, "agent"):
        with suppress(psutil.NoSuchProcess):
            process.kill()


def stopped_processes(lab, node):
    return lab.run("pgrep", "--runstates=T", "--list-full", host=node, check=False).stdout.splitlines()


def has_reported(lab, *nodes):
    def reports():
        return lab.run("scontrol", "show", "nodes", ",".join(nodes), host=lab.slurm_host).stdout.count(
            '"nodetender"'
        )

    lab.wait_until(f"the agents of {nodes} have reported", lambda: reports() == len(nodes))


MAIL = "/etc/slurm/mail"
MAILING = {"slurm_conf": (f"MailProg={MAIL}",), "files": {MAIL: '#!/bin/sh\necho "$2" >>/home/shared/mail\n'}}


# It refuses every change to a job whose name says so, root's too.
REFUSING_LUA = """
function slurm_job_submit() return slurm.SUCCESS end
function slurm_job_modify(change, job) return job.name == "refused" and slurm.ERROR or slurm.SUCCESS end
"""


def successes(lab, job):
    """How many mails have told its owner that it is COMPLETED. It must have asked for them."""
    return sum(f"Job_id={job} " in line and "COMPLETED" in line for line in lab.read("mail").splitlines())


def start_agent(lab, node, *options):
    command = f"nodetender agent {' '.join(options)} </dev/null >>/run/host/agent.log 2>&1 &"
    lab.run("sh", "-c", command, host=node)


def agent_log(lab, node):
    return (lab.host(node).folder / "agent.log").read_text()


def clear_queue(lab):
    for user in ("user1", "user2"):
        lab.run("scancel", f"--user={user}", "--signal=KILL", check=False)
    lab.wait_until("no job is left", lambda: all(job.finished for job in lab.jobs()))
