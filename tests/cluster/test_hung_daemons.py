"""An epilog that never ends and a stopped slurmstepd, on real Slurm."""

import json

from nodetender_lab.spec import Spec

SPEC = Spec(
    static_nodes="n[1-2]",
    controller=False,
    slurm_conf=("Epilog=/etc/epilog.sh",),
    files={"/etc/epilog.sh": "#!/bin/sh\n/bin/sleep 3600\n"},
    settings={"drains": {"completing_timeout": "3s"}},
)


def faults(lab, node):
    findings = json.loads(lab.run("nodetender", "inspect", "--json", host=node, check=False).stdout)[
        "findings"
    ]
    return {each["name"]: each["evidence"] for each in findings if each["severity"] == "degraded"}


def test_inspect_names_each_with_its_job(start_lab):
    lab = start_lab(SPEC)
    jobs = [lab.submit(f"echo >{node}; sleep 3600", f"--nodelist={node}") for node in ("n1", "n2")]
    lab.wait_until("they run", lambda: lab.read("n1") and lab.read("n2"))
    assert (faults(lab, "n1"), faults(lab, "n2")) == ({}, {})
    lab.run("scancel", jobs[0])
    lab.run("kill", "-STOP", lab.run("pgrep", "-x", "slurmstepd", host="n2").stdout.strip(), host="n2")
    hung = lab.wait_until("the epilog is overdue", lambda: faults(lab, "n1"))
    assert hung["hung-epilog"].startswith(f"the epilog of job {jobs[0]}, pid ")
    assert faults(lab, "n2")["hung-step-daemon"].startswith(f"the slurmstepd of job {jobs[1]}, pid ")
