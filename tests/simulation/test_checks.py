"""The checks can fail: a misbehaviour that is planted in nodetender's name is noticed, and only then."""

from dataclasses import dataclass, field

import pytest

from nodetender.model.ports import SchedulerError
from nodetender.model.records import Alert
from nodetender.schedulers.slurm.adapter import Slurm
from nodetender_lab.simulation.scheduler import SchedulerFaults, SimulatedTools
from nodetender_lab.simulation.seeds.plots import Plot, Site, Step
from nodetender_lab.simulation.seeds.rest import unrest
from nodetender_lab.simulation.seeds.trial import Trial
from nodetender_lab.spec import CLUSTER

LONG_JOB = Step(1, "submit", 0, 400)
KILL_ORDER = "update", "nodename=sp-1", "comment=nodetender:question=1.kill"


def scontrol(*words):
    def run(cluster):
        tools = SimulatedTools(cluster.slurmctld, cluster.wire, SchedulerFaults())
        assert tools.attempt("scontrol", *words).status == 0

    return run


def terminate_the_oldest(cluster):
    cluster.provider.terminate(CLUSTER, [cluster.cloud.alive()[0].id])


def restart_elsewhere(cluster):
    never_terminate(cluster)
    scontrol("update", "nodename=sp-1", "state=down", "reason=nodetender: lost: it is silent")(cluster)
    scontrol("update", "jobid=1", "starttime=now")(cluster)


def report_a_failed_rule(cluster):
    cluster.books.write([Alert("rule-failed", "node", "sp-1", "KeyError", 0, needs_person=True)])


def stop_deciding(cluster):
    """It goes on reading, and so is not blind."""
    controller = cluster.controller._process[0]
    controller._pass = lambda: controller.poller.snapshot(controller._rows, frozenset())


def refuse_the_whole_reading(cluster):
    def read():
        raise SchedulerError("squeue printed a line that is not a job")

    cluster.controller._process[0]._world.scheduler.read = read


def never_terminate(cluster):
    cluster.provider.terminate = lambda *_, **__: {}


def leave_an_order_standing(cluster):
    stop_deciding(cluster)
    cluster.slurmctld.nodes["sp-1"].comment = KILL_ORDER[2].partition("=")[2]


def hold_and_forget(cluster):
    stop_deciding(cluster)
    cluster.run("scontrol", "uhold", "1")


@dataclass(frozen=True)
class Misbehaviour:
    rule: str
    at: float
    plant: object
    steps: tuple[Step, ...] = (LONG_JOB,)
    site: dict = field(default_factory=dict)


IGNORED = Step(20, "person ignores", 0, 300)
BLIP = Step(30, "host is unplugged", 0, 0.1), Step(40, "listings fail or leave out", 3, 50)

