"""Deciding whose each call at the gateway is: an item's, a start-up's, or nobody's."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field

from upslope_workers.evaluation.usage import Usage, cost_of
from upslope_workers.gateway import Call, Grant
from upslope_workers.gateway.traffic import STARTUP, Activity
from upslope_workers.watch import raise_fault

# A hang-up and the program's answer travel different ways, so the hang-up may be the later one to arrive.
HANG_UP_SECONDS = 0.05


@dataclass
class _Attempt:
    """`unnamed` and `activity` are of the calls that named no item while it ran."""

    usage: Usage = field(default_factory=Usage)
    unnamed: list[Call] = field(default_factory=list)
    activity: Activity = field(default_factory=Activity)
    is_disowned: bool = False


class Attribution:
    """Files the calls of one grant. A call is an item's if it names that item while it runs, or if the item runs alone.

    Any other call is unattributed, and its cost is shared among the items that were running. An attempt is over when
    its calls are, or after `patience_seconds`, so that a program cannot shed a cost by not waiting for the reply.
    """

    def __init__(self, grant: Grant, lanes: int, patience_seconds: float) -> None:
        self.grant = grant
        self._lanes = lanes
        self._free_lanes = asyncio.Semaphore(lanes)
        self._queue = asyncio.Lock()
        self._is_alone = lanes == 1
        self._patience_seconds = patience_seconds
        self._running: dict[str, _Attempt] = {}
        self._starting: dict[str, str] = {}
        self._unattributed: list[Call] = []
        grant.traffic.attribute = self._attribute

    @asynccontextmanager
    async def turn(self, *, alone: bool = False) -> AsyncIterator[None]:
        """Holds a lane, or all of them, in the order of asking."""
        async with AsyncExitStack() as stack:
            async with self._queue:
                for _ in range(self._lanes if alone else 1):
                    await stack.enter_async_context(self._free_lanes)
            self._is_alone = alone or self._lanes == 1
            yield

    @asynccontextmanager
    async def item(self, name: str) -> AsyncIterator[Usage]:
        """Collects the calls of an item that has a turn. The usage is complete once the block has ended."""
        self._share_out()
        attempt = self._running[name] = _Attempt()
        try:
            yield attempt.usage
            await self._settle(name, self._patience_seconds)
            await self._settle(None, self._patience_seconds if len(self._running) == 1 else HANG_UP_SECONDS)
            if attempt.is_disowned:
                self._share_out(name)
            self._share_out()
        finally:
            del self._running[name]
        self._collect(name, attempt.usage)
        attempt.usage.is_uncertain = attempt.usage.add_failures(attempt.unnamed, attempt.activity)

    @asynccontextmanager
    async def startup(self, owner: str | None) -> AsyncIterator[Usage]:
        """Collects the calls of a process that is starting. One that is for a single item calls under its `owner`."""
        usage = Usage()
        self._starting[owner or STARTUP] = startup_name(owner)
        try:
            yield usage
        finally:
            del self._starting[owner or STARTUP]
        await self._settle(startup_name(owner), self._patience_seconds)
        self._collect(startup_name(owner), usage)

    def disown(self, name: str) -> None:
        """Some calls that named this item may have been made for others."""
        self._running[name].is_disowned = not self._is_alone

    def take_unattributed(self) -> list[Call]:
        calls = self._unattributed
        self._unattributed = []
        return calls

    def _attribute(self, named: str | None) -> str | None:
        if named in self._starting:
            return self._starting[named]
        if named in (None, STARTUP) and not self._running:
            return self._starting.get(STARTUP)
        if named in (None, STARTUP) and self._is_alone:
            return next(iter(self._running))
        return named if named in self._running else None

    async def _settle(self, name: str | None, seconds: float) -> None:
        """Waits for the calls that are still open."""
        activities = [self.grant.traffic.activity[name]]
        activities += [attempt.activity for attempt in self._running.values() if name is None]
        if tasks := {wait.task for activity in activities for wait in activity.waits if not wait.task.done()}:
            await asyncio.wait(tasks, timeout=seconds)

    def _collect(self, name: str, usage: Usage) -> None:
        raise_fault(self.grant)  # A call that a fault cut off says nothing about the code.
        activity = self.grant.traffic.activity.pop(name, Activity())
        for wait in activity.waits:
            wait.was_held |= wait.ended is None and self.grant.traffic.is_held(name)
        usage.calls = self.grant.calls(name)
        usage.rewinds = activity.rewinds
        usage.add_failures(usage.calls, activity)

    def _share_out(self, name: str | None = None) -> None:
        """Runs whenever an item begins or ends. Calls that end while none is running are left for the next."""
        if not self._running:
            return
        calls = self.grant.calls(name)
        activity = self.grant.traffic.activity.pop(name, Activity())
        self._unattributed += calls
        for attempt in self._running.values() if calls or activity.waits else ():
            attempt.usage.share += cost_of(calls) * (1 / len(self._running))
            attempt.unnamed += calls
            attempt.activity.waits += activity.waits
            attempt.activity.blocks += activity.blocks


def startup_name(owner: str | None) -> str:
    return STARTUP if owner is None else f"{STARTUP} {owner}"
