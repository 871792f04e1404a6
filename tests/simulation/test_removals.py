"""The checks can fail: with a safety rule taken out, some seed breaks it."""

import pytest

from nodetender.controller import door
from nodetender_lab.simulation.seeds.trial import Trial
from tests.simulation.removals import REMOVALS, always


@pytest.mark.parametrize("rule", REMOVALS)
def test_without_the_rule_a_seed_fails_that_passes_with_it(rule, monkeypatch):
    removal = REMOVALS[rule]
    is_a_setting = removal.name in getattr(removal.holder, "model_fields", ())
    with monkeypatch.context() as patch:
        patch.setattr(removal.holder, removal.name, removal.replacement, raising=not is_a_setting)
        if removal.with_the_door:
            patch.setattr(door, "check", always(door.Clearance(True)))
        failures = (Trial(removal.plot(seed)).play() for seed in range(300))
        failure = next((each for each in failures if each and each.rule in removal.caught_as), None)
    assert failure, "no seed noticed"
    intact = Trial(failure.plot).play()
    assert intact is None, str(intact)
