"""The controller: read, decide, guard, apply. One thread decides; workers only make calls."""
