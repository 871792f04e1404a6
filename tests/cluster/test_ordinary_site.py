"""What administrators do every day must cost no job and leak no instance, on real Slurm."""

import json
import signal
import sys
from dataclasses import replace

import pytest

from nodetender_lab import cloud_client
from nodetender_lab.settings_file import CLOUD_SOCKET, settings_file
from nodetender_lab.spec import Pool, Spec

pytestmark = pytest.mark.lengthy

SETTINGS, STATE = "/etc/nodetender/nodetender.toml", "/var/lib/nodetender"
POOL = Pool("sp", "sp-[1-3]", {"orphan_grace": "3s"})
SITE = Spec(pools=(POOL,), settings={"interval": "1s"}, slurm_conf=("SuspendTimeout=3",))

# The lab's provider, with its listing passed through whatever Python expression the file "lie" holds.
LIAR = f"""#!{sys.executable}
import json, pathlib, subprocess, sys
client = [sys.executable, "-IS", "{cloud_client.__file__}", "{CLOUD_SOCKET}"]
done = subprocess.run([*client, sys.argv[1]], stdout=subprocess.PIPE, text=True)
lie = pathlib.Path("/home/shared/lie")
if sys.argv[1] == "list" and lie.exists() and (expression := lie.read_text()):
    true = json.loads(done.stdout)
    ended = [dict(each, state="terminated") for each in true]
    done.stdout = json.dumps(eval(expression))
print(done.stdout)
sys.exit(done.returncode)
"""


def started(lab, node, *options):
    job = lab.submit(
        f"echo $SLURM_JOB_ID >>{node}; until [ -e end ]; do sleep 0.3; done", "-w", node, *options
    )
    lab.wait_until(f"job {job} runs", lambda: job in lab.read(node).split())
    return job


def unharmed(lab, *jobs):
    return {(lab.job(job).state, lab.job(job).restarts) for job in jobs} == {("RUNNING", 0)}


def seen(lab, action, target=None):
    def found():
        return [e for e in lab.events() if e["action"] == action and target in (None, e["target"])]

    return lab.wait_until(f"an event {action}", found)


def power_down(lab, node):
    instance = lab.cloud.instance_of(node)
    lab.run("scontrol", "update", f"nodename={node}", "state=power_down")
    lab.wait_until(f"{instance.id} is terminated", lambda: not lab.cloud.instance(instance.id).alive)


def finish(lab, *jobs):
    lab.write("end", "")
    lab.wait_until("the jobs have ended", lambda: all(lab.job(job).finished for job in jobs))
    lab.run("rm", "/home/shared/end")
    assert {lab.job(job).state for job in jobs} == {"COMPLETED"}


def write_settings(lab, text):
    lab.run("sh", "-c", f"cat >{SETTINGS}", input=text)


def reload(lab):
    before = lab.controller.log().count("reloaded the settings")
    lab.controller.process.send_signal(signal.SIGHUP)
    lab.wait_until("it has reloaded", lambda: lab.controller.log().count("reloaded the settings") > before)


def test_a_provider_that_calls_a_working_instance_terminated_costs_no_job(start_lab):
    settings = {**SITE.settings, "providers": {"lab": {"command": ["/etc/liar"]}}}
    lab = start_lab(replace(SITE, files={"/etc/liar": LIAR}, settings=settings))
    job = started(lab, "sp-1", "--no-requeue")
    lab.write("lie", "true + ended")
    assert "listed twice" in seen(lab, "garbled")[0]["why"]
    lab.write("lie", "ended")
    assert "it answers" in seen(lab, "down")[0]["detail"]
    lab.write("lie", "")
    seen(lab, "reappeared")
    finish(lab, job)
    power_down(lab, "sp-1")


def test_a_restored_or_lost_ledger_costs_no_job(start_lab):
    lab = start_lab(SITE)
    finish(lab, started(lab, "sp-1"))
    lab.controller.stop()
    lab.run("cp", "-a", STATE, "/tmp/backup")
    lab.controller.start()
    power_down(lab, "sp-1")
    job = started(lab, "sp-1", "--no-requeue")
    instance = lab.cloud.instance_of("sp-1").id
    for replacement in (f"cp -a /tmp/backup {STATE}", "true"):  # the second loses the installation's id too
        lab.controller.stop()
        lab.run("sh", "-c", f"rm -r {STATE}; {replacement}")
        lab.controller.start()
        seen(lab, "adopted", instance)
        lab.sleep(6)
        assert unharmed(lab, job)
        assert [each.id for each in lab.cloud.alive()] == [instance]
    finish(lab, job)
    power_down(lab, "sp-1")


