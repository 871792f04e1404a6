"""Each mistake in a set-up is found, with the line that mends it, and nothing else is."""

import os

import pytest

from nodetender.model.reports import NodeReport
from nodetender.setup.accounts import Account
from nodetender.setup.checks import head_node
from nodetender.setup.doctor import examine_slurm
from nodetender.setup.slurm_facts import find_provisioner
from tests.setup.examples import POOL, PROLOG, WAKE, site, slurm

NULL = "(null)"
SINGLE = POOL + "single_use = true\n"
NO_PROLOG = {"PrologSlurmctld[0]": NULL}
WHOLE = {"partition": "OverSubscribe=EXCLUSIVE"}
OLD = {"SLURM_VERSION": "22.05.8", "CommunicationParameters": "NoAddrCache", "PrivateData": "cloud"}
REBOOTS = '[drains]\nreboot_nodes = "n1"'
GCE, EC2 = '[agent]\ncloud = "gce"', '[agent]\ncloud = "ec2"'


def found(settings, changes):
    results = examine_slurm(site(settings), slurm(**changes))
    return [f"{check} {f.status}: {f.remedy}" for check, f in results if f.status != "ok"]


@pytest.fixture(autouse=True)
def controller_is_root(monkeypatch):
    monkeypatch.setattr("nodetender.setup.site.Site.controller_account", Account("root", 0))


@pytest.mark.parametrize(
    ("settings", "changes"),
    [
        (POOL, {}),
        ("", {"KillWait": "300 sec", "SuspendTime": "INFINITE", "ResumeProgram": NULL, **NO_PROLOG}),
        (EC2, {"KillWait": "90 sec"}),
        (POOL, {"SuspendTime": "INFINITE", "partition": "SuspendTime=60", "SuspendExcNodes": NULL}),
        (POOL, {"SuspendExcNodes": NULL, "SuspendExcParts": "static", "SuspendRate": "0 nodes/min"}),
        (POOL + "min_instances = 2", {"SuspendExcNodes": "n1,sp-[1-2]"}),
        (SINGLE, WHOLE),
        (SINGLE, {"partition": "Exclusive=NODE OverSubscribe=NO"}),
        (SINGLE, {"SelectType": "select/linear"}),
        (POOL, {"PrologSlurmctld[0]": "/site/prolog", "PrologSlurmctld[1]": PROLOG}),
        ('[jobs]\nfallback = { "sp*" = "od*" }', {}),
    ],
)
def test_a_sound_set_up_passes(settings, changes):
    assert found(settings, changes) == []


@pytest.mark.parametrize(
    ("settings", "changes", "check", "mend"),
    [
        ("", {"JobRequeue": "0"}, "job-requeue failed", "JobRequeue=1"),
        ("", {"JobFileAppend": "0"}, "job-output warning", "JobFileAppend=1"),
        (GCE, {"KillWait": "60 sec"}, "kill-wait failed", "KillWait=20"),
        (GCE, {}, "kill-wait warning", "KillWait=20"),
        (POOL, {"KillWait": "600 sec"}, "kill-wait warning", "KillWait=110"),
        ("", {"MessageTimeout": "100 sec"}, "unkillable-step-timeout warning", "UnkillableStepTimeout=500"),
        ("", {"RebootProgram": NULL}, "reboot-program warning", "RebootProgram="),
        (REBOOTS, {"RebootProgram": NULL}, "reboot-program failed", "RebootProgram="),
        (REBOOTS, {"ResumeTimeout": "60 sec"}, "reboot-timeout warning", "ResumeTimeout="),
        ('[scope]\npartitions = ["spp"]', {}, "partition-names failed", "sp, static"),
        ('[jobs]\nfallback = { "sp" = "od" }', {}, "partition-names failed", "sp, static"),
        (POOL, {"ResumeProgram": NULL}, "power-programs failed", f"ResumeProgram={WAKE}"),
        (POOL, {"ResumeProgram": "/bin/true"}, "power-programs warning", f"call {WAKE}"),
        (POOL, {"ResumeProgram": "/opt/parallelcluster/x"}, "power-programs failed", "take [pools] out"),
        (POOL, {"SuspendTime": "INFINITE"}, "suspend-time failed", "SuspendTime=300 to PartitionName=sp"),
        (POOL, {"SuspendExcNodes": NULL}, "suspend-exceptions failed", "SuspendExcNodes=n1"),
        (POOL + "min_instances = 2", {}, "suspend-exceptions warning", "SuspendExcNodes=n1,sp-[1-2]"),
        (POOL, {"SuspendRate": "1 nodes/min"}, "power-rates warning", "SuspendRate=0"),
        (POOL, NO_PROLOG, "prolog warning", f"PrologSlurmctld={PROLOG}"),
        (SINGLE, NO_PROLOG | WHOLE, "prolog failed", f"PrologSlurmctld={PROLOG}"),
        (POOL, {"PrologSlurmctld[0]": "/site/prolog"}, "prolog warning", "at the end of /site/prolog"),
        (SINGLE, {}, "single-use-sharing warning", "OverSubscribe=EXCLUSIVE"),
        (POOL, {"ResumeProgram": "/gone/nodetender-wake"}, "hook-permissions failed", str(WAKE.parent)),
    ],
)
def test_a_mistake_is_found_with_its_mend(settings, changes, check, mend):
    (only,) = found(settings, changes)
    assert only.startswith(check)
    assert mend in only


