"""The controller's unit, as `init` writes it, under real systemd."""

import pytest

from nodetender.membership.exports_file import render_exports
from nodetender.model.members import Member
from nodetender_lab.spec import Pool, Spec
from nodetender_lab.systemd import in_systemd, start_with_systemd

UNITS = "/etc/lab-systemd/units"
SETTINGS = "/etc/ours/nodetender.toml"
DROP_IN = "[Service]\nStandardError=append:/run/host/controller.log\nRestartSec=0\nLimitCORE=0\n"


class Machine:
    def __init__(self, lab):
        self.lab, self.host = lab, lab.host("n1")

    def shell(self, line):
        return in_systemd(self.host, "sh", "-ec", line).strip()

    def show(self, name):
        return self.shell(f"systemctl show --value --property={name} nodetender")

    def install(self, user):
        self.shell(f"nodetender --config {SETTINGS} init --user {user} --force")
        self.shell(f"cp /etc/ours/nodetender.service {UNITS}; systemctl daemon-reload")

    def wait_for_log(self, text):
        log = self.host.path("/run/host/controller.log")
        self.lab.wait_until(f"the log says {text}", lambda: text in log.read_text())


@pytest.fixture(scope="module")
def machine(start_module_lab):
    files = {f"{UNITS}/nodetender.service.d/lab.conf": DROP_IN}
    lab = start_with_systemd(Spec(pools=(Pool("sp", "n1"),), controller=False, files=files), start_module_lab)
    # Any host with systemd will do for a head node, be it up as a compute node or not.
    lab.cloud.start(lab.cloud.add("n1", cluster=None, boots=True).id)
    lab.wait_until("systemd runs munge", lambda: lab.host("n1").path("/run/munge/munge.socket.2").exists())
    return Machine(lab)


def test_as_slurm_user_it_starts_reloads_and_is_restarted_when_it_hangs(machine):
    machine.install("slurm")
    machine.shell("systemd-analyze verify --recursive-errors=no /etc/ours/nodetender.service")
    machine.shell("systemctl start nodetender")  # returns only when the controller says that it is ready
    pid = machine.show("MainPID")
    assert (
        machine.shell("stat -c %U /var/lib/nodetender/ledger.sqlite /run/nodetender/wake") == "slurm\nslurm"
    )

    machine.shell(f"echo 'nonsense = 1' >>{SETTINGS}; systemctl reload nodetender")
    machine.wait_for_log("keeping the old settings")
    machine.shell(f"sed -i /nonsense/d {SETTINGS}; systemctl reload nodetender")
    machine.wait_for_log("reloaded the settings")

    fed = machine.show("WatchdogTimestampMonotonic")
    machine.lab.wait_until("it feeds the watchdog", lambda: machine.show("WatchdogTimestampMonotonic") != fed)
    assert machine.show("MainPID") == pid

    machine.shell(f"sed -i s/^WatchdogSec=.*/WatchdogSec=5/ {UNITS}/nodetender.service")
    machine.shell("systemctl daemon-reload; systemctl restart nodetender; systemctl kill -s STOP nodetender")
    machine.lab.wait_until(
        "systemd has replaced it",
        lambda: machine.show("NRestarts") != "0" and machine.show("SubState") == "running",
    )
    machine.shell("systemctl stop nodetender")
    assert machine.show("Result") == "success"


def test_as_root_it_writes_the_hosts_file_and_the_export_table(machine):
    exports = render_exports(
        frozenset({Member("gone-1", "10.77.9.9")}), {"/tmp": "ro,no_subtree_check,fsid=1"}
    )
    machine.host.path("/etc/exports.d/nodetender.exports").write_text(exports)
    block = r"# BEGIN nodetender: lines from here to END are rewritten\n10.77.9.9 gone-1\n# END nodetender\n"
    tables = r'[hosts]\n[exports]\nshares = { "/tmp" = "ro,no_subtree_check,fsid=1" }\n'
    machine.shell(
        f"exportfs -ra; printf '{block}' >>/etc/hosts; mkdir -p /etc/ours; printf '{tables}' >{SETTINGS}"
    )
    listing = "grep -l 10.77.9.9 /etc/hosts /var/lib/nfs/etab || true"
    assert len(machine.shell(listing).split()) == 2

    machine.install("root")
    machine.shell("systemctl restart nodetender")
    machine.lab.wait_until("the dead address has left both", lambda: not machine.shell(listing))
