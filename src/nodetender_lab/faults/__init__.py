"""What can be done to a node. Each module here lists its faults in FAULTS, and is found by itself."""

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from nodetender.errors import UsageError

if TYPE_CHECKING:
    from nodetender_lab.cluster import Lab


@dataclass(frozen=True)
class Fault:
    name: str
    description: str
    apply: Callable[["Lab", str], None]


def all_faults() -> dict[str, Fault]:
    modules = (importlib.import_module(f"{__name__}.{each.name}") for each in pkgutil.iter_modules(__path__))
    return {fault.name: fault for module in modules for fault in module.FAULTS}


def find_fault(name: str) -> Fault:
    faults = all_faults()
    if name not in faults:
        choices = "".join(f"\n  {fault.name:<14}{fault.description}" for fault in faults.values())
        raise UsageError(f"there is no fault {name!r}; choose from:{choices}")
    return faults[name]
