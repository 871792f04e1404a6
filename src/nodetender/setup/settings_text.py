"""The settings file that `init` writes. A line that begins "#" with no space is a setting, switched off."""

import json

from nodetender.settings.tables import RepairSettings, SchedulerSettings
from nodetender.setup.slurm_facts import Provisioner

REPAIRS = {
    "held_jobs": "release jobs that the scheduler held after a node failure",
    "cancel_and_requeue": "the last cure for BadConstraints; others may briefly see the job CANCELLED",
    "stuck_jobs": "free jobs that wait on a node that is gone",
    "restarts": "start a job that lost its node at once, not after the requeue delay",
    "fallback": "move jobs as [jobs] fallback says",
    "drains": "return drained nodes that are clean; reboot or replace dirty ones",
    "mounts": "drain a node while one of its required_mounts does not answer",
    "silent_nodes": "fence a node that has gone silent, and restart its jobs",
    "health": "drain a node in service for a failed health check, and repair it",
    "black_holes": "drain a node that fails the jobs that it is given",
    "lemons": "set aside a node that has fault after fault",
    "evacuations": "on a spot notice or a shutdown, warn the node's jobs and requeue them",
    "lost_nodes": "pools: give up a node whose instance has ended",
    "launches": "pools: launch instances for the nodes that the scheduler wants",
    "power_downs": "pools: terminate the instances of nodes that it has released",
    "orphans": "pools: terminate this cluster's instances that back no node",
    "membership": "pools: keep [hosts] and [exports] in step with the instances",
}

_HEAD = """\
# nodetender's settings, for the controller and the agents. Every key is optional.
# After a change: `nodetender doctor`, then `systemctl reload nodetender`. Agents notice by themselves.
# Everybody may read this file, so keep passwords and tokens out of it.

#state_dir = "/var/lib/nodetender"
#interval = "5s"
"""

_OPTIONAL = """\
# To try it on a part of the cluster first:
#[scope]
#nodes = "node[01-04]"
#partitions = ["test"]

[drains]
# How long a node must be clean before it returns.
#settle = "30s"
# The nodes that may be rebooted to clear unkillable processes. By default none.
#reboot_nodes = "node[01-04]"
# After so many, a node is set aside until a person returns it.
#max_repairs_per_day = 3
# What must hold before a node returns.
#required_mounts = ["/home"]
#check = ["/usr/sbin/nhc", "MARK_OFFLINE=0"]

[health]
# The built-in checks need nothing here. To run the site's check on nodes in service too:
#check_every = "5m"
# What must pass after a hardware fault.
#burn_in = ["/usr/local/sbin/burn-in"]
#severity = { "xid-63" = "degraded", "clock-skew" = "off" }

[silent]
# How long a node must be silent before it is fenced.
#after = "60s"

# How servers are switched off and on, by a fence agent. `nodetender doctor` asks each for its status.
#[power.bmcs]
#nodes = "node[01-04]"
#agent = "/usr/sbin/fence_redfish"
#options = { ip = "{node}-bmc", username = "admin", password_script = "/etc/nodetender/bmc-password" }

[jobs]
# Move a job that keeps losing its nodes from one partition to another.
#fallback = { "spot" = "on-demand" }
#fallback_after_interruptions = 2

[notify]
# Apprise URLs, or files of them. `nodetender notify-test` tries them.
#urls = ["mailto://example.org?smtp=localhost&from=nodetender@example.org&to=hpc-admins@example.org"]
#digest_every = "1d"

# The dashboard, /metrics and /healthz:
#[web]
#listen = "127.0.0.1:9723"
#token_file = "/etc/nodetender/web.token"
"""

_POOLS = """\
# To have nodetender launch and terminate nodes, keep one of these three. `nodetender doctor` then gives the
# slurm.conf lines, and checks the template, subnets and types. Prices are of an instance for an hour.

# Amazon EC2. The template's user data is `nodetender boot-script ec2`. EC2 tells its spot prices.
#[providers.aws]
#kind = "ec2"
#region = "us-east-1"

#[pools.ec2]
#nodes = "ec2-[1-100]"
#provider = "aws"
#max_instances = 15
#on_demand_price = 0.70

#[pools.ec2.launch]
#template = "compute"
#instance_types = ["c7i.4xlarge", "c6i.4xlarge"]
#subnets = ["subnet-0a1b2c", "subnet-3d4e5f"]
#markets = ["spot"]

# Google Compute Engine. The template's startup-script is `nodetender boot-script gce`.
#[providers.google]
#kind = "gce"
#project = "hpc-project"

#[pools.gce]
#nodes = "gce-[1-100]"
#provider = "google"
#max_instances = 15
#price = 0.25
#on_demand_price = 0.75

#[pools.gce.launch]
#template = "compute"
#machine_types = ["n2-standard-16", "n2d-standard-16"]
#zones = ["us-central1-a", "us-central1-b"]
#markets = ["spot"]

# Azure or any other cloud, through a program of your own.
#[providers.site]
#kind = "command"
#command = ["/usr/local/bin/our-cloud"]

#[pools.spot]
#nodes = "spot-[1-100]"
#provider = "site"
#max_instances = 15

# At a cap, launches and fall-backs stop. Jobs run on.
#[spend]
#max_per_month = 5000
"""


def settings_text(scheduler: SchedulerSettings, provisioner: Provisioner | None) -> str:
    pools = (
        f"# {provisioner.name} launches this cluster's nodes, so add no pools.\n" if provisioner else _POOLS
    )
    return "\n".join((_HEAD, _scheduler(scheduler), _repairs(), _agent(provisioner), _OPTIONAL, pools))


def _scheduler(scheduler: SchedulerSettings) -> str:
    chosen = {"kind": scheduler.kind} | scheduler.model_dump(mode="json", exclude_defaults=True)
    lines = (f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in chosen.items())
    return "[scheduler]\n" + "".join(lines)


def _repairs() -> str:
    lines = [
        '# Each is "act", "report" or "off". `nodetender plan` and `nodetender events` show what a repair',
        '# would have done; once you agree with it, set it to "act". One that is left out acts,',
        "# except silent_nodes, health, black_holes and lemons, which only report.",
        "[repairs]",
    ]
    for name in RepairSettings.model_fields:
        lines.append(f'{name} = "report"'.ljust(31) + f"# {REPAIRS[name]}")
    return "\n".join(lines) + "\n"


def _agent(provisioner: Provisioner | None) -> str:
    cloud = f'cloud = "{provisioner.cloud}"' if provisioner else '#cloud = "ec2"'
    restart = "# Start slurmd or munged again when it has crashed.\n#restart_daemons = true\n"
    return f'[agent]\n# Whose spot notices to watch for: "ec2", "gce" or "azure".\n{cloud}\n{restart}'
