"""What a node must pass, besides having no leftover processes."""

from dataclasses import dataclass

MOUNT_PERIOD = 20  # seconds between an agent's probes of the mounts of a node in service


@dataclass(frozen=True, slots=True)
class Checks:
    mounts: tuple[str, ...] = ()
    mount_seconds: float = 5.0
    min_available: float = 0.05  # of memory
    min_swap_free: float = 0.05
    command: tuple[str, ...] = ()  # the site's own check
    command_seconds: float = 60.0
