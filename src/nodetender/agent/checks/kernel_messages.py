"""What a line of the kernel's log says of the node's health.

Users choose the names of processes and files, which the kernel quotes. So every pattern starts at the start
of the line, and no evidence repeats the line's own words.
"""

import re
from collections.abc import Mapping

from nodetender.model.findings import Advice, Finding, Severity

SUBJECT = "kernel log"

_Rating = tuple[Severity, Advice, str]

_FATAL, _DEGRADED, _RECORD = Severity.FATAL, Severity.DEGRADED, Severity.RECORD
_RESET = Advice.RESET_GPU

# By the first action in NVIDIA's catalogue. Every other code is an application's fault or harmless.
_XIDS: Mapping[int, _Rating] = {
    **dict.fromkeys((46, 109, 110, 136, 155, 156, 158), (_DEGRADED, _RESET, "it needs a reset")),
    **dict.fromkeys((62, 140, 143), (_FATAL, _RESET, "it has failed")),
    **dict.fromkeys((119, 120), (_FATAL, _RESET, "its GSP firmware has failed")),
    48: (_FATAL, _RESET, "it had a double-bit ECC error"),
    54: (_DEGRADED, Advice.PERSON, "its power cable is not connected"),
    64: (_DEGRADED, _RESET, "it could not remap a row of memory"),
    74: (_DEGRADED, _RESET, "an NVLink had an error"),
    78: (_DEGRADED, Advice.PERSON, "its software needs an update"),
    79: (_FATAL, Advice.REBOOT, "it has fallen off the bus"),
    95: (_FATAL, _RESET, "it had an uncontained ECC error"),
    142: (_DEGRADED, Advice.PERSON, "it needs its vendor"),
    151: (_FATAL, Advice.REBOOT, "its machine must be restarted"),
}
_HARMLESS: _Rating = (_RECORD, _RESET, "")  # the advice counts only if the site raises the severity
_NVLINK5 = range(144, 151)
_RECOVERY = 154  # the driver's own verdict, by NVML's number for it
_RECOVERY_ACTIONS: Mapping[int, _Rating] = {
    **dict.fromkeys((1, 6), (_FATAL, _RESET, "the driver asks for its reset")),
    **dict.fromkeys((2, 7), (_FATAL, Advice.REBOOT, "the driver asks for a reboot")),
    **dict.fromkeys((3, 4), (_DEGRADED, _RESET, "the driver asks for a drain and a reset")),
}
_FATAL_SXIDS = (10003, 12020, 22003, 22011, *range(23001, 23018))

_ADDRESS = r"([0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2})(?:\.\d)?"
_XID = re.compile(rf"NVRM: Xid \((?:PCI:)?{_ADDRESS}(?: [^)]*)?\): (\d{{1,4}})\b(.*)")
_OFF_THE_BUS = re.compile(
    rf"NVRM: (?:GPU {_ADDRESS}: GPU has fallen off the bus|(?:The NVIDIA GPU {_ADDRESS}.*)?"
    r"fallen off the bus and is not responding to commands)"
)
_SXID = re.compile(rf"nvidia-nvswitch\d+: SXid \((?:PCI:)?{_ADDRESS}\): (\d{{1,6}}), (Fatal)?")

# A user can mount a broken image on a loop device.
_DISK = r"((?!loop|nbd)[\w.-]{1,32})"
_HOST: tuple[tuple[str, str, Advice, str], ...] = (
    (
        r"(?:\{\d+\}|mce: )?\[Hardware Error\]: (?:event severity: fatal|Machine check: Processor context)",
        "machine-check",
        Advice.PERSON,
        "the kernel logged a fatal machine check",
    ),
    (
        rf"EXT[234]-fs \({_DISK}\): (?:error: )?[Rr]emounting filesystem read-only",
        "read-only-fs",
        Advice.REBOOT,
        "the file system on {} has gone read-only",
    ),
    (
        rf"BTRFS \w+ \(device {_DISK}[^)]*\): forced readonly",
        "read-only-fs",
        Advice.REBOOT,
        "the file system on {} has gone read-only",
    ),
    (
        rf"XFS \({_DISK}\): (?:.*Shutting down filesystem|Filesystem has been shut down)",
        "read-only-fs",
        Advice.REBOOT,
        "the file system on {} has shut down",
    ),
    (
        r"nvme (nvme\d+): (?:Disabling device after reset failure|Removing after probe failure)",
        "nvme-dead",
        Advice.POWER_CYCLE,
        "{} has died",
    ),
    (r"block (nvme\w+): no available path - failing I/O", "nvme-dead", Advice.POWER_CYCLE, "{} has died"),
    (
        r"md/raid\w*:(md\w+): Disk failure on \S+ detected, failing array",
        "raid-failed",
        Advice.PERSON,
        "the array {} has failed",
    ),
)
_PATTERNS = [(re.compile(pattern), name, advice, evidence) for pattern, name, advice, evidence in _HOST]

# As in "name[123]: segfault ... in file": the one kind of line that a user's own words begin.
_ABOUT_A_PROCESS = re.compile(r".{0,16}\[\d+\]:? ")


def finding_in(message: str) -> Finding | None:
    if _ABOUT_A_PROCESS.match(message):
        return None
    if found := _XID.match(message):
        return _xid(found[1], int(found[2]), found[3])
    if found := _OFF_THE_BUS.match(message):
        return _xid(found[1] or found[2], 79, "")
    if found := _SXID.match(message):
        code = int(found[2])
        severity = _FATAL if found[3] or code in _FATAL_SXIDS else _RECORD
        return Finding(
            f"sxid-{code}", severity, f"NVSwitch {found[1]} logged SXid {code}", Advice.REBOOT, SUBJECT
        )
    for pattern, name, advice, evidence in _PATTERNS:
        if found := pattern.match(message):
            return Finding(name, _FATAL, evidence.format(*found.groups()), advice, SUBJECT)
    return None


def _xid(address: str | None, code: int, rest: str) -> Finding:
    severity, advice, meaning = _XIDS.get(code, _HARMLESS)
    if code == _RECOVERY and (action := re.search(r"action changed from .* to 0x(\d) ", rest)):
        severity, advice, meaning = _RECOVERY_ACTIONS.get(int(action[1]), _HARMLESS)
    elif code in _NVLINK5 and " Fatal" in rest and "Nonfatal" not in rest:
        severity, meaning = _FATAL, "an NVLink has failed"
    evidence = f"{f'GPU {address}' if address else 'a GPU'} logged Xid {code}"
    return Finding(
        f"xid-{code}", severity, f"{evidence}: {meaning}" if meaning else evidence, advice, SUBJECT
    )
