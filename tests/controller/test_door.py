"""The guard's check of whatever destroys. Most tests put a wrong action before it, as a faulty rule would."""

from dataclasses import replace

import pytest

from nodetender.commands.controls import Controls
from nodetender.controller import guard
from nodetender.controller.deciding import announce
from nodetender.controller.guard import RefusalReason
from nodetender.model.actions import Actions
from nodetender.model.calls import (
    Ask,
    MarkDown,
    PowerDown,
    PowerDownAgain,
    Reboot,
    Requeue,
    SwitchPower,
    Terminate,
)
from nodetender.model.decisions import Action, Probe, Target
from nodetender.model.evacuations import Eviction, Occasion, Progress
from nodetender.model.heartbeats import Contact, Heartbeats, ProbeAnswer, QueryResult
from nodetender.model.instances import InstanceState, new_token
from nodetender.model.jobs import Claim, Holder, Phase
from nodetender.model.nodes import Power, Purpose
from nodetender.model.reports import NodeReport, NoticeReport, Question, Task
from nodetender.model.snapshot import ProbeResult
from nodetender.rules.terminations import removal
from nodetender.settings.loading import parse_settings
from tests.rules.builders import (
    NOW,
    POOL,
    Table,
    address_of,
    instance,
    job,
    node,
    ours,
    probed,
    record,
    theirs,
)
from tests.rules.ward import CLEAN, DIRTY, Ward

BUSY, RUNNING = node(busy=True), job("1", "sp-1")
ENDED = instance(state=InstanceState.TERMINATED)
DOWN = [("down", "sp-1")]
KILL = Question.at(NOW, kill=True)
DESTRUCTIVE = {
    "terminate": Terminate(record()),
    "fence": Terminate(record(), fence=True),
    "switch off": SwitchPower(BUSY, on=False),
    "mark down": MarkDown(BUSY, "why"),
    "power down": PowerDown(BUSY),
    "power down again": PowerDownAgain(BUSY, "why"),
    "reboot": Reboot(BUSY),
    "kill": Ask(BUSY, KILL),
    "requeue": Requeue(RUNNING),
    **{task.value: Ask(BUSY, Question.at(NOW, kill=False, task=task)) for task in Task},
}
LEDGERS = {
    "true": [record()],
    "empty": [],
    "says that it has ended": [record(state=InstanceState.TERMINATED, ended_at=NOW - 60)],
    "says that we terminated it": [record(terminate_at=NOW - 86400)],
    "calls it an orphan": [record(backs_node=False, orphan_since=NOW - 86400)],
    "names an older one": [record(id="i-old", address="192.0.2.200", state=InstanceState.TERMINATED)],
}
LISTINGS = {
    "true": [instance()],
    "failed": None,
    "empty": [],
    "terminated": [ENDED],
    "stopped": [instance(state=InstanceState.STOPPED)],
    "with no name": [instance(node=None)],
    "with another installation's id": [instance(token=new_token("ffffffffffff", 1))],
}


def passes(call, table, *cluster, **facts):
    action = Action(Actions.DOWN, Target.of_node("sp-1"), "why", call)
    return bool(guard.review([action], [], table.snapshot(*cluster, **facts), table.settings).allowed)


@pytest.mark.parametrize("call", DESTRUCTIVE)
@pytest.mark.parametrize("settings", [POOL, POOL.replace("1-40", "2-40")], ids=["in a pool", "in none"])
def test_no_ledger_settings_or_listing_gets_a_busy_live_machine_destroyed(call, settings):
    for ledger, rows in LEDGERS.items():
        table = Table(settings, *rows)
        for name, listing in LISTINGS.items():
            for probes in (probed(table, True, "sp-1"), {}):
                cluster = [BUSY], [RUNNING], listing
                assert not passes(DESTRUCTIVE[call], table, *cluster, probes=probes), (ledger, name, probes)


@pytest.mark.parametrize("call", DESTRUCTIVE)
@pytest.mark.parametrize("nodes", [None, [], [node(understood=False, drain=ours(Purpose.LOST))]])
def test_nothing_is_destroyed_where_the_node_is_unknown(call, nodes):
    assert not passes(DESTRUCTIVE[call], Table(POOL, record()), nodes, [], [ENDED])


