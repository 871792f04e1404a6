"""Silent nodes, with the whole controller at its default `after` and Slurm at its default time-outs."""

from dataclasses import replace

import pytest

from nodetender.commands.controls import Controls
from nodetender.model.instances import InstanceState
from nodetender_lab.simulation.cluster import SimulatedCluster
from nodetender_lab.simulation.slurm.state import REQUEUE_DELAY
from nodetender_lab.spec import Pool, Spec
from nodetender_lab.work import Work

AFTER = 60
ACT = {"repairs": {"silent_nodes": "act"}}
SERVERS = Spec(static_nodes="n[1-6]", agents=True, bmcs=True, settings=ACT)
POOL = Spec(
    (Pool("sp", "sp-[1-4]", {"min_instances": 2}),), slurm_conf=("SuspendExcNodes=sp-[1-2]",), settings=ACT
)


class Story:
    """A cluster with a long job on its first node."""

    def __init__(self, spec, *options, **settings):
        self.cluster = cluster = SimulatedCluster(replace(spec, settings={**spec.settings, **settings}))
        cluster.sleep(30)
        self.job = cluster.submit(Work(10**6).script, *options)
        cluster.sleep(30)
        self.node, self.began_at, self.overlaps = cluster.job(self.job).nodes[0], cluster.now(), []
        self._before = len(cluster.events())
        cluster.hosts.on_start = lambda _: self.overlaps.extend(
            p for _, p in cluster.slurmctld.queue.runs if p.alive
        )

    def inject(self, fault, *nodes, then=0):
        for node in nodes or [self.node]:
            self.cluster.inject(fault, node)
        self.cluster.sleep(then)

    def restart_controller(self):
        self.cluster.controller.stop()
        self.cluster.controller.start()

    def restarted_after(self, timeout=900):
        runs = self.cluster.slurmctld.queue.runs
        self.cluster.wait_until("it runs again", lambda: len(runs) > 1, timeout)
        return self.cluster.now() - self.began_at

    @property
    def controls(self):
        return Controls(self.cluster.settings, self.cluster.books, self.cluster.now(), "admin")

    @property
    def events(self):
        return self.cluster.events()[self._before :]

    @property
    def done(self):
        return [
            each["action"] for each in self.events if each["outcome"] == "done" and each["action"] != "ask"
        ]

    @property
    def alarms(self):
        return {
            (a.name, a.target): a.why for a in self.cluster.books.view().alerts.values() if a.needs_person
        }

    @property
    def switched(self):
        return [call for call in self.cluster.cloud.power_calls if call[0] != "status"]

    def is_unharmed(self):
        job = self.cluster.job(self.job)
        return (job.state, job.restarts, self.done, self.switched) == ("RUNNING", 0, [], [])


def test_a_hung_server_is_switched_off_before_its_job_restarts_and_then_returns():
    story = Story(SERVERS)
    story.inject("crash")
    assert AFTER <= story.restarted_after() <= AFTER + 15
    story.cluster.wait_until("it is back", lambda: story.cluster.node("n1").idle, 120)
    assert [name for name in story.done if name not in ("note", "restart", "tell")] == [
        "fence",
        "down",
        "switch-on",
        "return",
    ]
    assert story.alarms == {}
    [recovered] = [each for each in story.events if each["action"] == "recovered"]
    assert recovered["facts"]["seconds"] >= AFTER


def test_a_server_that_its_bmc_shows_to_be_off_is_not_waited_for():
    story = Story(SERVERS)
    story.inject("power-cut")
    assert story.restarted_after() <= 20
    story.cluster.sleep(120)
    assert (story.switched, story.cluster.node("n1").idle) == ([("on", "n1")], True)


def test_a_hung_instance_is_terminated_before_its_job_restarts():
    story = Story(POOL)
    story.inject("crash")
    assert AFTER <= story.restarted_after() <= AFTER + 10
    assert story.done[:2] == ["terminate", "down"]


def test_an_instance_that_is_still_shutting_down_does_not_count_as_fenced():
    story = Story(POOL)
    provider, instance = story.cluster.provider, story.cluster.cloud.instance_of(story.node).id
    census, terminate = provider.census, provider.terminate

    def shutting_down(cluster, known):
        listing, state = census(cluster, known), InstanceState.TERMINATED
        shown = [replace(i, state=state, ending=True) if i.id == instance else i for i in listing.instances]
        return replace(listing, instances=tuple(shown))

    provider.terminate = lambda *_, **__: setattr(provider, "census", shutting_down) or {}
    story.inject("unplug", then=AFTER + 100)
    assert (set(story.done), ("fence-failed", story.node) in story.alarms) == ({"terminate"}, True)
    provider.census = census
    terminate("lab", [instance])
    assert (story.restarted_after() < AFTER + 115, story.overlaps) == (True, [])


