"""The EC2 provider against moto, an imitation that was written without it in mind."""

import boto3
import pytest
from moto.server import ThreadedMotoServer

from nodetender.model.instances import InstanceState, MachineSize
from nodetender_lab.spec import CLUSTER
from tests.providers.rigs import Rig, again


@pytest.fixture
def moto(monkeypatch):
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://{}:{}".format(*server.get_host_and_port()))
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "moto")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "moto")
    yield boto3.Session(region_name="us-east-1").client("ec2")
    server.stop()


def test_the_whole_life_of_instances(moto):
    image = moto.describe_images()["Images"][0]["ImageId"]
    moto.create_launch_template(LaunchTemplateName="compute", LaunchTemplateData={"ImageId": image})
    subnet = moto.describe_subnets()["Subnets"][0]["SubnetId"]
    [untagged] = moto.run_instances(ImageId=image, MinCount=1, MaxCount=1)["Instances"]
    rig = Rig()
    rig.settings = {"kind": "ec2", "region": "us-east-1"}
    rig.options = {
        "template": "compute",
        "instance_types": ["c5.large"],
        "subnets": [subnet],
        "markets": ["spot"],
    }
    rig.restart()

    # moto makes only MinCount instances, so each node has a launch of its own.
    launch = rig.plan("sp-1")
    [plain], [stopped], [protected] = rig.send(launch), rig.launch("sp-2"), rig.launch("sp-3")
    [foreign] = rig.send(rig.plan("sp-1"), cluster="other")
    ours = plain, stopped, protected
    [described] = moto.describe_instances(InstanceIds=[plain.id])["Reservations"][0]["Instances"]
    assert [described[key] for key in ("InstanceLifecycle", "InstanceType", "SubnetId")] == [
        "spot",
        "c5.large",
        subnet,
    ]

    rig.restart()
    assert [each.id for each in rig.send(again(launch))] == [plain.id]  # moto itself would make another
    assert {(e.id, e.node, e.token, e.address, e.state, e.trouble) for e in rig.census().values()} == {
        (e.id, e.node, e.token, e.address, InstanceState.RUNNING, None) for e in ours
    }
    assert rig.status(*ours) == {}

    moto.stop_instances(InstanceIds=[stopped.id])
    assert {key: each.state for key, each in rig.status(*ours).items()} == {stopped.id: InstanceState.STOPPED}

    moto.modify_instance_attribute(InstanceId=protected.id, DisableApiTermination={"Value": True})
    spared = {protected.id, foreign.id, untagged["InstanceId"]}
    assert (
        set(rig.provider.terminate(CLUSTER, [*spared, plain.id, stopped.id, "i-0123456789abcdef0"])) == spared
    )
    running = moto.describe_instances(Filters=[{"Name": "instance-state-name", "Values": ["running"]}])
    assert {each["Instances"][0]["InstanceId"] for each in running["Reservations"]} == spared
    assert [each.state for each in rig.status(*ours).values()] == [InstanceState.TERMINATED] * 2


def test_doctors_checks_and_the_spot_prices(moto):
    data = {"ImageId": moto.describe_images()["Images"][0]["ImageId"], "UserData": "bm9kZXRlbmRlcg=="}
    moto.create_launch_template(LaunchTemplateName="priced", LaunchTemplateData=data)
    subnet = moto.describe_subnets()["Subnets"][0]["SubnetId"]
    rig = Rig()
    rig.settings = {"kind": "ec2", "region": "us-east-1"}
    rig.options = {
        "template": "priced",
        "instance_types": ["g5.xlarge"],
        "subnets": [subnet],
        "markets": ["spot"],
    }
    provider = rig.restart()
    assert list(provider.check("priced", "gpu", rig.options)) == [MachineSize("g5.xlarge", 4, 16384, 1)]
    assert provider.census("priced", ()).instances == ()

    wrong = {"template": "none", "subnets": ["subnet-0a1b2c"], "instance_types": ["g5.lrage"]}
    problems = list(provider.check("priced", "gpu", wrong))
    assert [(each.fatal, each.why.partition(":")[0]) for each in problems] == [
        (True, "EC2 does not have the launch template none, version $Default"),
        (True, "EC2 does not have the subnet subnet-0a1b2c"),
        (True, "EC2 does not have the instance type g5.lrage"),
    ]
    rig.send(rig.plan("sp-1"), cluster="priced")
    listing = provider.census("priced", ())
    assert listing.instances[0].price == listing.prices[listing.instances[0].offering] > 0
