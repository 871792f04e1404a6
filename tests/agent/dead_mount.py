"""FUSE file systems that stop answering. Only for use on a private node."""

import os
import struct
import threading

from tests.agent.private_node import call, libc

LOOKUP, GETATTR, OPEN, READ, INIT = 1, 3, 14, 15, 26
FILE_SIZE = 4096


def mount_silent(folder):
    """Nothing is ever answered. Closing the returned descriptor is the server's crash."""
    folder.mkdir()
    device = os.open("/dev/fuse", os.O_RDWR)
    options = f"fd={device},rootmode=40000,user_id=0,group_id=0,allow_other"
    call(libc.mount, b"dead", bytes(folder), b"fuse", 0, options.encode())
    return device


def mount_swallowing(folder):
    """Any name is a file that can be read. Other requests are taken and never answered, so that whoever
    made them outlives SIGKILL. The server ends with this process, which frees them."""
    threading.Thread(target=_serve, args=(mount_silent(folder),), daemon=True).start()


def _attributes(inode):
    mode = 0o40755 if inode == 1 else 0o100644
    return struct.pack("6Q10I", inode, FILE_SIZE, 1, 0, 0, 0, 0, 0, 0, mode, 1, 0, 0, 0, FILE_SIZE, 0)


def _serve(device):
    while True:
        try:
            _, operation, request, inode = struct.unpack_from("IIQQ", os.read(device, 1 << 20))
        except OSError:  # unmounted by force
            return
        body = {
            INIT: struct.pack("4I2HI", 7, 22, 0, 0, 0, 0, 4096),
            LOOKUP: struct.pack("4Q2I", 2, 0, 600, 600, 0, 0) + _attributes(2),
            GETATTR: struct.pack("Q2I", 600, 0, 0) + _attributes(inode),
            OPEN: struct.pack("Q2I", 0, 1 << 5, 0),  # FOPEN_NOFLUSH
            READ: bytes(FILE_SIZE),
        }.get(operation)
        if body:
            os.write(device, struct.pack("IiQ", 16 + len(body), 0, request) + body)
