"""Questions to a BMC, to a node's daemon or about a job. Each has its own worker, since any may hang."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from math import inf
from typing import Generic, TypeVar

from nodetender.controller.world import World
from nodetender.model.heartbeats import QueryResult

T = TypeVar("T")

_AT_ONCE = 32
_SHORTEST_PERIOD, _LONGEST_PERIOD = 5, 60  # some BMCs want 5 s between two commands


@dataclass
class _Query(Generic[T]):
    ask: Callable[[], T]
    wanted_since: float
    due: float = -inf
    result: QueryResult[T] | None = None


class RepeatedQueries(Generic[T]):
    """Each is put again and again, ever more slowly, until a pass no longer wants it."""

    def __init__(self, world: World, news: Callable[[], None], *, constant: bool = False) -> None:
        """If the answers are `constant`, only a failure is asked again."""
        self._world, self._news, self._constant = world, news, constant
        self._queries: dict[str, _Query[T]] = {}
        self._under_way: set[str] = set()

    @property
    def results(self) -> Mapping[str, QueryResult[T]]:
        return {node: query.result for node, query in self._queries.items() if query.result}

    @property
    def all_answered(self) -> bool:
        return all(query.result for query in self._queries.values())

    def want(self, asks: Mapping[str, Callable[[], T]]) -> None:
        now = self._world.now()
        self._queries = {node: self._queries.get(node) or _Query(ask, now) for node, ask in asks.items()}

    def outdate(self, node: str) -> None:
        """We have changed what was asked about, so an answer that is on its way counts for nothing."""
        if query := self._queries.get(node):
            self._queries[node] = _Query(query.ask, self._world.now())

    def poll(self) -> float:
        """Begin those that are due, and say when the next one is."""
        now = self._world.now()
        idle = [(node, query) for node, query in self._queries.items() if node not in self._under_way]
        for node, query in sorted(idle, key=lambda pair: pair[1].due)[: _AT_ONCE - len(self._under_way)]:
            if query.due > now:
                return query.due
            self._under_way.add(node)
            self._world.workers.submit(query.ask, partial(self._answered, node, query, now))
        return inf

    def _answered(self, node: str, query: _Query[T], began_at: float, answer: T | Exception) -> None:
        self._under_way.discard(node)
        now, before = self._world.now(), query.result
        query.due = now + min(max((now - query.wanted_since) / 20, _SHORTEST_PERIOD), _LONGEST_PERIOD)
        failed = isinstance(answer, Exception)
        if self._constant and not failed:
            query.due = inf
        query.result = QueryResult(began_at, None, str(answer)) if failed else QueryResult(began_at, answer)  # type: ignore[arg-type]
        if before is None or before.value != query.result.value:
            self._news()