def test_an_old_slurm_needs_more_lines_and_the_sites_own_options_are_kept():
    said = found(POOL, OLD | {"PrivateData": "usage", "CommunicationParameters": "block_null_hash"})
    assert "hidden-cloud-nodes failed: in slurm.conf: PrivateData=usage,cloud" in said
    assert "address-cache warning: in slurm.conf: CommunicationParameters=block_null_hash,NoAddrCache" in said


@pytest.mark.parametrize(
    ("buggy", "sound"),
    [("22.05.8", "25.05.0"), ("23.11.10", "23.11.11"), ("24.05.5", "24.05.6"), ("24.11.0-0rc1", "24.11.1")],
)
def test_the_bad_constraints_bug_is_known_by_version(buggy, sound):
    assert "cancel_and_requeue" in found("", OLD | {"SLURM_VERSION": buggy})[0]
    assert found("", {"SLURM_VERSION": sound}) == []


def test_what_a_cure_does_to_accounting_is_told_only_where_it_can_happen():
    def told(settings, changes):
        return any("sacct -D" in line for line in found(settings, changes))

    accounting = {"AccountingStorageType": "accounting_storage/slurmdbd"}
    assert told("", OLD | accounting)
    assert not told("", OLD)
    assert not told("", accounting)
    assert not told('[repairs]\ncancel_and_requeue = "report"', OLD | accounting)


def test_a_sites_script_counts_as_the_prolog_only_if_it_calls_ours(tmp_path):
    script = tmp_path / "prolog"
    script.touch(0o755)
    script.write_text(f"#!/bin/sh\n# {PROLOG}\n")
    assert found(SINGLE, WHOLE | {"PrologSlurmctld[0]": script})
    script.write_text(f"#!/bin/sh\n{PROLOG}\n")
    assert not found(SINGLE, WHOLE | {"PrologSlurmctld[0]": script})


@pytest.mark.parametrize(
    ("resume", "name"),
    [
        ("/opt/parallelcluster/scripts/slurm/slurm_resume", "ParallelCluster"),
        ("/slurm/scripts/resume.py", "slurm-gcp"),
        ("/slurm/scripts/resume_wrapper.sh", "slurm-gcp"),
        ("/opt/azurehpc/slurm/resume_program.sh", "CycleCloud"),
        ("/opt/cycle/jetpack/system/bootstrap/slurm/resume_program.sh", "CycleCloud"),
        ("/usr/local/bin/resume.py", None),
    ],
)
def test_a_provisioner_is_known_by_its_resume_program(resume, name):
    provisioner = find_provisioner(slurm(ResumeProgram=resume))
    assert (provisioner and provisioner.name) == name


def test_a_node_that_is_up_without_an_agent_is_named():
    assert "reported from n1;" in dict(examine_slurm(site(report=None), slurm()))["agents"].why


def test_a_pool_that_names_no_node_fails():
    (finding,) = head_node.node_names(site(POOL.replace("sp-[1-4]", "spot-[1-4]")))
    assert (finding.status, "no node" in finding.why, "spot-[1-4]" in finding.why) == ("failed", True, True)


@pytest.mark.parametrize(
    ("mode", "statuses"), [(0o600, []), (0o644, ["warning"]), (0o666, ["failed", "warning"])]
)
def test_settings_that_others_can_write_or_learn_a_password_from_are_found(tmp_path, mode, statuses):
    (path := tmp_path / "settings.toml").touch()
    path.chmod(mode)
    findings = list(head_node.settings_file(site('[notify]\nurls = ["json://a:hush@localhost"]', path)))
    assert [finding.status for finding in findings] == statuses
    assert "hush" not in str(findings)


def test_a_closed_folder_on_the_way_is_named_as_the_obstacle(tmp_path):
    stranger = Account("stranger", os.geteuid() + 1)
    assert stranger.obstacle(tmp_path / "hook", os.X_OK) in (tmp_path, *tmp_path.parents)
    assert stranger.obstacle(tmp_path.parents[-1] / "bin/sh", os.X_OK) is None


def test_an_agent_that_is_confused_is_told_from_one_that_is_missing():
    confused = site(report=NodeReport("boot", 1, trouble="it was told that it is n9"))
    finding = dict(examine_slurm(confused, slurm()))["agents"]
    assert finding.why == "the agent on n1 runs, but it was told that it is n9"
    assert "enable" not in finding.mend


@pytest.mark.parametrize(
    ("body", "warned"),
    [
        ("return slurm.SUCCESS", False),
        ("if modify_uid == 0 then return slurm.SUCCESS end\nreturn slurm.ERROR", False),
        ("if modify_uid ~= 0 and job_desc.qos then return 2002 end\nreturn slurm.SUCCESS", False),
        ("return slurm.ERROR", True),
        ("-- if modify_uid == 0 then return slurm.SUCCESS end\nreturn check(job_desc)", True),
        (None, True),
    ],
)
def test_a_job_submit_script_that_may_refuse_root_is_found(tmp_path, body, warned):
    if body:
        modify = f"function slurm_job_modify(job_desc, job_rec, part_list, modify_uid)\n{body}\nend\n"
        (tmp_path / "job_submit.lua").write_text(
            f"{modify}function slurm_job_submit() return slurm.ERROR end"
        )
    said = found("", {"JobSubmitPlugins": "lua", "SLURM_CONF": tmp_path / "slurm.conf"})
    assert [line.partition(":")[0] for line in said] == ["job-submit warning"] * warned
