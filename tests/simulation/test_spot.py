"""Hours of dry spells and full quotas, which real Slurm would take as long to show."""

from collections import Counter
from random import Random

import pytest

from nodetender_lab.cloud_faults import Capacity
from nodetender_lab.simulation.cluster import SimulatedCluster
from nodetender_lab.spec import Pool, Spec
from nodetender_lab.work import Work

POOLS = Pool("sp", "sp-[1-5]"), Pool("od", "od-1")
SPEC = Spec(pools=POOLS, cpus=2, settings={"interval": "10s", "jobs": {"fallback": {"sp": "od"}}})


def done(cluster, *actions):
    return [
        each["target"] for each in cluster.events() if each["action"] in actions and each["outcome"] == "done"
    ]


def test_a_quota_that_stays_full_costs_few_calls_and_one_alert_and_the_job_runs_once_it_is_raised():
    cluster = SimulatedCluster(Spec(pools=POOLS[:1], settings={"interval": "20s"}))
    cluster.cloud.faults.launch_error = "quota"
    cluster.submit(Work(5).script)
    cluster.sleep(3 * 3600)
    assert sum(call.verb == "launch" for call in cluster.cloud.calls) == 10
    assert [each["action"] for each in cluster.events() if each["needs_person"]] == ["launch-refused"]
    cluster.cloud.mend()
    cluster.sleep(1900)
    assert (cluster.slurmctld.queue.submitted[0].state, cluster.books.view().alerts) == ("COMPLETED", {})


@pytest.mark.parametrize("seed", range(4))
def test_while_capacity_comes_and_goes_no_job_bounces_and_all_finish(seed):
    cluster, chance = SimulatedCluster(SPEC, seed=seed), Random(seed)
    for _ in range(30):
        cluster.cloud.faults.capacity = [
            Capacity(0, pool=name) for name in ("sp", "od") if chance.random() < 0.6
        ]
        cluster.submit(Work(chance.randrange(30, 400)).script, f"--cpus-per-task={chance.choice((1, 2))}")
        cluster.sleep(chance.randrange(5, 90))
    cluster.cloud.mend()
    cluster.sleep(3600)
    assert {job.state for job in cluster.slurmctld.queue.submitted} == {"COMPLETED"}
    assert 0 < max(Counter(done(cluster, "fallback")).values()) <= 2
    assert max(Counter(done(cluster, "move-back")).values(), default=0) <= 1
