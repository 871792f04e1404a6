"""Any cloud or power controller, through a site's own program that speaks JSON."""

import json
import re
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, ValidationError

from nodetender.model.instances import (
    Instance,
    InstanceState,
    LaunchProblem,
    Listing,
    MachineSize,
    Offering,
    Refusal,
)
from nodetender.model.ports import Provider, ProviderError
from nodetender.model.records import Data, Launch
from nodetender.programs import MIB, Finished, ProgramError, run_program
from nodetender.settings.providers import ProviderSettings
from nodetender.settings.values import MOST_MONEY, Argv
from nodetender.text import printable

_MOST_OUTPUT = 16 * MIB  # an instance takes about 200 bytes
_MOST_NAMELESS = 1000  # entries with no id, beyond which the answer is no listing at all
_PLAUSIBLE_SECONDS = 10 * 365 * 86400  # from now; "no time" is written as the year 1, 1970 or 9999


def _one_word(text: str) -> str:
    # These end up in the scheduler's commands and in the hosts and exports files.
    if not re.fullmatch(r"[A-Za-z0-9_.:-]*", text):
        raise ValueError("is not a host name or address")
    return text


def _one_line(text: str) -> str:
    # These end up in the ledger's keys, where PostgreSQL takes no NUL.
    if not text.isprintable():
        raise ValueError("has a control character")
    return text


def _price(value: object) -> float | None:
    """Nonsense makes the price unknown, not the instance: a program may have used the key already."""
    try:
        price = float(str(value))
    except ValueError:
        return None
    return price if 0 <= price <= MOST_MONEY else None


Amount = Annotated[float | None, BeforeValidator(_price)]
Word = Annotated[str, Field(max_length=255), AfterValidator(_one_word)]
Name = Annotated[str, Field(max_length=512), AfterValidator(_one_line)]


class _Described(BaseModel, coerce_numbers_to_str=True):
    id: Name = Field(min_length=1)
    state: str
    node: Word | None = None
    pool: Name | None = None
    token: Name | None = None
    address: Word | None = None
    reason: str | None = None
    ended_at: datetime | None = None
    price: Amount = None
    on_demand_price: Amount = None

    def instance(self) -> Instance:
        try:
            state = InstanceState(self.state)
        except ValueError:
            state = InstanceState.UNKNOWN
        ended = self.ended_at.replace(tzinfo=self.ended_at.tzinfo or UTC).timestamp() if self.ended_at else 0
        return Instance(
            id=self.id,
            state=state,
            node=self.node or None,
            pool=self.pool or None,
            token=self.token or None,
            address=self.address or None,
            reason=printable(self.reason, 200) if self.reason else None,
            ended_at=ended if abs(ended - time.time()) < _PLAUSIBLE_SECONDS else None,
            price=self.price,
            on_demand_price=self.on_demand_price,
        )


class CommandSettings(ProviderSettings):
    command: Argv

    def make(self) -> Provider:
        return CommandProvider(self)


class CommandProvider:
    census_period = 0.0

    def __init__(self, settings: CommandSettings) -> None:
        self._settings = settings
        self._parsed: dict[str, Instance] = {}  # by the entry's text. Most are as they were last time
        self._last_listed: dict[str, frozenset[str]] = {}  # by cluster

    def offerings(self, options: Data) -> tuple[Offering, ...]:
        return (Offering(),)

    def check(self, cluster: str, pool: str, options: Data) -> Iterable[LaunchProblem | MachineSize]:
        return ()  # the protocol has no dry run

    def status(self, cluster: str, known: Collection[str]) -> Listing:
        return self.census(cluster, known)

    def census(self, cluster: str, known: Collection[str]) -> Listing:
        listing, self._parsed = _listing(
            self._call("list", cluster=cluster, known=sorted(known)), self._parsed
        )
        self._last_listed[cluster] = frozenset(instance.id for instance in listing.instances)
        return listing

    def launch(self, cluster: str, launch: Launch) -> Sequence[Instance]:
        request: dict[str, object] = {"pool": launch.pool, "token": launch.token, "nodes": launch.nodes}
        request |= {"all_or_none": True} if launch.job else {}
        finished = self._call("launch", cluster=cluster, **request, options=dict(launch.options))
        made, _ = _listing(finished, {})
        if made.garbled:  # a shorter answer would mean that there was no capacity for the rest
            raise _not_a_list(finished, made.garbled[0])
        return made.instances

    def terminate(self, cluster: str, ids: Sequence[str], *, fence: bool = False) -> Mapping[str, str]:
        # A site's program may end whatever it is given, so it gets only what it lists as the cluster's.
        if not self._last_listed.get(cluster, frozenset()).issuperset(ids):
            self.census(cluster, ids)
        if ours := [each for each in ids if each in self._last_listed[cluster]]:
            self._call("terminate", cluster=cluster, ids=ours)
        return {}

    def _call(self, verb: str, **request: Any) -> Finished:
        try:
            finished = run_program(
                [*self._settings.command, verb],
                timeout=self._settings.timeout,
                stdin=json.dumps(request),
                most_output=_MOST_OUTPUT,
            )
        except ProgramError as error:
            raise ProviderError(str(error)) from None
        if finished.status != 0:
            raise _failure(finished)
        return finished


def _listing(finished: Finished, before: Mapping[str, Instance]) -> tuple[Listing, dict[str, Instance]]:
    """A bad entry makes its instance unknown. One with no id could be any, so absence then means nothing."""
    instances, garbled, complete, parsed = [], [], True, {}
    for number, entry in enumerate(_entries(finished)):
        try:
            text = repr(entry)
            parsed[text] = before.get(text) or _Described.model_validate(entry).instance()
            instances.append(parsed[text])
        except ValidationError as error:
            problems = error.errors(include_url=False, include_input=False)
            wrong = {str(problem["loc"][0]) if problem["loc"] else "id" for problem in problems}
            if "id" in wrong:
                complete, subject = False, f"entry {number}"
            else:
                usable = {key: value for key, value in entry.items() if key not in wrong}
                instances.append(_Described.model_validate(usable | {"state": "unknown"}).instance())
                subject = f"instance {instances[-1].id}"
            first = problems[0]
            problem = f"{first['loc'][0]}: {first['msg']}" if first["loc"] else "it is not a JSON object"
            garbled.append(printable(f"{subject}: {problem.replace('Value error, ', '')}", 200))
            if number - len(instances) >= _MOST_NAMELESS:
                raise _not_a_list(finished, garbled[0]) from None
    return Listing(tuple(instances), complete=complete, garbled=tuple(garbled)), parsed


def _entries(finished: Finished) -> list[Any]:
    try:
        # Python refuses to convert a very long integer, which would cost every entry.
        entries = json.loads(finished.stdout, parse_int=str)
    except (ValueError, RecursionError) as error:
        raise _not_a_list(finished, str(error)) from None
    if not isinstance(entries, list):
        raise _not_a_list(finished, "it is not a list")
    return entries


def _not_a_list(finished: Finished, problem: str) -> ProviderError:
    return ProviderError(
        f"{finished.name} did not print a JSON list of instances ({printable(problem, 200)})"
    )


def _failure(finished: Finished) -> ProviderError:
    for output in (finished.stdout, finished.stderr):
        try:
            answer = json.loads(output)
            refusal = Refusal(answer["error"])
        except (ValueError, KeyError, TypeError, RecursionError):
            continue
        return ProviderError(printable(str(answer.get("message") or refusal), 300), refusal)
    return ProviderError(finished.complaint)
