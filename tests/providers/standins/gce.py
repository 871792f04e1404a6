"""Compute Engine's REST API over the lab's fake cloud, with the habits that make the real one hard to use."""

import functools
import itertools
import json
import re
import time
import uuid
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from nodetender_lab.cloud_model import NoReply, Offering, Refused
from tests.providers.standins import gce_query
from tests.providers.standins.server import StandIn

PROJECT = "hpc-project"
TEMPLATE = "compute"
ZONES = ("us-central1-a", "us-central1-b", "us-central1-c")
_LINK = f"https://www.googleapis.com/compute/v1/projects/{PROJECT}"
TEMPLATE_PROPERTIES = {
    "machineType": "e2-small",
    "scheduling": {"preemptible": False, "provisioningModel": "STANDARD", "automaticRestart": True},
    "disks": [{"boot": True, "autoDelete": True, "initializeParams": {"sourceImage": "our-node-image"}}],
    "metadata": {"items": [{"key": "startup-script", "value": "nodetender boot-wait"}]},
    "networkInterfaces": [{"subnetwork": f"{_LINK}/regions/us-central1/subnetworks/cluster"}],
}
TYPES = {"e2-small": (2, 2048), "c3-standard-4": (4, 16384), "n2-standard-4": (4, 16384)}  # vCPUs and MiB
_STATUSES = {"pending": "PROVISIONING", "running": "RUNNING", "stopped": "TERMINATED"}
_AT_ONCE = {
    "throttled": (403, "rateLimitExceeded"),
    "config": (400, "invalid"),
    "refused": (412, "conditionNotMet"),
}
_IN_THE_OPERATION = {"capacity": "ZONE_RESOURCE_POOL_EXHAUSTED_WITH_DETAILS", "quota": "QUOTA_EXCEEDED"}
# Each call that exists here, by the permission that it needs.
_CALLS = {
    ("GET", r"aggregated/instances"): ("_list_all", "compute.instances.list"),
    ("GET", r"zones/([\w-]+)/instances"): ("_list", "compute.instances.list"),
    ("POST", r"zones/([\w-]+)/instances/bulkInsert"): ("_bulk_insert", "compute.instances.create"),
    ("DELETE", r"zones/([\w-]+)/instances/(\d+)"): ("_delete", "compute.instances.delete"),
    ("GET", r"zones/([\w-]+)/operations"): ("_list_operations", "compute.zoneOperations.list"),
    ("GET", r"zones/([\w-]+)/operations/([\w-]+)"): ("_get_operation", "compute.zoneOperations.get"),
    ("GET", r"(?:global|regions/[\w-]+)/instanceTemplates/([\w-]+)"): (
        "_get_template",
        "compute.instanceTemplates.get",
    ),
    ("GET", r"zones/([\w-]+)/machineTypes/([\w-]+)"): ("_get_machine_type", "compute.machineTypes.get"),
    ("GET", r"regions/([\w-]+)/subnetworks/([\w-]+)"): ("_get_subnet", "compute.subnetworks.get"),
}


class GceRefusal(Exception):
    def __init__(self, status, reason, message=""):
        super().__init__(message or reason)
        self.status, self.reason = status, reason


@dataclass
class Habits:
    """What Compute Engine does beyond the fake cloud's own faults."""

    errors: dict = field(
        default_factory=lambda: defaultdict(list)
    )  # by permission: GceRefusals to give first
    operation_errors: list = field(default_factory=list)  # codes with which a bulk insert fails
    inserts_finish: bool = True
    unlisted: set = field(default_factory=set)  # positions in a bulk insert that listings do not show yet
    page_size: int = 500
    unreachable: set = field(default_factory=set)
    names_the_unreachable: bool = True  # else only the zone's own warning tells
    protected: set = field(default_factory=set)
    overrides: dict = field(default_factory=dict)  # by the cloud's id: fields shown in place of the true ones
    forgetful: bool = False  # of operations
    templates: dict = field(default_factory=lambda: {TEMPLATE: TEMPLATE_PROPERTIES})