@pytest.mark.parametrize("spec", [SERVERS, POOL], ids=["server", "pool"])
@pytest.mark.parametrize("seconds", [1, 4, 7, 30, AFTER - 0.1])
def test_blips_shorter_than_after_harm_nothing_however_many(spec, seconds):
    story = Story(spec)
    for pause in (3, 3.5, 4.2, 60):
        story.inject("unplug", then=seconds)
        story.inject("plug-in", then=pause)
    assert (story.is_unharmed(), [each for each in story.events if each["needs_person"]]) == (True, [])


@pytest.mark.parametrize("spec", [SERVERS, POOL], ids=["server", "pool"])
@pytest.mark.parametrize("seconds", [60, 61, 62, 63, 64, 65, 70, 200, 310, 400, 2000])
def test_a_partition_of_any_length_never_gives_two_copies(spec, seconds):
    story = Story(spec)
    hosts, host = story.cluster.hosts, story.cluster.host(story.node)
    story.inject("unplug", then=seconds)
    hosts.set_link(host, up=True)
    story.cluster.sleep(600)
    assert story.overlaps == []
    assert sum(process.alive for _, process in story.cluster.slurmctld.queue.runs) == 1


@pytest.mark.parametrize("nodes", ["n1", "n[1-2]", "n[1-6]"])
def test_a_head_that_is_cut_off_reports_one_outage_and_fences_nothing_even_as_hosts_come_back(nodes):
    story = Story(replace(SERVERS, static_nodes=nodes))
    hosts = story.cluster.hosts
    hosts.set_heads_link(up=False)
    story.cluster.sleep(250)
    assert list(story.alarms) == [("outage", "silent nodes")]
    hosts.head_is_cut_off = False
    for host in reversed(hosts.by_instance.values()):
        hosts.set_link(host, up=True)
        story.cluster.sleep(8)
    story.cluster.sleep(100)
    assert (story.is_unharmed(), story.alarms) == (True, {})


@pytest.mark.parametrize("fault", ["unplug", "power-cut"])
def test_many_that_go_silent_together_are_one_outage(fault):
    story = Story(SERVERS)
    story.inject(fault, "n1", "n2", "n3", then=280)
    assert (story.is_unharmed(), list(story.alarms)) == (True, [("outage", "silent nodes")])
    story.cluster.sleep(600)  # Slurm has given up on them
    assert (story.switched, list(story.alarms)) == ([], [("outage", "silent nodes")])


def test_nodes_that_have_long_been_dead_do_not_make_an_outage_of_the_next():
    story = Story(SERVERS)
    story.inject("crash", "n4", "n5", "n6", then=3000)
    story.began_at = story.cluster.now()
    story.inject("crash")
    assert story.restarted_after() <= AFTER + 15
    assert {node for _, node in story.switched} == {"n1"}


def test_a_lone_pool_node_is_fenced_once_a_spare_has_shown_that_the_network_works():
    story = Story(Spec((Pool("sp", "sp-[1-2]"),), settings=ACT))
    story.inject("crash")
    assert story.restarted_after() <= AFTER + 25
    assert story.done[:4] == ["power-up", "launch", "address", "terminate"]
    assert [each for each in story.events if each["needs_person"]] == []


def test_a_lone_pool_node_needs_a_person_if_its_witness_never_comes():
    story = Story(Spec((Pool("sp", "sp-[1-2]"),), slurm_conf=("ResumeTimeout=90",), settings=ACT))
    story.cluster.cloud.faults.failed_boots = 100
    story.inject("crash", then=AFTER + 110)
    assert "No other host answers" in story.alarms["outage", "silent nodes"]
    assert [each["node"] for each in story.events if each["action"] == "terminate"] == ["sp-2"]


def test_a_lone_server_is_fenced_if_a_witness_answers():
    story = Story(replace(SERVERS, static_nodes="n1"), silent={"witnesses": "10.77.9.9"})
    story.inject("crash", then=2 * AFTER)
    assert story.switched == []
    cloud = story.cluster.cloud
    cloud.start(cloud.add(None, cluster=None, boots=True, address="10.77.9.9").id)
    story.cluster.sleep(AFTER + 30)
    assert story.switched[0] == ("off", "n1")


@pytest.mark.parametrize("fault", ["hang", "refuse", "stay-on"])
def test_a_bmc_that_fails_restarts_no_job_and_a_person_is_told_what_to_do(fault):
    story = Story(SERVERS)
    story.cluster.cloud.faults.bmc = fault
    story.inject("unplug", then=AFTER + (45 if fault == "hang" else 12))
    assert (
        "switch it off and run `scontrol update nodename=n1 state=down" in story.alarms["fence-failed", "n1"]
    )
    assert story.restarted_after() >= 300 + REQUEUE_DELAY  # as Slurm alone would
    story.cluster.sleep(5000)
    assert (story.switched, {"down", "restart"} & set(story.done)) == ([("off", "n1")] * 3, set())


