"""One long-lived sandboxed process that answers items over JSON Lines."""

import asyncio
import json
import re
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from upslope_evidence.errors import OutageError, UpslopeError
from upslope_workers.evaluation.answer import (
    MAX_LINE_BYTES,
    MAX_TEXT_CHARACTERS,
    TOO_DEEP,
    Answer,
    StartError,
    read_answer,
)
from upslope_workers.evaluation.blame import ran_out
from upslope_workers.evaluation.launches import Launcher
from upslope_workers.sandbox import Process, Sandbox
from upslope_workers.text import clip
from upslope_workers.watch import Stopwatch, cancel

Request = dict[str, Any]
_ID = re.compile(rb'"id"\s*:\s*"?([\w-]+)')


class Session:
    """A Python function says when it is ready, and a command is taken to be ready as soon as it runs.

    A `retired` session takes no more items, and its process ends when those that it has are done.
    """

    def __init__(self, sandbox: Sandbox, launcher: Launcher, *, says_ready: bool) -> None:
        self.retired = False
        self.excuse: str | None = None
        self.has_answered = False
        self.began = time.monotonic()
        self._says_ready = says_ready
        self._is_loading = False
        self._process: Process | None = None
        self._has_folders = asyncio.Event()
        self._ready: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._failure: UpslopeError | None = None
        self._ending: Answer | None = None
        self._pending: dict[str, asyncio.Future[Answer]] = {}
        self._sent_items = 0
        self._noise = b""
        self.task = asyncio.create_task(self._live(sandbox, launcher))
        self.task.add_done_callback(lambda _: self._has_folders.set())

    async def load(self, limit_seconds: float, waited: Callable[[], float]) -> None:
        """Waits until it is ready. Raises StartError, or OutageError if the sandbox itself fails."""
        await self._has_folders.wait()  # That may take a build, which has its own time limit.
        if not await Stopwatch(waited).allows(self._ready, limit_seconds):
            raise StartError(f"it was still loading after {limit_seconds:g} s\n{self._log()}".strip())
        if self._failure:
            raise self._failure

    async def ask(self, request: Request, timeout_seconds: float, waited: Callable[[], float]) -> Answer:
        if self.retired:
            return replace(self._ending or Answer(error="the process had stalled", ending="exit"), shared=True)
        assert self._process
        reply: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        self._pending[request["id"]] = reply
        self._sent_items += 1
        watch = Stopwatch(waited)
        self._process.stdin.write(json.dumps(request).encode() + b"\n")
        try:
            if await watch.allows(reply, timeout_seconds):
                answer = replace(reply.result(), seconds=watch.seconds)
            else:
                error = f"no reply within {timeout_seconds:g} s"
                answer = Answer(error=error, log=self._log(), seconds=timeout_seconds, ending="stall")
            if self._failure:
                raise self._failure
            is_spoilt = answer.ending is not None or ran_out(answer)
            self.retired |= is_spoilt
            return replace(answer, shared=is_spoilt and self._sent_items > 1, excuse=self.excuse)
        finally:
            del self._pending[request["id"]]
            if self.retired:
                self.retire()

    def retire(self) -> None:
        self.retired = True
        if not self._pending and self._ending is None:
            self.task.cancel()

    @property
    def exit_reason(self) -> str | None:
        """How the process ended, if it has."""
        return self._ending.error if self._ending else None

    async def _live(self, sandbox: Sandbox, launcher: Launcher) -> None:
        try:
            async with launcher() as launch, sandbox.start(launch) as process:
                self._has_folders.set()
                self._process = process
                self.began = time.monotonic()
                if not self._says_ready:
                    self._become_ready()
                ending = await self._listen(process)
                self._ending = replace(ending, error=f"{ending.error}\n{self._log()}".strip())
                self._end()
        except UpslopeError as error:
            self._failure = error
        except OSError as error:
            self._failure = OutageError(f"A sandbox's files cannot be written or read: {error}")
        finally:
            self._end()

    def _end(self) -> None:
        self.retired = True
        ending = self._ending or Answer(error="the process was stopped", ending="exit")
        if not self._ready.done():
            self._failure = self._failure or StartError(ending.error)
            self._become_ready()
        for reply in self._pending.values():
            if not reply.done():
                reply.set_result(ending)

    async def _listen(self, process: Process) -> Answer:
        """Takes replies until the process ends, and returns how it did."""
        noise = asyncio.create_task(self._gather_noise(process))
        ended = asyncio.create_task(process.wait())
        try:
            buffer = b""
            while chunk := await process.stdout.read(1 << 18):
                *lines, buffer = (buffer + chunk).split(b"\n") if b"\n" in chunk else [buffer + chunk]
                if max(map(len, [*lines, buffer])) > MAX_LINE_BYTES:
                    error = f"the process wrote a line of more than {MAX_LINE_BYTES} bytes"
                    return Answer(error=error, ending="long line")
                for line in lines:
                    self._take(line)
                await asyncio.sleep(0)  # A flood of output must not starve the other trials.
            self._take(buffer)
            await noise
            end = await ended
            error = f"the process {end.limit or f'exited with status {end.status}'}"
            return Answer(error=error, ending="limit" if end.limit else "exit")
        finally:
            await cancel(noise, ended)

    async def _gather_noise(self, process: Process) -> None:
        while chunk := await process.stderr.read(1 << 16):
            self._noise = (self._noise + chunk)[-MAX_TEXT_CHARACTERS:]
            await asyncio.sleep(0)

    def _take(self, line: bytes) -> None:
        """A line that is no reply to a waiting item is only noise."""
        match _parse(line):
            case {"id": str(name) | int(name)} as message if self._is_waiting(str(name)):
                self.has_answered = True
                self._pending[str(name)].set_result(read_answer(message, len(line)))
            case {"loading": True} if self._says_ready and not self._is_loading:  # No code of the user's has run yet.
                self._is_loading = True
                self.began = time.monotonic()
            case {"ready": True}:
                self._become_ready()
            case {"fatal": str(reason)} if not self._ready.done():
                self._failure = StartError(clip(reason, MAX_TEXT_CHARACTERS))
                self._become_ready()
            case _:
                self._noise = (self._noise + line[-MAX_TEXT_CHARACTERS:] + b"\n")[-MAX_TEXT_CHARACTERS:]

    def _is_waiting(self, name: str) -> bool:
        return name in self._pending and not self._pending[name].done()

    def _become_ready(self) -> None:
        if not self._ready.done():
            self._ready.set_result(None)

    def _log(self) -> str:
        return self._noise.decode(errors="replace").strip()


def _parse(line: bytes) -> Any:
    """A reply that is nested too deeply to parse still names its item, which then fails at once."""
    if not line.lstrip().startswith(b"{"):
        return None
    try:
        return json.loads(line)
    except ValueError:
        return None
    except RecursionError:
        named = _ID.search(line)
        return named and {"id": named[1].decode(), "error": TOO_DEEP}
