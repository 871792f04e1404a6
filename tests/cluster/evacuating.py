"""What the tests of evacuations share."""

from contextlib import contextmanager, suppress

import psutil

from nodetender.lab.work import Work, marks


def saver(log, signal="USR1", *, declared="B:USR1", seconds=1, exit_code=0):
    """A script that saves on a signal and exits. Its second run goes on until it is cancelled."""
    work = Work(600, log=log, saves_on=signal, save_seconds=seconds, exit_code_after_saving=exit_code)
    return (f"#SBATCH --signal={declared}\n" if declared else "") + work.script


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
        node.name for node in lab.nodes() if node.name not in names and "DRAIN" not in node.flags
    )
    lab.run("scontrol", "update", f"nodename={others}", "state=drain", "reason=test")
    yield
    lab.run("scontrol", "update", f"nodename={others}", "state=resume")


def closed_for(lab, name):
    """The reason of a drained node. On 24.11 a reason can outlast the drain."""
    node = lab.node(name)
    return node.reason if "DRAIN" in node.flags else ""


def held(lab, job):
    return "Held" in lab.job(job).reason


def comment(lab, job):
    return lab.run("squeue", "-h", "-t", "all", "-j", job, "-O", "admin_comment:400").stdout.strip()


def kill_agent(lab, node):
    for process in lab.host(node).processes():
        with suppress(psutil.NoSuchProcess):
            if "agent" in process.cmdline():
                process.kill()


def start_agent(lab, node, *options):
    command = f"nodetender agent {' '.join(options)} </dev/null >>/run/host/agent.log 2>&1 &"
    lab.run("sh", "-c", command, host=node)


def agent_log(lab, node):
    return (lab.host(node).folder / "agent.log").read_text()


def clear_queue(lab):
    lab.run("scancel", "--user=user1", "--signal=KILL", check=False)
    lab.wait_until("no job is left", lambda: all(job.finished for job in lab.jobs()))