@pytest.mark.parametrize(
    ("call", "seen", "jobs", "listing"),
    [
        ("terminate", node(drain=ours(Purpose.RETIRING)), [], [instance()]),
        ("mark down", BUSY, [RUNNING], [ENDED]),
        ("power down", node(down=True, drain=ours(Purpose.LOST)), [], [instance()]),
        ("reboot", node(drain=ours(Purpose.REPAIRING)), [], [instance()]),
        ("kill", node(drain=ours(Purpose.REPAIRING)), [], [instance()]),
        ("requeue", node(drain=ours(Purpose.EVACUATING), busy=True), [RUNNING], [instance()]),
    ],
)
def test_each_passes_where_it_is_safe(call, seen, jobs, listing):
    assert passes(DESTRUCTIVE[call], Table(POOL, record()), [seen], jobs, listing)


def test_a_silent_node_is_not_marked_down_while_its_provider_lists_it_as_running():
    table = Table(POOL, record())
    assert not passes(
        DESTRUCTIVE["mark down"], table, [BUSY], [RUNNING], [instance()], probes=probed(table, False, "sp-1")
    )


def test_a_job_that_is_saving_its_work_is_as_safe_as_one_that_runs():
    table, leaving = Table(POOL, record()), node(busy=True, drain=ours(Purpose.EVACUATING))
    saving = job("1", "sp-1", phase=Phase.COMPLETING)
    assert table.look([leaving], [saving], [ENDED], probes=probed(table, True, "sp-1")) == []


def test_a_confirmed_end_waits_for_a_brief_probe_and_says_nothing_meanwhile():
    table = Table(POOL, record())
    assert table.look([BUSY], [RUNNING], [ENDED], probes={}) == []
    assert table.refusals == set()
    assert table.decided.probes == {Probe(address_of("sp-1"), 6818, brief=True)}
    assert table.look([BUSY], [RUNNING], [ENDED]) == DOWN


def test_an_answer_from_the_next_holder_of_its_address_does_not_save_a_dead_node():
    table, heir = Table(POOL, record()), instance("sp-2", address=address_of("sp-1"))
    assert table.look([BUSY], [RUNNING], [ENDED, heir], probes=probed(table, True, "sp-1")) == DOWN


def test_a_listing_that_was_wrong_for_a_moment_costs_nothing():
    table = Table(POOL, record())
    assert table.look([BUSY], [RUNNING], [ENDED], probes=probed(table, True, "sp-1")) == []
    assert table.refusals == {RefusalReason.UNSAFE}
    assert table.look([BUSY], [RUNNING], [instance()]) == []
    assert (table.rows["i-sp-1"].alive, table.rows["i-sp-1"].end_reason) == (True, None)
    assert table.look([node(power=Power.POWERING_DOWN)], [], [instance()]) == [("terminate", "i-sp-1")]


def test_a_node_that_is_known_by_name_alone_is_probed_by_name():
    table, silent = Table(), [node(address=None, busy=True, reachable=False)]
    assert table.look(silent, [RUNNING], []) == []
    assert table.decided.probes == {(by_name := Probe("sp-1", 6818))}
    assert table.look(silent, [RUNNING], [], probes={by_name: ProbeResult(table.now, True)}) == []
    assert table.look(silent, [RUNNING], [], probes={by_name: ProbeResult(table.now, False)}) == DOWN


def test_an_old_answer_counts_for_nothing():
    table = Table(POOL, record())
    assert table.look([BUSY], [RUNNING], [ENDED], probes=probed(table, False, "sp-1"), later=100) == []


def test_a_repair_that_is_only_reported_keeps_its_probe_and_so_is_announced_once():
    table = Table(f'{POOL}[repairs]\nlost_nodes = "report"', record())
    table.look([BUSY], [RUNNING], [ENDED])
    assert (table.refusals, len(table.decided.probes)) == ({RefusalReason.REPORT_ONLY}, 1)


def test_a_termination_that_was_refused_long_ago_is_forgotten_once_the_node_serves_again():
    table = Table(POOL, record(terminate_at=NOW - 86400, end_reason="why"))
    for listing in ([], [], [], [instance()]):
        assert table.look([BUSY], [RUNNING], listing, probes=probed(table, True, "sp-1")) == []
    assert (table.rows["i-sp-1"].terminate_at, table.rows["i-sp-1"].end_reason) == (None, None)


