"""What `doctor` asks EC2 about a pool. Nothing is launched."""

import base64
import uuid
from collections.abc import Iterator, Sequence

from nodetender.model.instances import ON_DEMAND, SPOT, LaunchProblem, MachineSize, Offering, Refusal
from nodetender.model.ports import ProviderError
from nodetender.model.records import Data, Launch
from nodetender.providers.ec2.api import Ec2Api, Ec2Error, Record
from nodetender.providers.ec2.calls import Ec2Launcher, template_of
from nodetender.providers.offerings import unchecked

_MISSING = ("InvalidLaunchTemplate", "InvalidInstanceType")


def check_pool(
    api: Ec2Api, launcher: Ec2Launcher, cluster: str, pool: str, options: Data, offerings: Sequence[Offering]
) -> Iterator[LaunchProblem | MachineSize]:
    trials = [Launch(str(uuid.uuid4()), "", pool, ("dry-run",), each, options, 0, 0) for each in offerings]
    problems: list[LaunchProblem] = []
    types = {each.type for each in offerings if each.type}
    for name, version in dict.fromkeys(map(template_of, trials)):
        theirs = [each.offering for each in trials if template_of(each) == (name, version)]
        try:
            template = api.template(name, version)
        except ProviderError as error:
            mend = "create it in the provider's region, or correct template and template_version"
            problems.append(_failure(f"the launch template {name}, version {version}", error, mend))
            continue
        problems += (
            LaunchProblem(f"the launch template {name} {why}", mend)
            for why, mend in _faults(template, theirs)
        )
        if not _runs_our_script(template):
            why = f"the user data of the launch template {name} is not nodetender's boot script"
            mend = "use `nodetender boot-script ec2`, unless the image or your own script runs it"
            problems.append(LaunchProblem(why, mend, fatal=False))
        if not all(each.type for each in theirs) and "InstanceType" in template:
            types.add(template["InstanceType"])
    problems += _subnet_problems(api, {each.zone for each in offerings if each.zone})
    for kind in sorted(types):
        try:
            yield _size(api.instance_type(kind))
        except ProviderError as error:
            problems.append(_failure(f"the instance type {kind}", error, "correct its name, or take it out"))
    yield from problems
    if not any(problem.fatal for problem in problems):  # the dry runs would only repeat those
        yield from _dry_runs(launcher, cluster, trials)
    if types and any(each.market == SPOT for each in offerings):
        try:
            api.spot_prices(types)
        except ProviderError as error:
            yield unchecked("the spot prices", error)


def _failure(what: str, error: ProviderError, mend: str) -> LaunchProblem:
    if isinstance(error, Ec2Error) and error.code.startswith(_MISSING):
        return LaunchProblem(f"EC2 does not have {what}: {error}", mend)
    return unchecked(what, error)


def _faults(template: Record, offerings: Sequence[Offering]) -> Iterator[tuple[str, str]]:
    if "ImageId" not in template:
        yield "names no image", "give it an ImageId"
    if "InstanceType" not in template and not all(each.type for each in offerings):
        yield "names no instance type, nor does the pool", "set instance_types"
    market = template.get("InstanceMarketOptions", {}).get("MarketType")
    if market == SPOT and any(each.market == ON_DEMAND for each in offerings):
        yield (
            "asks for spot, so on-demand would be spot too",
            'take that out of it, and put "spot" in markets',
        )
    if template.get("DisableApiTermination"):
        yield "turns on termination protection", "turn that off, or its instances can never be terminated"
    if template.get("NetworkInterfaces") and any(each.zone for each in offerings):
        yield "has network interfaces, which EC2 refuses beside a subnet", "leave subnets out"
    if template.get("MetadataOptions", {}).get("HttpEndpoint") == "disabled":
        yield "turns the metadata service off", "turn it on: an instance learns its node's name there"


def _runs_our_script(template: Record) -> bool:
    return b"nodetender" in base64.b64decode(template.get("UserData", ""))


def _subnet_problems(api: Ec2Api, wanted: set[str]) -> Iterator[LaunchProblem]:
    try:
        found = {each["SubnetId"]: each for each in api.subnets(wanted)} if wanted else {}
    except ProviderError as error:
        yield unchecked("the subnets", error)
        return
    for name in sorted(wanted):
        if name not in found:
            yield LaunchProblem(
                f"EC2 does not have the subnet {name}", "correct its id, or the provider's region"
            )
        elif found[name].get("AvailableIpAddressCount") == 0:
            yield LaunchProblem(
                f"the subnet {name} has no free address", "free some, or add a subnet", fatal=False
            )
    if len(networks := {each.get("VpcId", "") for each in found.values()}) > 1:
        why = f"the subnets lie in several VPCs: {', '.join(sorted(networks))}"
        yield LaunchProblem(why, "a template's security groups serve one VPC only", fatal=False)


def _size(kind: Record) -> MachineSize:
    gpus = sum(each["Count"] for each in kind.get("GpuInfo", {}).get("Gpus", ()))
    return MachineSize(
        kind["InstanceType"], kind["VCpuInfo"]["DefaultVCpus"], kind["MemoryInfo"]["SizeInMiB"], gpus
    )


def _dry_runs(launcher: Ec2Launcher, cluster: str, trials: Sequence[Launch]) -> Iterator[LaunchProblem]:
    refused: dict[str, tuple[Offering, ProviderError]] = {}  # the first for each cause
    for trial in trials:
        try:
            launcher.dry_run(cluster, trial)
        except ProviderError as error:
            refused.setdefault(str(error), (trial.offering, error))
            if error.refusal is None:
                break  # the others would each wait as long
    for offering, failure in refused.values():
        yield LaunchProblem(
            f"a dry run of launching {offering} failed: {failure}",
            "check the template, and the permissions of this host's role",
            fatal=failure.refusal in (Refusal.CONFIG, Refusal.OTHER),
        )
