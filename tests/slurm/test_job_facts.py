"""Reading holds, marks and needs from Slurm's text."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodetender.model.jobs import Claim, Holder, Moved, Stall
from nodetender.model.ports import SchedulerError
from nodetender.schedulers.slurm import marks
from nodetender.schedulers.slurm.jobs import parse_jobs
from nodetender.schedulers.slurm.placement import (
    Hardware,
    Needs,
    Partition,
    generic_resources,
    misfit_in,
    time_limit,
)

FENCE = "~fence~"
MARK = "nodetender:held-until=2000@n1"


def held_job(reason, comment="(null)"):
    start = "7|7|N/A|N/A|PENDING|user1|sp||1|1|1|0|1000|1121|N/A|N/A|0|1|1|0|(null)"
    return f"{start}|{reason}|{FENCE}={comment}{FENCE}\n"


def parsed(output):
    return parse_jobs(output, FENCE, 121, 1500)


@pytest.mark.parametrize(
    ("reason", "comment", "holder", "stall"),
    [
        ("BadConstraints", "", Holder.SCHEDULER, Stall.UNPLACEABLE),
        ("launch failed requeued held", "", Holder.SCHEDULER, Stall.LAUNCH_FAILED),
        ("user env retrieval failed requeued held", "", Holder.SCHEDULER, Stall.LAUNCH_FAILED),
        ("JobHeldUser", MARK, Holder.US, None),
        ("JobHeldUser", "", Holder.OTHER, None),
        ("JobHeldAdmin", MARK, Holder.OTHER, None),
        ("job requeued in held state", MARK, Holder.OTHER, None),
        ("launch failure limit exceeded requeued held", "", Holder.OTHER, None),
        ("SomethingNew", "", Holder.OTHER, None),
    ],
)
def test_a_hold_is_somebody_elses_unless_it_is_known_not_to_be(reason, comment, holder, stall):
    job = parsed(held_job(reason, comment))["7"]
    assert (job.holder, job.stall) == (holder, stall)


@given(st.text() | st.just("\n" + held_job("BadConstraints").replace("7", "8").replace(FENCE, "~~")))
def test_no_comment_can_forge_or_hide_a_job(comment):
    jobs = parsed(held_job("JobHeldAdmin", comment))
    assert [(job.id, job.stall) for job in jobs.values()] == [("7", None)]


def test_a_listing_that_was_cut_short_is_no_listing():
    with pytest.raises(SchedulerError):
        parsed(held_job("None") + held_job("None")[:-12])


def test_many_claims_fit_into_a_comment_and_the_latest_expiry_survives():
    comment = "the site's text"
    for n in range(200):
        comment = marks.with_claims(comment, [*marks.read_claims(comment), Claim(f"n{n}", 5000 - n)])
    assert len(comment) < 200
    assert max(claim.until for claim in marks.read_claims(comment)) == 5000
    assert marks.with_claims(comment, []) == "the site's text"


def test_a_cancellation_long_after_our_mark_is_not_ours():
    comment = marks.with_cancellation("", 1000)
    assert marks.is_our_cancellation(comment, 1001)
    assert not marks.is_our_cancellation(comment, 1030)
    assert not marks.is_our_cancellation("", 1001)


@pytest.mark.parametrize("text", ["gres:gpu:a100:2", "gres/gpu:a100:2", "cpu=4,gres/gpu:a100=2"])
def test_generic_resources_read_alike_in_every_release(text):
    assert generic_resources(text) == {"gpu": 2, "gpu:a100": 2}


def test_a_nodes_generic_resources_add_up():
    found = generic_resources("gpu:a100:2(S:0,1),gpu:t4:1,lustre:no_consume:1K", prefix="")
    assert found == {"gpu": 3, "gpu:a100": 2, "gpu:t4": 1, "lustre": 1024}


def test_time_limits_are_read_in_all_their_forms():
    assert [time_limit(text) for text in ("5:00", "1:30:00", "2-00:00:00")] == [300, 5400, 172800]


def partition(name="od", **settings):
    return Partition(name, settings, [Hardware("od1", {"cpu": 2}, frozenset({"a", "b"}))])


@pytest.mark.parametrize(
    ("constraint", "fits"),
    [("a&b", True), ("a&c", False), ("c|b", True), ("c|d", False), ("(c|a)&b", True), ("[a*1&b*1]", True)],
)
def test_a_constraint_is_held_against_the_nodes_features(constraint, fits):
    assert (partition().misfit(Needs(features=constraint)) is None) == fits


def test_a_job_fits_if_any_of_its_partitions_might_run_it():
    partitions, needs = {"od": partition(), "hidden": partition(TotalNodes="9")}, Needs(nodes=3)
    assert "3 nodes" in misfit_in(partitions, ["od"], needs)
    assert misfit_in(partitions, ["od", "hidden"], needs) is None


@pytest.mark.parametrize(
    ("settings", "admitted"),
    [
        ({"AllowAccounts": "physics,maths", "AllowGroups": "staff", "DenyQos": "long"}, True),
        ({"AllowAccounts": "maths"}, False),
        ({"DenyAccounts": "physics"}, False),
        ({"AllowQos": "long"}, False),
        ({"RootOnly": "YES"}, False),
        ({"ReqResv": "YES"}, False),
        ({"State": "DRAIN"}, False),
        ({"AllocNodes": "login[2-3]"}, False),
        ({"MaxNodes": "1"}, False),
        ({"MinNodes": "3"}, False),
    ],
)
def test_a_partition_admits_only_what_its_owner_could_have_submitted(settings, admitted):
    needs = Needs(account="physics", qos="normal", submitted_from="login1", nodes=2)
    assert (partition(**settings).shuts_out(needs, "user1", lambda user: ["staff"]) is None) == admitted


@pytest.mark.parametrize("theirs", ['[{"vm_size": "F2", "spot": true}, {"a": 1}]', '{"a":[1]}', "[ {} ]"])
def test_a_comment_that_is_json_stays_so_under_our_marks_and_is_as_it_was_without_them(theirs):
    marked = marks.with_move(marks.with_claims(theirs, [Claim("n1", 2000)]), ["sp"], ["od"], "no capacity")
    ours, before = json.loads(marked), json.loads(theirs)
    del (ours[0] if isinstance(ours, list) else ours)["nodetender-marks"]
    assert ours == before
    job = parsed(held_job("JobHeldUser", marked))["7"]
    assert (job.claims, job.moved) == ((Claim("n1", 2000),), Moved(("sp",), ("od",), "no capacity"))
    assert marks.without_move(marks.with_claims(marked, [])) == theirs


def test_an_account_forges_no_row():
    jobs = parsed(held_job("None", f"(null){FENCE}+a|b\n8|8|N/A"))
    assert [(job.id, job.account, job.annotation) for job in jobs.values()] == [("7", "a|b\\n8|8|N/A", "")]
