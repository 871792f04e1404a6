"""Health checks on real Grid Engine."""

from nodetender_lab.spec import Spec

SPEC = Spec(
    static_nodes="n[1-2]",
    scheduler="gridengine",
    agents=True,
    boot_commands=("mkdir /run/scratch", "mount -t tmpfs -o size=1m tmpfs /run/scratch"),
    settings={
        "repairs": {"health": "act"},
        "drains": {"settle": "2s"},
        "health": {"disks": ["/run/scratch"]},
    },
)


def test_a_full_disk_drains_a_host_until_it_has_room_and_a_fatal_fault_moves_its_job(start_lab):
    lab = start_lab(SPEC)
    lab.run("sh", "-c", "head -c 2M /dev/zero >/run/scratch/big", host="n2", check=False)
    lab.wait_until("n2 is drained", lambda: "DRAIN" in lab.node("n2").flags, 90)
    job = lab.submit("sleep 3600")
    lab.wait_until("the job runs", lambda: lab.job(job).state == "RUNNING")
    assert lab.job(job).nodes == ("n1",)
    lab.run("rm", "/run/scratch/big", host="n2")
    lab.wait_until("n2 has returned", lambda: lab.node("n2").idle, 90)
    lab.inject("xid-79", "n1")
    lab.wait_until("the job has moved", lambda: lab.job(job).nodes == ("n2",), 120)
    assert "DRAIN" in lab.node("n1").flags
