"""What a real site has and a plain lab lacks, on the real daemons."""

import time
from dataclasses import replace

import pytest

from nodetender_lab.errors import LabError
from nodetender_lab.real_site import as_real_site
from nodetender_lab.scenarios import all_scenarios
from nodetender_lab.spec import Pool, Spec

pytestmark = pytest.mark.lengthy

PLAIN = Spec(static_nodes="n[1-2]", controller=False)
ON_SLURM = {name: each for name, each in all_scenarios().items() if each.spec.scheduler == "slurm"}
NAMES = "echo $SLURMD_NODENAME $(hostname)"


@pytest.fixture(scope="module")
def site(start_module_lab):
    spec = Spec(
        pools=(Pool("spot", "sp[1-2]"),),
        static_nodes="n[1-2].lab",
        slurm_conf=("SlurmctldParameters=idle_on_node_suspend",),
    )
    return start_module_lab(as_real_site(spec))


def sacct(lab, *jobs, user="root", host="head"):
    argv = ("sacct", f"--jobs={','.join(jobs)}", "--allocations", "-Pn", "--format=User,Account,State")
    return lab.run(*argv, user=user, host=host).stdout.splitlines()


def squeue(lab, job, fields):
    return lab.run("squeue", "--noheader", f"--jobs={job}", f"--format={fields}").stdout.strip()


def output_of(lab, script, *options):
    job = lab.submit(script, *options)
    lab.wait_until(f"job {job} has ended", lambda: lab.job(job).finished, 90)
    assert lab.job(job).state == "COMPLETED", lab.read(f"slurm-{job}.out")
    return lab.read(f"slurm-{job}.out").strip()


def test_root_and_users_find_finished_jobs_in_the_accounting(start_lab):
    lab = start_lab(replace(PLAIN, accounting=True))
    jobs = lab.submit("true"), lab.submit("false", user="user2")
    rows = ["user1|research|COMPLETED", "user2|research|FAILED"]
    lab.wait_until("both jobs are accounted for", lambda: sacct(lab, *jobs) == rows)
    assert sacct(lab, jobs[0], user="user1") + sacct(lab, jobs[1], user="user2", host="n1") == rows

    lab.slurmdbd.stop()
    with pytest.raises(LabError, match="Connection refused"):
        sacct(lab, *jobs)
    lab.slurmdbd.start()
    assert sacct(lab, *jobs) == rows


def test_under_multifactor_a_larger_job_goes_before_an_earlier_one(start_lab):
    lab = start_lab(replace(PLAIN, multifactor=True))
    small, large = (lab.submit("true", "--begin=now+1hour", f"--nodes={nodes}") for nodes in (1, 2))
    assert int(squeue(lab, large, "%Q")) > int(squeue(lab, small, "%Q")) > 0


def test_a_job_submit_script_judges_each_submission(start_lab):
    lua = """
    function slurm_job_submit(job) return job.name == "bad" and slurm.ERROR or slurm.SUCCESS end
    function slurm_job_modify() return slurm.SUCCESS end
    """
    lab = start_lab(replace(PLAIN, job_submit=lua))
    with pytest.raises(LabError, match="submission failed"):
        lab.submit("true", "--job-name=bad")
    assert output_of(lab, "echo $SLURM_JOB_NAME", "--job-name=good") == "good"


def test_a_configless_node_has_only_what_slurmd_fetched(start_lab):
    lab = start_lab(replace(PLAIN, configless=True, boot_commands=("env >/run/host/environment",)))
    assert lab.run("sh", "-c", "ls -A /etc/slurm; printenv SLURM_CONF", host="n1", check=False).stdout == ""
    assert "SLURM_CONF" not in (lab.host("n1").folder / "environment").read_text()  # the agent's too
    assert lab.run("sinfo", "--noheader", "--format=%N", host="n1", user="user1").stdout == "n[1-2]\n"
    assert output_of(lab, "srun hostname", "--nodelist=n2") == "n2"


def test_a_node_with_an_odd_host_name_keeps_its_name_in_slurm(start_lab):
    lab = start_lab(replace(PLAIN, odd_host_names=True))
    assert output_of(lab, NAMES, "--nodelist=n2") == "n2 ip-10-77-1-2.lab.internal"


def test_node_names_may_have_dots(start_lab):
    lab = start_lab(Spec(pools=(Pool("spot", "sp[1-2].lab"),), static_nodes="n[1-2].lab"))
    assert output_of(lab, NAMES, "--partition=static", "--nodelist=n2.lab") == "n2.lab n2.lab"
    assert output_of(lab, NAMES, "--nodelist=sp2.lab") == "sp2.lab sp2.lab"


