"""NVIDIA GPUs, by nvidia-smi. With a hung driver it cannot be killed, so it is never waited for."""

import math
import re
import shutil
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError, fromstring

from nodetender.agent.checks.monitor import Monitor
from nodetender.agent.timed_reads import ChildResult, run_one
from nodetender.model.findings import Advice, Finding, Severity, well
from nodetender.model.nodes import NodeLayout
from nodetender.text import counted, one_line

SUBJECT = "GPUs"

_PROGRAM = "nvidia-smi"
_ANSWER_SECONDS = 30.0  # without persistence mode, eight GPUs take many seconds to wake
_PERIOD, _KEEN_PERIOD = 20.0, 5.0
_QUERY_SHARE = 0.002  # of the time: the full query takes seconds on a large node, and only `-L` runs between
_LONGEST_GAP = 300
_RESET_SECONDS = 180
_MOST_BYTES = 4 << 20
_OFF_THE_BUS = 15  # an exit status
_LOST = re.compile(rb"GPU is lost|Unable to determine the device handle for GPU")
_AMD = Path("/dev/kfd")


class Gpus(Monitor):
    def __init__(self, log_lines: Callable[[], int] = lambda: 0, *, patient: bool = True) -> None:
        """`log_lines` changes when a GPU has logged something. If `patient`, one failure is not believed."""
        self.period = _PERIOD
        self._log_lines, self._patient = log_lines, patient
        self._findings: list[Finding] = []
        self._basis: object = None  # what was so at the last full query
        self._query_at = -math.inf
        self._failed = False
        self._persistent: list[str] = []

    def outdate(self) -> None:
        self._query_at = -math.inf

    def look(self, layout: NodeLayout) -> list[Finding]:
        if shutil.which(_PROGRAM) is None:
            unchecked = Finding("gpus", Severity.INFO, f"they are not checked: {_PROGRAM} is not on the PATH")
            return [unchecked] if layout.gpus else []
        began, basis = time.monotonic(), (layout.gpus, self._log_lines())
        if began < self._query_at and basis == self._basis:
            listing = run_one((_PROGRAM, "-L"), _ANSWER_SECONDS)
            if listing.status == 0 and not _LOST.search(listing.output):
                return self._findings
            if listing.status is None:
                self.outdate()
                return [_hung()]
        result = run_one((_PROGRAM, "-q", "-x"), _ANSWER_SECONDS, keep=_MOST_BYTES)
        findings = list(self._judge(result, layout.gpus))
        faulty, took = any(each.is_fault for each in findings), time.monotonic() - began
        self._basis, self._query_at = basis, began + (0 if faulty else min(took / _QUERY_SHARE, _LONGEST_GAP))
        self.period = min(max(10 * took, _KEEN_PERIOD), _PERIOD) if faulty else _PERIOD
        # A driver may be loading, or being upgraded.
        failed_before, self._failed = self._failed, any(each.name == "gpu-driver" for each in findings)
        self._findings = [] if self._patient and self._failed and not failed_before else findings
        return self._findings

    def reset(self, command: Sequence[str], cancel: threading.Event) -> ChildResult:
        """All of them, since GPUs that share NVLinks can only be reset together."""
        self.outdate()
        if command:
            return run_one(command, _RESET_SECONDS, cancel=cancel)
        persistent = ("--id=" + ",".join(self._persistent),) if self._persistent else ()
        if persistent:
            run_one((_PROGRAM, *persistent, "--persistence-mode=0"), _ANSWER_SECONDS)
        result = run_one((_PROGRAM, "--gpu-reset"), _RESET_SECONDS, cancel=cancel)
        if persistent:
            run_one((_PROGRAM, *persistent, "--persistence-mode=1"), _ANSWER_SECONDS)
        return result

    def _judge(self, result: ChildResult, expected: int) -> Iterator[Finding]:
        if result.status is None:
            yield _hung()
        elif (gpus := _parsed(result.output)) is not None:
            self._persistent = [g.get("id", "") for g in gpus if g.findtext("persistence_mode") == "Enabled"]
            yield from judge_gpus(gpus, 0 if _AMD.exists() else expected)
        elif result.status == _OFF_THE_BUS or _LOST.search(result.output):
            yield _fault("gpu-lost", f"{_PROGRAM} has lost a GPU", Advice.REBOOT, Severity.FATAL)
        elif result.status and expected and not _AMD.exists():  # an image may have it, and no GPU
            said = one_line(result.output.strip().partition(b"\n")[0], 100)
            yield _fault("gpu-driver", f"{_PROGRAM} fails with status {result.status}: {said}", Advice.REBOOT)
        elif expected:
            yield Finding("gpus", Severity.INFO, f"they are not checked: {_PROGRAM} gives no list of them")


