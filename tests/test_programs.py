"""The installed programs, as a person or Slurm starts them when things are not in order."""

import json
import socket
import subprocess
import sysconfig
import time

import psutil
import pytest
from typer.main import get_command

from nodetender.cli.main import app
from nodetender.controller import service
from nodetender.hooks.wake import wake
from nodetender.programs import MIB, ProgramError, run_program


def program(name, *arguments, **options):
    argv = [f"{sysconfig.get_path('scripts')}/{name}", *map(str, arguments)]
    return subprocess.run(argv, capture_output=True, text=True, timeout=120, check=False, **options)


@pytest.fixture
def config(tmp_path):
    path = tmp_path / "nodetender.toml"
    path.write_text(f'state_dir = "{tmp_path}/state"\n[scheduler]\nbin_dir = "{tmp_path}"\n')
    return path


def test_without_slurm_plan_fails_with_one_sentence_and_writes_nothing(config):
    done = program("nodetender", "--config", config, "plan")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "cannot find scontrol" in done.stderr
    assert "bin_dir" in done.stderr
    assert list(config.parent.iterdir()) == [config]


def test_bad_settings_exit_2_and_name_their_line(config):
    config.write_text("\nintervall = '5s'")
    done = program("nodetender", "run", env={"NODETENDER_CONFIG": str(config)})
    assert done.returncode == 2
    assert done.stderr == f"nodetender: {config}:2: intervall: unknown key; did you mean 'interval'?\n"


def test_ignoring_needs_neither_scheduler_nor_controller(config):
    assert (
        program("nodetender", "--config", config, "ignore", "n[1-2]", "--reason", "new GPUs").returncode == 0
    )
    events = json.loads(program("nodetender", "--config", config, "events", "--json").stdout)
    assert [(event["action"], event["target"]) for event in events] == [("ignore", "n1"), ("ignore", "n2")]
    assert "new GPUs" in events[0]["why"]


def test_the_prolog_exits_0_even_when_scontrol_fails(tmp_path):
    (tmp_path / "scontrol").write_text("#!/bin/sh\necho broken >&2; exit 1\n")
    (tmp_path / "scontrol").chmod(0o755)
    done = program("nodetender-prolog", env={"PATH": str(tmp_path), "SLURM_JOB_NODELIST": "n1"})
    assert (done.returncode, done.stderr) == (0, "nodetender-prolog: scontrol failed: broken\n")


def test_the_prolog_waits_for_the_address_of_a_node_that_was_up_before_it_looked(tmp_path):
    # Asked for the third time, Slurm has an address. The name is too long for anybody to be asked about it.
    name = "n" * 70
    (tmp_path / "scontrol").write_text(
        f"""#!/bin/sh
echo >> {tmp_path}/asked
[ "$(wc -l < {tmp_path}/asked)" -ge 3 ] && address=192.0.2.1 || address={name}
printf 'NodeName={name}\\n   NodeAddr=%s\\n   State=ALLOCATED+CLOUD\\n' $address
"""
    )
    (tmp_path / "scontrol").chmod(0o755)
    done = program("nodetender-prolog", env={"PATH": f"{tmp_path}:/usr/bin:/bin", "SLURM_JOB_NODELIST": name})
    assert (done.returncode, done.stderr, (tmp_path / "asked").read_text()) == (0, "", "\n" * 3)


def test_a_wake_up_reaches_the_first_listener_and_needs_none(tmp_path):
    path = tmp_path / "wake"
    wake(str(path))
    with service._listening_for_wakeups(path) as (first,), service._listening_for_wakeups(path) as second:
        assert second == []
        wake(str(path))
        assert first.recv(1, socket.MSG_DONTWAIT) == b""
    assert not path.exists()


def test_a_child_that_keeps_the_pipes_open_costs_no_answer_and_runs_on():
    done = run_program(["sh", "-c", "sleep 600 & echo $!; echo note >&2; exit 3"], timeout=300)
    child = psutil.Process(int(done.stdout))
    assert child.status() != psutil.STATUS_ZOMBIE
    child.kill()
    assert (done.status, done.stderr) == (3, "note\n")


@pytest.mark.parametrize(("command", "echoed"), [("cat", True), ("true", False)])
def test_a_large_input_blocks_nothing_and_output_up_to_the_limit_is_whole(command, echoed):
    text = "x" * MIB
    assert run_program([command], timeout=300, stdin=text, most_output=MIB).stdout == text * echoed


@pytest.mark.parametrize(
    ("script", "timeout", "said"),
    [
        ("wait", 1, "no answer within 1 s"),
        ("exec >&- 2>&-; wait", 1, "no answer within 1 s"),
        ("yes", 300, "more than the limit of 1 MiB on its standard output"),
        ("yes >&2", 300, "more than the limit of 1 MiB on its standard error"),
    ],
)
def test_a_program_that_hangs_or_floods_is_ended_with_its_children(tmp_path, script, timeout, said):
    script = f"sleep 600 >&- 2>&- & echo $! > {tmp_path}/pid; {script}"
    with pytest.raises(ProgramError, match=said):
        run_program(["sh", "-c", script], timeout=timeout, most_output=MIB)
    pid, deadline = int((tmp_path / "pid").read_text()), time.monotonic() + 30
    while psutil.pid_exists(pid) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


def test_every_command_prints_its_help(capsys):
    def paths(command, *words):
        yield words
        for name, inner in getattr(command, "commands", {}).items():
            yield from paths(inner, *words, name)

    for words in paths(get_command(app)):
        with pytest.raises(SystemExit, match="0"):
            app([*words, "--help"], prog_name="nodetender")
        assert capsys.readouterr().out.startswith(" ".join(["Usage: nodetender", *words]))


def test_a_missing_argument_exits_2_and_is_named():
    done = program("nodetender", "why")
    assert (done.returncode, "Missing argument 'NAME'" in done.stderr) == (2, True)
