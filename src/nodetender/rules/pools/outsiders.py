"""Instances that no pool looks after: another installation's, and those left behind by the settings."""

from collections import defaultdict
from collections.abc import Iterator

from nodetender.model.decisions import Decision, Kind, Report, Target, note
from nodetender.model.installation import installation_of
from nodetender.model.instances import InstanceState
from nodetender.model.records import Forget, Topic
from nodetender.model.snapshot import Snapshot
from nodetender.rules.machines import is_anothers
from nodetender.settings.root import Settings
from nodetender.text import counted, first_few


def report_other_installations(snapshot: Snapshot, settings: Settings) -> Iterator[Report]:
    for provider, view in snapshot.providers.items():
        others = defaultdict(list)
        for instance, _ in view.sightings.values():
            known = (provider, instance.id) in snapshot.ledger.instances
            if (
                not known
                and instance.state is not InstanceState.TERMINATED
                and is_anothers(snapshot, instance)
            ):
                others[str(installation_of(instance.token))].append(instance.id)
        if others:
            ids = sorted(each for group in others.values() for each in group)
            why = (
                f"{counted(len(ids), 'instance')} with this cluster's name ({first_few(ids, 5)}) came from "
                f"installation {first_few(sorted(others), 3)}, and this is {snapshot.installation}; "
                "left alone. If that is another cluster, give each its own `cluster`. If it is this one "
                "before its state_dir was lost, terminate them by hand or set `installation` to that id"
            )
            yield Report("other-installation", Target(Kind.PROVIDER, provider), why, needs_person=True)


def report_left_behind(snapshot: Snapshot, settings: Settings) -> Iterator[Decision]:
    for name, record in snapshot.ledger.backing.items():
        if name not in settings.pool_of and record.exists and record.terminate_at is None:
            why = (
                f"its node {name} is in no pool any more. Its jobs run on, and it is terminated when the "
                f"scheduler powers the node down; `nodetender remove {name}` does not wait for that"
            )
            yield Report("left-pool", Target.of_instance(record), why, needs_person=True)
    views = [snapshot.provider(name) for name in settings.providers]
    for name, memo in snapshot.ledger.memos.get(Topic.UNWATCHED, {}).items():
        if any((provider, name) in snapshot.ledger.instances for provider in settings.providers):
            yield note(Forget(memo))
        elif all(view.counted for view in views):
            why = (
                f"{memo.text}, and no other lists it, so nothing will terminate it. Put the provider back, "
                f"or terminate it by hand and run `nodetender forget {name}`"
            )
            target = Target(Kind.INSTANCE, name, memo.data.get("node"), name)
            yield Report("unwatched", target, why, needs_person=True)
