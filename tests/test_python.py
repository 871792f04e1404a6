"""The system calls that this build of Python has. `make test-installs` runs these on conda-forge's builds."""

import ast
import ctypes
import os
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

from nodetender.agent.gatekeeper import hand_over

SYSTEM_MODULES = {"errno", "fcntl", "os", "resource", "select", "signal", "socket", "time"}
WITH_A_FALLBACK = {"os.memfd_create", "os.pidfd_open", "signal.pidfd_send_signal"}


def test_whatever_the_source_takes_from_a_system_module_is_there():
    used = set()
    for path in (Path(__file__).parents[1] / "src").rglob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text())))
        imported = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
        used |= {
            (node.value.id, node.attr)
            for node in nodes
            if isinstance(node, ast.Attribute)
            and getattr(node.value, "id", None) in imported & SYSTEM_MODULES
        }
    missing = {f"{module}.{name}" for module, name in used if not hasattr(import_module(module), name)}
    assert len(used) > 50
    assert missing <= WITH_A_FALLBACK


@pytest.mark.parametrize("lacking", ["nothing", "python", "python and libc"])
def test_values_are_handed_over_whoever_lacks_memfd_create(monkeypatch, lacking):
    if "python" in lacking:
        monkeypatch.delattr(os, "memfd_create", raising=False)
    if "libc" in lacking:
        monkeypatch.setattr(ctypes, "CDLL", lambda _: object())
    descriptor = hand_over({"node": "n1"})
    code = "from nodetender.agent.gatekeeper import take_over; print(take_over())"
    # As through exec, which keeps only the descriptors that are inheritable.
    said = subprocess.check_output([sys.executable, "-c", code, str(descriptor)], close_fds=False, text=True)
    os.close(descriptor)
    assert said == "{'node': 'n1'}\n"
