"""The steps of an evacuation, as pure functions. The agent, `evacuate` and the controller all take them.

No progress is kept in memory: it is in the node's reason, and in each job's `Eviction` and holds.
"""
