"""The offline install. The bundle is made from the packages at hand, so no part of this needs a network."""

import os
import subprocess
import sys
import sysconfig
import zipfile
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement

CHECKOUT = Path(__file__).parents[2]

pytestmark = pytest.mark.cluster


def repack(name, folder, done):
    """Turn an installed package, and those that it needs, back into wheels."""
    package = distribution(name)
    if package.name in done:
        return
    done.add(package.name)
    for needed in map(Requirement, package.requires or ()):
        if needed.marker is None or needed.marker.evaluate({"extra": ""}):
            repack(needed.name, folder, done)
    if name != "nodetender":
        tag = [line[5:] for line in package.read_text("WHEEL").splitlines() if line.startswith("Tag: ")][-1]
        wheel = folder / f"{package.name.replace('-', '_')}-{package.version}-{tag}.whl"
        with zipfile.ZipFile(wheel, "w") as archive:
            for file in package.files:
                if file.parts[0] != ".." and file.suffix != ".pyc" and file.name != "INSTALLER":
                    archive.write(file.locate(), file)


def test_a_bundle_installs_with_no_network_and_refuses_what_would_go_wrong(tmp_path):
    (wheels := tmp_path / "at-hand").mkdir()
    done = set()
    for name in ("nodetender", "pip", "hatchling"):
        repack(name, wheels, done)

    def offline(*argv, **more):
        env = {"PATH": os.environ["PATH"], "PYTHON": sys.executable, "PIP_CONFIG_FILE": os.devnull} | more
        return subprocess.run(
            ["unshare", "--net", *argv], env=env, capture_output=True, text=True, umask=0o077
        )

    local = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": wheels, "PIP_NO_CACHE_DIR": "1"}
    version = sysconfig.get_python_version()
    made = offline(CHECKOUT / "scripts/make-bundle", OUT=tmp_path, PYTHON_VERSION=version, **local)
    assert made.returncode == 0, made.stderr
    subprocess.run(["tar", "-C", tmp_path, "-xf", made.stdout.strip()], check=True)
    install, prefix = tmp_path / "nodetender-offline/install", tmp_path / "opt"

    assert f"dnf install python{version}" in offline(install, prefix, PYTHON="/bin/false").stderr
    assert "holds something else" in offline(install, wheels).stderr
    assert not prefix.exists()

    installed = offline(install, prefix)
    assert installed.returncode == 0, installed.stderr
    assert (prefix / "bin/nodetender-wake").stat().st_mode & 0o005 == 0o005
    (settings := tmp_path / "settings.toml").write_text(f'state_dir = "{tmp_path}/state"')
    assert "Paused" in offline(prefix / "bin/nodetender", "--config", settings, "pause").stdout
    assert not list(prefix.rglob("nodetender_lab"))
    refused = offline(prefix / "bin/nodetender", "demo", "--simulated")
    assert (refused.returncode, "leaves out the demo" in refused.stderr) == (2, True)

    next(install.parent.glob("wheels/rich-*")).write_text("cut short")
    assert "the bundle is damaged" in offline(install, prefix).stderr
