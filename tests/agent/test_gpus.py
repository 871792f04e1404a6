"""The GPU check, against a stand-in for nvidia-smi."""

import os
import threading

import pytest

from nodetender.agent.checks import gpus
from nodetender.agent.checks.gpus import Gpus
from nodetender.model.findings import Advice, Severity
from nodetender.model.nodes import NodeLayout
from nodetender.schedulers.slurm.layout import count_gpus
from tests.agent.fake_gpus import PROGRAM, query

DEGRADED, FATAL = Severity.DEGRADED, Severity.FATAL


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text(PROGRAM)
    (tmp_path / "nvidia-smi").chmod(0o755)
    (tmp_path / "query").write_text(query())
    monkeypatch.setenv("NVIDIA_SMI_FOLDER", str(tmp_path))
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setattr(gpus, "_AMD", tmp_path / "kfd")
    return tmp_path


def faults(monitor, expected=2):
    return [(f.name, f.severity, f.advice) for f in monitor.look(NodeLayout(expected)) if f.is_fault]


@pytest.mark.parametrize(
    ("printed", "fault"),
    [
        (query(), None),
        (query(3), None),
        (query(uncorrected="N/A", pending="N/A", failure="N/A", recovery="N/A"), None),
        (query(1, mig="Enabled"), None),
        (f"WARNING: infoROM is corrupted\n{query()}", None),
        (query(1), ("gpu-missing", DEGRADED, Advice.REBOOT)),
        (query(uncorrected="1"), ("gpu-ecc", DEGRADED, Advice.RESET_GPU)),
        (query(pending="Yes"), ("gpu-remap-pending", DEGRADED, Advice.RESET_GPU)),
        (query(failure="Yes"), ("gpu-remap-failed", DEGRADED, Advice.PERSON)),
        (query(recovery="Drain and Reset"), ("gpu-recovery", DEGRADED, Advice.RESET_GPU)),
        (query(recovery="Reboot"), ("gpu-recovery", FATAL, Advice.REBOOT)),
        (query(uncorrected="GPU is lost"), ("gpu-lost", FATAL, Advice.REBOOT)),
        ("Unable to determine the device handle for GPU 0000:01:00.0", ("gpu-lost", FATAL, Advice.REBOOT)),
    ],
    ids=range(13),
)
def test_what_the_query_shows(folder, printed, fault):
    (folder / "query").write_text(printed)
    assert faults(Gpus()) == [fault] * bool(fault)


@pytest.mark.parametrize("printed", ["", "<nvidia_smi_log><gpu></nvidia_smi_log>"])
def test_an_answer_that_cannot_be_read_is_no_fault_and_vouches_for_nothing(folder, printed):
    (folder / "query").write_text(printed)
    assert [(each.severity, each.subject) for each in Gpus().look(NodeLayout(2))] == [(Severity.INFO, "")]


def test_a_missing_driver_counts_the_second_time_and_only_where_gres_promises_gpus(folder):
    (folder / "query").write_text("NVIDIA-SMI has failed")
    (folder / "status").write_text("9")
    promised, plain = Gpus(), Gpus()
    assert [faults(promised), faults(promised)] == [[], [("gpu-driver", DEGRADED, Advice.REBOOT)]]
    assert [faults(plain, 0), faults(plain, 0)] == [[], []]


def test_the_costly_query_is_repeated_only_when_a_gpu_has_logged_something(folder):
    lines = [0]
    monitor = Gpus(lambda: lines[0])
    faults(monitor)
    (folder / "query").write_text(query(pending="Yes"))
    assert faults(monitor) == []
    lines[0] += 1
    assert faults(monitor) == [("gpu-remap-pending", DEGRADED, Advice.RESET_GPU)]
    assert (folder / "calls").read_text().splitlines() == ["-q -x", "-L", "-q -x"]


def test_a_hung_driver_is_a_fault_until_it_answers(folder, monkeypatch):
    monitor = Gpus()
    faults(monitor)
    (folder / "hung").touch()
    with monkeypatch.context() as patch:
        patch.setattr(gpus, "_ANSWER_SECONDS", 0.3)
        assert [faults(monitor), faults(monitor)] == [[("gpu-hung", DEGRADED, Advice.REBOOT)]] * 2
    (folder / "hung").unlink()
    assert faults(monitor) == []


def test_a_reset_leaves_persistence_mode_as_it_was(folder):
    (folder / "query").write_text(query(1, pending="Yes"))
    (folder / "after-reset").write_text(query(1))
    monitor = Gpus()
    assert faults(monitor, 1)
    assert monitor.reset((), threading.Event()).status == 0
    assert not faults(monitor, 1)
    mode = "--id=00000000:01:00.0 --persistence-mode="
    assert (folder / "calls").read_text().splitlines()[1:-1] == [f"{mode}0", "--gpu-reset", f"{mode}1"]


@pytest.mark.parametrize(
    ("gres", "count"),
    [("(null)", 0), ("gpu:8 ", 8), ("gpu:a100:4(S:0,1),gpu:t4:2,shard:16", 6), ("mps:400,vgpu:3", 0)],
)
def test_the_gpus_in_gres(gres, count):
    assert count_gpus(gres) == count
