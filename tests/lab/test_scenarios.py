"""The demo's scenarios, as tests."""

import pytest

from nodetender_lab.scenarios import all_scenarios

SCENARIOS = all_scenarios()


@pytest.mark.parametrize("name", SCENARIOS)
def test_the_failure_is_repaired(start_lab, name):
    scenario = SCENARIOS[name]
    scenario.play(start_lab(scenario.spec))  # raises NotRepaired otherwise
