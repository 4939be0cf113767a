"""The evidence that tells an input that cannot be answered from an upstream that is down or an account that is refused.

When a request keeps failing, a control call goes to the same model with the same key. If the control is answered and
the request then fails again, the input is at fault. If the control fails too, it is not.
"""

import asyncio
import hashlib
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TypeVar

from upslope_workers.gateway.attempt import Attempt
from upslope_workers.gateway.orders import Order
from upslope_workers.gateway.vendor_errors import Cause
from upslope_workers.gateway.wire import Metered

# Failures that cost something add up to a penalty, which limits how often they are repeated before a control call.
MAX_PENALTY = 5
TIMEOUT_PENALTY = 3
PASSED_ON_PENALTY = 3
CUT_PENALTY = 2
STREAM_ERROR_PENALTY = 1
# An overloaded upstream fails at random, so free evidence has to repeat before it is believed.
FREE_CONTROLS = 3
# An internal error is what a bad input causes, while the other statuses are what overload causes.
INTERNAL_ERROR_SHARE_OF_PATIENCE = 1 / 4
CHEAP_CONTROL_USD = 0.01
REPEATABLE_METHODS = ("GET", "HEAD", "POST")
REMEMBERED_TARGETS = 64
REMEMBERED_REQUESTS = 10_000

Key = TypeVar("Key")
Value = TypeVar("Value")


class Control(Enum):
    ANSWERED = auto()
    DENIED = auto()
    FAILED = auto()

    @staticmethod
    def of(attempt: Attempt) -> "Control":
        """A reply that finds a mistake in the request still shows a working upstream that accepts the account."""
        if attempt.failure is None:
            return Control.ANSWERED
        return Control.DENIED if attempt.cause is Cause.DENIED else Control.FAILED


@dataclass
class Streak:
    """One request's failures since it was last answered. It outlasts a caller who gives up and asks again."""

    since: float = field(default_factory=time.monotonic)
    penalty: int = 0
    answered_controls: int = 0
    denied_controls: int = 0

    def add_failure(self, attempt: Attempt) -> None:
        if attempt.timed_out:
            self.penalty += TIMEOUT_PENALTY
        elif attempt.has_emitted:
            self.penalty += PASSED_ON_PENALTY
        elif attempt.cost != Metered() or attempt.order.abortable:
            self.penalty += STREAM_ERROR_PENALTY if attempt.cause else CUT_PENALTY

    def add_control(self, control: Control) -> None:
        self.answered_controls = self.answered_controls + 1 if control is Control.ANSWERED else 0
        self.denied_controls = self.denied_controls + 1 if control is Control.DENIED else 0

    @property
    def is_expensive(self) -> bool:
        return self.penalty >= MAX_PENALTY

    @property
    def blames_account(self) -> bool:
        return self.denied_controls >= FREE_CONTROLS

    def blames_input(self, attempt: Attempt) -> bool:
        """Whether `attempt` has failed in spite of enough control calls that were answered before it."""
        needed = 1 if self.is_expensive or attempt.cause is Cause.DENIED else FREE_CONTROLS
        return attempt.cause is not Cause.BUSY and self.answered_controls >= needed

    def needs_control(self, attempt: Attempt, patience_seconds: float) -> bool:
        """A rate limit may hold back a large call while a small one passes, so a control says nothing about it."""
        if attempt.cause is Cause.BUSY:
            return False
        share = INTERNAL_ERROR_SHARE_OF_PATIENCE if attempt.status == 500 else 1
        has_lasted = time.monotonic() - self.since >= share * patience_seconds
        return has_lasted or self.is_expensive or attempt.cause is Cause.DENIED


@dataclass
class _Target:
    """One run's use of one route of one upstream. `cheapest` is the cheapest call that it has had answered."""

    cheapest: tuple[float, Order] | None = None
    controlling: asyncio.Lock = field(default_factory=asyncio.Lock)
    last_control: tuple[float, Control] | None = None


class Health:
    """What a gateway has seen of its upstreams."""

    def __init__(self) -> None:
        self._targets: OrderedDict[object, _Target] = OrderedDict()
        self._streaks: OrderedDict[bytes, Streak] = OrderedDict()

    def note_answer(self, run: str, order: Order, usd: float) -> None:
        if self._streaks:
            self.forget_failures(order)
        target = self._target(run, order)
        if order.method in REPEATABLE_METHODS and (target.cheapest is None or usd <= target.cheapest[0]):
            target.cheapest = (usd, order)

    def note_failure(self, attempt: Attempt) -> Streak:
        streak = _remember(self._streaks, _digest(attempt.order), Streak, REMEMBERED_REQUESTS)
        streak.add_failure(attempt)
        return streak

    def forget_failures(self, order: Order) -> None:
        self._streaks.pop(_digest(order), None)

    async def control(self, run: str, failed: Order, send: Callable[[Order], Awaitable[Attempt]]) -> Control | None:
        """The outcome of a control call that is sent from now on, or None if there is no call to send.

        Requests that fail together share one control call.
        """
        asked_at = time.monotonic()
        target = self._target(run, failed)
        async with target.controlling:
            if target.last_control is None or target.last_control[0] < asked_at:
                order = _control_order(target, failed)
                if order is None:
                    return None
                target.last_control = (time.monotonic(), Control.of(await send(order)))
            return target.last_control[1]

    def _target(self, run: str, order: Order) -> _Target:
        return _remember(self._targets, (run, order.upstream, order.route), _Target, REMEMBERED_TARGETS)


def _control_order(target: _Target, failed: Order) -> Order | None:
    """A call that has been answered before is the better evidence, unless it is expensive to repeat."""
    if target.cheapest and (target.cheapest[0] <= CHEAP_CONTROL_USD or failed.greeting is None):
        return target.cheapest[1]
    return failed.greeting() if failed.greeting else None


def _digest(order: Order) -> bytes:
    return hashlib.sha256(f"{order.queue} {order.route} ".encode() + order.identity).digest()


def _remember(recent: OrderedDict[Key, Value], key: Key, make: Callable[[], Value], limit: int) -> Value:
    """Returns the value of `key`, which is made if it is missing. Keeps only the `limit` most recently used."""
    if key not in recent:
        recent[key] = make()
    recent.move_to_end(key)
    if len(recent) > limit:
        recent.popitem(last=False)
    return recent[key]
