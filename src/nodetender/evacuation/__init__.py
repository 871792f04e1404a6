"""Evacuations: what the agent, `evacuate` and the simulation do to move a node's jobs.

Nothing here waits or does I/O. Each class has an `advance` that looks at what is known and takes the next
step. Calls to the scheduler go to workers, one at a time for each job, so no job waits for another.

- `evacuator` is this machine's own evacuation, and what it does for other nodes.
- `job_eviction` moves one job. `warnings` signals it, here behind the exit gate or on another node. They
  share an `EvictedRun`.
- `holds` keeps dependents waiting where no gate can be closed.
"""
