"""What the administrator, a job's owner and the manager are told, on real Slurm."""

import json
import re
from urllib.error import HTTPError
from urllib.request import urlopen

import pytest

from nodetender.model.reports import decode_report
from nodetender_lab.dashboard import Forwarder, with_dashboard
from nodetender_lab.slurm import SHARED
from nodetender_lab.spec import Spec
from tests.fault_mix import SLACK, SPEC, Mix


def test_a_mix_of_faults_is_recorded_as_it_happened_and_every_account_agrees(start_lab):
    lab = start_lab(SPEC)
    mix = Mix(lab).play()
    incidents = json.loads(lab.nodetender("incidents", "--json"))
    print(f"the worst error is {mix.check(incidents):.1f} s")

    report = json.loads(lab.nodetender("report", "--json"))
    assert (report["availability"]["incidents"], report["jobs_interrupted"]) == (8, 4)
    assert (report["recovery"]["jobs"], report["jobs_not_run_again"]) == (3, 1)
    assert report["node_hours_lost"] * 3600 == pytest.approx(mix.node_seconds_lost(mix.truths), abs=5 * SLACK)
    out = sum(each["out_of_service_seconds"] for each in incidents)
    assert report["availability"]["node_hours_out"] * 3600 == pytest.approx(out)

    reclaimed, doomed, *_ = mix.logs
    assert "its node n1 lost its power. It ended as NODE_FAIL" in lab.nodetender("why", doomed)
    assert "has started again from the top of its script, because its node sp-" in lab.read(
        f"slurm-{reclaimed}.out"
    )


def test_why_answers_for_any_id_that_a_user_quotes(start_lab):
    conf = ("MinJobAge=5", "SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,bf_interval=2")
    settings = {"interval": "2s", "repairs": {"silent_nodes": "act"}}
    lab = start_lab(
        Spec(static_nodes="n[1-4]", accounting=True, bmcs=True, slurm_conf=conf, settings=settings)
    )

    def why(name, *before):
        return lab.run("nodetender", *before, "why", name, user="user1").stdout

    het = lab.submit("sleep 600", "--nodelist=n3", ":", "--nodelist=n4")
    array = lab.submit("sleep 600", "--array=1-4", "--no-requeue", "--exclude=n[3-4]")
    lab.wait_until("two tasks run", lambda: sum(job.state == "RUNNING" for job in lab.jobs()) == 4, 90)
    own_number = lab.run("squeue", "-h", "-j", f"{array}_1", "-o", "%A").stdout.strip()
    node = lab.job(f"{array}_1").nodes[0]
    assert "RUNNING on n4" in why(f"{het}+1")
    assert "4 parts" in why(array)
    reason = 'waits because .* gives the reason "(Resources|Priority)"'
    lab.wait_until("the scheduler has said why it waits", lambda: re.search(reason, why(f"{array}_3")), 90)
    assert f"Job {array}_1 of user1 is RUNNING" in why(own_number)

    lab.sleep(5)
    lab.inject("power-cut", node)
    lab.wait_until("Slurm forgets it", lambda: f"{array}_1" not in [job.id for job in lab.jobs()], 180)
    for name in (array, f"{array}_1", f"{array}_1.batch", own_number):
        assert f"its node {node} lost its power. It ended as NODE_FAIL" in why(name), name
    assert f"ended as NODE_FAIL on {node} at " in why(own_number)

    # On a login node there is no ledger, and so only the accounting to go by.
    lab.write("login.toml", 'state_dir = "/var/lib/none"')
    elsewhere = why(f"{array}_1", "--config", f"{SHARED}/login.toml")
    assert f"Job {array}_1 left {node} as NODE_FAIL" in elsewhere
    assert "cannot be seen: this machine has no ledger" in elsewhere
    assert "recorded nothing" not in elsewhere

    lab.run("scancel", het, array)
    lab.wait_until("Slurm forgets them", lambda: not [j for j in lab.jobs() if j.id.startswith(het)], 180)
    assert f"Job {het}+1 of user1 ended as CANCELLED on n4" in why(f"{het}+1")

    lab.run(
        "scontrol",
        "create",
        "reservation",
        "reservationname=firmware",
        "starttime=now+2hours",
        "duration=60",
        "flags=maint,ignore_jobs",
        "users=root",
        "nodes=n[3-4]",
    )
    assert "Maintenance reservation firmware on n[3-4] begins in" in lab.nodetender("status")
    assert "Maintenance reservation firmware" in why("n3")
    refused = lab.run("nodetender", "ignore", "n44", check=False)
    assert (refused.returncode, "no node n44; did you mean 'n4'" in refused.stderr) == (2, True)