class Gce(StandIn):
    garbage = "{}"

    def __init__(self, cloud, listener=None):
        self.habits = Habits()
        self.requests = []  # (permission, request)
        self._inserts = {}  # by operation name, which is also the token in the cloud: (operation, body)
        super().__init__(cloud, listener)

    def key_file(self):
        """That of a service account, whose tokens come from here."""
        account = {"client_email": "nodetender@example.invalid", "token_uri": f"{self.url}/token"}
        return json.dumps(
            {"type": "service_account", "project_id": PROJECT, "private_key": _key(), **account}
        )

    def boot_environment(self, instance_id, host="127.0.0.1"):
        return {"GCE_METADATA_HOST": f"{host}:{self.port}/instance/{instance_id}"}

    def calls(self, permission):
        return [request for each, request in self.requests if each == permission]

    def answer(self, request):
        if request.path == "/token":
            return 200, json.dumps({"access_token": "hush-token", "expires_in": 3600})
        try:
            answer = self._dispatch(request)
        except (GceRefusal, Refused) as no:
            status, reason = (no.status, no.reason) if isinstance(no, GceRefusal) else _AT_ONCE[no.kind]
            details = {"code": status, "message": str(no), "errors": [{"reason": reason, "domain": "global"}]}
            return status, json.dumps({"error": details})
        fields = request.query.get("fields")
        return 200, json.dumps(gce_query.select(answer, fields) if fields else answer)

    def metadata(self, instance, path, request):
        if request.headers["Metadata-Flavor"] != "Google":
            return 403, ""
        [vm] = [vm for truth, _, vm in self._describe(self.cloud.instances(None)) if truth.id == instance.id]
        return (200, vm["name"]) if path == "/computeMetadata/v1/instance/name" else (404, "Not Found")

    def _dispatch(self, request):
        if request.headers["Authorization"] != "Bearer hush-token":
            raise GceRefusal(401, "authError")
        for (method, pattern), (name, permission) in _CALLS.items():
            found = re.fullmatch(f"/compute/v1/projects/{PROJECT}/{pattern}", request.path)
            if found and method == request.method:
                self.requests.append((permission, request))
                if self.habits.errors[permission]:
                    raise self.habits.errors[permission].pop(0)
                if self.habits.unreachable.intersection(found.groups()):
                    raise GceRefusal(503, "backendError")
                return getattr(self, name)(request, *found.groups())
        raise GceRefusal(404, "notFound")

    def _list_all(self, request):
        dark = [f"zones/{zone}" for zone in self.habits.unreachable]
        if dark and request.headers["x-goog-api-version"] is None:
            raise GceRefusal(503, "backendError")
        lit = [vm for vm in self._listed() if not vm["zone"].endswith(tuple(dark))]
        page = self._page("compute#instanceAggregatedList", lit, request)
        items = {f"zones/{zone}": {"warning": {"code": "NO_RESULTS_ON_PAGE"}} for zone in ZONES}
        for zone, vms in itertools.groupby(page.get("items", ()), key=lambda vm: vm["zone"]):
            items[zone.removeprefix(f"{_LINK}/")] = {"instances": list(vms)}
        if dark and "pageToken" not in request.query:  # and on no later page
            if self.habits.names_the_unreachable:
                page["unreachables"] = dark
            else:
                items |= {zone: {"warning": {"code": "UNREACHABLE"}} for zone in dark}
        return page | {"items": items}

    def _list(self, request, zone):
        return self._page(
            "compute#instanceList", [vm for vm in self._listed() if vm["zone"].endswith(zone)], request
        )

    def _bulk_insert(self, request, zone):
        body = json.loads(request.body)
        _check(
            body, self._get_template(request, body["sourceInstanceTemplate"].rpartition("/")[2])["properties"]
        )
        request_id = str(uuid.UUID(request.query["requestId"]))
        for operation in self._operations(zone):
            if operation.get("clientOperationId") == request_id:
                return operation
        taken = {vm["name"] for truth, _, vm in self._describe(self.cloud.instances(None)) if truth.alive}
        if taken.intersection(body["perInstanceProperties"]):
            raise GceRefusal(409, "alreadyExists")
        name = f"operation-{uuid.uuid4()}"
        operation = _operation(
            zone,
            "bulkInsert",
            name=name,
            operationGroupId=name,
            clientOperationId=request_id,
            creationTimestamp=_time(time.time()),
        )
        self._inserts[name] = operation, body
        try:
            codes = self.habits.operation_errors or self._make(name, zone, body)
        except Refused:
            del self._inserts[name]
            raise
        if codes:
            operation["error"] = {"errors": [{"code": code, "message": "it failed"} for code in codes]}
        return {key: value for key, value in operation.items() if key != "error"} | {"status": "RUNNING"}

    def _make(self, name, zone, body):
        """Gives the operation's error codes."""
        properties = body["instanceProperties"]
        spot = properties.get("scheduling", {}).get("provisioningModel") == "SPOT"
        offering = Offering(properties.get("machineType", "e2-small"), zone, "spot" if spot else "on-demand")
        owner = [properties["labels"].get(f"nodetender-{key}") for key in ("cluster", "pool")]
        nameless = [None] * int(body["count"])  # it knows nothing of nodes
        try:
            self.cloud.launch(*owner, name, nameless, offering, all_or_none=body["minCount"] == body["count"])
        except Refused as refusal:
            if refusal.kind in _AT_ONCE:
                raise
            return ["VM_MIN_COUNT_NOT_REACHED", _IN_THE_OPERATION[refusal.kind]]
        return []

    def _delete(self, request, zone, number):
        for truth in self.cloud.alive(None):
            if id_of(truth) == f"{zone}/{number}":
                if truth.id in self.habits.protected:
                    raise GceRefusal(
                        400, "invalid", "Resource cannot be deleted if it's protected against deletion."
                    )
                self.cloud.terminate([truth.id])
                return _operation(zone, "delete", name=f"delete-{number}", status="RUNNING")
        raise GceRefusal(404, "notFound")

    def _get_template(self, request, name):
        if name not in self.habits.templates:
            raise GceRefusal(404, "notFound", f"The resource 'instanceTemplates/{name}' was not found")
        return {"kind": "compute#instanceTemplate", "properties": self.habits.templates[name]}

    def _get_machine_type(self, request, zone, name):
        if zone not in ZONES or name not in TYPES:
            raise GceRefusal(404, "notFound")
        return {"kind": "compute#machineType", "guestCpus": TYPES[name][0], "memoryMb": TYPES[name][1]}

    def _get_subnet(self, request, region, name):
        if (region, name) != ("us-central1", "cluster"):
            raise GceRefusal(404, "notFound")
        return {"kind": "compute#subnetwork"}

    def host_name(self, truth):
        """What Google's scripts on the VM set at each renewal of its lease."""
        [vm] = [vm for each, _, vm in self._describe(self.cloud.instances(None)) if each.id == truth.id]
        own = self._inserts[truth.token][1]["perInstanceProperties"][vm["name"]]
        return own.get("hostname", vm["name"]).partition(".")[0]

    def _list_operations(self, request, zone):
        if not request.query["filter"].startswith(
            "creationTimestamp >"
        ):  # as if that small quota were used up
            raise GceRefusal(403, "rateLimitExceeded", "Quota exceeded for 'Filtered list cost overhead'")
        return self._page("compute#operationList", list(self._operations(zone)), request)

    def _get_operation(self, request, zone, name):
        return self._shown(self._inserts[name][0])

    def _shown(self, insert):
        return insert if self.habits.inserts_finish else insert | {"status": "RUNNING"}

    def _operations(self, zone):
        if self.habits.forgetful:
            return
        yield from (
            self._shown(each) for each, _ in list(self._inserts.values()) if each["zone"].endswith(zone)
        )
        for truth, _, vm in self._describe(self.cloud.instances(None)):
            if _zone(truth) != zone:
                continue
            about = {"targetId": vm["id"], "targetLink": f"{vm['zone']}/instances/{vm['name']}"}
            failed = {"error": {"errors": [{"code": "ZONE_RESOURCE_POOL_EXHAUSTED"}]}}
            outcome = failed if truth.reason == "capacity" else {}
            yield _operation(
                zone,
                "insert",
                operationGroupId=truth.token,
                creationTimestamp=vm["creationTimestamp"],
                **about,
                **outcome,
            )
            about |= dict.fromkeys(("creationTimestamp", "endTime"), _time(truth.ended_at or 0))
            if truth.reason == "preempted":
                yield _operation(zone, "compute.instances.preempted", **about)
            elif not truth.alive and not outcome:
                yield _operation(zone, "delete", **about)

    def _listed(self):
        try:
            described = self._describe(self.cloud.listing(None))
        except NoReply:
            raise GceRefusal(503, "backendError") from None
        shown = (vm for _, position, vm in described if vm["status"] and position not in self.habits.unlisted)
        return sorted(shown, key=lambda vm: (vm["zone"], vm["name"]))

    def _describe(self, instances):
        """Each with its position in its bulk insert, and with no status if it has been deleted."""
        positions = defaultdict(itertools.count)
        for truth in instances:
            position = next(positions[truth.token])
            name = f"other-{truth.id}"
            labels = {
                f"nodetender-{key}": value for key in ("cluster", "pool") if (value := getattr(truth, key))
            }
            if truth.token in self._inserts:
                _, body = self._inserts[truth.token]
                name = list(body["perInstanceProperties"])[-1 - position]  # no order is promised
                labels = body["instanceProperties"]["labels"]
            vm = {
                "kind": "compute#instance",
                "id": id_of(truth).partition("/")[2],
                "name": name,
                "zone": f"{_LINK}/zones/{_zone(truth)}",
                "status": _STATUSES.get(truth.state),
                "labels": labels,
                "machineType": f"{_LINK}/zones/{_zone(truth)}/machineTypes/{truth.offering.type}",
                "scheduling": {
                    "provisioningModel": "SPOT" if truth.offering.market == "spot" else "STANDARD"
                },
                "creationTimestamp": _time(truth.launched_at),
                "networkInterfaces": [
                    {"name": "nic0"} | ({"networkIP": truth.address} if truth.address else {})
                ],
            }
            stopped = {"lastStopTimestamp": _time(truth.ended_at)} if truth.ended_at else {}
            yield truth, position, vm | stopped | self.habits.overrides.get(truth.id, {})

    def _page(self, kind, resources, request):
        if int(request.query["maxResults"]) > 500:
            raise GceRefusal(400, "invalid")
        found = [each for each in resources if gce_query.matches(each, request.query["filter"])]
        start = int(request.query.get("pageToken", 0))
        end = start + self.habits.page_size
        page = {
            "kind": kind,
            "items": found[start:end],
            "nextPageToken": str(end) if end < len(found) else "",
        }
        return {key: value for key, value in page.items() if value}  # what is empty is left out


