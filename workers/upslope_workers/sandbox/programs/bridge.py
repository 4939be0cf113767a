"""Makes the gateway's unix socket answer on a loopback port.

Usage: bridge.py SOCKET (PORT | fd:LISTENER) PROGRAM... It leaves a relay in the background and becomes the program.
It runs on the environment's Python, which may be as old as 3.8. `_socket` loads much faster than `socket`.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _socket
import os
import resource
import select
import sys


class End:
    """One socket of a relayed pair, and the bytes that wait to be sent on it."""

    peer: End

    def __init__(self, connection: _socket.socket) -> None:
        connection.setblocking(False)
        self.connection = connection
        self.waiting = b""
        self.reading = True

    def events(self) -> int:
        # Reading pauses while the peer is behind, so at most one chunk is ever held.
        wants_more = self.reading and not self.peer.waiting
        return (select.POLLIN if wants_more else 0) | (select.POLLOUT if self.waiting else 0)

    def advance(self) -> None:
        self.flush()
        if self.events() & select.POLLIN:
            try:
                self.peer.waiting = self.connection.recv(1 << 16)
            except BlockingIOError:
                return
            if self.peer.waiting:
                self.peer.flush()
            else:
                self.reading = False
                self.peer.connection.shutdown(_socket.SHUT_WR)

    def flush(self) -> None:
        try:
            if self.waiting:
                self.waiting = self.waiting[self.connection.send(self.waiting) :]
        except BlockingIOError:
            return
        except OSError:
            # The far side has stopped reading, but what it has already answered must still be delivered.
            self.waiting, self.peer.reading = b"", False


class Relay:
    """Joins connections to the gateway, on one thread however many there are."""

    def __init__(self, gateway: str) -> None:
        most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        self.poller = select.poll()
        self._gateway = gateway
        self._ends: dict[int, End] = {}

    def join(self, client: _socket.socket) -> None:
        try:
            upstream = _socket.socket(_socket.AF_UNIX)
            upstream.connect(self._gateway)
        except OSError:
            client.close()
            return
        client.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, 1)
        near, far = End(client), End(upstream)
        near.peer, far.peer = far, near
        self._watch(near)

    def advance(self, descriptor: int) -> None:
        if descriptor not in self._ends:
            return
        end = self._ends[descriptor]
        try:
            end.advance()
        except OSError:
            for side in (end, end.peer):
                side.reading, side.waiting = False, b""
        self._watch(end)

    def _watch(self, end: End) -> None:
        finished = not (end.events() or end.peer.events())
        for side in (end, end.peer):
            descriptor = side.connection.fileno()
            if side.events():
                self._ends[descriptor] = side
                self.poller.register(descriptor, side.events())
            elif self._ends.pop(descriptor, None):
                self.poller.unregister(descriptor)
            if finished:
                side.connection.close()


def listen(port: int) -> _socket.socket:
    listener = _socket.socket()
    listener.bind((b"127.0.0.1", port))
    listener.listen(4096)
    return listener


def accept(listener: _socket.socket) -> _socket.socket:
    return _socket.socket(fileno=listener._accept()[0])  # type: ignore[attr-defined]


def serve(listener: _socket.socket, gateway: str) -> None:
    relay = Relay(gateway)
    relay.poller.register(listener, select.POLLIN)
    while True:
        for descriptor, _ in relay.poller.poll():
            if descriptor == listener.fileno():
                relay.join(accept(listener))
            else:
                relay.advance(descriptor)


def become(argv: list[str], env: dict[str, str]) -> None:
    """Replaces this process by the program, or exits as a shell would."""
    # Python ignores these, and a program would inherit that.
    for number in (_signal.SIGPIPE, _signal.SIGXFSZ):
        _signal.signal(number, _signal.SIG_DFL)
    try:
        os.execvpe(argv[0], argv, env)
    except OSError as error:
        print(f"{argv[0]}: {error.strerror}", file=sys.stderr, flush=True)
        os._exit(127 if isinstance(error, FileNotFoundError) else 126)


def main(gateway: str, port: str, *argv: str) -> None:
    listener = _socket.socket(fileno=int(port[3:])) if port.startswith("fd:") else listen(int(port))
    # Two forks, so that the program does not find a child that it never started.
    if os.fork() == 0:
        if os.fork() == 0:
            os.closerange(0, 3)
            serve(listener, gateway)
        os._exit(0)
    os.wait()
    listener.close()
    become(list(argv), dict(os.environ))


if __name__ == "__main__":
    main(*sys.argv[1:])
