"""Runs one program to its end and keeps what it printed."""

import asyncio
import signal
from dataclasses import dataclass

from upslope_workers.sandbox.base import Launch, Sandbox

_END_BYTES = 10_000


@dataclass(frozen=True)
class Finished:
    """`output` is both streams together, without its middle if it is long. `problem` is None on success."""

    status: int
    output: str
    problem: str | None


class _Ends:
    """The head and tail of any amount of output."""

    def __init__(self) -> None:
        self._kept = bytearray()
        self._dropped_bytes = 0

    async def collect(self, stream: asyncio.StreamReader) -> None:
        while chunk := await stream.read(1 << 16):
            self._kept += chunk
            self._dropped_bytes += max(0, len(self._kept) - 2 * _END_BYTES)
            del self._kept[_END_BYTES:-_END_BYTES]

    def text(self) -> str:
        gap = f"\n[{self._dropped_bytes} bytes left out]\n".encode() if self._dropped_bytes else b""
        return (self._kept[:_END_BYTES] + gap + self._kept[_END_BYTES:]).decode(errors="replace")


async def run_command(sandbox: Sandbox, launch: Launch, *, timeout_seconds: float) -> Finished:
    """The program gets no input. Raises OutageError only if the sandbox itself cannot start."""
    output = _Ends()
    async with sandbox.start(launch) as process:
        process.stdin.close()
        try:
            async with asyncio.timeout(timeout_seconds):
                await asyncio.gather(output.collect(process.stdout), output.collect(process.stderr))
                ended = await process.wait()
        except TimeoutError:
            return Finished(128 + signal.SIGKILL, output.text(), f"ran past {timeout_seconds:g} s")
    failure = f"exited with status {ended.status}" if ended.status else None
    return Finished(ended.status, output.text(), ended.limit or failure)
