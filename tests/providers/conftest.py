from functools import cache

import botocore.session
import pytest

from tests.providers.rigs import CommandRig, Ec2Rig, GceRig

_loader = cache(botocore.session.create_loader)


@pytest.fixture(autouse=True)
def _quick_boto(monkeypatch):
    """Each new session would read EC2's model again, for half a second, and pause between its retries."""
    monkeypatch.setattr(botocore.session, "create_loader", _loader)
    monkeypatch.setattr("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda *_: 0)


def _rig(kind, tmp_path_factory, monkeypatch):
    rig = kind(tmp_path_factory.mktemp("rig"), monkeypatch)  # short enough for a socket's path
    rig.restart()
    yield rig
    rig.cloud.mend()
    rig.stand_in.close()


@pytest.fixture(params=[CommandRig, Ec2Rig, GceRig], ids=["command", "ec2", "gce"])
def rig(request, tmp_path_factory, monkeypatch):
    yield from _rig(request.param, tmp_path_factory, monkeypatch)


@pytest.fixture(params=[Ec2Rig, GceRig], ids=["ec2", "gce"])
def cloud_rig(request, tmp_path_factory, monkeypatch):
    yield from _rig(request.param, tmp_path_factory, monkeypatch)


@pytest.fixture
def ec2(tmp_path_factory, monkeypatch):
    yield from _rig(Ec2Rig, tmp_path_factory, monkeypatch)


@pytest.fixture
def gce(tmp_path_factory, monkeypatch):
    yield from _rig(GceRig, tmp_path_factory, monkeypatch)
