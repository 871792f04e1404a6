"""Dry spells, quotas, one zone, the bill and the cap, on real Slurm."""

import json
import signal

import pytest

from nodetender_lab.cloud_faults import Capacity
from nodetender_lab.faults.notices import announce
from nodetender_lab.notices import with_notices
from nodetender_lab.spec import Pool, Spec
from nodetender_lab.work import Work
from tests.providers.lab_clouds import Ec2Lab, connect_cloud

PRICED = {"price": 360, "on_demand_price": 1440}
SETTINGS = "/etc/nodetender/nodetender.toml"


def falling_back(start_lab, **more):
    pools = Pool("sp", "sp-[1-5]"), Pool("od", "od-1")
    return start_lab(Spec(pools=pools, settings={"jobs": {"fallback": {"sp": "od"}}}, **more))


def note_on(lab, job):
    return lab.run("squeue", "--noheader", f"--jobs={job}", "--Format=admin_comment:").stdout.strip()


def done(lab, action):
    return [each["target"] for each in lab.events() if (each["action"], each["outcome"]) == (action, "done")]


def launches(lab):
    return [call for call in lab.cloud.calls if call.verb == "launch"]


def test_a_short_dry_spell_moves_one_of_five_jobs_to_the_one_on_demand_node_and_the_rest_run_on_spot(
    start_lab,
):
    lab = falling_back(start_lab)
    lab.cloud.faults.capacity = [Capacity(0, pool="sp")]
    jobs = [lab.submit(Work(600).script) for _ in range(5)]
    lab.sleep(10)
    lab.cloud.mend()
    returned = lab.now()
    lab.wait_until("all run", lambda: all(lab.job(job).state == "RUNNING" for job in jobs), 120)
    print(f"all ran {lab.now() - returned:.0f} s after spot was back")
    assert sorted(lab.job(job).partition for job in jobs) == ["od", "sp", "sp", "sp", "sp"]
    assert (len(done(lab, "fallback")), done(lab, "move-back")) == (1, [])
    assert "resolve" not in lab.slurmctld.log()


def test_a_moved_job_that_has_to_wait_goes_back_and_one_that_its_owner_moves_loses_the_mark(start_lab):
    lab = falling_back(start_lab, cpus=3, slurm_conf=("SelectTypeParameters=CR_CPU_Memory",))
    memory = int(lab.run("sinfo", "--noheader", "--nodes=od-1", "--format=%m").stdout)
    large = Work(600).script, f"--mem={memory * 2 // 3}"  # so that CPUs are left, which no other can use
    first = lab.submit(*large, "--partition=od")
    lab.wait_until("on-demand is in use", lambda: lab.job(first).state == "RUNNING")
    lab.cloud.faults.capacity = [Capacity(0, pool="sp")]
    jobs = [lab.submit(*large) for _ in range(3)]
    by_hand = lab.wait_until("one is moved", lambda: done(lab, "fallback"))[0]
    back = (
        "scontrol",
        "update",
        f"jobid={by_hand}",
        "partition=sp",
    )  # which 26.05 often turns down with EAGAIN
    lab.wait_until("its owner has moved it", lambda: not lab.run(*back, user="user1", check=False).returncode)
    lab.wait_until("its mark is gone", lambda: "moved=" not in note_on(lab, by_hand))
    moved = lab.wait_until("one is moved again", lambda: done(lab, "fallback")[1:])[0]
    lab.cloud.mend()
    lab.wait_until("all run", lambda: all(lab.job(job).state == "RUNNING" for job in jobs), 150)
    assert [lab.job(job).partition for job in jobs] == ["sp"] * 3
    assert (done(lab, "move-back"), "moved=" in note_on(lab, moved)) == ([moved], False)


def test_a_quota_that_is_full_for_a_moment_needs_nobody(start_lab):
    lab = start_lab(Spec(pools=(Pool("sp", "sp-[1-3]"),)))
    lab.cloud.faults.launch_error = "quota"
    job, began = lab.submit("true"), lab.now()
    lab.wait_until("a person is told", lambda: any(each["needs_person"] for each in lab.events()))
    assert "no quota left" in lab.run("nodetender", "status", check=False).stdout
    lab.sleep(10)
    lab.cloud.mend()
    lab.wait_until("the job has run", lambda: lab.job(job).state == "COMPLETED", 240)
    print(f"it had run {lab.now() - began:.0f} s after it was submitted")
    assert len(launches(lab)) == 2
    assert "Nothing needs a person" in lab.run("nodetender", "status").stdout


