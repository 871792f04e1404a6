import os
import subprocess
from pathlib import Path

import pytest

from nodetender.agent.checks import inspect_node
from nodetender.agent.checks.memory import Memory, read_memory
from nodetender.agent.checks.mounts import check_mounts
from nodetender.agent.checks.site_check import run_site_check
from nodetender.agent.health_check import HealthCheck
from nodetender.agent.processes import protect_from_oom_killer, read_table
from nodetender.errors import UsageError
from nodetender.model.findings import Advice, Finding, Severity
from nodetender.model.reports import Checks, Verdict
from tests.agent.dead_mount import mount_silent, mount_swallowing
from tests.agent.private_node import on_private_node, wait_for

CAP_SYS_RESOURCE = 24


def problems(*paths, within=5):
    return {Path(fault.path).name: fault.problem for fault in check_mounts(paths, within)}


@on_private_node
def test_each_required_mount_is_judged_by_itself(node):
    good, link, bare, absent, dead, crashed = (
        node.folder / name for name in ("a $(b)", "link", "bare", "absent", "dead", "crashed")
    )
    good.mkdir()
    bare.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", good], check=True)
    link.symlink_to(good)
    mount_silent(dead)
    os.close(mount_silent(crashed))
    found = problems(dead, good, f"{good}/", link, bare, absent, crashed, within=2)
    assert found.pop("crashed").startswith("gives an error")
    assert found == {"dead": "does not answer", "bare": "is not mounted", "absent": "is not mounted"}


@on_private_node
def test_probes_that_outlive_their_killing_do_not_pile_up_or_count_as_dirt(node):
    mount_swallowing(node.folder / "home")
    assert problems(node.folder / "home", within=1) == {"home": "does not answer"}
    (probe,) = wait_for(lambda: [p for p in read_table().processes.values() if p.state == "D"])
    for _ in range(3):
        evidence = inspect_node(set, Checks((str(node.folder / "home"),), mount_seconds=1))
        assert (evidence.verdict, evidence.gist) == (Verdict.UNFIT, f"{node.folder}/home does not answer")
    assert [p.pid for p in read_table().processes.values() if p.state == "D"] == [probe.pid]


@on_private_node
def test_a_mount_that_comes_back_passes_again(node):
    home = node.folder / "home"
    server = mount_silent(home)
    assert problems(home, within=0.3)
    os.close(server)
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", home], check=True)
    assert wait_for(lambda: not problems(home))


@on_private_node
def test_a_check_that_lives_on_a_dead_mount_times_out(node):
    mount_silent(node.folder / "apps")
    assert run_site_check([str(node.folder / "apps/nhc")], 0.3).summary == "did not finish in 0.3 s"


@on_private_node
def test_a_check_that_overruns_is_killed_with_its_children(node):
    assert not run_site_check(["sh", "-c", "sleep 600 & yes"], 0.3).passed
    assert wait_for(lambda: not {"sleep", "yes"} & {p.name for p in read_table().processes.values()})


@on_private_node
def test_a_check_that_leaves_a_helper_running_has_still_passed(node):
    assert run_site_check(["sh", "-c", "sleep 600 &"], 600).passed


@on_private_node
def test_a_failed_check_or_a_shortage_makes_the_node_unfit(node):
    assert (
        inspect_node(set, Checks(command=("true",), min_available=0, min_swap_free=0)).verdict
        is Verdict.CLEAN
    )
    evidence = inspect_node(set, Checks(command=("false",), min_available=1))
    assert evidence.verdict is Verdict.UNFIT
    assert evidence.gist.startswith("memory is ")
    assert evidence.gist.endswith("the site's check failed with status 1")


@pytest.mark.parametrize(
    ("command", "summary"),
    [
        (["sh", "-c", r"seq 100000; printf 'bad\033 DIMM\n' >&2; exit 3"], "failed with status 3: bad? DIMM"),
        (["sh", "-c", "kill $$"], "died of signal 15"),
        (["/no/such; true"], "failed with status 127"),
    ],
)
def test_a_failed_check_says_why(command, summary):
    result = run_site_check(command)
    assert not result.passed
    assert result.summary.startswith(summary)


def test_bad_arguments_are_refused():
    with pytest.raises(UsageError, match="absolute"):
        check_mounts(["home"])
    with pytest.raises(UsageError, match="a program and its arguments"):
        run_site_check([])


@on_private_node
def test_the_sites_check_does_not_inherit_our_standing_with_the_oom_killer(node):
    score = Path("/proc/self/oom_score_adj")
    capabilities = int(Path("/proc/self/status").read_text().partition("CapEff:")[2].split()[0], 16)
    score.write_text("500")
    protected = protect_from_oom_killer()
    assert protected == bool(capabilities >> CAP_SYS_RESOURCE & 1)
    assert int(score.read_text()) == (-1000 if protected else 500)
    assert run_site_check(["grep", "-x", "0", str(score)]).passed


def test_memory_is_read_in_bytes():
    memory = read_memory()
    assert 0 < memory.available < memory.total == os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def test_full_swap_is_a_shortage_and_no_swap_is_not():
    assert Memory(100, 50, 100, 1, None).shortages(0.05, 0.05) == ("swap is 99% full",)
    assert Memory(100, 50, 0, 0, None).shortages(0.05, 0.05) == ()


def test_a_check_that_floods_is_ended_without_waiting_for_its_time_limit():
    result = run_site_check(["yes", "retrying"], within=3600)
    assert not result.passed
    assert result.summary.startswith("printed more than the limit of 64 MiB, and was ended")


@pytest.mark.parametrize(
    ("severity", "advice", "verdict", "gist"),
    [
        (Severity.INFO, Advice.NONE, Verdict.CLEAN, "clean"),
        (Severity.UNKNOWN, Advice.NONE, Verdict.UNKNOWN, "GPU 3 is gone"),
        (Severity.DEGRADED, Advice.WAIT, Verdict.UNFIT, "GPU 3 is gone"),
        (Severity.FATAL, Advice.REBOOT, Verdict.UNFIT, "GPU 3 is gone"),
    ],
)
def test_a_new_check_reaches_the_report_by_its_line_in_the_table(
    monkeypatch, severity, advice, verdict, gist
):
    found = [Finding("gpus", severity, "GPU 3 is gone", advice)]
    monkeypatch.setattr("nodetender.agent.checks.CHECKS", [lambda context: found])
    health = HealthCheck(set, Checks()).examine(None, now=0)
    assert (health.verdict, health.gist) == (verdict, gist)
