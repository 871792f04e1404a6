"""What the tests of silent nodes share."""

from nodetender_lab.spec import Spec

AFTER = 10

# Each run writes its number five times a second, so two at once show as a return to an earlier number.
_TICKS = "while :; do echo ${{SLURM_RESTART_COUNT:-0}} >>{log}; sleep 0.2; done"


def servers(nodes="n[1-3]", *, settings=None, **more):
    usual = {
        "interval": "2s",
        "repairs": {"silent_nodes": "act"},
        "silent": {"after": f"{AFTER}s"},
        "drains": {"settle": "1s"},
    }
    return Spec(static_nodes=nodes, settings=usual | (settings or {}), **{"bmcs": True, **more})


def start_ticking(lab, log="ticks", *options):
    """Gives the job and its node, once the controller has had time to hear that."""
    job = lab.submit(_TICKS.format(log=log), *options)
    lab.wait_until("the job runs", lambda: lab.read(log), 90)
    lab.sleep(5)
    return job, lab.job(job).nodes[0]


def assert_runs_again_alone(lab, log="ticks", timeout=90):
    lab.wait_until("the job runs again", lambda: lab.read(log).split().count("1") >= 10, timeout)
    ticks = lab.read(log).split()
    assert ticks == sorted(ticks), "two copies ran at once"


def done(lab, target=None):
    return [e["action"] for e in lab.events() if e["outcome"] == "done" and target in (None, e["target"])]


def told(lab, action, target, timeout=90):
    """Waits for that call for a person, and gives its words."""

    def find():
        return next(
            (
                e["why"]
                for e in lab.events()
                if e["needs_person"] and (e["action"], e["target"]) == (action, target)
            ),
            None,
        )

    return lab.wait_until(f"a person is told of {target}: {action}", find, timeout)


def switched(lab):
    return [call for call in lab.cloud.power_calls if call[0] != "status"]