def test_the_bill_names_users_and_accounts_and_the_cap_stops_launches_until_it_is_raised(start_lab):
    pool = Pool("sp", "sp-[1-2]", PRICED | {"max_spend_per_month": 1.5})  # which is 15 s of one instance
    lab = start_lab(
        Spec(pools=(pool,), cpus=4, settings={"interval": "1s"}, slurm_conf=("SelectTypeParameters=CR_CPU",))
    )
    jobs = [
        lab.submit(Work(600).script, "--hold", "--cpus-per-task=3", "--account=physics"),
        lab.submit(Work(600).script, "--hold", "--account=a|b\n9|9", user="user2"),
    ]
    lab.run("scontrol", "release", ",".join(jobs))
    lab.wait_until("the cap is reached", lambda: "spending cap" in lab.node("sp-2").reason)
    waiting = lab.submit("true")
    lab.sleep(5)
    assert ([lab.job(job).state for job in (*jobs, waiting)], len(launches(lab))) == (
        ["RUNNING", "RUNNING", "PENDING"],
        1,
    )

    bill = json.loads(lab.run("nodetender", "report", "--by", "account", "--since", "1h", "--json").stdout)[
        "bill"
    ]
    spend = {row["name"]: row["spend"] for row in bill["rows"]}
    assert list(spend) == ["physics", "a|b\\n9|9", "(no job)"]
    assert spend["physics"] / spend["a|b\\n9|9"] == pytest.approx(3, rel=0.3)
    assert bill["total"]["saving"] == pytest.approx(3 * sum(spend.values()))

    settings = lab.head.path(SETTINGS)
    settings.write_text(settings.read_text().replace("= 1.5", "= 1000"))
    lab.controller.process.send_signal(signal.SIGHUP)
    lab.wait_until("the next job has run", lambda: lab.job(waiting).state == "COMPLETED")


def test_a_job_that_wants_one_zone_gets_no_instance_until_one_has_room_for_all(start_lab):
    spec = Spec(pools=(Pool("sp", "sp-[1-3]", {"launch_batch": 1}),), slurm_conf=("ResumeTimeout=300",))
    lab, _ = connect_cloud(start_lab, Ec2Lab(), spec)
    lab.cloud.faults.capacity = [Capacity(2, zone=zone) for zone in Ec2Lab.zones]
    lab.controller.start()
    job = lab.submit("true", "--nodes=3", "--switches=1")
    lab.wait_until("every offering was tried", lambda: len(launches(lab)) == 8)
    lab.cloud.faults.capacity.pop()
    assert lab.cloud.instances() == []
    lab.wait_until("it has its instances", lambda: lab.cloud.instances(), 90)
    assert [each.offering.zone for each in lab.cloud.instances()] == [Ec2Lab.zones[1]] * 3
    assert (lab.job(job).state, lab.job(job).restarts) == ("CONFIGURING", 0)


def test_an_always_on_node_with_a_retirement_scheduled_is_replaced_as_soon_as_it_is_idle(start_lab):
    spec = Spec(pools=(Pool("sp", "sp-1", {"min_instances": 1}),), slurm_conf=("SuspendExcNodes=sp-1",))
    lab = start_lab(with_notices(spec, "ec2"))
    job = lab.submit("echo >started; until [ -e done ]; do sleep 0.2; done")
    lab.wait_until("the job runs", lambda: lab.read("started"))
    announce(lab, "sp-1", "stop", 14 * 86400)
    lab.wait_until("its agent has drained it", lambda: "notice" in lab.node("sp-1").reason)
    lab.sleep(6)
    lab.write("done", "")
    lab.wait_until("another is up", lambda: len(lab.cloud.instances()) == 2 and lab.node("sp-1").idle, 90)
    assert (lab.job(job).state, lab.job(job).restarts, len(lab.cloud.alive())) == ("COMPLETED", 0, 1)


def test_doctor_compares_the_types_with_slurm_conf_and_names_a_wrong_template(start_lab):
    launch = {"template": "compute", "instance_types": ["c7i.large", "g5.xlarge"]}
    pools = (
        Pool("sp", "sp-[1-2]", {"launch": launch}),
        Pool("od", "od-1", {"launch": {"template": "comptue"}}),
    )
    lab, stand_in = connect_cloud(start_lab, Ec2Lab(), Spec(pools=pools, cpus=4))
    variables = (f"{name}={value}" for name, value in stand_in.environment.items())
    found = json.loads(lab.run("env", *variables, "nodetender", "doctor", "--json", check=False).stdout)
    template, size = (row for row in found if row["check"] == "launches")
    assert (
        template["status"],
        "pool od: EC2 does not have the launch template comptue" in template["why"],
    ) == ("failed", True)
    assert (size["status"], size["why"]) == (
        "failed",
        "pool sp: c7i.large has 2 CPUs, and slurm.conf gives sp-[1-2] 4",
    )
    assert lab.cloud.instances() == []
