"""`nodetender lab` and `nodetender demo`, as a person uses them."""

import io
import os
import subprocess
import sysconfig
from pathlib import Path

import pytest
from rich.console import Console

from nodetender_lab.demo import play_all
from nodetender_lab.errors import NotRepaired
from nodetender_lab.scenarios import Scenario
from nodetender_lab.spec import Pool, Spec
from nodetender_lab.stage import expect


def nodetender(*arguments):
    return subprocess.run(
        [Path(sysconfig.get_path("scripts"), "nodetender"), *arguments],
        env={**os.environ, "NODETENDER_LAB_NAME": f"test-{os.getpid()}"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )


@pytest.mark.cluster
def test_a_person_brings_a_lab_up_breaks_a_node_and_takes_it_down():
    started = nodetender("lab", "up")
    try:
        assert "lab inject power-cut" in started.stdout, started.stderr
        assert "up already" in nodetender("lab", "up").stderr
        on_head = nodetender("lab", "shell", "--user=user1", "--", "sh", "-c", "whoami; hostname; exit 7")
        assert (on_head.stdout, on_head.returncode) == ("user1\nhead\n", 7)
        assert nodetender("lab", "shell", "node1", "--", "hostname").stdout == "node1\n"
        assert nodetender("lab", "inject", "power-cut", "node1").returncode == 0
        assert "is off" in nodetender("lab", "shell", "node1").stderr
        assert "no node node9" in nodetender("lab", "inject", "stop", "node9").stderr
    finally:
        ended = nodetender("lab", "down")
    assert ended.returncode == 0
    assert "no lab is up" in nodetender("lab", "shell").stderr


@pytest.mark.parametrize(
    ("arguments", "choice"),
    [(("demo", "flood"), "leaked-instances"), (("lab", "inject", "flood", "n1"), "power-cut")],
)
def test_an_unknown_name_is_refused_with_the_choices(arguments, choice):
    refused = nodetender(*arguments)
    assert refused.returncode == 2
    assert choice in refused.stderr


@pytest.mark.cluster
def test_the_demo_tells_what_was_done_goes_on_after_a_failure_and_then_fails():
    def run_a_job(stage):
        stage.say("A job [bold]arrives.")
        job = stage.submit("true")
        stage.wait_until("it ends", lambda: stage.job(job).finished)

    spec = Spec(pools=(Pool("spot", "sp1"),))
    hopeless = Scenario("hopeless", "Stays broken", spec, lambda _: expect(False, "it is still broken"))
    screen = io.StringIO()
    with pytest.raises(NotRepaired, match=r"not repaired: hopeless$"):
        play_all(
            [hopeless, Scenario("easy", "Works", spec, run_a_job)], None, Console(file=screen), verbose=True
        )
    story = screen.getvalue()
    parts = ["Not repaired: it is still broken", "A job [bold]arrives.", "nodetender: launch sp1", "Repaired"]
    assert sorted(parts, key=story.index) == parts
