"""The fake cloud as the `command` provider's protocol shows it."""

import json
from datetime import UTC, datetime
from typing import Any

from nodetender_lab import power
from nodetender_lab.cloud import Cloud
from nodetender_lab.cloud_model import GarbledReply, Instance, NoReply, Offering, Refused


def answer(cloud: Cloud, verb: str, request: str) -> tuple[int, str]:
    """The exit status and the output of the provider's program, or of the fence agent."""
    if verb == "fence":
        return power.answer(cloud, request)
    try:
        return 0, json.dumps([_describe(each) for each in _call(cloud, verb, json.loads(request))])
    except Refused as refusal:
        return 1, json.dumps({"error": refusal.kind, "message": str(refusal)})
    except NoReply as silence:
        return 1, str(silence)
    except GarbledReply:
        return 0, "<html><body><h1>502 Bad Gateway</h1>"
    except (KeyError, TypeError, ValueError) as error:
        return 2, json.dumps({"error": "config", "message": f"bad request: {error!r}"})


def _call(cloud: Cloud, verb: str, request: dict[str, Any]) -> list[Instance]:
    if verb == "list":
        known = set(request["known"])
        return [each for each in cloud.listing(request["cluster"]) if each.alive or each.id in known]
    if verb == "launch":
        options = request.get("options") or {}
        offering = Offering(**{key: options[key] for key in ("type", "zone", "market") if key in options})
        cluster, pool, token, nodes = (request[key] for key in ("cluster", "pool", "token", "nodes"))
        return cloud.launch(cluster, pool, token, nodes, offering, all_or_none="all_or_none" in request)
    if verb == "terminate":
        cloud.terminate(request["ids"])
        return []
    raise ValueError(f"no such verb as {verb}")


def _describe(instance: Instance) -> dict[str, Any]:
    fields = {name: getattr(instance, name) for name in ("id", "node", "pool", "token", "state", "address")}
    if instance.reason:
        fields["reason"] = instance.reason
    if instance.ended_at is not None:
        fields["ended_at"] = datetime.fromtimestamp(instance.ended_at, UTC).isoformat()
    return fields
