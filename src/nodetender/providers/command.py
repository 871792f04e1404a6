"""Any cloud or power controller, through a site's own program that speaks JSON."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, Field, TypeAdapter, ValidationError

from nodetender.model.instances import Instance, InstanceState, Listing, Offering, Refusal
from nodetender.model.ports import ProviderError
from nodetender.model.records import Data, Launch
from nodetender.programs import Finished, ProgramError, run_program
from nodetender.settings.providers import CommandSettings
from nodetender.text import printable


def _one_word(text: str) -> str:
    # These end up in the scheduler's commands and in the hosts and exports files.
    if not re.fullmatch(r"[A-Za-z0-9_.:-]*", text):
        raise ValueError("is not a host name or address")
    return text


Word = Annotated[str, AfterValidator(_one_word)]


class _Described(BaseModel, coerce_numbers_to_str=True):
    id: str = Field(min_length=1)
    state: str
    node: Word | None = None
    pool: str | None = None
    token: str | None = None
    address: Word | None = None
    reason: str | None = None
    ended_at: datetime | None = None

    def instance(self) -> Instance:
        try:
            state = InstanceState(self.state)
        except ValueError:
            state = InstanceState.UNKNOWN
        ended = self.ended_at and self.ended_at.replace(tzinfo=self.ended_at.tzinfo or UTC)
        return Instance(
            id=self.id,
            state=state,
            node=self.node or None,
            pool=self.pool or None,
            token=self.token or None,
            address=self.address or None,
            reason=printable(self.reason, 200) if self.reason else None,
            ended_at=ended.timestamp() if ended else None,
        )


_INSTANCES = TypeAdapter(list[_Described])


class CommandProvider:
    census_period = 0.0

    def __init__(self, settings: CommandSettings) -> None:
        self._settings = settings
        self._last_listed: dict[str, frozenset[str]] = {}  # by cluster

    def offerings(self, options: Data) -> tuple[Offering, ...]:
        return (Offering(),)

    def status(self, cluster: str, known: Collection[str]) -> Listing:
        return self.census(cluster, known)

    def census(self, cluster: str, known: Collection[str]) -> Listing:
        instances = _instances(self._call("list", cluster=cluster, known=sorted(known)))
        self._last_listed[cluster] = frozenset(instance.id for instance in instances)
        return Listing(instances, complete=True)

    def launch(self, cluster: str, launch: Launch) -> Sequence[Instance]:
        request = {"pool": launch.pool, "token": launch.token, "nodes": launch.nodes}
        return _instances(self._call("launch", cluster=cluster, **request, options=dict(launch.options)))

    def terminate(self, cluster: str, ids: Sequence[str]) -> Mapping[str, str]:
        # A site's program may end whatever it is given, so it gets only what it lists as the cluster's.
        if not self._last_listed.get(cluster, frozenset()).issuperset(ids):
            self.census(cluster, ids)
        if ours := [each for each in ids if each in self._last_listed[cluster]]:
            self._call("terminate", cluster=cluster, ids=ours)
        return {}

    def _call(self, verb: str, **request: Any) -> Finished:
        try:
            finished = run_program(
                [*self._settings.command, verb], timeout=self._settings.timeout, stdin=json.dumps(request)
            )
        except ProgramError as error:
            raise ProviderError(str(error)) from None
        if finished.status != 0:
            raise _failure(finished)
        return finished


def _instances(finished: Finished) -> tuple[Instance, ...]:
    """One bad entry spoils the answer: what remained would pass for a complete listing."""
    try:
        return tuple(entry.instance() for entry in _INSTANCES.validate_json(finished.stdout))
    except ValidationError as error:
        first = error.errors()[0]
        place = "".join(f"entry {step}: " if isinstance(step, int) else f"{step}: " for step in first["loc"])
        problem = printable(place + first["msg"], 200)
        raise ProviderError(f"{finished.name} did not print a JSON list of instances ({problem})") from None


def _failure(finished: Finished) -> ProviderError:
    for output in (finished.stdout, finished.stderr):
        try:
            answer = json.loads(output)
            refusal = Refusal(answer["error"])
        except (ValueError, KeyError, TypeError):
            continue
        return ProviderError(printable(str(answer.get("message") or refusal), 300), refusal)
    return ProviderError(finished.complaint)
