"""The settings file: `tables` says what it may hold, and `loading` reads it."""

from pathlib import Path

DEFAULT_PATH = Path("/etc/nodetender/nodetender.toml")
