"""Rules for jobs, on any node."""

from nodetender.rules.jobs import (
    expired_holds,
    failed_launches,
    fallback,
    other_losses,
    restarts,
    stuck,
    tally,
    unplaceable,
)

# A job gets one action in a pass. It must be moved before anything lets it start.
RULES = (
    fallback.fall_back,
    unplaceable.cure_unplaceable_jobs,
    failed_launches.retry_failed_launches,
    expired_holds.release_expired_holds,
    restarts.restart_jobs,
    other_losses.notice_other_losses,
    tally.keep_tally,
    stuck.clear_stuck_jobs,
    stuck.return_cleared_nodes,
)
