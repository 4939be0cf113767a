"""Asking a long-lived sandboxed program about many items at once, so that no item pays for another's failure."""

import asyncio
import itertools
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial

from upslope_evidence.experiment import Program
from upslope_workers.evaluation.answer import Answer, StartError
from upslope_workers.evaluation.attribution import Attribution, startup_name
from upslope_workers.evaluation.launches import Launcher
from upslope_workers.evaluation.retries import ATTEMPTS, PAUSES_SECONDS, Retries
from upslope_workers.evaluation.session import Request, Session
from upslope_workers.evaluation.usage import Usage
from upslope_workers.sandbox import Sandbox
from upslope_workers.watch import cancel

LEAST_LOADING_SECONDS = 60
# A command that fails as it starts does so within this time of the moment when it failed before.
START_SLACK_SECONDS = 0.5


@dataclass(frozen=True)
class Start:
    """What one process took to become ready, with its warm-up."""

    seconds: float
    usage: Usage


@dataclass(frozen=True)
class Calling:
    """For a program that can reach the gateway. A process that is started for one item has that item as `owner`."""

    attribution: Attribution
    retries: Retries
    owner: str | None = None


class Channel:
    """A start-up that fails is tried again. An item that is caught in a crash or a stall is asked once more, alone.

    A new process first answers one of the `warm_ups`, if there are any. `on_start` is told of each that is ready.
    """

    def __init__(
        self,
        sandbox: Sandbox,
        launcher: Launcher,
        program: Program,
        calling: Calling | None = None,
        *,
        warm_ups: Iterator[Request] | None = None,
        on_start: Callable[[Start], None] = lambda _: None,
    ) -> None:
        self._is_function = program.python is not None
        self._open = partial(Session, sandbox, launcher, says_ready=self._is_function)
        self._timeout_seconds = program.timeout_seconds
        self._calling = calling
        self._startup_name = startup_name(calling.owner if calling else None)
        self._warm_ups = warm_ups
        self._on_start = on_start
        self._sessions: list[Session] = []
        self._current: dict[str, Session] = {}
        self._failure: StartError | None = None
        self._starting = asyncio.Lock()
        self._spare_turn = asyncio.Lock()

    async def ask(self, request: Request) -> Answer:
        """Raises StartError, or OutageError if the sandbox or a vendor fails."""
        answer, session = await self._ask(request, "main")
        if answer.usage.met_outage or not (answer.shared or self._may_not_have_started(answer, session)):
            return answer
        async with self._spare_turn:
            for pause_seconds in PAUSES_SECONDS[: ATTEMPTS - 1]:
                await asyncio.sleep(pause_seconds if answer.usage.errors else 0)
                answer.usage.rewind()
                answer, session = await self._ask(request, "spare")
                is_doubtful = answer.shared or self._may_not_have_started(answer, session)
                if answer.usage.met_outage or answer.ending == "stall" or not is_doubtful:
                    return answer
            await self._check_start(time.monotonic() - session.began, by_vendor=bool(answer.usage.errors))
        return answer

    def restart(self) -> None:
        """Later items go to a new process."""
        for session in self._current.values():
            session.retire()

    async def aclose(self) -> None:
        await cancel(*(session.task for session in self._sessions))

    async def _ask(self, request: Request, role: str) -> tuple[Answer, Session]:
        name = request["id"]
        session = await self._session(role)
        async with self._calling.attribution.item(name) if self._calling else nullcontext(Usage()) as usage:
            answer = await session.ask(request, self._timeout_seconds, partial(self._waited, name))
            if self._calling and answer.has_shared_worker:
                self._calling.attribution.disown(name)
        return replace(answer, usage=usage), session

    def _may_not_have_started(self, answer: Answer, session: Session) -> bool:
        return not self._is_function and answer.ending in ("exit", "limit") and not session.has_answered

    async def _check_start(self, lived_seconds: float, *, by_vendor: bool) -> None:
        """Raises StartError if a command ends even when it is given no item, and so not because of one."""
        async with self._starting, self._collecting():
            session = self._new_session()
            await session.load(LEAST_LOADING_SECONDS, lambda: 0)
            await asyncio.wait([session.task], timeout=2 * lived_seconds + START_SLACK_SECONDS)
            session.retire()
        if session.exit_reason:
            raise StartError(session.exit_reason, by_vendor=by_vendor)

    async def _session(self, role: str) -> Session:
        """Items wait while a process starts, so that its calls can be told from theirs."""
        async with self._starting:
            if self._failure:
                raise self._failure
            if role not in self._current or self._current[role].retired:
                self._current[role] = await self._start()
            return self._current[role]

    async def _start(self) -> Session:
        """If its warm-ups keep ending the process, it does without them."""
        for number in itertools.count(1):
            retries = self._calling.retries if self._calling else None
            answer = await (retries.run(self._startup_name, self._boot) if retries else self._boot(False))
            session = self._sessions[-1]
            if answer.error is None and not (self._warm_ups and session.retired):
                break
            # An error of the vendor's has had its attempts by now.
            if answer.error is not None and (number >= ATTEMPTS or answer.met_trouble):
                self._failure = StartError(
                    answer.explained_error, by_vendor=bool(answer.usage.errors) or answer.gave_up
                )
                raise self._failure
            if number >= ATTEMPTS:
                self._warm_ups = None
            answer.usage.rewind()
        session.excuse = answer.excuse and f"while it was starting, {answer.excuse}"
        if self._calling and self._calling.owner is None:
            answer.usage.rewind()  # A process that replaces this one does not pay again.
        self._on_start(Start(answer.seconds, answer.usage))
        return session

    async def _boot(self, _alone: bool) -> Answer:
        """One attempt at a start-up. It has an error only if the program did not load."""
        for earlier in self._sessions:
            if earlier not in self._current.values():
                earlier.retire()
        session = self._new_session()
        waited = partial(self._waited, self._startup_name)
        waited_before = waited()
        error = None
        async with self._collecting() as usage:
            try:
                await session.load(max(self._timeout_seconds, LEAST_LOADING_SECONDS), waited)
                for request in itertools.islice(self._warm_ups or (), ATTEMPTS):
                    if (await session.ask(request, self._timeout_seconds, waited)).error is None or session.retired:
                        break
            except StartError as failure:
                error = str(failure)
                session.retire()
            seconds = max(0, time.monotonic() - session.began - (waited() - waited_before))
        return Answer(error=error, seconds=seconds, usage=usage)

    def _collecting(self) -> AbstractAsyncContextManager[Usage]:
        return self._calling.attribution.startup(self._calling.owner) if self._calling else nullcontext(Usage())

    def _new_session(self) -> Session:
        self._sessions = [each for each in self._sessions if not each.task.done()] + [self._open()]
        return self._sessions[-1]

    def _waited(self, name: str) -> float:
        return self._calling.attribution.grant.waited_seconds(name) if self._calling else 0
