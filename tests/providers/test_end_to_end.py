"""Real Slurm and systemd, the real controller and the real boot scripts, through each provider."""

from contextlib import suppress

import pytest

from nodetender_lab.cloud_faults import Capacity
from nodetender_lab.errors import LabError
from nodetender_lab.spec import Pool, Spec
from nodetender_lab.systemd import in_systemd
from tests.providers.lab_clouds import Ec2Lab, GceLab, start_booting_lab

# A pool for each test, so that none meets another's back-off.
SPEC = Spec(
    pools=(
        Pool("reclaim", "re-[1-4]", {"orphan_grace": "2s"}),
        Pool("scarce", "sc-[1-2]"),
        Pool("lossy", "lo-[1-2]"),
        Pool("steady", "st-[1-3]", {"min_instances": 1}),
        Pool("quota", "qu-[1-2]"),
    ),
    slurm_conf=("SuspendTimeout=3", "ResumeTimeout=600", "SuspendExcNodes=st-1"),
    settings={"interval": "2s"},
)


CLOUDS = [pytest.param(c, id=c.kind, marks=pytest.mark.xdist_group(c.kind)) for c in (Ec2Lab(), GceLab())]


@pytest.fixture(scope="module", params=CLOUDS)
def cloud(request):
    return request.param


@pytest.fixture(scope="module")
def shared_lab(start_module_lab, cloud):
    lab = start_booting_lab(start_module_lab, cloud, SPEC)
    with lab:
        # Named like our nodes, and there throughout.
        lab.strangers = [lab.cloud.add("re-1", cluster, "reclaim").id for cluster in ("lab2", None)]
        lab.wait_until("the always-on node is up", lambda: lab.node("st-1").idle, 150)
        yield lab


@pytest.fixture
def lab(shared_lab):
    yield shared_lab
    shared_lab.cloud.mend()


def instances(lab, pool):
    return [each for each in lab.cloud.instances() if each.pool == pool]


def name_of(lab, instance):
    """As its own host has it. The cloud knows nothing of nodes."""
    return lab.machines.host(instance).run("hostname").stdout.strip()


def launches(lab, pool):
    return [call for call in lab.cloud.calls if call.verb == "launch" and call.pool == pool]


def run_to_the_end(lab, job):
    lab.wait_until(f"job {job} ends", lambda: lab.job(job).finished, 150)
    assert lab.job(job).state == "COMPLETED"


def survive_a_reclaim(lab, *options):
    """Gives the instance that was reclaimed."""
    job = lab.submit('hostname -I >>runs; [ -n "$SLURM_RESTART_COUNT" ] || sleep 600', *options)
    lab.wait_until("the job runs", lambda: lab.read("runs"), 90)
    [first] = [each for each in lab.cloud.alive() if each.address == lab.read("runs").strip()]
    lab.cloud.end(first.id, "preempted")
    run_to_the_end(lab, job)
    assert len(set(lab.read("runs").split())) == 2
    return first


def test_a_job_whose_instance_is_reclaimed_finishes_on_another_through_the_command_provider(start_lab):
    lab = start_lab(Spec(pools=SPEC.pools[:1], slurm_conf=SPEC.slurm_conf[:1], settings=SPEC.settings))
    first = survive_a_reclaim(lab)
    assert {each["instance"]: each["end_reason"] for each in lab.history()}[first.id] == "preempted"


def test_a_job_whose_instance_is_reclaimed_finishes_on_another(lab, cloud):
    first = survive_a_reclaim(lab, "--partition=reclaim", "--nodes=2")
    assert len(launches(lab, "reclaim")[0].targets) == 2  # one call, and yet each knew its own name
    history = {each["instance"]: each for each in lab.history()}
    assert history[cloud.id_of(first)]["end_reason"] == "preempted"
    for truth in (each for each in instances(lab, "reclaim") if each.alive):
        row = history[cloud.id_of(truth)]
        assert (row["node"], row["address"]) == (name_of(lab, truth), truth.address)