@pytest.mark.parametrize(
    ("spec", "settings", "said"),
    [
        (replace(SERVERS, bmcs=False), {}, "no [power] table names it"),
        (SERVERS, {"repairs": {}}, 'silent_nodes is "report"'),
        (POOL, {"repairs": {}}, 'silent_nodes is "report"'),
        (POOL, {"pools": {"sp": {"keep_stopped": True}}}, "keep_stopped"),
    ],
)
def test_a_node_that_is_not_to_be_fenced_is_left_to_slurm_and_its_requeue_delay(spec, settings, said):
    story = Story(spec, **settings)
    story.inject("unplug", then=AFTER + 10)
    assert story.is_unharmed()
    assert said in story.alarms["unfenced", story.node]
    assert story.restarted_after() >= 300 + REQUEUE_DELAY


def test_a_job_restarts_at_once_when_a_person_has_done_as_told():
    story = Story(replace(SERVERS, bmcs=False))
    story.inject("crash", then=200)
    story.cluster.run("scontrol", "update", "nodename=n1", "state=down", "reason=off")
    assert story.restarted_after() <= 215


@pytest.mark.parametrize("controller_restarts", [False, True])
def test_a_job_on_two_silent_servers_does_not_start_early_while_one_is_unfenced(controller_restarts):
    story = Story(SERVERS, "--nodes=2", power={"lab": {"nodes": "n2"}})
    story.inject("unplug", "n1", "n2")
    if controller_restarts:
        story.cluster.wait_until("it is requeued", lambda: story.cluster.job(story.job).restarts, 200)
        story.restart_controller()
    assert story.restarted_after() >= 300 + REQUEUE_DELAY
    assert story.switched[0] == ("off", "n2")


@pytest.mark.parametrize("controller_restarts", [False, True])
@pytest.mark.parametrize("switched_off", [False, True])
def test_a_cured_job_sits_out_the_delay_until_its_silent_node_is_off(switched_off, controller_restarts):
    story = Story(replace(SERVERS, bmcs=False), "--exclusive")
    cluster = story.cluster
    story.inject("unplug")
    cluster.run("scontrol", "requeue", story.job)
    if controller_restarts:
        cluster.sleep(200)
        story.restart_controller()
    cluster.wait_until("it is cured", lambda: "cancel-and-requeue" in story.done, 600)
    cured_after = cluster.now() - story.began_at
    cluster.sleep(20)
    if switched_off:
        cluster.run("scontrol", "update", "nodename=n1", "state=down", "reason=off")
    waited = story.restarted_after() - cured_after
    assert 20 <= waited < 40 if switched_off else waited >= REQUEUE_DELAY - 5


@pytest.mark.parametrize(
    ("spec", "options"), [(replace(SERVERS, bmcs=False), ["--nodes=2"]), (replace(POOL, settings={}), [])]
)
def test_a_cured_job_sits_out_the_delay_if_a_node_timed_out_while_no_controller_ran(spec, options):
    story = Story(spec, "--exclusive", *options)
    cluster = story.cluster
    cluster.controller.stop()
    story.inject("unplug", cluster.job(story.job).nodes[-1])
    cluster.run("scontrol", "requeue", story.job)
    cluster.wait_until("it is wedged", lambda: cluster.job(story.job).reason == "BadConstraints", 600)
    cluster.controller.start()
    cluster.wait_until("it is cured", lambda: "cancel-and-requeue" in story.done, 60)
    cured_after = cluster.now() - story.began_at
    assert story.restarted_after() - cured_after >= REQUEUE_DELAY - 5


def drain(story):
    story.cluster.run("scontrol", "update", "nodename=n1", "state=drain", "reason=bad DIMM")


def maintain(story):
    story.cluster.slurmctld.nodes["n1"].maintenance = True
    story.cluster.slurmctld.changed()


@pytest.mark.parametrize(
    "hold_back",
    [
        drain,
        maintain,
        lambda story: story.cluster.run("scontrol", "reboot", "n1"),
        lambda story: story.controls.ignore("n1"),
        lambda story: story.controls.pause(),
        lambda story: story.cluster.reload({"scope": {"nodes": "n2"}}),
        lambda story: story.cluster.reload({"repairs": {"silent_nodes": "off"}}),
    ],
)
def test_people_come_first(hold_back):
    story = Story(SERVERS)
    story.inject("crash", then=20)
    hold_back(story)
    story.cluster.sleep(250)
    assert (story.switched, story.cluster.job(story.job).restarts) == ([], 0)


