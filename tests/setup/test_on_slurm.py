"""A new user's way through `plan`, `doctor`, `init` and `uninstall` on a real cluster."""

import json
import sys

import pytest

from nodetender.model.nodes import Purpose
from nodetender_lab.spec import Pool, Spec

SETTINGS = "/etc/nodetender/nodetender.toml"
HOLD = """
import sys, time
from nodetender.model.calls import Hold
from nodetender.schedulers.choice import make_scheduler
from nodetender.settings.tables import Settings
slurm = make_scheduler(Settings())
for key in ("n1", "n2"):
    assert slurm.perform([Hold(slurm.read().jobs[sys.argv[1]], key, time.time() + 3600)]) == [None]
"""


@pytest.fixture(scope="module")
def lab(start_module_lab):
    pools = (Pool("sp", "sp-[1-2]"),)
    lines = ("JobFileAppend=0", "JobRequeue=0")
    return start_module_lab(
        Spec(pools=pools, static_nodes="n[1-3]", cpus=2, slurm_conf=lines, controller=False)
    )


def doctor(lab, *options, user="root"):
    done = lab.run("nodetender", *options, "doctor", "--json", user=user, check=False)
    found = [row for row in json.loads(done.stdout) if row["status"] != "ok"]
    assert done.returncode == any(row["status"] == "failed" for row in found)
    return {row["check"]: f"{row['status']}: {row['why']} -> {row['mend']}" for row in reversed(found)}


def settings_with(lab, text):
    lab.write("other.toml", text)
    return "--config", "/home/shared/other.toml"


def shell(lab, line, user="root"):
    return lab.run("sh", "-c", line, user=user).stdout


def test_an_ordinary_user_needs_no_settings_and_leaves_no_file(lab):
    shell(
        lab,
        f"mv {SETTINGS} {SETTINGS}.away; scontrol update nodename=n1 state=drain reason='Kill task failed'",
    )
    try:
        found = doctor(lab, user="user1")
        plan = lab.run("nodetender", "plan", user="user1").stdout
        refused = lab.run("nodetender", "init", user="user1", check=False)
    finally:
        shell(lab, f"mv {SETTINGS}.away {SETTINGS}; scontrol update nodename=n1 state=resume")
    assert found["job-requeue"].startswith("failed")
    assert found["job-output"].endswith("JobFileAppend=1")
    assert "run the controller as root or slurm" in found["slurm-permissions"]
    assert "nodetender init" in found["controller"]
    assert "n1" in found["cluster"]
    assert "n1" in plan
    assert (refused.returncode, "run this as root" in refused.stderr) == (1, True)
    assert shell(lab, "find /var/lib/nodetender /home/user1 -type f") == ""


def test_overlapping_pools_are_a_finding_and_slurm_is_still_checked(lab):
    text = shell(lab, f"cat {SETTINGS}") + '[pools.again]\nnodes = "sp-2"\nprovider = "lab"\n'
    found = doctor(lab, *settings_with(lab, text))
    assert "overlaps pool sp in sp-2" in found["settings"]
    assert "job-requeue" in found


def test_stale_entries_shared_nodes_and_missing_permissions_are_found(lab):
    text = shell(lab, f"cat {SETTINGS}") + 'single_use = true\n[hosts]\npath = "/etc/other-hosts"\n'
    shell(lab, "echo 10.77.9.9 sp-1 >/etc/other-hosts")
    found = doctor(lab, *settings_with(lab, text), user="slurm")
    assert "/etc/other-hosts:1 sp-1" in found["hosts-and-exports"]
    assert "OverSubscribe=EXCLUSIVE" in found["single-use-sharing"]
    assert "slurm has no permission to write in /var/lib/nodetender" in found["file-permissions"]
    assert found["controller"].startswith("failed")
    assert not {"prolog", "power-programs", "hook-permissions", "suspend-exceptions", "node-names"} & set(
        found
    )


