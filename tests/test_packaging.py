"""The package installs, and runs away from the checkout, with the dependencies that are at hand."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[1]


def run(*argv, **options):
    done = subprocess.run(argv, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def files_in(package):
    found = (path.relative_to(package) for path in package.rglob("*") if path.is_file())
    return {path for path in found if "__pycache__" not in path.parts}


@pytest.fixture
def project(tmp_path):
    """A copy of the sources as they are now, committed or not."""
    project = tmp_path / "project"
    shutil.copytree(CHECKOUT / "src", project / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(CHECKOUT / name, project)
    return project


def built_wheel(project):
    run(sys.executable, "-m", "hatchling", "build", "--target=wheel", cwd=project)
    return next(project.glob("dist/*.whl"))


def git_url(project):
    git = ("git", "-C", project, "-c", "user.name=test", "-c", "user.email=test@localhost")
    isolated = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull}
    for step in (["init"], ["add", "."], ["commit", "--message=Test"]):
        run(*git, *step, env=isolated)
    return f"git+{project.as_uri()}"


@pytest.mark.parametrize("source", [built_wheel, git_url])
def test_an_installed_copy_is_whole_and_runs_outside_the_checkout(source, project, tmp_path):
    target = tmp_path / "installed"
    offline = ("--no-index", "--no-deps", "--no-build-isolation", "--no-compile", "--no-cache-dir")
    run(sys.executable, "-m", "pip", "install", *offline, "--target", target, source(project))

    for package in ("nodetender", "nodetender_lab"):
        assert files_in(target / package) == files_in(CHECKOUT / "src" / package)
    assert list(target.glob("nodetender-*.dist-info/licenses/LICENSE"))
    assert {"nodetender", "nodetender-prolog", "nodetender-wake"} <= {
        path.name for path in target.glob("bin/*")
    }

    away = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": str(target)}}
    origin = run(sys.executable, "-c", "import nodetender; print(nodetender.__file__)", **away)
    assert Path(origin.strip()).is_relative_to(target)
    assert "Keep an HPC cluster whole" in run(target / "bin/nodetender", "--help", **away)
    assert "stuck-requeue" in run(target / "bin/nodetender", "demo", "--list", **away)
