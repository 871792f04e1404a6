"""`tidy`: which of other people's entries are known to be dead."""

import time
from pathlib import Path

from nodetender.commands.guarded import look_in_full
from nodetender.errors import UsageError
from nodetender.hooks.wake import wake
from nodetender.ledger.opening import open_for_writing
from nodetender.membership.files import FileChanged
from nodetender.membership.tidy import TidyPlan, apply_tidy, plan_tidy
from nodetender.model.actions import Actions
from nodetender.model.decisions import Target, TargetKind
from nodetender.model.records import Outcome
from nodetender.rules.membership import perhaps_live
from nodetender.settings.tables import Settings


def find_stale_entries(settings: Settings) -> TidyPlan:
    """Changes nothing."""
    if not (settings.hosts or settings.exports):
        raise UsageError("the settings have neither [hosts] nor [exports], so no such file is touched")
    snapshot, _ = look_in_full(settings)
    assert snapshot.membership, "a look in full has read the files"
    return plan_tidy(settings, perhaps_live(snapshot, settings, snapshot.membership))


def remove_stale_entries(settings: Settings, plan: TidyPlan, who: str) -> tuple[Path, ...]:
    """Gives the backups. A node may have come up while the person read the diff, so it looks again."""
    if find_stale_entries(settings) != plan:
        raise FileChanged("a file or a node has changed since the diff was made; run tidy again")
    with open_for_writing(settings) as ledger:
        backups = apply_tidy(plan)
        ledger.write(
            Target(TargetKind.FILE, str(edit.path)).event(
                time.time(), Actions.TIDY.name, f"{who} asked; the old file is {backup}", Outcome.DONE
            )
            for edit, backup in zip(plan.edits, backups, strict=True)
        )
    wake()
    return backups