def test_pools_and_providers_change_under_running_jobs(start_lab):
    lab = start_lab(SITE)
    jobs = [started(lab, node, "--no-requeue") for node in ("sp-1", "sp-2", "sp-3")]
    instances = lab.cloud.alive()
    renamed = settings_file(replace(SITE, pools=(replace(POOL, name="spot"),)))
    renamed = renamed.replace("providers.lab", "providers.site").replace('"lab"', '"site"')
    write_settings(lab, renamed)
    reload(lab)
    lab.wait_until("they are adopted", lambda: len(seen(lab, "adopted")) == 3)

    write_settings(lab, renamed.replace("sp-[1-3]", "sp-1"))
    planned = json.loads(lab.nodetender("plan", "--json"))
    assert {(row["action"], row["target"]) for row in planned} == {
        ("report", each.id) for each in instances[1:]
    }
    assert "in no pool any more" in planned[0]["why"]
    reload(lab)
    seen(lab, "left-pool")
    lab.sleep(6)
    assert unharmed(lab, *jobs)
    assert "in no pool any more" in lab.run("nodetender", "status", check=False).stdout

    finish(lab, *jobs)
    power_down(lab, "sp-2")
    lab.slurmctld.stop()
    lab.run("sed", "-i", r"s/sp-\[1-3\]/sp-[1-2]/", "/etc/slurm/slurm.conf")
    lab.slurmctld.start()
    lab.wait_until("sp-3's instance is reaped", lambda: lab.cloud.alive() == instances[:1])


@pytest.mark.parametrize("powered_down", [False, True])
def test_a_stopped_instance_is_kept_and_serves_again_once_started(start_lab, powered_down):
    keeping = Pool("db", "db-1", {"keep_stopped": True})
    lab = start_lab(replace(SITE, pools=(replace(POOL, nodes="sp-1"), keeping)))
    finish(lab, started(lab, "sp-1"), started(lab, "db-1", "-p", "db"))
    ids = [each.id for each in lab.cloud.alive()]
    lab.run("scontrol", "update", "nodename=sp-1", "state=drain", "reason=keep its disk")
    for each in ids:
        lab.cloud.stop(each)
    lab.wait_until("db-1 is closed", lambda: lab.node("db-1").reason.startswith("nodetender: stopped"))
    if powered_down:
        lab.run("scontrol", "update", "nodename=sp-1,db-1", "state=power_down")
        lab.wait_until("they are off", lambda: all("POWERED_DOWN" in node.flags for node in lab.nodes()))
    lab.sleep(6)
    assert [(each.id, each.state) for each in lab.cloud.alive()] == [(each, "stopped") for each in ids]

    for each in ids:
        lab.cloud.start(each)
    job = started(lab, "db-1", "-p", "db")
    lab.wait_until("sp-1 has registered", lambda: "POWERED_DOWN" not in lab.node("sp-1").flags)
    lab.wait_until("its reason stands", lambda: lab.node("sp-1").reason.startswith("keep its disk"))
    lab.run("scontrol", "update", "nodename=sp-1", "state=resume")
    finish(lab, job, started(lab, "sp-1"))
    assert [each.id for each in lab.cloud.alive()] == ids

    lab.cloud.stop(ids[1])
    lab.wait_until("db-1 is closed", lambda: lab.node("db-1").reason.startswith("nodetender: stopped"))
    lab.nodetender("remove", "db-1", "--yes")
    lab.wait_until("it is terminated", lambda: not lab.cloud.instance(ids[1]).alive)
    finish(lab, started(lab, "db-1", "-p", "db"))


def test_an_instance_that_reappears_after_it_was_given_up_is_terminated_without_grace(start_lab):
    lab = start_lab(replace(SITE, pools=(Pool("sp", "sp-[1-2]", {"orphan_grace": "1h"}),)))
    job = lab.submit("echo $SLURMD_NODENAME >>runs; sleep 600")
    old = lab.cloud.instance_of(lab.wait_until("it runs", lambda: lab.read("runs").strip()))
    lab.inject("unplug", old.node)
    lab.cloud.faults.listing = "empty"
    lab.wait_until("it is requeued", lambda: lab.job(job).restarts)
    seen(lab, "power-down")
    lab.cloud.mend()
    lab.wait_until("the old one is terminated", lambda: not lab.cloud.instance(old.id).alive, 30)


def test_two_installations_with_one_name_leave_each_others_instances_alone(start_lab):
    lab = start_lab(SITE)
    theirs = lab.cloud.add("sp-2", pool="sp", token="ffffffff-ffff-8000-8000-000000000001")
    orphan = lab.cloud.add("sp-3", pool="sp", token="from an earlier release")
    lab.wait_until("the orphan is reaped", lambda: not lab.cloud.instance(orphan.id).alive)
    assert seen(lab, "other-installation")[0]["needs_person"]
    finish(lab, started(lab, "sp-2"))
    ours = next(each for each in lab.cloud.alive() if each.id != theirs.id)
    assert ours.token.replace("-", "").startswith(lab.run("cat", f"{STATE}/installation").stdout.strip())
    assert lab.cloud.instance(theirs.id).alive
