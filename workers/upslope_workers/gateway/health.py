"""The evidence that tells an input that cannot be answered from an upstream that is down or an account that is refused.

When a request keeps failing, a control call goes to the same model with the same key. If the control is answered and
the request then fails again, the input is at fault. If the control fails too, it is not.
"""

import asyncio
import hashlib
import random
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

# An overloaded upstream fails at random, so a failure has to outlast several control calls to be blamed on its input.
CONTROLS = 3
# A control call follows this many failures that cost money, however quickly they came.
CHARGED_FAILURES = 2
# How long other failures last before a control call, as a share of the gateway's patience. A bad input usually causes
# a 500, and overload the other statuses. A rate limit can hold back a large call for minutes while small ones pass.
INTERNAL_ERROR_SHARE = 0.25
OVERLOAD_SHARE = 1
RATE_LIMIT_SHARE = 2
CHEAP_CONTROL_USD = 0.01
REPEATABLE_METHODS = ("GET", "HEAD", "POST")
REMEMBERED_TARGETS = 64
REMEMBERED_REQUESTS = 10_000

Key = TypeVar("Key")
Value = TypeVar("Value")


def backoff_seconds(failures: int, patience_seconds: float) -> float:
    """With the default patience, this doubles from half a second to 15 seconds."""
    return patience_seconds * min(1 / 8, (1 << min(failures, 5)) / 240) * random.uniform(0.75, 1)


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
    charged_failures: int = 0
    answered_controls: int = 0
    denied_controls: int = 0

    def add_control(self, control: Control) -> None:
        self.answered_controls = self.answered_controls + 1 if control is Control.ANSWERED else 0
        self.denied_controls = self.denied_controls + 1 if control is Control.DENIED else 0

    @property
    def blames_account(self) -> bool:
        return self.denied_controls >= CONTROLS

    def blames_input(self, attempt: Attempt) -> bool:
        """Whether `attempt` has failed in spite of enough control calls that were answered before it."""
        # Overload does not cause a denial, and a time-out is too slow and expensive to repeat often.
        needed = 1 if attempt.cause is Cause.DENIED or attempt.timed_out else CONTROLS
        return self.answered_controls >= needed

    def needs_control(self, attempt: Attempt, patience_seconds: float) -> bool:
        if attempt.cause is Cause.DENIED or self.charged_failures >= CHARGED_FAILURES:
            return True
        share = INTERNAL_ERROR_SHARE if attempt.status == 500 else OVERLOAD_SHARE
        share = RATE_LIMIT_SHARE if attempt.cause is Cause.BUSY else share
        return time.monotonic() - self.since >= share * patience_seconds


class Target:
    """One run's use of one route of one upstream.

    It `is_down` while control calls fail in a way that costs money. Other calls would lose far more, so they wait.
    """

    def __init__(self, patience_seconds: float) -> None:
        self.failure = ""
        self._patience_seconds = patience_seconds
        self._cheapest: tuple[float, Order] | None = None
        self._controlling = asyncio.Lock()
        self._control: Control | None = None
        self._control_holds_until = 0.0
        self._charged_controls = 0

    @property
    def is_down(self) -> bool:
        return self._charged_controls > 0

    def add_answer(self, order: Order, usd: float) -> None:
        if order.method in REPEATABLE_METHODS and (self._cheapest is None or usd <= self._cheapest[0]):
            self._cheapest = (usd, order)

    async def control(self, failed: Order, send: Callable[[Order], Awaitable[Attempt]]) -> Control | None:
        """Returns the outcome of a control call, or None if there is no call to send.

        Requests that fail together share one control call. While the target is down, they are spaced out.
        """
        asked_at = time.monotonic()
        async with self._controlling:
            if asked_at > self._control_holds_until and (order := self._control_order(failed)):
                sent_at = time.monotonic()
                self._add_control(await send(order), sent_at)
            return self._control

    def _add_control(self, attempt: Attempt, sent_at: float) -> None:
        self.failure = attempt.failure or ""
        self._control = Control.of(attempt)
        if _is_charged_failure(attempt):
            pause_seconds = backoff_seconds(self._charged_controls, self._patience_seconds)
            self._control_holds_until = time.monotonic() + pause_seconds
            self._charged_controls += 1
        else:
            self._control_holds_until = sent_at
            self._charged_controls = 0

    def _control_order(self, failed: Order) -> Order | None:
        """A call that has been answered before is the better evidence, unless it is expensive to repeat."""
        if self._cheapest is None:
            return failed.greeting() if failed.greeting else None
        usd, answered = self._cheapest
        is_expensive = usd > CHEAP_CONTROL_USD or self._charged_controls >= CHARGED_FAILURES
        return failed.greeting() if is_expensive and failed.greeting else answered


class Health:
    """What a gateway has seen of its upstreams."""

    def __init__(self, patience_seconds: float) -> None:
        self._patience_seconds = patience_seconds
        self._targets: OrderedDict[object, Target] = OrderedDict()
        self._streaks: OrderedDict[bytes, Streak] = OrderedDict()

    def target(self, run: str, order: Order) -> Target:
        key = (run, order.upstream, order.route)
        return _remember(self._targets, key, lambda: Target(self._patience_seconds), REMEMBERED_TARGETS)

    def note_answer(self, run: str, order: Order, usd: float) -> None:
        if self._streaks:
            self.forget_failures(order)
        self.target(run, order).add_answer(order, usd)

    def note_failure(self, attempt: Attempt) -> Streak:
        streak = _remember(self._streaks, _digest(attempt.order), Streak, REMEMBERED_REQUESTS)
        streak.charged_failures += _is_charged_failure(attempt)
        return streak

    def forget_failures(self, order: Order) -> None:
        self._streaks.pop(_digest(order), None)


def _is_charged_failure(attempt: Attempt) -> bool:
    """A local model's failures count too, since each holds the CPU."""
    return attempt.failure is not None and (attempt.cost != Metered() or attempt.order.abortable)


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
