"""Time limits that leave out time spent queueing at the gateway, and stopping work when a grant fails."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from upslope_evidence.errors import TrialError
from upslope_workers.gateway import Grant

T = TypeVar("T")


class TimeLimitError(TrialError):
    """Supervised work ran past its time limit."""


class Stopwatch:
    def __init__(self, waited_seconds: Callable[[], float]) -> None:
        self._waited_seconds = waited_seconds
        self._began = time.monotonic() - waited_seconds()

    @property
    def seconds(self) -> float:
        return max(0.0, time.monotonic() - self._waited_seconds() - self._began)

    async def allows(self, work: "asyncio.Future[T]", limit_seconds: float | None) -> bool:
        """Waits for `work`, and says whether it ended in time. It is not cancelled."""
        while not work.done() and (limit_seconds is None or self.seconds < limit_seconds):
            await asyncio.wait([work], timeout=None if limit_seconds is None else limit_seconds - self.seconds + 0.01)
        return work.done()


def raise_fault(*grants: Grant) -> None:
    for grant in grants:
        if grant.fault:
            raise grant.fault


async def supervise(work: Awaitable[T], limit_seconds: float | None, *grants: Grant) -> tuple[T, float]:
    """Returns the result and the seconds worked. Raises a grant's fault at once, and TimeLimitError when late."""
    watch = Stopwatch(lambda: max(grant.waited_seconds(None) for grant in grants))
    task = asyncio.ensure_future(work)
    alarms = [asyncio.ensure_future(grant.tripped()) for grant in grants]
    first = asyncio.ensure_future(asyncio.wait([task, *alarms], return_when=asyncio.FIRST_COMPLETED))
    try:
        in_time = await watch.allows(first, limit_seconds)
        raise_fault(*grants)
        if not in_time:
            raise TimeLimitError("it ran past budget.trial.seconds")
        return task.result(), watch.seconds
    finally:
        await cancel(task, first, *alarms)


async def cancel(*tasks: "asyncio.Future[Any]") -> None:
    """Returns when they have all cleaned up."""
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def together(*work: Awaitable[T]) -> list[T]:
    """Like `asyncio.gather`, but the first error cancels the rest, and is raised as it is."""
    tasks = [asyncio.ensure_future(each) for each in work]
    try:
        return await asyncio.gather(*tasks)
    finally:
        await cancel(*tasks)
