"""Rules for jobs, on any node."""

from nodetender.rules.jobs import restarts

RULES = (restarts.restart_jobs,)
