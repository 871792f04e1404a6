"""Rules for the nodes that nodetender launches and terminates."""

from nodetender.rules.pools import (
    addresses,
    always_on,
    launch,
    lost_nodes,
    membership,
    orphans,
    parking,
    power_down,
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
    orphans.reap_orphans,
    launch.launch_wanted_nodes,
    membership.publish_members,
    addresses.give_addresses,
    retirement.retire_nodes,
    parking.park_and_return,
    parking.prompt_the_queue,
    always_on.keep_minimum,
)
