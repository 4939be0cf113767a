"""What the callers of one grant experience, which the records of their calls do not show."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

# The name under which a process makes the calls of its start-up.
STARTUP = "start-up"


@dataclass
class Wait:
    """A caller's wait for its reply to begin. `task` ends once the call is recorded, which may be much later.

    `was_held` means that the caller hung up while the gateway was queueing or retrying the call.
    """

    task: asyncio.Task[None]
    began: float = field(default_factory=time.monotonic)
    ended: float | None = None
    hung_up: bool = False
    was_held: bool = False

    @property
    def seconds(self) -> float:
        return (self.ended or time.monotonic()) - self.began

    def end(self) -> None:
        self.ended = self.ended or time.monotonic()

    def hang_up(self, *, was_held: bool) -> None:
        if self.ended is None:
            self.hung_up = True
            self.was_held = was_held
            self.end()


@dataclass(frozen=True)
class Block:
    """A call that the gateway itself turned away. `model` is empty if the gateway did not get as far as reading it."""

    model: str
    reason: str
    at: float = field(default_factory=time.monotonic)


@dataclass
class Activity:
    """Calling the `rewinds` makes the gateway answer the same calls from the record when they are made again."""

    waits: list[Wait] = field(default_factory=list)
    blocks: list[Block] = field(default_factory=list)
    rewinds: list[Callable[[], None]] = field(default_factory=list)


class Traffic:
    """`attribute` is given the item that a new call names, and returns the one that the call is filed under.

    `answered_at` says when each model last answered a call.
    """

    def __init__(self, is_held: Callable[[str | None], bool]) -> None:
        self.attribute: Callable[[str | None], str | None] = lambda item: item
        self.is_held = is_held
        self.activity: defaultdict[str | None, Activity] = defaultdict(Activity)
        self.answered_at: dict[str, float] = {}

    def begin_wait(self, item: str | None, task: asyncio.Task[None]) -> Wait:
        wait = Wait(task)
        task.add_done_callback(lambda _: wait.end())
        self.activity[item].waits.append(wait)
        return wait

    def note_answer(self, model: str) -> None:
        self.answered_at[model] = time.monotonic()
