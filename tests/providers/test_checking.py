"""What `doctor` asks a cloud before the first job."""

import pytest

from nodetender.model.instances import LaunchProblem, MachineSize
from tests.providers.standins.ec2 import TEMPLATE_DATA, Ec2Refusal
from tests.providers.standins.gce import TEMPLATE_PROPERTIES, GceRefusal


def check(rig, **options):
    """Its problems as lines, and its sizes."""
    found = list(dict.fromkeys(rig.provider.check("lab", "spot", rig.options | options)))
    assert rig.cloud.instances(None) == []
    problems = [each for each in found if isinstance(each, LaunchProblem)]
    lines = [f"{'failed' if each.fatal else 'warning'}: {each.why}" for each in problems]
    return lines, [each for each in found if isinstance(each, MachineSize)]


def test_a_sound_ec2_pool_has_a_dry_run_of_each_offering_and_the_sizes_of_its_types(ec2):
    assert check(ec2, instance_types=["g5.xlarge"]) == ([], [MachineSize("g5.xlarge", 4, 16384, 1)])
    assert [(c["DryRun"], c["SubnetId"]) for c in ec2.stand_in.calls("RunInstances")] == [
        ("true", "subnet-a"),
        ("true", "subnet-b"),
    ]
    assert check(ec2) == ([], [MachineSize("t3.micro", 2, 1024, 0)])  # the template's


@pytest.mark.parametrize(
    ("options", "template", "said"),
    [
        ({"template": "comptue"}, {}, "failed: EC2 does not have the launch template comptue"),
        ({"offerings": [{"template": "held"}]}, {}, "failed: EC2 does not have the launch template held"),
        ({"subnets": ["subnet-a", "subnet-x"]}, {}, "failed: EC2 does not have the subnet subnet-x"),
        (
            {"instance_types": ["c7i.large", "c7i.lrage"]},
            {},
            "failed: EC2 does not have the instance type c7i.lrage",
        ),
        ({}, {"imageId": None}, "failed: the launch template compute names no image"),
        ({}, {"instanceType": None}, "failed: the launch template compute names no instance type"),
        (
            {},
            {"instanceMarketOptions": {"marketType": "spot"}},
            "failed: the launch template compute asks for spot",
        ),
        ({}, {"disableApiTermination": True}, "failed: the launch template compute turns on termination"),
        (
            {},
            {"networkInterfaceSet": [{"deviceIndex": 0}]},
            "failed: the launch template compute has network",
        ),
        ({}, {"userData": None}, "warning: the user data of the launch template compute is not"),
    ],
)
def test_a_mistake_on_ec2_is_named_once(ec2, options, template, said):
    ec2.stand_in.habits.templates["compute"] = TEMPLATE_DATA | template
    [line], _ = check(ec2, **options)
    assert line.startswith(said)


@pytest.mark.parametrize(
    ("action", "said"),
    [
        ("RunInstances", "failed: a dry run of launching spot subnet-a failed: RunInstances: Unauthorized"),
        ("DescribeSubnets", "warning: cannot check the subnets"),
        ("DescribeLaunchTemplateVersions", "warning: cannot check the launch template compute"),
        ("DescribeSpotPriceHistory", "warning: cannot check the spot prices"),
    ],
)
def test_a_missing_permission_fails_only_if_a_launch_needs_it(ec2, action, said):
    ec2.stand_in.habits.errors[action] = [Ec2Refusal(403, "UnauthorizedOperation")] * 2
    [line], _ = check(ec2, markets=["spot"])
    assert line.startswith(said)


def test_a_sound_gce_pool_has_the_sizes_of_its_types_with_the_gpus_of_its_template(gce):
    gce.stand_in.habits.templates["compute"] = TEMPLATE_PROPERTIES | {
        "guestAccelerators": [{"acceleratorCount": 2}]
    }
    assert check(gce, machine_types=["n2-standard-4"]) == ([], [MachineSize("n2-standard-4", 4, 16384, 2)])


@pytest.mark.parametrize(
    ("options", "template", "said"),
    [
        ({"template": "comptue"}, {}, "failed: Compute Engine does not have the instance template comptue"),
        (
            {"machine_types": ["n9-huge"]},
            {},
            "failed: Compute Engine does not have the machine type n9-huge in",
        ),
        (
            {"zones": ["us-central1-a", "us-central1-z"]},
            {},
            "warning: Compute Engine does not have the machine",
        ),
        (
            {"zones": ["us-central1-a", "us-east1-b"]},
            {},
            "failed: the zone us-east1-b is outside us-central1",
        ),
        (
            {},
            {"networkInterfaces": [{"subnetwork": "regions/us-central1/subnetworks/x"}]},
            "failed: Compute Engine does not have the subnet x",
        ),
        ({}, {"scheduling": {"preemptible": True}}, "failed: the instance template compute asks for spot"),
        ({}, {"disks": [{"initializeParams": {}}]}, "warning: the instance template compute has a disk"),
        ({}, {"metadata": {}}, "warning: the instance template compute does not have nodetender's"),
    ],
)
def test_a_mistake_on_compute_engine_is_named(gce, options, template, said):
    gce.stand_in.habits.templates["compute"] = TEMPLATE_PROPERTIES | template
    assert check(gce, **options)[0][0].startswith(said)


def test_a_template_that_may_not_be_read_is_a_warning_and_leaves_the_gpus_unknown(gce):
    gce.stand_in.habits.errors["compute.instanceTemplates.get"] = [GceRefusal(403, "forbidden")]
    [line], [size] = check(gce, machine_types=["n2-standard-4"])
    assert (line.startswith("warning: cannot check"), size.gpus) == (True, None)
