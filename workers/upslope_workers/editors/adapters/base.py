"""What an adapter knows about one coding agent: how to start it, and how to read its events."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from upslope_evidence.editing import Step
from upslope_evidence.model_spec import ModelSpec, Provider
from upslope_workers.editors.base import Trajectory
from upslope_workers.gateway.wire import Json

Command = tuple[list[str], dict[str, str]]  # Arguments and variables. GATEWAY_URL is filled in, in both.


@dataclass(frozen=True)
class Start:
    """The prompt comes on standard input. `memory` is the folder in which it keeps `session` between starts."""

    model: ModelSpec
    reply_tokens: int
    memory: Path
    session: str | None
    may_edit: bool

    @property
    def context_tokens(self) -> int | None:
        """The window to tell the agent of. None for a vendor's model whose window it knows better than we do."""
        return self.model.context_tokens if self.model.hosted else self.model.context_limit


@dataclass
class Reading:
    """What the events of one start have said so far."""

    trajectory: Trajectory
    session: str | None = None
    answer: str = ""
    has_ended: bool = False
    error: str | None = None
    _places: dict[str, int] = field(default_factory=dict)

    def say(self, text: object) -> None:
        if isinstance(text, str) and text.strip():
            self.answer = text.strip()
            self.trajectory.add(Step(action="say", text=self.answer))

    def begin(self, name: object, step: Step) -> None:
        """A tool call is recorded as it begins, so that one which is cut off is on the record too."""
        if str(name) not in self._places:
            self._places[str(name)] = len(self.trajectory.steps)
            self.trajectory.add(step)

    def finish(self, name: object, result: str) -> None:
        if (place := self._places.pop(str(name), None)) is not None:
            self.trajectory.complete(place, result)


@dataclass(frozen=True)
class Adapter:
    """`package` is the release on npm that the tests run. A new session's memory starts with `files`."""

    program: str
    package: str
    providers: tuple[Provider, ...]
    command: Callable[[Start], Command]
    read: Callable[[Json, Reading], None]
    files: Mapping[str, str] = field(default_factory=dict)
