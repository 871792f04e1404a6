"""Pure functions from a snapshot and the settings to decisions, one concern to a file."""
