"""Where this copy of nodetender is."""

import sys
import sysconfig
from pathlib import Path

PROLOG_WRAPPER = "slurmctld-prolog"  # beside the settings


def program(name: str) -> Path:
    """The path of `nodetender` or one of its hooks. `pip install --user` keeps them away from Python."""
    usual = Path(sysconfig.get_path("scripts"), name)
    beside_us = Path(sys.argv[0]).resolve().with_name(name)
    return beside_us if beside_us.is_file() and not usual.is_file() else usual
