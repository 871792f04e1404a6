"""The same failure on the scheduler that it was reported against."""

from dataclasses import replace

from nodetender_lab.scenarios import stale_exports

_ON_SLURM = stale_exports.SCENARIO

SCENARIO = replace(
    _ON_SLURM,
    name="stale-exports-gridengine",
    title="The same on Grid Engine",
    spec=replace(_ON_SLURM.spec, scheduler="gridengine"),
    by_default=False,
)