def test_with_private_data_a_second_user_learns_nothing_of_a_job(start_lab):
    conf = (
        "PrivateData=jobs",
        "KillWait=1",
        "MessageTimeout=4",
        "UnkillableStepTimeout=20",
        "FirstJobId=770077",
    )
    # With no repairs allowed in a day, it is set aside at once, under a reason of ours.
    settings = {
        "interval": "2s",
        "drains": {"settle": "1s", "max_repairs_per_day": 0, "completing_timeout": "35s"},
    }
    lab = start_lab(
        with_dashboard(Spec(static_nodes="n[1-2]", agents=True, slurm_conf=conf, settings=settings))
    )
    job = lab.submit("sleep 31337; echo done", "--nodelist=n1", "--job-name=secret-study")
    lab.wait_until("it runs", lambda: lab.job(job).state == "RUNNING")
    lab.sleep(3)
    lab.inject("unkillable", "n1")
    lab.wait_until("it is set aside", lambda: "set aside" in lab.node("n1").reason, 150)

    # The controller could open what the agent had sealed, however often it is read.
    [culprit] = next(e for e in lab.events() if e["action"] == "drained")["facts"]["culprits"]
    assert (culprit["user"], culprit["job"], culprit["command"]) == ("user1", job, "sleep 31337")
    assert "sleep 31337" in lab.nodetender("plan") + lab.nodetender("plan")
    assert "outlived it on n1: sleep 31337" in lab.nodetender("why", job)
    assert "/bin/bash secret-study" in lab.run("nodetender", "inspect", host="n1", check=False).stdout

    def as_user2(script, host="head"):
        done = lab.run("bash", "-c", script, user="user2", host=host, check=False)
        return done.stdout + done.stderr

    commands = (
        "status --all",
        "status --json",
        "why n1",
        "events",
        "history",
        "incidents",
        "report",
        "evidence n1",
        "plan",
        "doctor",
    )
    seen = {command: as_user2(f"nodetender {command}") for command in commands}
    seen["inspect"] = as_user2("nodetender inspect", "n1")
    seen["why JOB"] = as_user2(f"nodetender why {job}").replace(f"'{job}'", "")
    seen["files"] = as_user2("cd /var/lib/nodetender && grep -ra '' . | strings")
    seen["nodes"] = shown = as_user2("scontrol show nodes; sinfo -R")
    report = decode_report(re.search(r"1\.ey[\w-]+", shown)[0])
    seen["report"] = repr(report)
    for credential in report.health.sealed.split():
        seen[credential] = as_user2(f"unmunge <<<'{credential}'")
        assert "Unauthorized credential" in seen[credential]
    with Forwarder(0) as forwarder:
        forwarder.head = lab.head
        for path in ("", "nodes", "jobs", "why?name=n1", "incidents", "incident?id=1", "report", "metrics"):
            try:
                response = urlopen(forwarder.url + path)
            except HTTPError as refusal:
                response = refusal
            with response:
                seen[f"/{path}"] = response.read().decode()
            assert response.status == (403 if path.startswith(("incident", "report")) else 200)
    for place, text in seen.items():
        assert not re.search(f"user1|{job}|31337|secret-study", text), place
    assert "a job's processes outlived it" in seen["status --all"]
    assert "cannot be seen" in seen["why n1"]
    assert "asks for no login" in lab.run("nodetender", "doctor", check=False).stdout
