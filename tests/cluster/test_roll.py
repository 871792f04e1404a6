"""`roll` on real Slurm."""

from concurrent.futures import ThreadPoolExecutor

from nodetender_lab.spec import Pool, Spec

SERVERS = Spec(
    static_nodes="n[1-6]",
    agents=True,
    boot_commands=("[ ! -e /run/host/broken ] || exit", "echo >>/run/host/boots"),
    settings={"interval": "2s", "drains": {"settle": "2s", "reboot_timeout": "20s"}},
)
NAMES = [f"n{number}" for number in range(1, 7)]


def start_job(lab, node):
    return lab.submit(f"until [ -e end-{node} ]; do sleep 1; done", f"--nodelist={node}")


def end_job_at_its_turn(lab, node):
    lab.wait_until(f"it is {node}'s turn", lambda: lab.node(node).reason.startswith("nodetender: roll"), 240)
    lab.sleep(3)
    assert {"ALLOCATED", "DRAIN"} <= lab.node(node).flags
    lab.write(f"end-{node}", "")


def reboots(lab):
    return [len((lab.host(name).folder / "boots").read_text()) - 1 for name in NAMES]


def test_it_kills_no_job_survives_a_restart_and_stops_at_a_node_that_does_not_come_back(start_lab):
    lab = start_lab(SERVERS)
    jobs = [start_job(lab, name) for name in NAMES]
    lab.wait_until("they run", lambda: all(lab.job(job).state == "RUNNING" for job in jobs))
    lab.run("touch", "/run/host/broken", host="n3")
    with ThreadPoolExecutor() as terminal:
        rolling = terminal.submit(lab.run, "nodetender", "roll", "n[1-6]", check=False, timeout=500)
        end_job_at_its_turn(lab, "n1")
        assert "a roll is under way" in lab.run("nodetender", "roll", "n6", check=False).stderr
        lab.controller.kill()
        lab.controller.start()
        end_job_at_its_turn(lab, "n2")
        end_job_at_its_turn(lab, "n3")
        rolled = rolling.result()
    assert rolled.returncode == 1
    assert "2 of 6 rolled: n[1-2] done; n3 failed; n[4-6] not begun" in rolled.stdout
    assert "n3 failed: it did not come back within 20 s of its reboot" in rolled.stdout
    assert reboots(lab) == [1, 1, 0, 0, 0, 0]
    assert [(job.state, job.restarts) for job in map(lab.job, jobs[2:])] == [
        ("COMPLETED", 0),
        *[("RUNNING", 0)] * 3,
    ]
    assert [node.name for node in lab.nodes() if node.flags & {"DRAIN", "DOWN"}] == ["n3"]
    assert "`nodetender roll n[4-6]` goes on" in " ".join(
        lab.run("nodetender", "status", check=False).stdout.split()
    )

    lab.nodetender("roll", "n[4-6]", "--at-once", "2", "--detach")
    lab.wait_until("two wait for their jobs", lambda: all("DRAIN" in lab.node(n).flags for n in ("n4", "n5")))
    lab.nodetender("roll", "--cancel")
    lab.wait_until("they are resumed", lambda: not any("DRAIN" in lab.node(n).flags for n in NAMES[3:]))
    assert ([lab.job(job).state for job in jobs[3:]], reboots(lab)[3:]) == (["RUNNING"] * 3, [0] * 3)


def test_pool_instances_are_replaced_after_their_jobs(start_lab):
    lab = start_lab(
        Spec(
            (Pool("sp", "sp-[1-3]"),),
            agents=True,
            slurm_conf=("SuspendTimeout=5",),
            settings=SERVERS.settings | {"drains": {"settle": "2s"}},
        )
    )
    jobs = [start_job(lab, name) for name in ("sp-1", "sp-2")]
    lab.wait_until("they run", lambda: all(lab.job(job).state == "RUNNING" for job in jobs), 120)
    old = {each.id for each in lab.cloud.alive()}
    with ThreadPoolExecutor() as terminal:
        rolling = terminal.submit(lab.run, "nodetender", "roll", "sp-[1-3]", "--at-once", "2", timeout=400)
        for name in ("sp-1", "sp-2"):
            end_job_at_its_turn(lab, name)
        assert rolling.result().stdout.endswith("3 of 3 rolled: sp-[1-3] done\n")
    assert [(job.state, job.restarts) for job in lab.jobs()] == [("COMPLETED", 0)] * 2
    assert sorted(each.node for each in lab.cloud.alive() if each.id not in old) == ["sp-1", "sp-2"]
    assert len(lab.cloud.alive()) == 2
    assert [node.name for node in lab.nodes() if "DRAIN" in node.flags] == []
