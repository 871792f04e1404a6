#!/usr/bin/env python3
"""A `command` provider that switches on-premises nodes on and off through their BMCs, with ipmitool.

    [providers.power]
    kind = "command"
    command = ["/usr/local/sbin/power.py", "/etc/nodetender/power.json"]

That file says how to reach each node's BMC. `ipmitool` is run with `-H BMC chassis power ...` added:

    {
      "ipmitool": ["ipmitool", "-I", "lanplus", "-U", "admin", "-f", "/etc/nodetender/bmc-password"],
      "state": "/var/lib/nodetender/power-state.json",
      "nodes": {"n01": {"bmc": "n01-bmc", "address": "10.0.0.1"}}
    }

An instance is one spell of a machine being on. Only a spell that this program began is listed or ended, so a
machine that somebody else switched on is left alone.
"""

import fcntl
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

SLOW_TO_POWER_ON = 60  # seconds for which a BMC may still say "off"
REMEMBERED = 86400  # seconds after its end


class Site:
    def __init__(self, path):
        settings = json.loads(Path(path).read_text())
        self.nodes = settings["nodes"]
        self._ipmitool = settings["ipmitool"]
        self._state = Path(settings["state"])

    def power(self, verb, nodes):
        """Each BMC's last word, such as "on" or "off", or None if it gave none."""

        def ask(node):
            try:
                command = [*self._ipmitool, "-H", self.nodes[node]["bmc"], "chassis", "power", verb]
                done = subprocess.run(command, capture_output=True, text=True, timeout=10, check=True)
                return done.stdout.split()[-1]
            except (subprocess.SubprocessError, LookupError):
                return None

        with ThreadPoolExecutor(64) as workers:
            return dict(zip(nodes, workers.map(ask, nodes), strict=True))

    @contextmanager
    def spells(self):
        """The spells by id, for us alone: nodetender runs several calls at once."""
        with self._state.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            spells = json.loads(self._state.read_text()) if self._state.exists() else {}
            yield spells
            recent = time.time() - REMEMBERED
            kept = {key: spell for key, spell in spells.items() if spell.get("ended_at", recent) >= recent}
            with self._state.with_suffix(".new").open("w") as new:
                json.dump(kept, new)
                new.flush()
                os.fsync(new.fileno())
            Path(new.name).replace(self._state)


def unfinished(spells):
    return [spell for spell in spells.values() if spell["state"] != "terminated"]


def list_spells(site, request):
    with site.spells() as spells:
        asked = [spell for spell in unfinished(spells) if spell["cluster"] == request["cluster"]]
    power = site.power("status", [spell["node"] for spell in asked])  # slow, so not under the lock
    with site.spells() as spells:
        for spell in asked:
            update(spells[spell["id"]], power[spell["node"]])
    known = set(request["known"]).union(spell["id"] for spell in asked)
    ours = [
        spell for spell in spells.values() if spell["cluster"] == request["cluster"] and spell["id"] in known
    ]
    # A silent BMC says nothing about its machine. nodetender destroys nothing in an unknown state.
    silent = {spell["id"] for spell in asked if power[spell["node"]] is None}
    return [spell | {"state": "unknown"} if spell["id"] in silent else spell for spell in ours]


def update(spell, power):
    if spell["state"] == "terminated":
        return
    starting = spell["state"] == "pending" and time.time() < spell["began_at"] + SLOW_TO_POWER_ON
    if power == "on":
        spell["state"] = "running"
    elif power == "off" and not starting:
        spell.update(state="terminated", ended_at=time.time())


def launch(site, request):
    if strangers := [node for node in request["nodes"] if node not in site.nodes]:
        raise ValueError(f"no BMC is known for {', '.join(strangers)}")
    power = site.power("status", request["nodes"])
    with (
        site.spells() as spells
    ):  # written first, so that a crash leaves no machine on that we do not know of
        ours = [spell for spell in spells.values() if spell["token"] == request["token"]]
        if not ours:
            taken = {spell["node"] for spell in unfinished(spells)}
            free = [node for node in request["nodes"] if power[node] == "off" and node not in taken]
            ours = [begin(site, request, node) for node in free]
            spells.update({spell["id"]: spell for spell in ours})
    site.power("on", [spell["node"] for spell in ours if spell["state"] == "pending"])
    return ours


def begin(site, request, node):
    return {
        "id": f"{node}.{request['token']}",  # never the node's name alone: its next spell is another instance
        "node": node,
        "address": site.nodes[node].get("address", node),
        "state": "pending",
        "began_at": time.time(),
        **{key: request[key] for key in ("cluster", "pool", "token")},
    }


def terminate(site, request):
    with site.spells() as spells:
        ours = [spell for spell in unfinished(spells) if spell["cluster"] == request["cluster"]]
    # The node runs no job by now. "soft" would be gentler on its disks, but a hung system ignores that.
    site.power("off", [spell["node"] for spell in ours if spell["id"] in request["ids"]])
    return []


def main(settings, verb):
    call = {"list": list_spells, "launch": launch, "terminate": terminate}[verb]
    try:
        print(json.dumps(call(Site(settings), json.load(sys.stdin))))
    except (FileNotFoundError, KeyError, ValueError) as error:
        print(json.dumps({"error": "config", "message": f"{type(error).__name__}: {error}"}))
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
