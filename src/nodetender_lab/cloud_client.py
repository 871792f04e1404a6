"""The lab's `command` provider program: cloud_client.py SOCKET VERB.

It runs at every pass of every lab, so it imports almost nothing, and leaves the protocol to the server.
"""

import socket
import sys


def main(path: str, verb: str) -> int:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(path)
        connection.sendall(f"{verb}\n".encode() + sys.stdin.buffer.read())
        connection.shutdown(socket.SHUT_WR)
        status, _, output = connection.makefile().read().partition("\n")
    print(output)
    return int(status or 1)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
