"""A provider that is a thin front on the lab's fake cloud."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Literal

from nodetender.model.instances import (
    Instance,
    InstanceState,
    LaunchProblem,
    Listing,
    MachineSize,
    Offering,
    Refusal,
)
from nodetender.model.ports import ProviderError
from nodetender.model.records import Data, Launch
from nodetender.providers.offerings import in_order
from nodetender_lab import cloud_model
from nodetender_lab.cloud import Cloud
from nodetender_lab.simulation.timeline import Timeline
from nodetender_lab.simulation.wire import Wire

_TIME_LIMIT = 60
_FAILURES = (cloud_model.Refused, cloud_model.NoReply, cloud_model.GarbledReply)

_ABSURD_TIMES = (0.0, -1.0, 1e18)

Distortion = Literal[
    "stale",
    "partial",
    "gappy",
    "strange",
    "twice",  # each running instance is listed as terminated too
    "terminated",  # running instances are listed so
    "stopped",
    "absurd ends",
]


class CloudClock:
    """Nothing may wait in virtual time, so the front puts off the call or its answer instead."""

    def __init__(self, timeline: Timeline) -> None:
        self.now = timeline.now

    def sleep(self, seconds: float) -> None: ...


class SimulatedProvider:
    def __init__(self, cloud: Cloud, wire: Wire) -> None:
        self.census_period = 0.0
        self.distortion: Distortion | None = None
        self.hidden: set[str] = set()  # instances that every listing leaves out
        self._cloud, self._wire = cloud, wire
        self._last: tuple[Instance, ...] = ()

    def offerings(self, options: Data) -> tuple[Offering, ...]:
        return tuple(
            in_order(options.get("markets", [""]), options.get("types", ()), options.get("zones", ()))
        )

    def check(self, cluster: str, pool: str, options: Data) -> Iterable[LaunchProblem | MachineSize]:
        return ()

    def status(self, cluster: str, known: Collection[str]) -> Listing:
        instances = tuple(each for each in self._list(cluster, known) if each.id in known)
        return self._witnessed(Listing(instances, complete=False))

    def census(self, cluster: str, known: Collection[str]) -> Listing:
        return self._witnessed(Listing(self._list(cluster, known), complete=self.distortion != "partial"))

    def launch(self, cluster: str, launch: Launch) -> Sequence[Instance]:
        faults = self._cloud.faults
        with self._wire.changing(), self._calling(hangs=faults.launch_reply == "hang"):
            if faults.launch_reply and faults.launch_seconds:  # it goes on after the caller has given up
                self._wire.timeline.after(
                    faults.launch_seconds, lambda: self._launch_unheard(cluster, launch)
                )
                raise cloud_model.NoReply("the connection was reset")
            self._wire.extra_seconds = faults.launch_seconds
            return [_seen(each) for each in self._launch(cluster, launch)]

    def terminate(self, cluster: str, ids: Sequence[str], *, fence: bool = False) -> Mapping[str, str]:
        faults = self._cloud.faults
        with self._wire.changing(), self._calling():
            self._wire.witness.asked_to_terminate(ids)
            if not faults.terminate_error:
                self._wire.witness.terminating(ids)
            if faults.terminate_error or not faults.terminate_seconds:
                self._cloud.terminate(ids)
            else:
                self._wire.extra_seconds = faults.terminate_seconds
                self._wire.timeline.after(faults.terminate_seconds, lambda: [*map(self._cloud.end, ids)])
        return {}

    def _launch(self, cluster: str, launch: Launch) -> list[cloud_model.Instance]:
        self._wire.witness.launching(launch)
        self._wire.timeline.after(self._cloud.faults.pending_seconds + 0.001, self._cloud.advance)
        self._cloud.faults.hang_seconds = 0
        named = {key: value for key in ("type", "zone", "market") if (value := getattr(launch.offering, key))}
        offering, whole = cloud_model.Offering(**named), launch.job is not None
        return self._cloud.launch(
            cluster, launch.pool, launch.token, launch.nodes, offering, all_or_none=whole
        )

    def _launch_unheard(self, cluster: str, launch: Launch) -> None:
        with suppress(*_FAILURES):
            self._launch(cluster, launch)

    def _list(self, cluster: str, known: Collection[str]) -> tuple[Instance, ...]:
        self._cloud.faults.hang_seconds = 0
        with self._calling(hangs=self._cloud.faults.listing == "hang"):
            shown = (each for each in self._cloud.listing(cluster) if each.id not in self.hidden)
            true = tuple(_seen(each) for each in shown if each.alive or each.id in known)
        if self.distortion == "stale":
            return self._last
        self._last = true
        return tuple(self._distorted(true)) if self.distortion else true

    def _distorted(self, true: Sequence[Instance]) -> Iterator[Instance]:
        for number, each in enumerate(true):
            runs = each.state is InstanceState.RUNNING
            match self.distortion:
                case "strange":
                    yield replace(each, state=InstanceState.UNKNOWN)
                case "partial" | "gappy":
                    yield from [each] * (number % 2)
                case "twice" if runs:
                    pair = each, replace(each, state=InstanceState.TERMINATED)
                    yield from reversed(pair) if number % 2 else pair
                case "terminated" | "stopped" if runs:
                    yield replace(each, state=InstanceState(self.distortion))
                case "absurd ends":
                    yield replace(each, ended_at=_ABSURD_TIMES[number % len(_ABSURD_TIMES)])
                case _:
                    yield each

    def _witnessed(self, listing: Listing) -> Listing:
        self._wire.witness.listed(listing)
        return listing

    @contextmanager
    def _calling(self, *, hangs: bool = False) -> Iterator[None]:
        try:
            yield
        except _FAILURES as error:
            refusal = Refusal(error.kind) if isinstance(error, cloud_model.Refused) else None
            raise ProviderError(str(error) or "its answer made no sense", refusal) from None
        if hangs:
            self._wire.extra_seconds = _TIME_LIMIT
            raise ProviderError(f"no answer within {_TIME_LIMIT} s")


def _seen(each: cloud_model.Instance) -> Instance:
    place = each.node, each.pool, each.token, each.address
    return Instance(each.id, InstanceState(each.state), *place, each.reason, each.launched_at, each.ended_at)
