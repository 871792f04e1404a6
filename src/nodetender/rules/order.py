"""Which rules there are, and in what order they run."""

from collections.abc import Callable, Iterable

from nodetender.model.decisions import Decision, Note
from nodetender.model.snapshot import Snapshot
from nodetender.rules import (
    drain_reasons,
    evacuations,
    failed_launches,
    fallback,
    gridengine_compat,
    interruptions,
    launches,
    lemons,
    lost_nodes,
    membership,
    node_faults,
    node_history,
    node_repair,
    orphans,
    parking,
    rolls,
    silent_nodes,
    stopped_instances,
    stuck_jobs,
    sync_instances,
    sync_records,
    terminations,
    unheard_nodes,
    unplaceable_jobs,
    victims,
)
from nodetender.settings.tables import Settings

SyncRule = Callable[[Snapshot, Settings], Iterable[Note]]
Rule = Callable[[Snapshot, Settings], Iterable[Decision]]

# These bring the ledger up to date. Each sees what those before it wrote.
SYNC_RULES: tuple[SyncRule, ...] = (
    sync_records.bring_times_back,
    sync_instances.follow_settings,
    sync_instances.record_sightings,
    sync_instances.adopt,
    stopped_instances.remember_kept,
    sync_records.record_boots,
    sync_records.record_runs,
    sync_records.close_records,
)

# These all see one snapshot. A target gets the first action proposed for it.
RULES: tuple[Rule, ...] = (
    drain_reasons.restore_wiped_reasons,
    drain_reasons.keep_nodes_set_aside,
    lost_nodes.finish_taking_down,
    drain_reasons.keep_marked_drains,
    stopped_instances.keep_stopped_instances,
    lost_nodes.take_down_lost_nodes,
    launches.resolve_launches,
    lost_nodes.judge_missing_instances,
    lost_nodes.take_down_unbacked_nodes,
    terminations.terminate_powered_down,
    terminations.terminate_removed,
    silent_nodes.fence_silent_nodes,
    silent_nodes.replace_unheard_instances,
    unheard_nodes.report_unheard_nodes,
    orphans.reap_orphans,
    orphans.report_other_installations,
    orphans.report_left_behind,
    launches.launch_wanted_nodes,
    membership.publish_members,
    launches.give_addresses,
    terminations.retire_nodes,
    parking.park_and_return,
    parking.prompt_the_queue,
    launches.keep_minimum,
    gridengine_compat.give_up_on_late_boots,
    gridengine_compat.forget_lifted_drains,
    gridengine_compat.record_evacuated_runs,
    evacuations.record_evictions,
    evacuations.finish_evacuations,
    evacuations.power_up_replacements,
    evacuations.retire_evacuated,
    evacuations.resume_outlived,
    drain_reasons.keep_others_reasons,
    node_faults.time_completing_jobs,
    node_faults.report_failed_reboots,
    node_history.record_findings,
    node_history.record_others_drains,
    lemons.keep_records,
    lemons.set_lemons_aside,
    node_repair.repair_nodes,
    node_repair.report_set_aside,
    rolls.roll_nodes,
    victims.tend_victims,
    # A job must be moved to its fallback partition before anything lets it start.
    fallback.fall_back,
    unplaceable_jobs.cure_unplaceable_jobs,
    failed_launches.retry_failed_launches,
    stuck_jobs.release_expired_holds,
    interruptions.restart_jobs,
    interruptions.notice_other_losses,
    interruptions.keep_interruption_counts,
    stuck_jobs.clear_stuck_jobs,
    stuck_jobs.return_cleared_nodes,
)
