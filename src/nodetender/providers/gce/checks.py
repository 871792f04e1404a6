"""What `doctor` asks Compute Engine about a pool. It has no dry run."""

from collections.abc import Iterator, Sequence

from nodetender.model.instances import ON_DEMAND, LaunchProblem, MachineSize, Offering
from nodetender.model.ports import ProviderError
from nodetender.model.records import Data
from nodetender.providers.gce.api import GceApi, GceError, Record
from nodetender.providers.gce.calls import template_of
from nodetender.providers.offerings import unchecked

_Found = Iterator[LaunchProblem | MachineSize]


def check_pool(api: GceApi, pool: str, options: Data, offerings: Sequence[Offering]) -> _Found:
    for path in dict.fromkeys(template_of(pool, options, each) for each in offerings):
        theirs = [each for each in offerings if template_of(pool, options, each) == path]
        name = path.rpartition("/")[2]
        template: Record = {}
        try:
            template = api.resource(path).get("properties", {})
        except ProviderError as error:
            yield _failure(f"the instance template {name}", error, "create it, or correct template")
        else:
            for why, mend, fatal in _faults(template, theirs):
                yield LaunchProblem(f"the instance template {name} {why}", mend, fatal)
        yield from _subnet_problems(api, template, theirs)
        yield from _sizes(api, template, theirs)


def _is_missing(error: ProviderError) -> bool:
    return isinstance(error, GceError) and error.status in (400, 404)


def _failure(what: str, error: ProviderError, mend: str) -> LaunchProblem:
    if _is_missing(error):
        return LaunchProblem(f"Compute Engine does not have {what}: {error}", mend)
    return unchecked(what, error)


def _faults(template: Record, offerings: Sequence[Offering]) -> Iterator[tuple[str, str, bool]]:
    scheduling = template.get("scheduling", {})
    spot = scheduling.get("preemptible") or scheduling.get("provisioningModel") == "SPOT"
    if spot and any(each.market == ON_DEMAND for each in offerings):
        yield (
            "asks for spot, so on-demand would be spot too",
            'take that out of it, and put "spot" in markets',
            True,
        )
    if any(not disk.get("autoDelete") and "initializeParams" in disk for disk in template.get("disks", ())):
        yield "has a disk that outlives its VM, and is billed for good", "set autoDelete on it", False
    if not any(
        "nodetender" in each.get("value", "") for each in template.get("metadata", {}).get("items", ())
    ):
        mend = "use `nodetender boot-script gce`, unless the image or your own script runs it"
        yield "does not have nodetender's boot script as its startup-script", mend, False


def _subnet_problems(api: GceApi, template: Record, offerings: Sequence[Offering]) -> _Found:
    for link in filter(None, (each.get("subnetwork") for each in template.get("networkInterfaces", ()))):
        region, _, name = link.partition("regions/")[2].partition("/subnetworks/")
        try:
            api.resource(link)
        except ProviderError as error:
            yield _failure(f"the subnet {name or link}", error, "correct the template")
        for zone in sorted(
            {each.zone for each in offerings if region and not each.zone.startswith(f"{region}-")}
        ):
            yield LaunchProblem(
                f"the zone {zone} is outside {region}, where the subnet {name} is", "correct zones"
            )


def _sizes(api: GceApi, template: Record, offerings: Sequence[Offering]) -> _Found:
    places = dict.fromkeys((each.type or template.get("machineType"), each.zone) for each in offerings)
    attached = sum(each.get("acceleratorCount", 0) for each in template.get("guestAccelerators", ()))
    for kind in filter(None, dict.fromkeys(kind for kind, _ in places)):
        zones, lacking = [zone for other, zone in places if other == kind], []
        for zone in zones:
            try:
                found = api.resource(f"zones/{zone}/machineTypes/{kind}")
            except ProviderError as error:
                if _is_missing(error):
                    lacking.append(zone)
                else:
                    yield unchecked(f"the machine type {kind}", error)
            else:
                built_in = sum(each.get("guestAcceleratorCount", 0) for each in found.get("accelerators", ()))
                # Without the template, nothing says how many GPUs it attaches.
                gpus = max(built_in, attached) if template else None
                yield MachineSize(kind, found["guestCpus"], found["memoryMb"], gpus)
        if lacking:
            why = f"Compute Engine does not have the machine type {kind} in {', '.join(lacking)}"
            yield LaunchProblem(why, "correct machine_types or zones", fatal=lacking == zones)
