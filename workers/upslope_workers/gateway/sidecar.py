"""The gateway's side of the sidecar: a process that sends calls for it, and records their replies if it is killed.

A reply that nobody reads has to be charged at its reservation. So the calls that a kill would make too expensive are
sent from a process that the kill does not reach.
"""

import asyncio
import copyreg
import pickle
import socket
import subprocess
import sys
import uuid
from contextlib import suppress
from dataclasses import replace
from typing import Any

from upslope_evidence.errors import OutageError
from upslope_evidence.ledger_rules import Claim
from upslope_workers.gateway.attempt import Attempt
from upslope_workers.gateway.wire import Refusal

PROGRAM = "upslope_workers.gateway.sidecar_process"
EXIT_SECONDS = 10
LENGTH_BYTES = 4

copyreg.pickle(Refusal, lambda refusal: (Refusal, (refusal.status, str(refusal), refusal.fault)))


class Channel:
    """Messages between a gateway and its own child, over a socket pair that no other process has."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    @staticmethod
    async def over(end: socket.socket) -> "Channel":
        return Channel(*await asyncio.open_unix_connection(sock=end))

    def send(self, *message: object) -> None:
        import cloudpickle

        # An order holds the closures that price its reply, which plain pickle cannot write.
        content = cloudpickle.dumps(message)
        if not self._writer.is_closing():
            self._writer.write(len(content).to_bytes(LENGTH_BYTES) + content)

    async def receive(self) -> tuple[Any, ...] | None:
        """None once the other process has gone."""
        try:
            length = int.from_bytes(await self._reader.readexactly(LENGTH_BYTES))
            message: tuple[Any, ...] = pickle.loads(await self._reader.readexactly(length))
        except (asyncio.IncompleteReadError, ConnectionError):
            return None
        return message

    def close(self) -> None:
        self._writer.close()


class Sidecar:
    """`name` is the lease under which it holds reservations, or None while it is not running."""

    def __init__(self, database_url: str, patience_seconds: float) -> None:
        self.name: str | None = None
        self._settings = (database_url, patience_seconds)
        self._channel: Channel | None = None
        self._serving: asyncio.Task[None] | None = None
        self._start_failure: str | None = None
        self._in_flight: dict[str, tuple[Attempt, asyncio.Future[dict[str, Any] | None]]] = {}

    def start(self) -> None:
        """Starts it unless it is starting or running. Raises Refusal, once, if the last start failed."""
        if failure := self._start_failure:
            self._start_failure = None
            advice = f"Check this machine's memory, and that `{sys.executable} -c 'import {PROGRAM}'` works."
            raise Refusal.of(OutageError(f"The gateway could not start its sidecar ({failure}). {advice}"))
        if self._serving is None or self._serving.done():
            self._serving = asyncio.create_task(self._serve())

    async def run(self, attempt: Attempt, claim: Claim) -> None:
        """Does what `attempt.run` would do. When this returns, the claim is settled and any answer is on record."""
        channel = self._channel
        if channel is None or claim.holder != self.name:
            attempt.lose("the gateway's sidecar stopped")
            return
        ended: asyncio.Future[dict[str, Any] | None] = asyncio.get_running_loop().create_future()
        # The sidecar needs neither of these functions, and each holds the whole model.
        channel.send(claim, replace(attempt.order, learn=lambda _: None, greeting=None, resized=None))
        attempt.charge(None)
        self._in_flight[claim.id] = (attempt, ended)
        try:
            outcome = await ended
        except asyncio.CancelledError:
            channel.send(claim, None)
            raise
        finally:
            del self._in_flight[claim.id]
        if outcome is None:
            attempt.lose("the gateway's sidecar stopped")
        else:
            attempt.adopt(outcome)

    async def close(self) -> None:
        if self._serving:
            self._serving.cancel()
            await asyncio.wait([self._serving])

    async def _serve(self) -> None:
        ours, theirs = socket.socketpair()
        try:
            with theirs:
                process = _spawn(theirs)
        except OSError as error:
            ours.close()
            self._start_failure = error.strerror
            return
        try:
            await self._listen(await Channel.over(ours))
        finally:
            await asyncio.to_thread(_reap, process)

    async def _listen(self, channel: Channel) -> None:
        name = f"sidecar:{uuid.uuid4().hex}"
        try:
            channel.send(name, *self._settings)
            if await channel.receive() is None:
                self._start_failure = "it exited at once"
                return
            self.name = name
            self._channel = channel
            while message := await channel.receive():
                self._deliver(*message)
        finally:
            self.name = None
            self._channel = None
            channel.close()
            for claim_id in self._in_flight:
                self._deliver(claim_id, None)

    def _deliver(self, claim_id: str, content: bytes | dict[str, Any] | None) -> None:
        """`content` is some events of a stream, or the attempt's outcome."""
        if claim_id not in self._in_flight:
            return
        attempt, ended = self._in_flight[claim_id]
        if isinstance(content, bytes):
            attempt.emit(content)
        elif not ended.done():
            ended.set_result(content)


def _spawn(end: socket.socket) -> "subprocess.Popen[bytes]":
    """In a session of its own, so that it outlives our process group. `-P` keeps the working folder off its path."""
    command = [sys.executable, "-P", "-m", PROGRAM]
    nowhere = subprocess.DEVNULL
    return subprocess.Popen(command, stdin=end.fileno(), stdout=nowhere, stderr=nowhere, start_new_session=True)


def _reap(process: "subprocess.Popen[bytes]") -> None:
    with suppress(subprocess.TimeoutExpired):
        process.wait(EXIT_SECONDS)
    process.kill()
    process.wait()
