"""`init` and `doctor` on real Grid Engine."""

import json

from nodetender_lab.spec import Pool, Spec


def test_nothing_of_slurms_is_written_or_checked(start_lab):
    lab = start_lab(Spec(pools=(Pool("spot", "node[1-2]"),), scheduler="gridengine", controller=False))
    lab.run("nodetender", "--config", "/etc/new/nodetender.toml", "init", "--gridengine")
    assert 'kind = "gridengine"' in lab.run("cat", "/etc/new/nodetender.toml").stdout
    assert "slurm" not in lab.run("ls", "/etc/new").stdout

    found = json.loads(lab.run("nodetender", "doctor", "--json", check=False).stdout)
    statuses = {row["check"]: row["status"] for row in found}
    assert [check for check, status in statuses.items() if status != "ok"] == ["controller"]
    assert {"scheduler", "node-names"} <= set(statuses)
    assert "job-requeue" not in statuses