def _hung() -> Finding:
    return _fault("gpu-hung", f"{_PROGRAM} does not answer within {_ANSWER_SECONDS:g} s", Advice.REBOOT)


def _fault(name: str, evidence: str, advice: Advice, severity: Severity = Severity.DEGRADED) -> Finding:
    return Finding(name, severity, evidence, advice, SUBJECT)


def _parsed(output: bytes) -> list[Element] | None:
    """Warnings may come before and after the document."""
    document = re.search(rb"(?s)<nvidia_smi_log>.*</nvidia_smi_log>", output)
    try:
        return fromstring(document[0]).findall("gpu") if document else None
    except ParseError:
        return None


def judge_gpus(gpus: Sequence[Element], expected: int) -> Iterator[Finding]:
    """Link widths, NVLink counts and lifetime totals are left out: healthy cards differ in them."""
    # With MIG, Gres counts slices, and only those that the site has chosen.
    sliced = any(gpu.findtext("mig_mode/current_mig") == "Enabled" for gpu in gpus)
    if len(gpus) < expected and not sliced:
        evidence = f"it has {counted(len(gpus), 'GPU')}, and its Gres promises {expected}"
        yield _fault("gpu-missing", evidence, Advice.REBOOT)
    for gpu in gpus:
        yield from _faults_of(gpu, f"GPU {one_line(gpu.get('id', ''), 20)}")
    yield well("gpus", SUBJECT, f"{_PROGRAM} lists {counted(len(gpus), 'GPU')}")


def _faults_of(gpu: Element, name: str) -> Iterator[Finding]:
    """Drivers rename elements, and any value may be N/A."""

    def says_yes(*paths: str) -> bool:
        return any((gpu.findtext(path) or "").strip() == "Yes" for path in paths)

    if any(text.strip() == "GPU is lost" for text in gpu.itertext()):
        yield _fault("gpu-lost", f"{name} is lost", Advice.REBOOT, Severity.FATAL)
        return
    if says_yes(".//remapped_row_failure", ".//sram_threshold_exceeded", ".//unrepairable_memory"):
        yield _fault("gpu-remap-failed", f"{name} has memory that it cannot repair", Advice.PERSON)
    counts = [*gpu.findall("ecc_errors/volatile/*"), *gpu.findall("ecc_errors/volatile/double_bit/total")]
    uncorrected = (each.text or "" for each in counts if "uncorrectable" in each.tag or each.tag == "total")
    if any(count.isdecimal() and int(count) for count in uncorrected):
        yield _fault("gpu-ecc", f"{name} has uncorrected ECC errors", Advice.RESET_GPU)
    if says_yes(".//remapped_row_pending", ".//pending_retirement", ".//channel_repair_pending"):
        yield _fault("gpu-remap-pending", f"{name} waits for a reset to repair its memory", Advice.RESET_GPU)
    action = (gpu.findtext(".//gpu_recovery_action") or "").lower()
    if "reboot" in action:
        yield _fault(
            "gpu-recovery", f"the driver asks for a reboot for {name}", Advice.REBOOT, Severity.FATAL
        )
    elif "reset" in action or "drain" in action:
        yield _fault("gpu-recovery", f"the driver asks for a reset of {name}", Advice.RESET_GPU)
