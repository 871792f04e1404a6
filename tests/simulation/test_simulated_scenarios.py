"""The scenarios that tests/lab plays on real Slurm hold on the simulated one too."""

from dataclasses import replace

import pytest

from nodetender.settings.tables import RepairSettings
from nodetender_lab.errors import NotRepaired
from nodetender_lab.scenarios import all_scenarios
from nodetender_lab.simulation.cluster import SimulatedCluster

SCENARIOS = {name: each for name, each in all_scenarios().items() if each.spec.scheduler == "slurm"}
ONLY_LAUNCHES = {repair: "off" for repair in RepairSettings.model_fields if repair != "launches"}


@pytest.mark.parametrize("name", SCENARIOS)
def test_the_failure_is_repaired(name):
    SCENARIOS[name].play(SimulatedCluster(SCENARIOS[name].spec))  # raises NotRepaired otherwise


@pytest.mark.parametrize("name", SCENARIOS)
def test_with_the_repairs_switched_off_the_failure_stays(name):
    spec = SCENARIOS[name].spec
    idle = replace(spec, settings={**spec.settings, "repairs": ONLY_LAUNCHES})
    with pytest.raises(NotRepaired):
        SCENARIOS[name].play(SimulatedCluster(idle))