def test_the_backup_takes_over_with_the_jobs_and_gives_way_again(start_lab):
    lab = start_lab(replace(PLAIN, backup_controller=True))
    job = lab.submit("sleep 600", "--nodelist=n1")
    lab.wait_until("the job runs", lambda: lab.job(job).state == "RUNNING")
    lab.fail_over(unplug=False)
    assert (lab.slurmctld.running, lab.backup_slurmctld.running) == (False, True)
    assert (lab.job(job).state, lab.job(job).restarts) == ("RUNNING", 0)
    assert squeue(lab, job, "%N") == "n1"  # from the first head
    assert output_of(lab, NAMES) == "n2 n2"
    doctor = " ".join(lab.run("nodetender", "doctor", check=False).stdout.split())
    assert "the primary slurmctld on head does not answer" in doctor

    lab.slurmctld.start()
    lab.wait_until("the primary leads", lambda: lab.slurmctld.log().count("as primary controller") == 2)
    assert lab.job(job).state == "RUNNING"


def test_a_whole_site_goes_on_without_its_first_head(start_lab):
    lab = start_lab(as_real_site(PLAIN))
    before = lab.submit("until [ -e go ]; do sleep 0.2; done", "--nodelist=n1")
    lab.wait_until("the job runs", lambda: lab.job(before).state == "RUNNING")
    lab.fail_over(unplug=True)

    began = time.monotonic()
    assert lab.run("squeue", "--noheader", "--format=%i", host="n2").stdout.split() == [before]
    assert time.monotonic() - began >= 2  # it tried the primary first, for TCPTimeout
    assert lab.node("n2").idle
    assert "Running as primary" in lab.backup_slurmctld.log()
    assert before in lab.describe().partition("--- squeue")[2]

    lab.write("go", "")
    after = lab.submit("true", user="user2")
    rows = ["user1|research|COMPLETED", "user2|research|COMPLETED"]
    lab.wait_until("both are accounted for", lambda: sacct(lab, before, after, host="head2") == rows, 90)
    lab.run("sacctmgr", "--immediate", "modify", "user", "user2", "set", "maxsubmitjobs=0", host="head2")
    limits = ("scontrol", "show", "assoc_mgr", "users=user2", "flags=assoc")
    lab.wait_until("the backup has heard", lambda: "MaxSubmitJobs=0" in lab.run(*limits, host="head2").stdout)


def test_a_lab_with_one_head_cannot_fail_over(start_lab):
    lab = start_lab(PLAIN)
    with pytest.raises(LabError, match="no backup slurmctld"):
        lab.fail_over(unplug=False)
    assert lab.slurmctld.running


def test_a_real_site_runs_steps_on_pool_nodes_and_static_ones(site):
    name, host = output_of(site, f"srun sh -c '{NAMES}'").split()
    assert host == f"ip-{site.host(name).address.replace('.', '-')}.lab.internal"
    both = output_of(site, "srun printenv SLURMD_NODENAME", "--partition=static", "--nodes=2")
    assert sorted(both.split()) == ["n1.lab", "n2.lab"]


def test_a_real_site_keeps_the_specs_own_slurmctld_parameters(site):
    assert "= idle_on_node_suspend,enable_configless\n" in site.run("scontrol", "show", "config").stdout


def test_a_real_site_weighs_shares(site):
    job = site.submit("true", "--begin=now+1hour", user="user2")
    assert int(squeue(site, job, "%Q")) > 3000  # more than age, size and partition can give


def test_a_real_site_gives_a_time_limit_to_a_job_without_one(site):
    jobs = site.submit("true", "--hold"), site.submit("true", "--hold", "--time=5")
    assert [squeue(site, job, "%l") for job in jobs] == ["1-00:00:00", "5:00"]


@pytest.mark.parametrize("admin", ["root", "slurm"])
@pytest.mark.parametrize(
    ("change", "shown"), [("timelimit=3", "3:00 spot"), ("partition=static", "5:00 static")]
)
def test_a_real_site_lets_only_admins_change_a_time_limit_or_partition(site, admin, change, shown):
    job = site.submit("true", "--hold", "--time=5")
    update = ("scontrol", "update", f"jobid={job}")
    assert site.run(*update, change, user="user1", check=False).returncode != 0
    site.run(*update, "name=renamed", user="user1")
    assert squeue(site, job, "%j %l %P") == "renamed 5:00 spot"
    site.run(*update, change, user=admin)
    assert squeue(site, job, "%l %P") == shown


@pytest.mark.parametrize("name", ON_SLURM)
def test_the_failure_is_repaired_at_a_real_site(start_lab, name):
    scenario = ON_SLURM[name]
    scenario.play(start_lab(as_real_site(scenario.spec)))  # raises NotRepaired otherwise
