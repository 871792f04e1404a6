"""What an administrator sees of a real cluster: the commands, and the pages through the demo's forwarder."""

import json
from urllib.request import urlopen

from nodetender_lab.dashboard import Forwarder, with_dashboard
from nodetender_lab.spec import Pool, Spec

REASON = "<b>bad</b> [red]DIMM[/red] \x1b[2J --password=hunter2"


def test_a_reclaim_can_be_followed_from_why_nothing_is_done_to_its_recovery(start_lab):
    lab = start_lab(with_dashboard(Spec(pools=(Pool("spot", "spot[1-3]"),))))

    def ask(*words):
        return lab.run("nodetender", *words, user="user1").stdout

    lab.run("scontrol", "update", "nodename=spot3", "state=drain", f"reason={REASON}")
    job = lab.submit("sleep 600")
    node = lab.wait_until("the job runs", lambda: lab.job(job).state == "RUNNING" and lab.job(job).nodes[0])
    lab.run("nodetender", "ignore", node)
    lab.inject("power-cut", node)
    lab.wait_until("the job's story says why it waits", lambda: "but the node is ignored" in ask("why", job))

    lab.run("nodetender", "unignore", node)
    with Forwarder(0) as forwarder:
        forwarder.head = lab.head

        def fetch(path):
            with urlopen(forwarder.url + path) as response:
                return response.read().decode()

        lab.wait_until("the job has recovered", lambda: "recovery_seconds_count 1.0" in fetch("metrics"), 120)
        page = fetch("")
        assert fetch("healthz") == "ok\n"
    shown = ask("status")

    assert "1 job back in" in page
    assert "&lt;b&gt;bad&lt;/b&gt;" in page
    assert "controller running" in shown
    assert r"<b>bad</b> [red]DIMM[/red] \x1b[2J --password=***" in shown
    assert "hunter2" not in page

    lab.controller.stop()
    lab.run("scontrol", "update", "nodename=spot3", "state=down", "reason=Not responding")
    status = json.loads(ask("status", "--json"))
    assert status["controller_running"] is False
    assert "but no controller runs" in next(c["why"] for c in status["left_alone"] if c["subject"] == "spot3")
