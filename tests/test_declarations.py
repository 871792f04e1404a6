"""What is declared once: actions, stored state, and the names of classes."""

import ast
import copy
from collections import Counter
from pathlib import Path
from typing import get_args

import pytest

from nodetender.model.actions import BY_NAME, Actions, ActionType, RepairKey
from nodetender.model.records import Memo, Repair
from nodetender.model.state import NODE_REPAIR, REPAIR_KINDS, RESTART, DamagedRow, MemoTopic, Topic, encode
from nodetender.settings.tables import RepairSettings

ACTIONS = [each for each in vars(Actions).values() if isinstance(each, ActionType)]
TOPICS = {str(each): each for each in vars(Topic).values() if isinstance(each, MemoTopic)}

# As ledgers hold them. Changing a line here changes the ledger's format.
PLAIN_MEMOS = {
    *("installation", "paused", "breaker", "breaker reset", "pool stopped", "pool full", "nodes returned"),
    *("boot failed", "released while keepable", "given up", "replaced", "ignored", "resting"),
    *("closed while off", "closed while busy", "set aside while on", "failed a launch", "eviction recorded"),
    *("fenced", "roll ended", "drained by others", "returning", "capped", "reclaim counted"),
    "public jobs",
}
MEMOS = {
    "call begun": {"action": "down", "node": "n1", "instance": "i-1", "pool": "sp"},
    "amiss": {"allowance": 60},
    "boots": {"good": 5.0, "bad": [6.0]},
    "avoided": {"seconds": 600, "refusal": "quota", "pool": "sp", "job": "7"},
    "offering record": {"hours": 5.0, "lost_hours": 1.0, "reclaims": 2.0, "passed_over_until": 9.0},
    "spent": {"days": {"2027-01-31": 12.5}},
    "kept": {"booted_at": 5.0},
    "removed": {"instance": "i-1"},
    "given up with no row": {"address": "192.0.2.1", "booted_at": 5.0},
    "silent": {"heard_at": 5.0, "booted_at": 1.0, "fencings": 1, "fenced_at": 70.0},
    "jobs stuck": {"runs": ["7/0"]},
    "interruptions": {"count": 2, "last_run": 1, "cause": "node lost"},
    "warning outlived": {"deadline": 5},
    "launch closed nodes": {"run": 1, "nodes": ["n1"]},
    "launch retried": {"run": 1, "pause": 15},
    "fallback": {"from": ["sp"], "to": ["od"], "restarts": 2, "sound": True, "tries": 1, "unfit": True}
    | {"cause": "no capacity", "done": True, "returned": True, "final": True, "forgiven": 2},
    "launch failures": {"failures": [["7", 0, 5.0]]},
    "findings": {"shown": ["disk-full /tmp is full"]},
    "confirmed fault": {"since": 5.0, "report_at": 6.0, "victims": ["7/0"]},
    "record": {"faults": [{"at": 5.0, "cause": "xid-79", "victims": 2}], "since": 1.0},
    "roll": {"nodes": "n[1-6]", "at_once": 2, "cancelled": False},
    "roll turn": {"step": "draining", "instance": "i-1", "boot": "b", "drained": True},
    "unwatched": {
        "provider": "old",
        "id": "i-1",
        "state": "running",
        "launched_at": 1.0,
        "recorded_at": 2.0,
        "node": "n1",
        "pool": "sp",
        "token": "t",
        "address": "192.0.2.1",
        "backs_node": True,
        "up_at": 2.0,
        "offering": {"type": "c7", "zone": "a", "market": "spot"},
        "trouble": None,
        "open": True,
        "prices": [{"since": 1.0, "hourly": 0.1, "on_demand": None, "billed": True}],
        "tallied_until": 3.0,
        **dict.fromkeys(["missing_since", "orphan_since", "terminate_at", "ended_at", "end_reason"]),
    },
}
REPAIRS = {
    "taking down": {"repair": "launches", "pool": "sp"},
    "restart": {"node": "n1", "restarts": {"7": 0}, "alone": True},
    "cure": {"restarts": 1, "attempted": True},
    "drain care": {
        "cause": "kill failed",
        "closed_at": 1.0,
        "recorded": True,
        "question": "a1",
        "asked_at": 2.0,
        "verdict": "dirty",
        "found_at": 3.0,
        "confirming": True,
        "paid_in": "b",
        "down_by_us": True,
        "booted_at": 0.5,
        "switchings": 1,
        "findings": ["xid-79"],
        "subjects": ["kernel log"],
        "tried": ["reboot"],
    },
}
LATER = {"from_a_later_release": [1]}


def test_every_key_in_repairs_has_an_action_and_every_action_a_key_that_exists():
    assert (
        {each.key for each in ACTIONS} - {None}
        == set(get_args(RepairKey))
        == set(RepairSettings.model_fields)
    )


def test_actions_that_share_a_stored_name_share_their_wording():
    assert [each for each in ACTIONS if each.under(None) != BY_NAME[each.name].under(None)] == []


def test_the_stored_names_are_those_that_ledgers_hold():
    assert set(TOPICS) == {*PLAIN_MEMOS, *MEMOS, "completing"}
    assert set(REPAIR_KINDS) == set(REPAIRS)


@pytest.mark.parametrize("name", MEMOS)
def test_a_memo_is_written_as_it_was_read_but_for_unknown_keys(name):
    topic = TOPICS[name]
    data = topic.read(Memo(name, "x", 1, data=MEMOS[name] | LATER))
    assert copy.deepcopy(topic.memo("x", 1, data)) == Memo(name, "x", 1, data=MEMOS[name])


@pytest.mark.parametrize("name", REPAIRS)
def test_a_repair_is_written_as_it_was_read_but_for_unknown_keys(name):
    assert (
        encode(REPAIR_KINDS[name].read(Repair(name, "x", "step", 1, 2, REPAIRS[name] | LATER)))
        == REPAIRS[name]
    )


def test_a_missing_key_takes_its_default_or_makes_the_row_a_damaged_one():
    assert NODE_REPAIR.read(Repair(NODE_REPAIR.name, "n1", "watch", 1, 2)).question is None
    row = Repair(RESTART.name, "7", "requeue", 1, 2, {"node": "n1", "alone": True})
    with pytest.raises(DamagedRow, match="no 'restarts'"):
        RESTART.read(row)
    assert RESTART.read_if_whole(row) is None


def test_no_two_public_classes_share_a_name():
    files = (Path(__file__).parents[1] / "src/nodetender").rglob("*.py")
    tops = (each for file in files for each in ast.parse(file.read_text()).body)
    names = Counter(each.name for each in tops if isinstance(each, ast.ClassDef) and each.name[0] != "_")
    assert len(names) > 200
    assert [name for name, count in names.items() if count > 1] == []
