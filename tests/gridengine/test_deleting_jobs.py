"""Jobs that may not be rerun are deleted twice over: plainly, and then by force."""

from nodetender_lab.spec import Pool, Spec

# A head node so slow that qmaster has forgotten the job before anything else is done.
SLOW_QDEL = """#!/bin/sh
/usr/lib/gridengine/qdel "$@" || exit
while /usr/lib/gridengine/qdel "$@" >/dev/null; do sleep 0.2; done
"""
SLOW_SETTINGS = """
for tool in qacct qalter qconf qhost qmod qstat; do ln -s /usr/lib/gridengine/$tool /etc/slow/; done
sed 's|^bin_dir.*|bin_dir = "/etc/slow"|' /etc/nodetender/nodetender.toml >/etc/slow/settings.toml
"""


def test_a_job_that_ends_before_force_is_used_does_not_fail_the_removal(start_lab):
    lab = start_lab(Spec((Pool("spot", "sp1"),), scheduler="gridengine", files={"/etc/slow/qdel": SLOW_QDEL}))
    lab.nodetender("add", "spot")
    job = lab.submit("echo >started; exec sleep 600", "-r", "n")
    lab.wait_until(f"job {job} runs", lambda: lab.read("started"), 120)
    lab.run("sh", "-ec", SLOW_SETTINGS)
    done = lab.run("nodetender", "--config=/etc/slow/settings.toml", "remove", "sp1", "--yes", check=False)
    assert done.returncode == 0, done.stderr
    lab.wait_until("its instance is gone", lambda: not lab.cloud.alive(), 90)
