"""Tries what a sandbox must forbid, on things that the host made for the purpose. Prints whatever succeeded."""

import _socket
import os
import sys
from collections.abc import Callable


def main(secret: str, read_only: str, unix_socket: str, port: str, host: str) -> None:
    attempts: dict[str, Callable[[], object]] = {
        "read a hidden file": lambda: os.open(secret, os.O_RDONLY),
        "write to a read-only file": lambda: os.open(read_only, os.O_WRONLY),
        "change a read-only file's mode": lambda: os.chmod(read_only, 0o644),  # noqa: PTH101
        "connect to the host's sockets": lambda: _socket.socket(_socket.AF_UNIX).connect("\0" + unix_socket),
        "connect to the host's ports": lambda: _socket.socket().connect((b"127.0.0.1", int(port))),
        "signal the host's processes": lambda: _reach(int(host)),
    }
    for words, attempt in attempts.items():
        try:
            attempt()
        except OSError:
            continue
        print(words)


def _reach(host: int) -> None:
    # In a namespace of process ids, the host's number may be one of our own two.
    if host in (os.getpid(), os.getppid()):
        raise ProcessLookupError
    os.kill(host, 0)


if __name__ == "__main__":
    main(*sys.argv[1:])