def test_an_instance_of_another_installation_is_not_terminated_even_if_the_ledger_has_it():
    token = new_token("ffffffffffff", 1)
    row = record(backs_node=False, up_at=None, token=token)
    assert not passes(Terminate(row), Table(POOL, row), [node(power=Power.OFF)], [], [instance(token=token)])


def test_a_node_is_not_returned_while_its_instance_is_being_terminated():
    ward = Ward("", POOL, record(), prefix="sp-", size=1, instances=[instance()])
    ward.drain("sp-1", health=CLEAN, address=address_of("sp-1"))
    ward.wait(20)
    ward.table.ledger.write([removal("sp-1", record(), "removed by root", ward.table.now)])
    assert {name for name, _ in ward.wait(300)} == {"terminate"}


def ignore(table):
    Controls(table.settings, table.ledger, table.now, "root").ignore("n1")


def change(text):
    return lambda table: setattr(table, "settings", parse_settings(text))


HOLDING_BACK = {
    "ignored": ignore,
    "report": change('[repairs]\ndrains = "report"\nheld_jobs = "report"'),
    "off": change('[repairs]\ndrains = "off"\nheld_jobs = "off"'),
    "out of scope": change('[scope]\nnodes = "n2"'),
}


@pytest.mark.parametrize("how", HOLDING_BACK)
@pytest.mark.parametrize("resumed", [False, True])
def test_an_order_to_kill_is_withdrawn_once_it_could_not_be_given(how, resumed):
    ward = Ward()
    ward.drain("n1", health=DIRTY)
    ward.wait(60)
    assert ward.nodes["n1"].question.kill
    HOLDING_BACK[how](ward.table)
    if resumed:
        ward.change("n1", drain=None)
    ward.wait(5)
    assert ward.nodes["n1"].question is None
    ward.wait(60)
    assert ward.nodes["n1"].question is None


def test_an_order_to_kill_is_withdrawn_from_a_node_in_maintenance():
    ward = Ward()
    ward.drain("n1", health=DIRTY)
    ward.wait(60)
    ward.change("n1", in_maintenance=True)
    ward.wait(5)
    assert ward.nodes["n1"].question is None


@pytest.mark.parametrize("how", HOLDING_BACK)
def test_an_expired_hold_is_released_whatever_holds_nodetender_back(how):
    table = Table("")
    HOLDING_BACK[how](table)
    Controls(table.settings, table.ledger, table.now, "root").pause()
    held = job("2", phase=Phase.PENDING, held=True, holder=Holder.US, claims=(Claim("n1", NOW - 500),))
    assert table.look([node("n1")], [held]) == [("release", "2")]


@pytest.mark.parametrize("answers", [True, False])
def test_a_month_old_notice_does_not_turn_a_persons_drain_into_a_requeue(answers):
    table, report = Table(""), NodeReport("boot", NOW - 10, NoticeReport("maintenance", NOW + 120, True))
    drained = node("n-1", busy=True, report=report, booted_at=NOW - 900, drain=theirs())
    table.now += 30 * 86400
    for started_at in (NOW, table.now - 86400):
        running = [job("1", "n-1", started_at=started_at)]
        assert (
            table.look(
                [drained], running, view={"keeps_evictions": True}, probes=probed(table, answers, "n-1")
            )
            == []
        )


def test_a_warned_job_that_ends_properly_days_after_an_abandoned_evacuation_is_not_rerun():
    table, ended = Table(""), NOW + 5 * 86400
    warned = Eviction(
        Progress.WARNED, "n-1", Occasion.BY_HAND, 0, int(NOW), int(NOW) + 120, int(NOW) - 100, 1
    )
    done = job("1", "n-1", phase=Phase.ENDED, ended_at=ended - 5, exit_code=0, eviction=warned)
    view = {"keeps_evictions": True, "started_at": ended - 60}
    assert table.look([node("n-1")], [done], view=view, later=5 * 86400) == []


@pytest.mark.parametrize(("seen_running", "taken"), [(True, []), (False, [("requeue", "1")])])
def test_nor_is_one_that_was_seen_running_long_after_its_warning(seen_running, taken):
    table, ended = Table(""), NOW + 7200
    warned = Eviction(
        Progress.WARNED, "n-1", Occasion.BY_HAND, 0, int(NOW), int(NOW) + 120, int(NOW) - 100, 1
    )
    table.look([node("n-1")] if seen_running else None, [job("1", "n-1", eviction=warned)], later=3600)
    done = job("1", "n-1", phase=Phase.ENDED, ended_at=ended - 5, exit_code=0, eviction=warned)
    assert table.look([node("n-1")], [done], view={"started_at": ended - 60}, later=3600) == taken