def test_the_boot_script_names_the_host_and_starts_the_daemons_at_every_boot(lab):
    [instance] = instances(lab, "steady")
    host = lab.machines.host(instance)

    def up_since():
        units = ("slurmd", "nodetender-agent", "nodetender-shutdown")
        with suppress(LabError):
            if in_systemd(host, "systemctl", "is-active", *units).split() == ["active"] * 3:
                return host.run("cat", "/proc/sys/kernel/random/boot_id").stdout
        return None

    first_boot = lab.wait_until("its daemons run", up_since)
    assert (name_of(lab, instance), host.console()) == ("st-1", "")
    with suppress(LabError):  # the command goes down with the host
        in_systemd(host, "systemctl", "reboot", "--force")  # an orderly one would evacuate the node
    lab.wait_until("they run again", lambda: up_since() not in (None, first_boot), 120)
    assert name_of(lab, instance) == "st-1"


def test_with_no_spot_capacity_a_job_starts_on_demand_at_once(lab, cloud):
    lab.cloud.faults.capacity = [Capacity(0, pool="scarce", market="spot")]
    job = lab.submit("true", "--partition=scarce")
    run_to_the_end(lab, job)  # in a quarter of ResumeTimeout
    assert lab.job(job).restarts == 0
    assert [(c.offering.market, c.offering.type, c.offering.zone) for c in launches(lab, "scarce")] == [
        *(("spot", kind, zone) for kind in cloud.types for zone in cloud.zones),
        ("on-demand", cloud.types[0], cloud.zones[0]),
    ]


def test_a_lost_reply_makes_no_second_instance_when_the_fall_back_changes_zone(lab, cloud):
    lab.cloud.faults.capacity = [Capacity(1, pool="lossy", zone=cloud.zones[0])]
    lab.cloud.faults.launch_reply = "lost"
    job = lab.submit("true", "--partition=lossy", "--nodes=2")
    lab.wait_until("half of the launch is made", lambda: instances(lab, "lossy"))
    lab.wait_until("its reply is missed", lambda: any(e["outcome"] == "unknown" for e in lab.events()))
    lab.cloud.faults.launch_reply = None
    run_to_the_end(lab, job)
    made = instances(lab, "lossy")
    assert [each.offering.zone for each in made] == list(cloud.zones)
    assert sorted(name_of(lab, each) for each in made) == ["lo-1", "lo-2"]


def test_an_always_on_node_that_stops_is_deleted_and_replaced(lab):
    [first] = instances(lab, "steady")
    lab.cloud.stop(first.id)
    lab.wait_until("another takes its place", lambda: len(instances(lab, "steady")) > 1, 120)
    lab.wait_until("it is up", lambda: lab.node("st-1").idle)
    assert [each.alive for each in instances(lab, "steady")] == [False, True]
    assert name_of(lab, instances(lab, "steady")[1]) == "st-1"


def test_a_quota_error_costs_one_call_for_each_type_and_market_and_a_person_is_told(lab, cloud):
    lab.cloud.faults.launch_error = "quota"
    job = lab.submit("true", "--partition=quota")
    lab.wait_until("a person is told", lambda: any(e["action"] == "launch-refused" for e in lab.events()))
    lab.wait_until("the job waits", lambda: lab.job(job).state == "PENDING")
    lab.sleep(6)  # three passes, in which nothing may happen
    tried = [(call.offering.market, call.offering.type) for call in launches(lab, "quota")]
    assert tried == [(market, kind) for market in ("spot", "on-demand") for kind in cloud.types]
    lab.run("scancel", job)


def test_an_orphan_is_reaped_and_nobody_elses_instance_was_ever_touched(lab):
    orphan = lab.cloud.add(None, pool="reclaim")
    lab.wait_until("the orphan is gone", lambda: not lab.cloud.instance(orphan.id).alive)
    assert [lab.cloud.instance(each).state for each in lab.strangers] == ["running", "running"]