def test_a_missing_scontrol_is_one_finding(lab):
    found = doctor(lab, *settings_with(lab, '[scheduler]\nbin_dir = "/nowhere"'))
    assert "cannot find scontrol" in found["scheduler"]


def test_init_writes_a_set_up_for_an_unusual_slurm_and_overwrites_nothing_unasked(lab):
    shell(lab, "mkdir -p ~/bin && ln -s /usr/bin/scontrol /usr/bin/squeue ~/bin", "user2")
    init = "umask 077; cd; PATH=~/bin:$PATH nodetender --config new/nodetender.toml init"
    shell(lab, init, "user2")
    folder = "/home/user2/new"
    assert 'bin_dir = "/home/user2/bin"' in shell(lab, f"cat {folder}/nodetender.toml", "user1")
    lines = shell(lab, f"grep -v '^#' {folder}/slurm.conf.add").split()
    assert lines == ["JobRequeue=1", "JobFileAppend=1"]
    prolog = lab.run("env", "-i", "SLURM_JOB_NODELIST=n1", f"{folder}/slurmctld-prolog", user="slurm")
    assert prolog.stderr == ""

    shell(lab, f"echo '# mine' | tee -a {folder}/nodetender.toml {folder}/nodetender.service")
    edited = f"cd {folder}; grep -l '# mine' nodetender.toml nodetender.service; true"
    assert f"kept      {folder}/nodetender.service" in shell(lab, init, "user2")
    assert shell(lab, edited).split() == ["nodetender.toml", "nodetender.service"]
    shell(lab, f"{init} --force", "user2")
    assert shell(lab, edited).split() == ["nodetender.toml"]
    assert "# mine" in shell(lab, f"cat {folder}/*.bak")


def test_uninstall_asks_and_then_releases_only_what_is_ours_and_fit(lab):
    lab.controller.start()
    assert "controller" not in doctor(lab, user="user1")
    refused = lab.run("nodetender", "uninstall", "--yes", check=False)
    assert (refused.returncode, "controller is running" in refused.stderr) == (1, True)
    lab.controller.stop()

    reasons = {"n1": Purpose.EVACUATING.reason("x"), "n2": Purpose.SET_ASIDE.reason("x"), "n3": "bad DIMM"}
    for node, reason in reasons.items():
        lab.run("scontrol", "update", f"nodename={node}", "state=drain", f"reason={reason}")
    ours, theirs = (lab.submit("true", "-p", "static", option) for option in ("--begin=now+1hour", "--hold"))
    lab.run(sys.executable, "-c", HOLD, ours)

    def state():
        drained = [node.name for node in lab.nodes() if "DRAIN" in node.flags]
        return drained, [job.id for job in lab.jobs() if job.reason.startswith("JobHeld")]

    before = state()
    assert (before[0], set(before[1])) == (["n1", "n2", "n3"], {ours, theirs})
    for answer in ("n\n", ""):
        assert lab.run("nodetender", "uninstall", input=answer, check=False).returncode == 1
    assert state() == before

    said = lab.run("nodetender", "uninstall", input="y\n").stdout
    assert state() == (["n2", "n3"], [theirs])
    assert "it kept failing; --all returns it" in said
    assert "nodetender:" not in lab.run("scontrol", "show", "job", ours).stdout
    lab.run("nodetender", "uninstall", "--all", "--yes")
    assert state() == (["n3"], [theirs])


def test_init_sets_up_beside_a_provisioner_with_no_pools(lab):
    resume = "/opt/parallelcluster/scripts/slurm/slurm_resume"
    lab.slurmctld.stop()
    shell(lab, f"sed -i 's,^ResumeProgram=.*,ResumeProgram=/var{resume},' /etc/slurm/slurm.conf")
    shell(lab, f"install -D /bin/true /var{resume}")
    lab.slurmctld.start()
    said = lab.run("nodetender", "--config", "/home/shared/beside.toml", "init", "--dry-run").stdout
    assert "ParallelCluster launches them" in said
    assert '\ncloud = "ec2"' in said
    assert "[pools." not in said
    assert lab.read("beside.toml") == ""
