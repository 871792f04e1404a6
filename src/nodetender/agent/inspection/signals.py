"""Signalling a process that was seen earlier, and never a later holder of its pid."""

import os
import signal

from nodetender.agent.inspection.processes import Process, read_table
from nodetender.errors import NodetenderError


def send_signal(process: Process, number: int, *, to_stepd: bool = False) -> bool:
    """Whether it was sent: not to a process that has gone, nor to a slurmstepd unless that is meant."""
    # A pidfd keeps naming one process, so the look that follows its opening holds until the signal.
    pidfd = _open_pidfd(process.pid)
    try:
        now = read_table([process.pid]).processes.get(process.pid)
        if not now or now.identity != process.identity or (now.is_stepd and not to_stepd):
            return False
        if pidfd is None:
            os.kill(process.pid, number)
        else:
            signal.pidfd_send_signal(pidfd, number)
    except ProcessLookupError:
        return False
    except PermissionError:
        raise NodetenderError(f"not permitted to signal process {process.pid}; run as root") from None
    finally:
        if pidfd is not None:
            os.close(pidfd)
    return True


def _open_pidfd(pid: int) -> int | None:
    """None if the process has gone, before Linux 5.3, and in a Python that was built for such kernels."""
    try:
        return os.pidfd_open(pid)
    except (AttributeError, OSError):
        return None
