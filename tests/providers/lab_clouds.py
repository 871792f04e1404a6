"""A lab whose cloud speaks as EC2 or Compute Engine, and whose nodes run the boot script."""

from dataclasses import replace
from importlib.resources import files

from nodetender.lab.slurm_conf import HEAD_ADDRESS
from tests.providers.standins import ec2, gce

KEY_FILE = "/etc/nodetender/google-key.json"
# A lab host has no systemd. Its first process starts munge and slurmd once /run/host/node names the node.
SYSTEMCTL = """#!/bin/sh
echo "$*" >>/run/host/systemctl.log
case "$*" in *slurmd.service*) hostname >/run/host/node ;; esac
"""


class Ec2Lab:
    kind = "ec2"
    types, zones = ("c7i.large", "c6i.large"), ("subnet-a", "subnet-b")
    stand_in_class = ec2.Ec2

    def launch_options(self):
        return {"template": ec2.TEMPLATE, "instance_types": self.types, "subnets": self.zones}

    def connect(self, lab, stand_in):
        """Gives the provider's settings."""
        lab.controller.environment.update(stand_in.environment)
        return 'region = "us-east-1"'

    def id_of(self, truth):
        return truth.id


class GceLab:
    kind = "gce"
    types, zones = ("c3-standard-4", "n2-standard-4"), gce.ZONES[:2]
    stand_in_class = gce.Gce

    def launch_options(self):
        return {"template": gce.TEMPLATE, "machine_types": self.types, "zones": self.zones}

    def connect(self, lab, stand_in):
        lab.head.path(KEY_FILE).write_text(stand_in.key_file())
        lab.controller.environment["GOOGLE_APPLICATION_CREDENTIALS"] = KEY_FILE
        return f'endpoint = "{stand_in.url}"'

    def id_of(self, truth):
        return gce.id_of(truth)


def start_cloud_lab(start_lab, cloud, spec):
    """Gives the lab, with its controller running, and the stand-in."""
    launch = {"markets": ["spot", "on-demand"], **cloud.launch_options()}
    script = files("nodetender").joinpath(f"providers/boot/{cloud.kind}.sh").read_text()
    lab = start_lab(
        replace(
            spec,
            pools=tuple(replace(pool, settings={"launch": launch, **pool.settings}) for pool in spec.pools),
            settings={**spec.settings, "providers": {"lab": {"kind": cloud.kind, "command": None}}},
            files={"/var/boot/script": script, "/var/boot/bin/systemctl": SYSTEMCTL},
            controller=False,
        )
    )
    stand_in = cloud.stand_in_class(lab.cloud, lab.head.open_socket())
    lab.cleanup.callback(stand_in.close)
    settings = lab.head.path("/etc/nodetender/nodetender.toml")
    kind = f'kind = "{cloud.kind}"'
    settings.write_text(settings.read_text().replace(kind, f"{kind}\n{cloud.connect(lab, stand_in)}"))

    def boot(instance_id, host):
        variables = [f"{k}={v}" for k, v in stand_in.boot_environment(instance_id, HEAD_ADDRESS).items()]
        host.run("env", "PATH=/var/boot/bin:/usr/bin:/bin", *variables, "/var/boot/script")
        lab.cloud.bind(instance_id, host.run("hostname").stdout.strip())  # so that faults can name the node

    lab.machines.on_boot.append(boot)
    lab.controller.start()
    return lab, stand_in
