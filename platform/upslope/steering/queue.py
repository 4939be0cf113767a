"""The reviewer's queue: trials whose edit goes no further without a person.

Such a trial has ended, so it holds no slot. Releasing it starts a new one, from its plan and its files.
"""

import getpass
from typing import Literal

from upslope_evidence.base import Section
from upslope_evidence.editing import Cause, Shape
from upslope_evidence.errors import InputError
from upslope_evidence.events import HoldAnswered
from upslope_evidence.journal import Journal
from upslope_evidence.state import RunState
from upslope_evidence.trial import Trial
from upslope_workers.text import clip

NOTE_CHARACTERS = 4000
CAUSES: dict[Cause, str] = {
    "plan": "its plan awaits approval",
    "outcome": "its verified patch awaits approval",
    "inconclusive": "a verifier could not decide",
    "no_progress": "its repairs changed nothing",
    "question": "the editor asked a question",
    "editor": "the editor failed",
    "time": "it ran out of time",
    "tokens": "it ran out of tokens",
    "context": "it ran out of context",
    "turns": "it ran out of turns",
    "tool_calls": "it ran out of tool calls",
    "iterations": "it still failed after its last try",
}


class Entry(Section):
    """`problem` and `plan` are text from a model or a candidate. `commit` has the files as the editor left them."""

    trial: str
    title: str
    shape: Shape
    cause: Cause
    why: str
    problem: str
    plan: str | None
    commit: str


def entries(state: RunState) -> list[Entry]:
    """Those that await an approval first, then the oldest first."""
    return sorted(filter(None, map(entry_of, state.candidates)), key=lambda each: each.cause not in ("plan", "outcome"))


def entry_of(trial: Trial) -> Entry | None:
    edit = trial.edit
    if not (edit and edit.work and edit.work.hold) or trial.answer:
        return None
    return Entry(
        trial=trial.id,
        title=trial.hypothesis.title,
        shape=edit.work.choice.shape,
        cause=edit.work.hold,
        why=CAUSES[edit.work.hold],
        problem=edit.problem or "",
        plan=edit.work.plan,
        commit=edit.revision.commit,
    )


def answer(
    journal: Journal, name: str, decision: Literal["released", "dismissed"], note: str = "", reviewer: str | None = None
) -> HoldAnswered:
    """The first answer stands. Raises InputError if the trial is not in the queue."""
    journal.refresh()
    trial = journal.state.trial(name)
    if len(note) > NOTE_CHARACTERS:
        raise InputError(f"The note has {len(note):,} characters. Keep it to {NOTE_CHARACTERS:,}.")
    who = (reviewer or "").strip() or getpass.getuser()
    event = HoldAnswered(trial=name, decision=decision, reviewer=clip(who, 200), note=clip(note, NOTE_CHARACTERS))
    if entry_of(trial):
        journal.append(event)
        # A server records it in the token's name.
        if trial.answer and (trial.answer.decision, trial.answer.note) == (decision, event.note):
            return trial.answer
    why = f"{trial.answer.reviewer} has already {trial.answer.decision} it" if trial.answer else "it was not held"
    raise InputError(f"{name} is not in the queue: {why}. List the queue: upslope queue {journal.run}")
