"""Rules for the nodes that nodetender launches and terminates."""

from nodetender.rules.pools import (
    addresses,
    always_on,
    chores,
    launch,
    lost_nodes,
    membership,
    orphans,
    parking,
    power_down,
    removals,
    retirement,
    unresolved,
    vanished,
)

RULES = (
    lost_nodes.finish_taking_down,
    lost_nodes.take_down_lost_nodes,
    unresolved.resolve_launches,
    vanished.judge_missing_instances,
    vanished.take_down_unbacked_nodes,
    power_down.terminate_released,
    removals.terminate_removed,
    orphans.reap_orphans,
    launch.launch_wanted_nodes,
    membership.publish_members,
    addresses.give_addresses,
    retirement.retire_nodes,
    parking.park_and_return,
    parking.prompt_the_queue,
    always_on.keep_minimum,
    chores.give_up_on_late_boots,
    chores.forget_lifted_closures,
    chores.record_evacuated_runs,
)
