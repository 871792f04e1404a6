"""The system calls that this build of Python has. `make test-installs` runs these on conda-forge's builds."""

import ast
from importlib import import_module
from pathlib import Path

SYSTEM_MODULES = {"errno", "fcntl", "os", "resource", "select", "signal", "socket", "time"}
WITH_A_FALLBACK = {"os.pidfd_open", "signal.pidfd_send_signal"}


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
