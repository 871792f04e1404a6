"""The failures that nodetender ends. Each module here defines one SCENARIO, and is found by itself."""

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass

from nodetender_lab.spec import Spec
from nodetender_lab.stage import Stage


@dataclass(frozen=True)
class Scenario:
    name: str
    title: str
    spec: Spec
    play: Callable[[Stage], None]  # raises NotRepaired if the failure stays
    by_default: bool = True  # otherwise the demo plays it only by name


def all_scenarios() -> dict[str, Scenario]:
    modules = (importlib.import_module(f"{__name__}.{each.name}") for each in pkgutil.iter_modules(__path__))
    return {module.SCENARIO.name: module.SCENARIO for module in modules}
