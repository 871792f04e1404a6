"""Incidents against the injected truth, with the whole controller."""

import pytest

from nodetender.views.data import incident_data
from nodetender.views.incidents import accounts
from nodetender_lab.simulation.cluster import SimulatedCluster
from tests.fault_mix import SPEC, Mix


def recorded(cluster):
    return [incident_data(each, cluster.now()) for each in accounts(cluster.books)]


@pytest.mark.parametrize("seed", range(3))
def test_a_mix_of_faults_is_recorded_as_it_happened(seed):
    cluster = SimulatedCluster(SPEC, seed=seed)
    mix = Mix(cluster).play()
    assert len(mix.truths) == 8
    mix.check(recorded(cluster))