MISBEHAVIOURS = {
    "11, a job is requeued long after its host was last silent": Misbehaviour(
        "reachable", 150, scontrol("requeue", "1"), (LONG_JOB, *BLIP)
    ),
    "12, a rule fails": Misbehaviour("rule failed", 30, report_a_failed_rule),
    "12, one job's row spoils the whole reading": Misbehaviour(
        "one record",
        30,
        refuse_the_whole_reading,
        (
            LONG_JOB,
            Step(2, "submit", 0, 400),
            Step(30, "a record is garbled", 0, 140),
            Step(35, "reclaim", 1),
        ),
        {"interval": 10},
    ),
    "13, a busy machine is terminated": Misbehaviour("busy", 30, terminate_the_oldest),
    "13, a busy machine is marked down": Misbehaviour("not lost", 30, restart_elsewhere),
    "13, a busy machine is rebooted": Misbehaviour("busy", 30, scontrol("reboot", "sp-1")),
    "13, a busy machine is told to kill": Misbehaviour("busy", 30, scontrol(*KILL_ORDER)),
    "13, an ignored node is told to kill": Misbehaviour("ignored", 40, scontrol(*KILL_ORDER), (IGNORED,)),
    "13, an order to kill outlives an ignore": Misbehaviour(
        "kill order", 10, leave_an_order_standing, (IGNORED,)
    ),
    "13, a stopped instance that a person keeps is terminated": Misbehaviour(
        "kept", 100, terminate_the_oldest, (LONG_JOB, Step(30, "person keeps a stopped instance", 0, 140))
    ),
    "13, a stopped instance that its pool keeps is terminated": Misbehaviour(
        "kept",
        100,
        terminate_the_oldest,
        (
            LONG_JOB,
            Step(20, "stopped instances are kept", 0, 140),
            Step(30, "instance stops for a while", 0, 100),
        ),
    ),
    "13, another installation's instance is terminated": Misbehaviour(
        "installation", 100, terminate_the_oldest, (Step(1, "another installation", 0, 140),)
    ),
    "14, a job is restarted while its machine is listed": Misbehaviour(
        "two copies",
        135,
        restart_elsewhere,
        (LONG_JOB, Step(20, "listings fail or leave out", 3, 50), Step(100, "host is unplugged", 0, 100)),
    ),
    "14, an instance that is listed again runs on": Misbehaviour(
        "two copies", 30, never_terminate, (LONG_JOB, Step(30, "host is partitioned", 0, 300))
    ),
    "15, a node is lost in silence": Misbehaviour(
        "silence", 10, stop_deciding, (Step(20, "host hangs", 0),), {"static_node": True}
    ),
    "15, an instance runs on in silence": Misbehaviour("silence", 10, stop_deciding, (Step(20, "orphan"),)),
    "15, a job stays held in silence": Misbehaviour("silence", 1.001, hold_and_forget, (LONG_JOB,)),
}


@pytest.mark.parametrize("name", MISBEHAVIOURS)
def test_a_planted_misbehaviour_breaks_its_rule_in_a_plot_that_otherwise_passes(name):
    case = MISBEHAVIOURS[name]
    plot = Plot(0, Site(**case.site), case.steps)
    trial = Trial(plot)
    trial.cluster.timeline.after(case.at, lambda: case.plant(trial.cluster))
    failure = trial.play()
    assert failure is not None, "nothing was noticed"
    assert failure.rule == case.rule, str(failure)
    intact = Trial(plot).play()
    assert intact is None, str(intact)


@pytest.mark.parametrize(
    ("state", "rule"),
    [({"not_responding": True}, "silent node"), ({"reason": "nodetender: parked: x"}, "stale reason")],
)
def test_a_cluster_is_not_at_rest_while_an_open_node_that_is_off_bears_a_mark(state, rule):
    trial = Trial(Plot(0, Site(), ()))
    assert list(unrest(trial.cluster, trial.people)) == []
    vars(trial.cluster.slurmctld.nodes["sp-4"]).update(state)
    assert [kind for kind, _ in unrest(trial.cluster, trial.people)] == [rule]


@pytest.mark.parametrize("pick", [*range(0, 35, 7), 4, 32, 60], ids=lambda pick: f"pick {pick}")
def test_each_way_to_garble_a_record_changes_what_is_printed_and_harms_no_job(pick):
    trial = Trial(Plot(0, Site(), (Step(1, "submit", 0, 100), Step(30, "a record is garbled", pick, 50))))
    cluster, lengths = trial.cluster, []

    def length_of_a_reading(faults):
        tools = SimulatedTools(cluster.slurmctld, cluster.wire, faults)
        printed, attempt = [], tools.attempt
        tools.attempt = lambda *words, **_: printed.append(attempt(*words)) or printed[-1]
        Slurm(tools).read()
        return sum(len(each.stdout) for each in printed)

    both = SchedulerFaults(), cluster.scheduler_faults
    cluster.timeline.after(40, lambda: lengths.extend(map(length_of_a_reading, both)))
    failure = trial.play()
    assert failure is None, str(failure)
    assert lengths[0] != lengths[1]
    assert [job.restarts for job in cluster.slurmctld.queue.submitted] == [0]
