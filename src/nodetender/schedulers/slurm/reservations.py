"""Maintenance reservations, from `scontrol show reservations`. Only operators can set any of their text."""

import re
from contextlib import suppress

from nodetender import hostlists
from nodetender.model.nodes import MaintenanceWindow
from nodetender.schedulers.slurm.tools import SlurmTools, moment
from nodetender.text import printable


def read_maintenance(tools: SlurmTools) -> list[MaintenanceWindow]:
    """The earliest first. They are only shown, so one that cannot be understood is left out."""
    windows = []
    for line in tools.run("scontrol", "--oneliner", "show", "reservations").splitlines():
        fields = dict(reversed(re.findall(r"(?:^| )(\w+)=(\S*)", line)))
        since, until = moment(fields.get("StartTime")), moment(fields.get("EndTime"))
        if since and "MAINT" in fields.get("Flags", "").split(","):
            with suppress(KeyError, ValueError):
                nodes = frozenset(hostlists.hostnames(fields["Nodes"])) - {"(null)"}
                windows.append(
                    MaintenanceWindow(printable(fields["ReservationName"], 80), since, until, nodes)
                )
    return sorted(windows, key=lambda window: window.since)
