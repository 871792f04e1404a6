"""Whatever befalls the controller, the provider or slurmctld, a running job is not disturbed."""

import json

import pytest

from nodetender_lab.daemon import Daemon
from nodetender_lab.spec import Pool, Spec

SETTINGS = {"interval": "1s", "providers": {"lab": {"timeout": "4s"}}, "scheduler": {"timeout": "4s"}}


@pytest.fixture(scope="module")
def lab(start_module_lab):
    lab = start_module_lab(
        Spec(
            pools=(Pool("sp", "sp-[1-6]", {"orphan_grace": "2s"}),),
            slurm_conf=("ResumeTimeout=300",),
            settings=SETTINGS,
        )
    )
    lab.long_job = lab.submit("echo x >> long; sleep 3000")
    lab.wait_until("the job runs", lambda: lab.read("long"))
    return lab


@pytest.fixture(autouse=True)
def undisturbed(lab):
    instance = lab.cloud.instance_of("sp-1")
    yield
    lab.cloud.mend()
    job = lab.job(lab.long_job)
    assert (job.state, job.restarts, lab.read("long")) == ("RUNNING", 0, "x\n")
    assert not any(instance.id in call.targets for call in lab.cloud.calls if call.verb == "terminate")


def said(lab, words, since):
    return lab.controller.log()[since:].count(words)


def listings(lab):
    return sum(call.verb == "list" for call in lab.cloud.calls)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("fail", "unavailable"),
        ("hang", "no answer"),
        ("garbage", "did not print"),
        ("empty", "leaves out 1 instance"),
    ],
)
def test_a_bad_listing_is_logged_once_and_nothing_is_concluded(lab, fault, words):
    since = len(lab.controller.log())
    lab.cloud.faults.listing = fault
    lab.wait_until("the log says why", lambda: said(lab, words, since))
    enough = listings(lab) + (2 if fault == "hang" else 5)
    lab.wait_until("it has listed a few times more", lambda: listings(lab) >= enough)
    assert said(lab, words, since) == 1
    lab.cloud.mend()
    lab.wait_until("all is well again", lambda: fault == "empty" or said(lab, "this is over", since))


def test_while_slurmctld_is_down_not_even_an_orphan_is_terminated(lab):
    since = len(lab.controller.log())
    lab.slurmctld.stop()
    lab.wait_until("the log says why", lambda: said(lab, "cannot read the scheduler", since))
    lab.inject("orphan", "sp-6")
    assert "Ignoring" in lab.run("nodetender", "ignore", "sp-5", "--for", "1s").stdout
    assert lab.run("nodetender", "plan", check=False).returncode == 1
    lab.sleep(4)
    assert lab.cloud.instance_of("sp-6").alive
    assert said(lab, "cannot read the scheduler", since) == 1
    lab.slurmctld.start()
    lab.wait_until("the orphan is reaped", lambda: len(lab.cloud.alive()) == 1)


def test_a_second_controller_is_refused(lab):
    second = lab.run("nodetender", "run", check=False)
    assert second.returncode == 1
    assert "already running" in second.stderr


def test_plan_and_a_dry_run_show_a_launch_and_make_none(lab):
    assert lab.controller.stop() == 0
    job = lab.submit("true", "-w", "sp-2")
    lab.wait_until("Slurm wants the node", lambda: "POWERING_UP" in lab.node("sp-2").flags)
    events = lab.events()
    plan = json.loads(lab.run("nodetender", "plan", "--json").stdout)
    assert [(step["action"], step["target"]) for step in plan] == [("launch", "sp-2")]
    rehearsal = Daemon(lab.head, ["nodetender", "run", "--dry-run"], lab.head.folder / "dry-run.log")
    rehearsal.start()
    lab.wait_until("the dry run says what it would do", lambda: "launch sp-2" in rehearsal.log())
    enough = listings(lab) + 2
    lab.wait_until("it has looked again", lambda: listings(lab) >= enough)
    assert rehearsal.stop() == 0
    assert rehearsal.log().count("launch sp-2: the scheduler wants it -- dry run") == 1
    assert (len(lab.cloud.alive()), lab.events()) == (1, events)
    lab.controller.start()
    lab.wait_until("the job is done", lambda: lab.job(job).state == "COMPLETED")


@pytest.mark.parametrize(
    ("node", "fault"), [("sp-3", {"launch_reply": "hang"}), ("sp-4", {"launch_seconds": 3})]
)
def test_a_kill_in_the_middle_of_a_launch_makes_no_duplicate(lab, node, fault):
    for name, value in fault.items():
        setattr(lab.cloud.faults, name, value)
    job = lab.submit("true", "-w", node)
    lab.wait_until("the launch is under way", lambda: any(node in call.targets for call in lab.cloud.calls))
    lab.controller.kill()
    lab.cloud.mend()
    lab.controller.start()
    lab.wait_until("the job is done", lambda: lab.job(job).state == "COMPLETED")
    (instance,) = [each for each in lab.cloud.instances() if each.node == node]
    assert [row["instance"] for row in lab.history() if row["node"] == node] == [instance.id]


def test_with_its_state_deleted_it_adopts_the_instances_in_use(lab):
    alive = {instance.id for instance in lab.cloud.alive()}
    lab.controller.kill()
    lab.run("rm", "-r", "/var/lib/nodetender")
    lab.controller.start()
    lab.wait_until(
        "they are adopted", lambda: {e["target"] for e in lab.events() if e["action"] == "adopted"} == alive
    )
    lab.sleep(4)  # twice an orphan's grace
    assert {instance.id for instance in lab.cloud.alive()} == alive
    assert lab.long_job in [job["id"] for row in lab.history() for job in row["jobs"]]


def test_a_reload_takes_new_settings_and_keeps_the_old_if_they_are_bad(lab):
    def reload(line):
        lab.run("sed", "-i", f"1i {line}", "/etc/nodetender/nodetender.toml")
        lab.run("sh", "-c", "kill -HUP $(cat /var/lib/nodetender/controller.lock)")

    reload("repairs.orphans = 'report'")
    lab.wait_until("it has reloaded", lambda: "reloaded the settings" in lab.controller.log())
    reload("intervall = '1s'")
    lab.wait_until("it has refused", lambda: "did you mean 'interval'" in lab.controller.log())
    lab.inject("orphan", "sp-6")
    lab.wait_until("the orphan is only reported", lambda: 'set to "report"' in lab.controller.log())
    assert lab.cloud.instance_of("sp-6").alive
