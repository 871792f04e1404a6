"""`nodetender-wake`: ResumeProgram, SuspendProgram and ResumeFailProgram.

It only makes the controller look sooner. What Slurm wants is read from the nodes' states, so the host list
is not passed on, and a wake-up that nobody hears loses nothing.
"""

import contextlib
import socket

WAKE_SOCKET = "/run/nodetender/wake"


def wake(path: str = WAKE_SOCKET) -> None:
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
        sender.sendto(b"", socket.MSG_DONTWAIT, path)


def main() -> None:
    wake()
