"""Carrying out actions: the ledger first, then the calls, in batches."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from nodetender.batches import batches
from nodetender.controller.event_log import EventLog
from nodetender.controller.poller import Poller
from nodetender.controller.world import World
from nodetender.model.calls import (
    Call,
    GiveAddress,
    JobCall,
    MarkDown,
    NodeCall,
    PowerDown,
    PowerUp,
    Provision,
    Publish,
    Requeue,
    RequeueRest,
    Rerun,
    Resend,
    StartNow,
    SwitchPower,
    Terminate,
)
from nodetender.model.decisions import Action, LookAgain, Target, TargetKind
from nodetender.model.instances import Instance, Offering
from nodetender.model.ports import OVERTAKEN, Declined, Membership, PowerControl, Provider, ProviderError
from nodetender.model.records import Attempt, Forget, Launch, Memo, Outcome, Write
from nodetender.model.snapshot import LedgerView, Snapshot
from nodetender.model.state import CallBegun, Topic
from nodetender.rules.launches import record_answer
from nodetender.settings.tables import Settings

# Given a way to read the ledger, what a finished call has to write. It waits until the ledger takes it.
Result = Callable[[Callable[[Sequence[tuple[str, str]]], Snapshot]], Sequence[Write]]

_BATCH_SECONDS = 1.0
_FIRST_BATCH, _SMALLEST_BATCH, _LARGEST_BATCH = 20, 2, 1000

# What a lost node's repair and a boot consist of. Many of them go into one command.
_URGENT = (
    MarkDown,
    PowerDown,
    PowerUp,
    GiveAddress,
    StartNow,
    Requeue,
    RequeueRest,
    Rerun,
)


class Applier:
    def __init__(self, world: World, settings: Settings, event_log: EventLog, poller: Poller) -> None:
        self._world, self._settings, self._event_log, self._poller = world, settings, event_log, poller
        self._results: deque[tuple[Sequence[Target], Result]] = deque()
        self.in_flight: set[Target] = set()
        self.scheduler_is_free = True
        self._quota = _BatchLimit()

    def reload(self, world: World, settings: Settings, poller: Poller) -> None:
        self._world, self._settings, self._poller = world, settings, poller

    def apply(self, actions: Sequence[Action], now: float) -> None:
        """No call is made unless its writes were committed."""
        actions = self._quota.choose(actions)
        launches = list(self._launches([a.call for a in actions if isinstance(a.call, Provision)], now))
        settled = [write for a in actions if a.call is None for write in _outcome(a, None, now)]
        begun = [_begun(a, now) for a in actions if a.call and not isinstance(a.call, Provision | Resend)]
        before = [write for action in actions for write in action.before]
        self._event_log.commit([*before, *launches, *begun, *settled])
        if settled:
            self._poller.look(LookAgain(0))
        self._change_scheduler(actions)
        for launch in (*launches, *(a.call.launch for a in actions if isinstance(a.call, Resend))):
            self._launch(launch)
        self._terminate(actions)
        self._switch_power(actions)
        self._publish(actions)

    def record_results(self, read: Callable[[Sequence[tuple[str, str]]], Snapshot]) -> None:
        while self._results:
            targets, result = self._results[0]
            self._event_log.commit(result(read))
            self._results.popleft()
            self.in_flight.difference_update(targets)

    def record_unanswered(self, rows: LedgerView) -> None:
        """Record the calls that an earlier controller began, and did not live to see answered."""
        writes: list[Write] = []
        under_way = set(map(str, self.in_flight))
        for memo in rows.memos.get(Topic.CALL_BEGUN, {}).values():
            if memo.subject not in under_way:
                kind, _, name = memo.subject.partition(" ")
                begun, detail = Topic.CALL_BEGUN.read(memo), "the controller stopped before the answer came"
                target = Target(TargetKind(kind), name, begun.node, begun.instance, begun.pool)
                event = target.event(memo.at, begun.action, memo.text, Outcome.UNKNOWN, detail)
                writes += Forget(memo), event
        self._event_log.commit(writes)

    def _launches(self, wanted: Sequence[Provision], now: float) -> Iterator[Launch]:
        alike: dict[tuple[str, Offering, str | None], list[str]] = defaultdict(list)
        for call in wanted:
            alike[call.pool, call.offering, call.job].append(call.node)
        for (name, offering, job), nodes in alike.items():
            pool = self._settings.pools[name]
            for batch in map(tuple, batches(nodes, len(nodes) if job else pool.launch_batch)):
                yield Launch(
                    self._world.new_token(),
                    pool.provider,
                    name,
                    batch,
                    offering,
                    pool.launch,
                    now,
                    now,
                    job=job,
                )

    def _launch(self, launch: Launch) -> None:
        target = Target.of_launch(launch)

        def answered(answer: Sequence[Instance] | Exception) -> None:
            if isinstance(answer, Exception):
                meant: Sequence[Instance] | ProviderError = (
                    answer if isinstance(answer, ProviderError) else ProviderError(str(answer))
                )
                made = []
            else:
                meant, made = answer, [(launch.provider, instance.id) for instance in answer]
            self._results.append(([target], lambda read: record_answer(read(made), launch, meant)))
            self._poller.look(LookAgain(0))

        self.in_flight.add(target)
        provider = self._world.providers[launch.provider]
        self._world.workers.submit(partial(provider.launch, self._cluster(), launch), answered)

    def _change_scheduler(self, actions: Sequence[Action]) -> None:
        chosen = [(a, a.call) for a in actions if isinstance(a.call, NodeCall | JobCall)]
        if not chosen:
            return

        began_at = self._world.now()

        def free() -> None:
            self.scheduler_is_free = True
            self._quota.learn([call for _, call in chosen], self._world.now() - began_at)
            self._poller.look(LookAgain(0))

        self.scheduler_is_free = False
        work = partial(self._world.scheduler.perform, [call for _, call in chosen])
        self._submit([action for action, _ in chosen], work, free)

    def _terminate(self, actions: Sequence[Action]) -> None:
        by_provider: dict[tuple[str, bool], list[Action]] = defaultdict(list)
        for action in actions:
            if isinstance(action.call, Terminate):
                by_provider[action.call.record.provider, action.call.fence].append(action)
        for (name, fence), group in by_provider.items():
            ids = [action.target.name for action in group]
            work = partial(_terminate_batch, self._world.providers[name], self._cluster(), ids, fence)
            self._submit(group, work, partial(self._look_at, name))

    def _look_at(self, provider: str) -> None:
        self._poller.look(LookAgain(0, provider))

    def _switch_power(self, actions: Sequence[Action]) -> None:
        for action in actions:
            if isinstance(action.call, SwitchPower):
                work = partial(_switch, self._world.power, action.call)
                self._submit([action], work, partial(self._switched, action.call.node.name))

    def _switched(self, node: str) -> None:
        self._poller.power.outdate(node)
        self._poller.look(LookAgain(0))

    def _publish(self, actions: Sequence[Action]) -> None:
        for action in actions:
            if isinstance(action.call, Publish):
                work = partial(_publish, self._world.membership, action.call)
                self._submit([action], work, lambda: self._poller.files_changed())

    def _submit(
        self, actions: Sequence[Action], work: Callable[[], list[str | None]], then: Callable[[], None]
    ) -> None:
        targets = [action.target for action in actions]

        def finished(result: list[str | None] | Exception) -> None:
            errors = [str(result)] * len(actions) if isinstance(result, Exception) else result
            now = self._world.now()
            writes = [
                w for action, error in zip(actions, errors, strict=True) for w in _outcome(action, error, now)
            ]
            writes += [Forget(_begun(action, now)) for action in actions]
            self._results.append((targets, lambda _: writes))
            then()

        self.in_flight.update(targets)
        self._world.workers.submit(work, finished)

    def _cluster(self) -> str:
        assert self._poller.cluster is not None, "no rule calls a provider before it has been read"
        return self._poller.cluster


def _terminate_batch(provider: Provider, cluster: str, ids: Sequence[str], fence: bool) -> list[str | None]:
    errors = provider.terminate(cluster, ids, fence=fence)
    return [errors.get(instance) for instance in ids]


def _switch(power: PowerControl | None, call: SwitchPower) -> list[str | None]:
    assert power, "no rule switches a node that has no power control"
    power.switch(call.node.name, on=call.on)
    return [None]


def _publish(membership: Membership | None, call: Publish) -> list[str | None]:
    if membership:
        membership.publish(call.members)
    return [None]


def _begun(action: Action, now: float) -> Memo:
    """The memo that stands from just before a call until its outcome is recorded."""
    target = action.target
    begun = CallBegun(action.name, target.node, target.instance, target.pool)
    return Topic.CALL_BEGUN.memo(str(target), now, begun, text=action.why)


def _outcome(action: Action, error: str | None, now: float) -> Iterator[Write]:
    if error is None:
        yield action.event(now, Outcome.DONE)
        yield from action.after
    elif error != OVERTAKEN:  # then nothing was tried, and the next pass decides afresh
        outcome = Outcome.REFUSED if isinstance(error, Declined) else Outcome.FAILED
        yield action.event(now, outcome, str(error))
    # Neither is a repeat: the one was never tried, and the other was checked and is in force.
    if error == OVERTAKEN or (error is None and isinstance(action.call, Publish)):
        yield from (Forget(write) for write in action.before if isinstance(write, Attempt))


# How many of a pass's calls to the scheduler are made at once.
#
# The scheduler is not read while it is being changed, so a long batch would keep a lost node waiting. Calls
# that can wait are made about a second's worth at a time, and the next pass proposes the rest again.


class _BatchLimit:
    def __init__(self) -> None:
        self._allowed = _FIRST_BATCH
        self._kinds: frozenset[type] = frozenset()  # of the calls by which that was measured

    def choose(self, actions: Sequence[Action]) -> list[Action]:
        """The actions to take now, in their order."""
        patient = [action for action in actions if _can_wait(action.call)]
        if not self._kinds.issuperset(type(action.call) for action in patient[: self._allowed]):
            self._allowed = min(self._allowed, _FIRST_BATCH)  # these may each need a command of their own
        later = {action.target for action in patient[self._allowed :]}
        return [action for action in actions if action.target not in later]

    def learn(self, calls: Sequence[Call], seconds: float) -> None:
        if patient := [call for call in calls if _can_wait(call)]:
            fitting = int(len(patient) * _BATCH_SECONDS / max(seconds, 0.01))
            self._allowed = max(
                _SMALLEST_BATCH, min(fitting, max(4 * len(patient), _FIRST_BATCH), _LARGEST_BATCH)
            )
            self._kinds = frozenset(map(type, patient))


def _can_wait(call: Call | None) -> bool:
    return isinstance(call, NodeCall | JobCall) and not isinstance(call, _URGENT)