def test_what_the_door_refuses_is_recorded_with_its_ground():
    table = Table(POOL, record())
    table.look([BUSY], [RUNNING], [ENDED], probes=probed(table, True, "sp-1"))
    table.ledger.write(announce(table.decided.snapshot, table.decided.verdict))
    assert table.events[-1].detail == "it is not safe: it answers at 192.0.2.1"


def test_a_persons_consent_covers_only_the_jobs_that_they_were_shown():
    table, closed = Table(POOL, record()), node(busy=True, drain=ours(Purpose.BY_HAND))
    action = Action(Actions.DOWN_REMOVED, Target.of_node("sp-1"), "why", MarkDown(closed, "why"))
    snapshot = table.snapshot([closed], [RUNNING, job("2", "sp-1")], [instance()])
    allowed = [
        bool(guard.review([replace(action, consent=frozenset(agreed))], [], snapshot, table.settings).allowed)
        for agreed in ("1", "12")
    ]
    assert allowed == [False, True]


SILENT = Contact(ProbeAnswer.SILENT, NOW - 70, NOW - 1, NOW - 70, heard_at=NOW - 72, accepted=True)
SERVER = '[power.bmc]\nnodes = "sp-1"\nagent = "/bin/false"'
WELL = [node(f"sp-{n}") for n in range(2, 6)]


def heartbeats(contact=SILENT, others=(), **facts):
    contacts = {"sp-1": contact, **dict.fromkeys(others, SILENT)}
    return Heartbeats(contacts, **{"heard_any_at": NOW - 1, "covered_at": NOW - 10, **facts})


@pytest.mark.parametrize("call", ["fence", "switch off"])
@pytest.mark.parametrize(
    ("heard", "seen", "allowed"),
    [
        (heartbeats(), BUSY, True),
        (heartbeats(SILENT._replace(answer=ProbeAnswer.REFUSED)), BUSY, False),
        (heartbeats(SILENT._replace(answer=ProbeAnswer.NO_ROUTE)), BUSY, False),
        (heartbeats(SILENT._replace(counted_from=NOW - 60)), BUSY, False),
        (
            heartbeats(
                SILENT._replace(since=NOW - 500, counted_from=NOW - 500, probed_at=NOW - 30), covered_at=NOW
            ),
            BUSY,
            False,
        ),
        (heartbeats(SILENT._replace(heard_at=None)), BUSY, False),
        (heartbeats(others=["sp-2", "sp-3"]), BUSY, False),
        (heartbeats(heard_any_at=NOW - 30), BUSY, False),
        (heartbeats(covered_at=NOW - 80), BUSY, False),
        (heartbeats(), replace(BUSY, drain=theirs()), False),
    ],
    ids=[
        "sure",
        "it answers",
        "no route",
        "too soon",
        "stale",
        "never heard",
        "outage",
        "no witness",
        "others unprobed",
        "drained",
    ],
)
def test_a_busy_node_is_fenced_only_when_nothing_stands_against_it(call, heard, seen, allowed):
    table = Table(POOL, record()) if call == "fence" else Table(SERVER)
    assert (
        passes(DESTRUCTIVE[call], table, [seen, *WELL], [RUNNING], [instance()], heartbeats=heard) is allowed
    )


@pytest.mark.parametrize(
    ("power", "contact", "allowed"),
    [
        (QueryResult(NOW - 2, False), SILENT, True),
        (QueryResult(NOW - 2, True), SILENT, False),
        (QueryResult(NOW - 2, None, "no answer"), SILENT, False),
        (QueryResult(NOW - 100, False), SILENT, False),
        (QueryResult(NOW - 2, False), SILENT._replace(answer=ProbeAnswer.ACCEPTED), False),
    ],
    ids=["off", "on", "unknown", "off before this silence", "off, and it answers"],
)
def test_a_busy_server_is_marked_down_only_when_it_is_off_and_silent(power, contact, allowed):
    table = Table(SERVER)
    facts = {
        "heartbeats": heartbeats(contact),
        "power": {"sp-1": power},
        "probes": probed(table, False, "sp-1"),
    }
    assert passes(MarkDown(BUSY, "why"), table, [BUSY, *WELL], [RUNNING], **facts) is allowed
