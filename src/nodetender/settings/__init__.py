"""The settings file: one module for each of its tables, and `loading` to read it."""

from pathlib import Path

DEFAULT_PATH = Path("/etc/nodetender/nodetender.toml")
