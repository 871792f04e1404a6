"""Rules for jobs, on any node."""

from nodetender.rules.jobs import expired_holds, restarts

RULES = (expired_holds.release_expired_holds, restarts.restart_jobs)