@pytest.mark.parametrize("state", ["drain", "down"])
def test_a_silent_instance_that_a_person_has_taken_out_is_neither_fenced_nor_replaced(state):
    story = Story(POOL)
    instance = story.cluster.cloud.instance_of(story.node).id
    story.inject("crash", then=20)
    story.cluster.run("scontrol", "update", f"nodename={story.node}", f"state={state}", "reason=bad DIMM")
    story.cluster.sleep(1000)  # Slurm has given up on it
    assert story.cluster.node(story.node).reason == "bad DIMM"
    assert story.cluster.cloud.instance(instance).alive


def test_a_server_that_a_person_has_drained_and_switched_off_frees_its_job_and_stays_off():
    story = Story(SERVERS)
    drain(story)
    story.inject("power-cut")
    assert story.restarted_after() <= 20
    story.cluster.sleep(1000)
    assert (story.switched, story.cluster.node("n1").reason) == ([], "bad DIMM")


def test_a_server_that_was_shut_down_in_order_is_not_switched_on():
    story = Story(SERVERS)
    story.inject("shutdown", then=1000)
    assert story.switched == []


def test_a_server_that_was_down_before_the_controller_came_is_left_as_it_is():
    story = Story(SERVERS)
    story.cluster.controller.stop()
    story.inject("power-cut", "n5")
    story.inject("crash", "n6", then=3000)
    story.cluster.controller.start()
    story.cluster.sleep(1000)
    assert (story.switched, set(story.alarms)) == ([], {("unfenced", "n5"), ("unfenced", "n6")})


def test_a_node_that_only_our_probes_cannot_reach_is_never_fenced():
    story = Story(SERVERS)
    probe = story.cluster.hosts.probe
    story.cluster.hosts.probe = lambda probes, seconds: {
        each: reply._replace(answer=type(reply.answer).SILENT) if each.address == "n1" else reply
        for each, reply in probe(probes, seconds).items()
    }
    story.cluster.controller.reload()
    story.cluster.sleep(1000)
    assert (story.is_unharmed(), story.alarms) == (True, {})


def test_a_server_that_keeps_hanging_is_left_off_once_its_budget_is_spent():
    story = Story(SERVERS)
    for _ in range(4):
        story.cluster.wait_until("it is in service", lambda: not story.cluster.node("n1").reason, 300)
        story.cluster.sleep(15)
        story.inject("crash", then=AFTER + 30)
    assert [action for action, _ in story.switched] == ["off", "on"] * 3 + ["off"]
    assert "3 repairs in a day, and is left off" in story.alarms["quarantined", "n1"]


def test_a_server_that_does_not_boot_is_set_aside():
    story = Story(SERVERS)
    story.cluster.hosts.is_ready = lambda host: False
    story.inject("crash", then=1100)
    assert "within 15 min of being switched on" in story.alarms["quarantined", "n1"]
    assert len(story.switched) == 2


@pytest.mark.parametrize("bmc", [None, "stay-on"])
def test_a_reboot_that_hangs_ends_in_a_power_cycle(bmc):
    story = Story(SERVERS, repairs={}, drains={"reboot_nodes": "n1"})
    cluster, start = story.cluster, story.cluster.hosts.start
    cluster.cloud.faults.bmc = bmc
    cluster.hosts.start = lambda host: start(host) if story.switched else cluster.hosts.halt(host)
    story.inject("unkillable", then=600)
    steps = [name for name in story.done if name not in ("claim", "drain", "withdraw")]
    assert steps == (
        ["reboot", *["switch-off"] * 3, "set-aside"]
        if bmc
        else ["reboot", "switch-off", "switch-on", "return"]
    )


def test_a_pool_node_that_slurm_has_given_up_and_will_not_power_down_is_replaced():
    story = Story(Spec((Pool("sp", "sp-1"),), slurm_conf=("SuspendExcNodes=sp-1",), settings=ACT))
    story.inject("crash", then=290)
    assert story.is_unharmed()  # nothing shows that the network works
    assert story.restarted_after() <= 360


def test_it_survives_a_crash_before_and_after_each_call():
    def play(moment):
        story = Story(SERVERS)
        story.cluster.wire.crash_at = moment and story.cluster.wire.moments + moment
        before = story.cluster.wire.moments
        story.inject("crash")
        assert story.restarted_after() <= 2 * AFTER + 30
        story.cluster.wait_until("it is back", lambda: story.cluster.node("n1").idle, 300)
        return story.cluster.wire.moments - before

    for moment in range(1, play(None) + 1):
        play(moment)
