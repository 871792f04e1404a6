"""slurmctld judges even held jobs' dependencies, each time that it looks for old jobs to forget."""

from nodetender.lab.faults.notices import announce
from nodetender.lab.notices import with_notices
from nodetender.lab.spec import Spec
from tests.cluster.evacuating import comment, held, kill_agent, reached, saver, start_agent


def test_dependents_that_were_judged_while_their_job_seemed_complete_wait_again(start_lab):
    spec = Spec(static_nodes="n[1-2]", cpus=4, controller=False, slurm_conf=("MinJobAge=25",))
    lab = start_lab(with_notices(spec, "azure"))
    job = lab.submit(saver("run", seconds=2))
    node = reached(lab, "run", "started 0").node
    kinds = ("afterok", "afterany", "afternotok")
    dependents = [lab.submit("echo >>early", f"--dependency={kind}:{job}") for kind in kinds]

    def waiting():
        return lab.run("squeue", "-h", "-t", "PD", "-j", ",".join(dependents), "-o", "%E").stdout.count(
            "unfulfilled"
        )

    announce(lab, node, "preemption", 120)
    reached(lab, "run", "warned 0")
    kill_agent(lab, node)
    lab.wait_until("Slurm has judged them", lambda: waiting() == 0, 70)
    lab.submit("true")  # the scheduling pass that follows relabels the hold
    lab.wait_until(
        "it looks like an administrator's", lambda: lab.job(dependents[2]).reason == "JobHeldAdmin", 15
    )
    start_agent(lab, node)
    reached(lab, "run", "started 1")
    assert (waiting(), lab.read("early")) == (3, "")
    assert not any(held(lab, dependent) for dependent in dependents)
    assert {comment(lab, dependent) for dependent in dependents} <= {"", "(null)"}
