"""What all kinds of sandbox share while a program runs: its pipes, its limits and its end."""

import asyncio
import os
import signal
import subprocess
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, TypeVar

from upslope_evidence.errors import OutageError
from upslope_workers.sandbox.base import Exit
from upslope_workers.sandbox.limits import Limits
from upslope_workers.sandbox.programs.family import kill_descendants

T = TypeVar("T")

_START_SECONDS = 60


@dataclass(frozen=True)
class Streams:
    stdin: asyncio.StreamWriter
    stdout: asyncio.StreamReader
    stderr: asyncio.StreamReader


class Running:
    """A `Process`. `keeper` is the id of the host's process under which the program runs, or 0 if there is none."""

    def __init__(self, streams: Streams, outcome: Awaitable[Exit], keeper: int = 0) -> None:
        self.keeper = keeper
        self.stdin, self.stdout, self.stderr = streams.stdin, streams.stdout, streams.stderr
        self._outcome = asyncio.ensure_future(outcome)

    async def wait(self) -> Exit:
        return await asyncio.shield(self._outcome)


def in_thread(function: Callable[[], T]) -> asyncio.Future[T]:
    """For calls that block as long as a program runs, and so would use up the loop's shared threads."""
    result: Future[T] = Future()
    result.set_running_or_notify_cancel()

    def call() -> None:
        try:
            result.set_result(function())
        except Exception as error:  # noqa: BLE001 - raised again in whoever awaits it
            result.set_exception(error)

    threading.Thread(target=call, daemon=True).start()
    return asyncio.wrap_future(result)


async def finish(work: Awaitable[object]) -> None:
    """Waits for clean-up to end, and only then lets a cancellation through."""
    task = asyncio.ensure_future(work)
    try:
        await asyncio.shield(task)
    finally:
        while not task.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([task])


def in_memory(content: bytes, files: ExitStack) -> int:
    """A descriptor to hand to a keeper. Unlike arguments, its content does not show in `ps`."""
    descriptor = os.memfd_create("upslope")
    files.callback(os.close, descriptor)
    os.pwrite(descriptor, content, 0)
    return descriptor


def lifeline(files: ExitStack) -> int:
    """The reading end of a pipe that stays silent, and closes with `files` or with this process, however it dies."""
    ends = os.pipe()
    for end in ends:
        files.callback(os.close, end)
    return ends[0]


@asynccontextmanager
async def connected(stdin: IO[Any], stdout: IO[Any], stderr: IO[Any]) -> AsyncIterator[Streams]:
    """Streams over our ends of three pipes, which are closed with the block."""
    loop = asyncio.get_running_loop()
    with ExitStack() as stack:

        async def reader(pipe: IO[Any]) -> asyncio.StreamReader:
            stream = asyncio.StreamReader()
            transport, _ = await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(stream), pipe)
            stack.callback(transport.close)
            return stream

        for pipe in (stdin, stdout, stderr):
            stack.enter_context(pipe)
        sink, protocol = await loop.connect_write_pipe(
            lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader()), stdin
        )
        writer = asyncio.StreamWriter(sink, protocol, None, loop)
        stack.callback(lambda: sink.abort() if sink.get_write_buffer_size() else writer.close())
        yield Streams(writer, await reader(stdout), await reader(stderr))


async def supervise(ended: asyncio.Future[int], limits: Limits, root: int | None, kill: Callable[[], object]) -> Exit:
    """Waits for the status in `ended`, and brings it about with `kill` if a limit is passed first."""
    watch = asyncio.create_task(limits.watch(root))
    watch.add_done_callback(lambda _: ended.done() or kill())
    try:
        status = await asyncio.shield(ended)
    finally:
        watch.cancel()
    passed = watch.result() if watch.done() else None
    at_end = await asyncio.to_thread(limits.check_disk, repair=True)
    return Exit(status, passed or at_end)


@asynccontextmanager
async def spawn(
    argv: Sequence[str], *, limits: Limits | None, pass_fds: Sequence[int] = (), env: Mapping[str, str] | None = None
) -> AsyncIterator[Running]:
    """Starts a keeper: a process that prints one byte once the sandbox stands, and then runs the program below it.

    When the program ends, the keeper ends the rest and exits with the program's status.
    """
    # On the loop's own thread, because bubblewrap dies with the thread that started it.
    pipe = subprocess.PIPE
    try:
        keeper = subprocess.Popen(
            argv, 0, None, pipe, pipe, pipe, cwd="/", env=env or {}, pass_fds=pass_fds, start_new_session=True
        )
    except OSError as error:
        raise OutageError(f"The sandbox cannot start: {error}") from error
    assert keeper.stdin and keeper.stdout and keeper.stderr
    ended = in_thread(lambda: _wait(keeper.pid))
    process = None
    try:
        async with connected(keeper.stdin, keeper.stdout, keeper.stderr) as streams:
            await _await_ready(streams, Path(argv[0]).name)
            process = Running(streams, _outcome(ended, limits, keeper.pid), keeper.pid)
            yield process
    finally:
        if process is None:
            os.killpg(keeper.pid, signal.SIGKILL)
        await finish(_end(keeper, ended, process))


def _wait(pid: int) -> int:
    # The keeper is not reaped yet, so its id cannot pass to a stranger while we may still signal it.
    result = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
    assert result is not None
    os.killpg(pid, signal.SIGKILL)
    return result.si_status if result.si_code == os.CLD_EXITED else 128 + result.si_status


async def _await_ready(streams: Streams, name: str) -> None:
    try:
        async with asyncio.timeout(_START_SECONDS):
            if await streams.stdout.read(1):
                return
            reason = (await streams.stderr.read()).decode(errors="replace").strip()[-2000:]
    except TimeoutError:
        reason = f"{name} did not answer in {_START_SECONDS} s"
    raise OutageError(f"The sandbox cannot start: {reason}")


async def _outcome(ended: asyncio.Future[int], limits: Limits | None, keeper: int) -> Exit:
    if limits is None:
        return Exit(await ended)
    return await supervise(ended, limits, keeper, lambda: kill_descendants(keeper))


async def _end(keeper: subprocess.Popen[bytes], ended: asyncio.Future[int], process: Running | None) -> None:
    while not ended.done():
        kill_descendants(keeper.pid)
        await asyncio.wait([ended], timeout=0.05)
    if process is not None:
        await process.wait()
    keeper.wait()
