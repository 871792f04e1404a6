"""Rules for any node, in a pool or not: drained nodes return when they are clean, and only then."""

from nodetender.rules.nodes import completing, drains, overwritten, set_aside

RULES = (
    overwritten.keep_others_reasons,
    completing.time_completing_jobs,
    completing.report_blocked_reboots,
    drains.tend_nodes,
    set_aside.report_set_aside,
)
