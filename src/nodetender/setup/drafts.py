"""The files that `init` writes, all into the folder of the settings, and what is then left to do."""

import os
import re
import shlex
import shutil
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from nodetender.errors import NodetenderError, UsageError
from nodetender.membership.files import back_up, read_file, replace_file
from nodetender.schedulers.choice import make_scheduler
from nodetender.settings.loading import load_settings, parse_settings
from nodetender.settings.tables import SchedulerSettings, Settings
from nodetender.setup.accounts import Account
from nodetender.setup.doctor import examine_slurm
from nodetender.setup.settings_text import settings_text
from nodetender.setup.site import PROLOG_WRAPPER, Site, program
from nodetender.setup.slurm_facts import Provisioner, SlurmFacts, find_provisioner, read_slurm_facts
from nodetender.text import counted, printable

SLURM_LINES = "slurm.conf.add"
_USUAL_BIN_DIRS = ("/bin", "/usr/bin", "/usr/local/bin")
_USUAL_CONF = Path("/etc/slurm/slurm.conf")

CONTROLLER_UNIT = "nodetender.service"
_SHIPPED_PROGRAM = "/opt/nodetender/bin/nodetender"


@dataclass(frozen=True, slots=True)
class Draft:
    path: Path
    text: str


@dataclass(frozen=True, slots=True)
class SetUp:
    found: str
    drafts: tuple[Draft, ...]
    steps: tuple[str, ...]


def draft_set_up(path: Path, user: str, *, grid_engine: bool) -> SetUp:
    """Changes nothing. Settings that exist are a person's: they get no draft, and the rest is made to fit."""
    if Account.named(user) is None:
        raise UsageError(f"--user: there is no user {user!r}")
    existing = load_settings(path) if os.access(path, os.F_OK) else None
    asked = SchedulerSettings(kind="gridengine" if grid_engine else "slurm")
    scheduler = _as_found(existing.scheduler if existing else asked)
    facts = read_slurm_facts(scheduler) if scheduler.kind == "slurm" else None
    provisioner = find_provisioner(facts) if facts else None
    text = settings_text(scheduler, provisioner)
    settings = existing or parse_settings(text)
    if user != "root" and (settings.exports or settings.hosts):
        raise UsageError("with [hosts] or [exports] the controller must run as root; leave out --user")
    view = make_scheduler(settings).read()

    drafts = [] if existing else [Draft(path, text)]
    drafts += [Draft(path.with_name(name), unit) for name, unit in units(path, user).items()]
    if facts:
        wrapper = None if provisioner else _prolog_wrapper(scheduler)
        drafts += [Draft(path.with_name(PROLOG_WRAPPER), wrapper)] if wrapper else []
        prolog = path.with_name(PROLOG_WRAPPER) if wrapper else None
        site = Site(settings, path, view.nodes, sees_scheduler=True, prolog_wrapper=prolog)
        drafts.append(Draft(path.with_name(SLURM_LINES), _slurm_lines(site, facts)))
    found = f"Cluster {view.cluster} has {counted(len(view.nodes), 'node')}."
    if existing:
        found += f" The settings in {path} stay as they are."
    elif provisioner:
        found += f" {provisioner.name} launches them, so nodetender is set up beside it, with no pools."
    steps = _steps(path, settings, user, provisioner, slurm=facts is not None)
    return SetUp(found, tuple(drafts), tuple(steps))


def _as_found(scheduler: SchedulerSettings) -> SchedulerSettings:
    """What this shell knows of where the scheduler is. Neither a systemd unit nor a prolog inherits that."""
    if scheduler.kind == "gridengine":
        root = os.environ.get("SGE_ROOT")
        place = {"root": Path(root).absolute() if root else None, "cell": os.environ.get("SGE_CELL") or None}
        return scheduler.model_copy(update=place)
    conf, scontrol = os.environ.get("SLURM_CONF"), shutil.which("scontrol")
    folder = Path(scontrol).absolute().parent if scontrol else None
    found = {
        "conf": scheduler.conf or (Path(conf).absolute() if conf else None),
        "bin_dir": scheduler.bin_dir or (None if str(folder) in _USUAL_BIN_DIRS else folder),
    }
    return scheduler.model_copy(update=found)


