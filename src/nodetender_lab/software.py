"""What a lab's hosts find in /usr: the machine's own, beneath the roots and packages that the spec needs."""

from pathlib import Path

from nodetender_lab.gridengine_packages import unpacked_gridengine
from nodetender_lab.packages import unpacked
from nodetender_lab.slurm_releases import CACHE, Release
from nodetender_lab.spec import Spec

_MACHINE = Path("/")
_PLUGINS = "usr/lib/*/slurm-wlm"


def overlays(spec: Spec, release: Release) -> dict[Path, list[Path]]:
    """Folders of the machine, each with the folders that take its place in the lab, the topmost first."""
    if spec.scheduler == "gridengine":
        return {Path("/usr"): [unpacked_gridengine() / "usr", Path("/usr")]}
    slurm = [*([_slurmdbd(release)] if spec.accounting else []), release.root or _MACHINE]
    # The machine's /usr shows through from beneath, and with it Python and its libraries.
    roots = [root for root in slurm if root != _MACHINE] + ([_mariadb()] if spec.accounting else [])
    if not roots:
        return {}
    layers = {Path("/usr"): [root / "usr" for root in (*roots, _MACHINE)]}
    if release.root:  # Slurm tries every plugin that it finds, so the machine's own must not show
        for plugins in release.root.glob(_PLUGINS):
            inside = plugins.relative_to(release.root)
            layers[_MACHINE / inside] = [root / inside for root in slurm]
    return layers


def _slurmdbd(release: Release) -> Path:
    folder = CACHE / f"slurmdbd-{release.root.name if release.root else 'own'}-{release.version}"
    # An archive that has moved on would otherwise give a slurmdbd that does not fit the release's plugins.
    packages = [f"{name}={release.version}-*" for name in ("slurmdbd", "slurm-wlm-mysql-plugin")]
    return unpacked("slurmdbd", folder, packages, needed="lib(?!mariadb)", base=release.root)


def _mariadb() -> Path:
    """The machine's, for every release: with trixie's client library, 11.8.9, slurmdbd dies as it starts."""
    return unpacked(
        "MariaDB", CACHE / "mariadb", ("libmariadb3", "mariadb-client-core", "mariadb-server-core")
    )
