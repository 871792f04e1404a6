"""EC2's XML. An instance is described at full length, since the cost of parsing it is under test."""

from datetime import UTC, datetime
from xml.sax.saxutils import escape

_STATE_CODES = {
    "pending": 0,
    "running": 16,
    "shutting-down": 32,
    "terminated": 48,
    "stopping": 64,
    "stopped": 80,
}


def xml(value):
    """Mappings become elements, and lists become <item>s."""
    if isinstance(value, dict):
        return "".join(f"<{key}>{xml(inner)}</{key}>" for key, inner in value.items() if inner is not None)
    if isinstance(value, list):
        return "".join(f"<item>{xml(inner)}</item>" for inner in value)
    return str(value).lower() if isinstance(value, bool) else escape(str(value))


def reply(action, content):
    namespace = 'xmlns="http://ec2.amazonaws.com/doc/2016-11-15/"'
    return f"<{action}Response {namespace}><requestId>1</requestId>{xml(content)}</{action}Response>"


def error(code, message):
    return xml({"Response": {"Errors": {"Error": {"Code": code, "Message": message}}, "RequestID": 1}})


def timestamp(moment):
    return f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%dT%H:%M:%S}.000Z"


def zone_of(subnet):
    return "us-east-1b" if subnet == "subnet-b" else "us-east-1a"


def state(name):
    return {"code": _STATE_CODES.get(name, 0), "name": name}


def instance(seen):
    truth = seen.truth
    launched = timestamp(truth.launched_at)
    ended = truth.ended_at and f"{datetime.fromtimestamp(truth.ended_at, UTC):%Y-%m-%d %H:%M:%S}"
    described = {
        "instanceId": truth.id,
        "imageId": "ami-0123456789abcdef0",
        "instanceState": state(seen.state),
        "reason": f"Service initiated ({ended} GMT)" if ended else "",
        "stateReason": {"code": seen.reason, "message": f"{seen.reason}: it ended"} if ended else None,
        "keyName": "cluster",
        "amiLaunchIndex": seen.index,
        "productCodes": [],
        "instanceType": truth.offering.type,
        "instanceLifecycle": "spot" if truth.offering.market == "spot" else None,
        "launchTime": launched,
        "placement": {
            "availabilityZone": zone_of(truth.offering.zone),
            "groupName": "",
            "tenancy": "default",
        },
        "monitoring": {"state": "disabled"},
        "architecture": "x86_64",
        "rootDeviceType": "ebs",
        "rootDeviceName": "/dev/xvda",
        "virtualizationType": "hvm",
        "clientToken": seen.token or "",
        "tagSet": [{"key": key, "value": value} for key, value in seen.tags.items()] or None,
        "hypervisor": "xen",
        "ebsOptimized": True,
        "enaSupport": True,
        "cpuOptions": {"coreCount": 8, "threadsPerCore": 2},
        "capacityReservationSpecification": {"capacityReservationPreference": "open"},
        "hibernationOptions": {"configured": False},
        "enclaveOptions": {"enabled": False},
        "metadataOptions": {
            "state": "applied",
            "httpTokens": "required",
            "httpPutResponseHopLimit": 2,
            "httpEndpoint": "enabled",
            "instanceMetadataTags": "enabled",
        },
        "maintenanceOptions": {"autoRecovery": "default"},
        "platformDetails": "Linux/UNIX",
        "usageOperation": "RunInstances",
        "usageOperationUpdateTime": launched,
    }
    if seen.state == "terminated" or not truth.address:
        return described
    attached = _attachments(truth, launched)
    for card in range(1, seen.network_cards):  # the instance's own field may then give any card's address
        place = {"deviceIndex": 0, "networkCardIndex": card}
        attached["privateIpAddress"] = f"198.51.100.{card}"
        attached["networkInterfaceSet"].insert(
            0, {"privateIpAddress": f"198.51.100.{card}", "attachment": place}
        )
    return described | attached


def _attachments(truth, launched):
    address = {
        "privateIpAddress": truth.address,
        "privateDnsName": f"ip-{truth.address.replace('.', '-')}.ec2.internal",
    }
    network = {
        **address,
        "subnetId": truth.offering.zone,
        "vpcId": "vpc-0123456789abcdef0",
        "sourceDestCheck": True,
        "groupSet": [{"groupId": "sg-0123456789abcdef0", "groupName": "cluster"}],
    }
    attached = {"status": "attached", "attachTime": launched, "deleteOnTermination": True}
    interface = {
        **network,
        "networkInterfaceId": f"eni-{truth.id[2:]}",
        "ownerId": "123456789012",
        "status": "in-use",
        "macAddress": "02:00:00:00:00:01",
        "attachment": {"attachmentId": f"eni-attach-{truth.id[2:]}", "deviceIndex": 0, **attached},
        "privateIpAddressesSet": [{**address, "primary": True}],
        "interfaceType": "interface",
    }
    volume = {"deviceName": "/dev/xvda", "ebs": {"volumeId": f"vol-{truth.id[2:]}", **attached}}
    return {**network, "blockDeviceMapping": [volume], "networkInterfaceSet": [interface]}