def id_of(truth):
    """As the provider spells it."""
    return f"{_zone(truth)}/{10**18 + int(truth.id[2:], 16)}"


def _zone(truth):
    return truth.offering.zone if truth.offering.zone in ZONES else ZONES[0]


def _time(moment):
    return datetime.fromtimestamp(moment, timezone(timedelta(hours=-8))).isoformat(timespec="milliseconds")


def _operation(zone, kind, **more):
    return {
        "kind": "compute#operation",
        "zone": f"{_LINK}/zones/{zone}",
        "operationType": kind,
        "status": "DONE",
    } | more


def _check(body, template):
    merged = template.get("scheduling", {}) | body["instanceProperties"].get("scheduling", {})
    if merged.get("provisioningModel") == "SPOT" and merged.get("preemptible") is False:
        raise GceRefusal(400, "invalid", "preemptible=false and provisioning_model=SPOT is contradicting.")
    labels = body["instanceProperties"]["labels"]
    valid = (
        all(re.fullmatch(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?", name) for name in body["perInstanceProperties"])
        and all(re.fullmatch(r"[a-z][a-z0-9_-]{0,62}", key) for key in labels)
        and all(re.fullmatch(r"[a-z0-9_-]{0,63}", value) for value in labels.values())
        and int(body["count"]) == len(body["perInstanceProperties"])
    )
    if not valid:
        raise GceRefusal(400, "invalid")


@functools.cache
def _key():
    key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    return key.private_bytes(*form).decode()
