"""What a sandboxed program said about one item, and how to read that from a line of its output."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from upslope_evidence.errors import TrialError
from upslope_workers.evaluation.usage import Usage
from upslope_workers.text import as_text, clip

MAX_LINE_BYTES = 4_000_000
MAX_LEVELS = 200
MAX_TEXT_CHARACTERS = 8000
TOO_DEEP = f"the output is nested more than {MAX_LEVELS} levels deep"
Ending = Literal["exit", "limit", "stall", "long line"]


class StartError(TrialError):
    """The program could not start, so no item can be asked."""

    def __init__(self, reason: str | None, *, by_vendor: bool = False) -> None:
        super().__init__(reason)
        self.by_vendor = by_vendor


@dataclass(frozen=True)
class Cause:
    """An error of the system in an exception's chain, by a name such as `EROFS`."""

    code: str
    path: str | None = None


@dataclass(frozen=True)
class Answer:
    """`ending` says how the process was lost, if it was. A "limit" is one of the sandbox's.

    `shared` means that the process had other items too, so this one may be innocent. `retry` is a grader's word that
    its error is not the output's fault. With `has_shared_worker`, a thread or task that outlives the item made calls
    in its name. `excuse` says how the vendor or the gateway spoilt the item, or the start of its process.
    """

    output: Any = None
    error: str | None = None
    log: str = ""
    seconds: float = 0
    size_bytes: int = 0
    ending: Ending | None = None
    output_folder: Path | None = None
    causes: tuple[Cause, ...] = ()
    shared: bool = False
    retry: bool = False
    has_shared_worker: bool = False
    excuse: str | None = None
    usage: Usage = field(default_factory=Usage)

    @property
    def gave_up(self) -> bool:
        """Whether it went without a reply that it waited for. If we stopped it, that wait took most of its time."""
        if self.ending == "stall":
            return any(wait.seconds > self.seconds / 2 for wait in self.usage.unanswered)
        return any(wait.hung_up or wait.was_held for wait in self.usage.unanswered)

    @property
    def explained_error(self) -> str | None:
        """Many clients report only a status, so the gateway's reason for blocking a call is added."""
        reasons = [reason for reason in self.usage.blocks[-1:] if self.error and reason not in self.error]
        return f"{self.error}\nThe gateway blocked a call: {reasons[0]}" if reasons else self.error

    @property
    def met_trouble(self) -> bool:
        return bool(self.usage.errors or self.usage.blocks) or self.gave_up


def read_answer(message: dict[str, Any], size_bytes: int) -> Answer:
    return replace(_read(message), size_bytes=size_bytes, has_shared_worker=message.get("shared_worker") is True)


def _read(message: dict[str, Any]) -> Answer:
    if _is_too_deep(list(message.values()), MAX_LEVELS + 1):
        return Answer(error=TOO_DEEP)
    log = clip(as_text(message.get("log", "")), MAX_TEXT_CHARACTERS)
    if message.get("error") is not None:
        error = clip(as_text(message["error"]), MAX_TEXT_CHARACTERS)
        return Answer(error=error, log=log, retry=message.get("retry") is True, causes=_causes(message.get("causes")))
    if "output" not in message:
        return Answer(error='the reply has neither "output" nor "error"', log=log)
    try:
        json.dumps(message["output"], allow_nan=False, ensure_ascii=False).encode()
    except UnicodeError:
        return Answer(error="the output holds half of a surrogate pair, which is not text", log=log)
    except ValueError:
        return Answer(error="the output holds NaN or infinity", log=log)
    return Answer(output=message["output"], log=log)


def _is_too_deep(value: list[Any], most_levels: int) -> bool:
    level: list[Any] = [value]
    for _ in range(most_levels):
        inner = (each for outer in level for each in (outer.values() if isinstance(outer, dict) else outer))
        if not (level := [each for each in inner if isinstance(each, list | dict)]):
            return False
    return True


def _causes(listed: Any) -> tuple[Cause, ...]:
    causes = []
    for each in listed[:20] if isinstance(listed, list) else ():
        match each:
            case [str(code), str() | None as path]:
                causes.append(Cause(code, path))
    return tuple(causes)
