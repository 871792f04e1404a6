"""A lab whose cloud speaks as EC2 or Compute Engine, and whose nodes run the boot script."""

from dataclasses import replace
from importlib.resources import files

from nodetender_lab.host import environment
from nodetender_lab.slurm_conf import HEAD_ADDRESS
from nodetender_lab.systemd import start_with_systemd
from tests.providers.standins import ec2, gce

KEY_FILE = "/etc/nodetender/google-key.json"
_UNITS = "/etc/lab-systemd/units"
# As in an image made by the docs: slurmd and the agent are installed, but only the boot script starts them.
_IMAGE = {
    f"{_UNITS}/multi-user.target": "[Unit]\nWants=munge.service boot.service\n",
    f"{_UNITS}/boot.service": """[Unit]
After=munge.service
[Service]
Type=oneshot
EnvironmentFile=/run/host/boot.env
ExecStart=/var/boot/run
StandardError=append:/run/host/console.log
""",
}


class Ec2Lab:
    kind = "ec2"
    types, zones = ("c7i.large", "c6i.large"), ("subnet-a", "subnet-b")
    stand_in_class = ec2.Ec2
    # Like cloud-init: user data once, and from then on only the per-boot scripts.
    at_boot = "mkdir /var/boot/done || exec run-parts /var/lib/cloud/scripts/per-boot; /var/boot/script"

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
    at_boot = "/var/boot/script"

    def launch_options(self):
        return {"template": gce.TEMPLATE, "machine_types": self.types, "zones": self.zones}

    def connect(self, lab, stand_in):
        lab.head.path(KEY_FILE).write_text(stand_in.key_file())
        lab.controller.environment["GOOGLE_APPLICATION_CREDENTIALS"] = KEY_FILE
        return f'endpoint = "{stand_in.url}"'

    def id_of(self, truth):
        return gce.id_of(truth)


def connect_cloud(start_lab, cloud, spec):
    """Gives a lab whose controller is ready to be started, and the stand-in."""
    launch = {"markets": ["spot", "on-demand"], **cloud.launch_options()}
    lab = start_lab(
        replace(
            spec,
            pools=tuple(replace(pool, settings={"launch": launch, **pool.settings}) for pool in spec.pools),
            settings={**spec.settings, "providers": {"lab": {"kind": cloud.kind, "command": None}}},
            controller=False,
        )
    )
    stand_in = cloud.stand_in_class(lab.cloud, lab.head.open_socket())
    lab.cleanup.callback(stand_in.close)
    settings = lab.head.path("/etc/nodetender/nodetender.toml")
    kind = f'kind = "{cloud.kind}"'
    settings.write_text(settings.read_text().replace(kind, f"{kind}\n{cloud.connect(lab, stand_in)}"))
    return lab, stand_in


def start_booting_lab(start_lab, cloud, spec):
    """Its hosts come up under real systemd, knowing no more than a real instance would."""
    script = files("nodetender").joinpath(f"providers/{cloud.kind}/boot.sh").read_text()
    image = {**_IMAGE, "/var/boot/script": script, "/var/boot/run": f"#!/bin/sh\n{cloud.at_boot}\n"}

    def start(spec):
        lab, stand_in = connect_cloud(start_lab, cloud, replace(spec, files={**spec.files, **image}))

        def boot(instance_id, host):
            if (host.folder / "node").exists():
                return  # a reboot waits for nothing, and would find these files half written
            variables = {
                "PATH": environment()["PATH"],
                **stand_in.boot_environment(instance_id, HEAD_ADDRESS),
            }
            (host.folder / "boot.env").write_text("".join(f"{k}={v}\n" for k, v in variables.items()))
            (host.folder / "node").write_text(instance_id)  # the host name that the cloud gives it

        lab.machines.on_boot.append(boot)
        lab.controller.start()
        return lab

    return start_with_systemd(spec, start)
