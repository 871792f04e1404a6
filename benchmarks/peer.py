"""ParallelCluster's real clustermgtd on a lab's head node, at its default timings, with moto for EC2.

Its sibling computemgtd must never be run here: it shuts its host down.
"""

import json
import sysconfig
from pathlib import Path

from nodetender_lab.daemon import Daemon
from nodetender_lab.slurm_conf import HEAD_ADDRESS
from nodetender_lab.spec import Pool, Spec

PROJECT = Path(__file__).resolve().parents[1]
PEER = PROJECT / ".venv/parallelcluster"  # from `scripts/set-up parallelcluster`
BIN = sysconfig.get_path("scripts")
ROOT = "/var/peer"
HEARTBEAT = "/home/shared/heartbeat"

ENVIRONMENT = {
    "PATH": f"{ROOT}/bin:/usr/bin:/bin",
    "CONFIG_FILE": f"{ROOT}/clustermgtd.conf",
    "SLURM_CONF": "/etc/slurm/slurm.conf",
    "SLURM_BINARIES_DIR": f"{ROOT}/bin",
    "AWS_ENDPOINT_URL": "http://127.0.0.1:5000",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_ACCESS_KEY_ID": "none",
    "AWS_SECRET_ACCESS_KEY": "none",
    "AWS_EC2_METADATA_DISABLED": "true",
    "MOTO_EC2_LOAD_DEFAULT_AMIS": "false",
}

SETTINGS = f"""\
[clustermgtd]
region = us-east-1
cluster_name = lab
dynamodb_table = none
head_node_private_ip = {HEAD_ADDRESS}
head_node_hostname = head
heartbeat_file_path = {HEARTBEAT}
fleet_config_file = {ROOT}/fleet.json
compute_console_logging_enabled = false
disable_capacity_blocks_management = true
"""

EC2_CALL = """
import boto3, json, sys
print(json.dumps(getattr(boto3.client("ec2"), sys.argv[1])(**json.loads(sys.argv[2])), default=str))
"""


def spec(nodes, *more_slurm_conf):
    """A cluster set up as ParallelCluster sets up its own."""
    fleet = {"q": {"c": {"Api": "run-instances", "Instances": [{"InstanceType": "c5.large"}]}}}
    files = {
        f"{ROOT}/clustermgtd.conf": SETTINGS,
        f"{ROOT}/fleet.json": json.dumps(fleet),
        f"{ROOT}/etc/pcluster/parallelcluster_partition_nodelist_mapping.json": json.dumps({"q": nodes}),
        f"{ROOT}/bin/sudo": '#!/bin/sh\nexec "$@"\n',
        f"{ROOT}/bin/get-compute-fleet-status.sh": '#!/bin/sh\necho \'{"status":"RUNNING"}\'\n',
        f"{ROOT}/bin/update-compute-fleet-status.sh": "#!/bin/sh\n",
        "/var/log/parallelcluster/clustermgtd.events": "",
    }
    timings = ("SlurmdTimeout=180", "SuspendTimeout=120", "AuthInfo=cred_expire=70", "SuspendTime=86400")
    return Spec(
        (Pool("q", nodes),),
        slurm_conf=(*timings, "SlurmctldParameters=idle_on_node_suspend", *more_slurm_conf),
        prolog=False,
        controller=False,
        settings={"pools": None, "providers": None},
        files=files,
    )


def start_ec2(lab):
    for tool in ("scontrol", "sinfo"):
        lab.run("ln", "-s", f"/usr/bin/{tool}", f"{ROOT}/bin/{tool}")
    moto = _daemon(lab, f"{BIN}/moto_server", "-H", "127.0.0.1", "-p", "5000")
    lab.wait_until("moto listens", lambda: "Running on" in moto.log(), 300)


def start_clustermgtd(lab):
    daemon = _daemon(lab, f"{PEER}/bin/clustermgtd")
    lab.wait_until("clustermgtd has made a loop", lambda: lab.read("heartbeat"), 300)
    return daemon


def boot(lab, names):
    """Power these nodes up as slurm_resume would. Gives their instances' ids."""
    lab.run("scontrol", "update", f"nodename={','.join(names)}", "state=power_up")
    lab.wait_until("they are wanted", lambda: all("POWERING_UP" in lab.node(name).flags for name in names))
    addresses = {name: f"10.77.2.{n}" for n, name in enumerate(names, 1)}
    for name, address in addresses.items():
        lab.run("sh", "-c", f"echo {address} {name} >> /etc/hosts")
        lab.run("scontrol", "update", f"nodename={name}", f"nodeaddr={address}")
        lab.cloud.add(name, boots=True, address=address)
    ids = {name: register(lab, address) for name, address in addresses.items()}
    lab.wait_until("they are idle", lambda: all(lab.node(name).idle for name in names))
    return ids


def register(lab, address):
    """Make moto list an instance at this address. Gives its id."""
    tags = [
        {"Key": "parallelcluster:cluster-name", "Value": "lab"},
        {"Key": "parallelcluster:node-type", "Value": "Compute"},
    ]
    made = ec2(
        lab,
        "run_instances",
        ImageId="ami-12345678",
        MinCount=1,
        MaxCount=1,
        PrivateIpAddress=address,
        TagSpecifications=[{"ResourceType": "instance", "Tags": tags}],
    )
    return made["Instances"][0]["InstanceId"]


def ec2(lab, call, **parameters):
    environment = [f"{name}={value}" for name, value in ENVIRONMENT.items()]
    done = lab.run(
        "env", *environment, f"{PEER}/bin/python", "-c", EC2_CALL, call, json.dumps(parameters), timeout=300
    )
    return json.loads(done.stdout)


def _daemon(lab, program, *arguments):
    daemon = Daemon(lab.head, [program, *arguments], lab.head.folder / f"{Path(program).name}.log")
    daemon.environment.update(ENVIRONMENT)
    daemon.start()
    return daemon
