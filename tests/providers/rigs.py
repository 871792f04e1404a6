"""Each kind of provider, wired to the lab's fake cloud through its own protocol."""

import sys
import time
import uuid
from dataclasses import replace
from functools import partial

from nodetender.model.records import Launch
from nodetender.providers import KINDS, make_provider
from nodetender_lab import cloud_client, cloud_command
from nodetender_lab.clock import RealClock
from nodetender_lab.cloud import Cloud
from nodetender_lab.request_server import RequestServer
from nodetender_lab.spec import CLUSTER
from tests.providers.standins import ec2, gce


class Rig:
    """Subclasses give `settings` and `options`, as a settings file would."""

    def __init__(self):
        self.cloud = Cloud(RealClock())
        self.cloud.faults.pending_seconds = 0

    def restart(self, **settings):
        """A provider that remembers nothing, as after a crash."""
        table = self.settings | settings
        self.provider = make_provider(KINDS[table["kind"]].model_validate(table))
        return self.provider

    def id_of(self, truth):
        return truth.id

    def truth(self, instance):
        [found] = [each for each in self.cloud.instances(None) if self.id_of(each) == instance.id]
        return found

    def plan(self, *nodes, choice=0, pool="spot", **options):
        options = self.options | options
        now = time.time()
        offering = self.provider.offerings(options)[choice]
        return Launch(str(uuid.uuid4()), "cloud", pool, nodes, offering, options, now, now)

    def send(self, launch, cluster=CLUSTER):
        return sorted(self.provider.launch(cluster, launch), key=lambda each: launch.nodes.index(each.node))

    def launch(self, *nodes, **choices):
        return self.send(self.plan(*nodes, **choices))

    def census(self, *known):
        return by_id(self.provider.census(CLUSTER, {each.id for each in known}))

    def status(self, *known):
        return by_id(self.provider.status(CLUSTER, {each.id for each in known}))

    def terminate(self, *instances):
        return self.provider.terminate(CLUSTER, [each.id for each in instances])


def by_id(listing):
    return {each.id: each for each in listing.instances}


def again(launch, after=10):
    """The launch as the controller sends it a second time."""
    return replace(launch, created_at=launch.created_at - after, sent_at=time.time())


class CommandRig(Rig):
    def __init__(self, folder, monkeypatch):
        super().__init__()
        path = str(folder / "cloud")
        self.stand_in = RequestServer(path, partial(cloud_command.answer, self.cloud), root_only=False)
        self.settings = {"kind": "command", "command": [sys.executable, "-IS", cloud_client.__file__, path]}
        self.options = {}


class Ec2Rig(Rig):
    def __init__(self, folder, monkeypatch):
        super().__init__()
        self.stand_in = ec2.Ec2(self.cloud)
        for name, value in self.stand_in.environment.items():
            monkeypatch.setenv(name, value)
        self.settings = {"kind": "ec2", "region": "us-east-1"}
        self.options = {"template": ec2.TEMPLATE, "subnets": ["subnet-a", "subnet-b"]}


class GceRig(Rig):
    def __init__(self, folder, monkeypatch):
        super().__init__()
        self.stand_in = gce.Gce(self.cloud)
        self.key_file = folder / "key.json"
        self.key_file.write_text(self.stand_in.key_file())
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(self.key_file))
        self.settings = {"kind": "gce", "endpoint": self.stand_in.url}
        self.options = {"template": gce.TEMPLATE, "zones": list(gce.ZONES[:2])}

    def id_of(self, truth):
        return gce.id_of(truth)
