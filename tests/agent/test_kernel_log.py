"""What the kernel's log says of a node, and how long that stands."""

import os
import time

import pytest

from nodetender.agent.checks.kernel_log import KernelLog
from nodetender.agent.checks.kernel_messages import finding_in
from nodetender.agent.checks.monitor import MonitorState
from nodetender.model.findings import Advice, Severity, rated
from nodetender.model.nodes import NodeLayout
from nodetender.model.reports import Checks
from nodetender.settings.health import HealthSettings

RECORD, DEGRADED, FATAL = Severity.RECORD, Severity.DEGRADED, Severity.FATAL


def xid(code, rest="pid=7, name=a.out, text"):
    return f"NVRM: Xid (PCI:0000:9b:00): {code}, {rest}"


@pytest.mark.parametrize(
    ("line", "name", "severity", "advice"),
    [
        (xid(79), "xid-79", FATAL, Advice.REBOOT),
        ("NVRM: Xid (0000:9b:00): 79, GPU has fallen off the bus.", "xid-79", FATAL, Advice.REBOOT),
        ("NVRM: GPU 0000:18:00.0: GPU has fallen off the bus.", "xid-79", FATAL, Advice.REBOOT),
        (xid(119), "xid-119", FATAL, Advice.RESET_GPU),
        (xid(64), "xid-64", DEGRADED, Advice.RESET_GPU),
        (xid(54), "xid-54", DEGRADED, Advice.PERSON),
        (xid(154, "GPU recovery action changed from 0x0 (None) to 0x2 (x)"), "xid-154", FATAL, Advice.REBOOT),
        (xid(149, "NETIR Fatal XC0"), "xid-149", FATAL, Advice.RESET_GPU),
        (
            "nvidia-nvswitch0: SXid (PCI:0000:00:00.0): 20034, Fatal, Link 3",
            "sxid-20034",
            FATAL,
            Advice.REBOOT,
        ),
        ("{1}[Hardware Error]: event severity: fatal", "machine-check", FATAL, Advice.PERSON),
        ("EXT4-fs (sda1): Remounting filesystem read-only", "read-only-fs", FATAL, Advice.REBOOT),
        ("XFS (dm-0): Log I/O Error. Shutting down filesystem", "read-only-fs", FATAL, Advice.REBOOT),
        ("nvme nvme1: Disabling device after reset failure: -19", "nvme-dead", FATAL, Advice.POWER_CYCLE),
    ],
)
def test_faults(line, name, severity, advice):
    found = finding_in(line)
    assert (found.name, found.severity, found.advice) == (name, severity, advice)


@pytest.mark.parametrize(
    "line",
    [
        *map(xid, (13, 31, 43, 45, 63, 92, 94, 9999)),
        xid(13, "pid=7, name=: 79, Fatal"),
        xid(149, "NETIR Nonfatal XC0"),
        xid(149, "pid=7, name=x Fatal, NETIR Nonfatal XC0"),
        xid(154, "GPU recovery action changed from 0x1 (Reset) to 0x0 (None)"),
        "nvidia-nvswitch0: SXid (PCI:0000:00:00.0): 12028, Non-fatal, Link 32",
    ],
)
def test_what_is_only_recorded(line):
    assert finding_in(line).severity is RECORD


@pytest.mark.parametrize(
    "line",
    [
        "{1}[Hardware Error]: event severity: corrected",
        "EXT4-fs error (device sda1): ext4_find_entry: reading directory lblock 0",
        "nvme nvme0: I/O 12 QID 3 timeout, reset controller",
        # A user can bring these about.
        "EXT4-fs (loop3): Remounting filesystem read-only",
        "XFS (sda1): x[812]: segfault at 0 ip 0 sp 0 error 4 in Shutting down filesystem[400000+1000]",
        f"a.out[812]: segfault at 0 in {xid(79)}",
    ],
)
def test_what_says_nothing_of_the_node(line):
    assert finding_in(line) is None


def test_a_site_can_rate_any_finding_and_a_full_name_outranks_a_pattern():
    severities = HealthSettings(severity={"xid-*": "off", "xid-63": "degraded"}).severities
    ratings = [rated(finding_in(xid(code)), severities).severity for code in (63, 79)]
    assert ratings == [DEGRADED, Severity.INFO]


class Log:
    def __init__(self, folder):
        self.path, self._state = folder / "kmsg", folder / "state.json"
        self.path.touch()
        self.restart()

    def restart(self, boot="first"):
        self.monitor = KernelLog(self.path, Checks(), MonitorState(self._state, boot, writes=True))

    def add(self, *lines, priority=3):
        with self.path.open("a") as file:
            file.writelines(f"{priority},1,1,-;{line}\n" for line in lines)

    @property
    def faults(self):
        found = list(self.monitor.look(NodeLayout()))
        return self.faults if self.monitor.is_behind else [each.name for each in found if each.is_fault]


@pytest.fixture
def log(tmp_path):
    return Log(tmp_path)


def test_a_fault_outlasts_the_agent_but_not_the_boot(log):
    log.add(xid(79))
    assert log.faults == ["xid-79"]
    log.restart()
    assert log.faults == ["xid-79"]
    log.restart("second")
    assert log.faults == []


def test_what_a_process_wrote_to_the_log_is_not_believed(log):
    log.add(xid(79), priority=11)
    assert log.faults == []


def test_a_reset_clears_only_what_a_reset_mends_and_a_persons_resume_the_rest(log):
    log.add(xid(119), xid(79))
    assert log.faults == ["xid-119", "xid-79"]
    log.monitor.gpus_were_reset(time.time())
    assert log.faults == ["xid-79"]
    log.monitor.pardon(time.time())
    log.restart()
    assert log.faults == []
    log.add(xid(79))
    assert log.faults == ["xid-79"]


def test_a_flood_is_one_finding_and_harmless_ones_leave_room_for_a_fault(log):
    log.add(*map(xid, range(1000, 3000)), *[xid(95)] * 20_000, xid(79))
    assert log.faults == ["xid-95", "xid-79"]


def test_a_missing_log_vouches_for_nothing_and_a_damaged_state_file_is_no_obstacle(log, tmp_path):
    log.path.unlink()
    assert [each.subject for each in log.monitor.look(NodeLayout())] == [""]
    for text in ("{", "[1]", '{"kernel log": ["first", [1, [["x"]]]]}'):
        (tmp_path / "state.json").write_text(text)
        log.restart()
        log.add(xid(79))
        assert log.faults == ["xid-79"]


def test_on_the_device_a_fault_from_long_before_the_agent_is_only_recorded(log, monkeypatch):
    log.path.unlink()
    os.mkfifo(log.path)
    assert log.faults == []
    now = time.monotonic()
    monkeypatch.setattr(time, "monotonic", lambda: now + 7200)
    log.path.write_text(f"3,5,1,-;{xid(79)}\n3,6,{int((now + 7100) * 1e6)},-;{xid(119)}\n")
    found = {each.name: each.severity for each in log.monitor.look(NodeLayout())}
    assert (found["old-fault"], found["xid-119"]) == (RECORD, FATAL)