def _prolog_wrapper(scheduler: SchedulerSettings) -> str | None:
    if scheduler.bin_dir is None and scheduler.conf in (None, _USUAL_CONF):
        return None
    lines = ["#!/bin/sh", "# A PrologSlurmctld. Slurm starts it with no word of where Slurm itself is."]
    if scheduler.bin_dir:
        lines.append(f"export PATH={shlex.quote(str(scheduler.bin_dir))}:/usr/bin:/bin")
    if scheduler.conf:
        lines.append(f"export SLURM_CONF={shlex.quote(str(scheduler.conf))}")
    lines += [shlex.quote(str(program("nodetender-prolog"))), "exit 0  # anything else would requeue the job"]
    return "\n".join(lines) + "\n"


def _slurm_lines(site: Site, facts: SlurmFacts) -> str:
    """What `doctor` would ask for."""
    paragraphs = []
    for _, finding in examine_slurm(site, facts):
        if finding.slurm_conf or finding.mend.startswith("in slurm.conf"):
            said = [printable(text) for text in (finding.why, finding.mend) if text]
            comment = [f"# {line}" for text in said for line in textwrap.wrap(text, 100)]
            paragraphs.append("\n".join([*comment, *finding.slurm_conf]))
    if not paragraphs:
        return "# slurm.conf needs no change.\n"
    head = "# For slurm.conf, each in place of any line with the same key. Then restart slurmctld and slurmd."
    return "\n\n".join([head, *paragraphs]) + "\n"


def _steps(
    path: Path, settings: Settings, user: str, provisioner: Provisioner | None, *, slurm: bool
) -> Iterator[str]:
    folder = shlex.quote(str(path.parent))
    if slurm:
        where = f"{provisioner.name}'s own Slurm settings" if provisioner else "slurm.conf"
        yield f"Read {path.with_name(SLURM_LINES)}, and put what you agree with into {where}."
    if user != "root":
        yield f"install -d -o {user} {shlex.quote(str(settings.state_dir))}"
    yield f"cp {folder}/{CONTROLLER_UNIT} /etc/systemd/system/ && systemctl enable --now nodetender"
    yield (
        f"On each compute node, with nodetender and {folder} in the same places: "
        f"cp {folder}/nodetender-*.service /etc/systemd/system/ && systemctl enable --now nodetender-agent"
    )
    yield f'Run `nodetender doctor` and `nodetender plan`, and set the repairs in {path} to "act" one by one.'


# The systemd units, fitted to this installation.


def units(settings_path: Path, user: str) -> dict[str, str]:
    """By file name. With the settings named, a missing file is an error and not a quiet dry run."""
    command = f"{_word(program('nodetender'))} --config {_word(settings_path)}"
    texts = {}
    for unit in sorted(files("nodetender").joinpath("units").iterdir(), key=lambda each: each.name):
        texts[unit.name] = unit.read_text().replace(_SHIPPED_PROGRAM, command)
    texts[CONTROLLER_UNIT] = texts[CONTROLLER_UNIT].replace("\nUser=root\n", f"\nUser={user}\n")
    return texts


def _word(path: Path) -> str:
    text = str(path).replace("%", "%%").replace("$", "$$")
    return text if re.fullmatch(r"[\w/.%$+-]+", text) else '"' + re.sub(r'(["\\])', r"\\\1", text) + '"'


# Putting drafts on disk without losing what a person wrote.


def write_draft(draft: Draft, *, force: bool) -> str:
    """Gives a line that says what happened."""
    path = draft.path
    if not os.path.lexists(path):
        _create(path, draft.text)
        return f"wrote     {path}"
    old = read_file(path)
    if old == draft.text:
        return f"unchanged {path}"
    if not force:
        return f"kept      {path}, which exists and differs"
    backup = back_up(path, old)
    replace_file(path, old, draft.text)
    return f"replaced  {path}; the old one is {backup.name}"


def _create(path: Path, text: str) -> None:
    """For all to read, whatever the umask: SlurmUser runs the prolog, and users run `status`."""
    try:
        if not path.parent.is_dir():
            path.parent.mkdir(parents=True)
            path.parent.chmod(0o755)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
        path.chmod(0o755 if text.startswith("#!") else 0o644)
    except OSError as error:
        remedy = "run this as root, name another place with --config, or only look with --dry-run"
        raise NodetenderError(f"cannot write {path}: {error.strerror}; {remedy}") from None
