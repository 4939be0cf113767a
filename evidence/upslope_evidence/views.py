"""The run's folder. All of it is derived from the store, so deleting it loses nothing."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from upslope_evidence.journal import Journal
from upslope_evidence.summary import details_of, row_of
from upslope_evidence.traces import sorted_traces
from upslope_evidence.trial import Trial

# The lists grow with the run, so a long one rewrites them less often.
TRIALS_FOR_EACH_UPDATE_BEHIND = 50


class Views:
    def __init__(self, journal: Journal, folder: Path, events_written: int = 0) -> None:
        """Give `events_written` if the folder is known to be up to date as of that record."""
        self._journal = journal
        self._folder = folder
        self._events_written = events_written
        self._updates_behind = 0

    def update(self, *changed: str, only_details: bool = False) -> None:
        """Writes the run's files and the bundles of the `changed` trials; or all, at first and after a deletion."""
        state, log = self._journal.state, self._folder / "events.jsonl"
        if not log.exists():
            self._events_written = 0
        whole = self._events_written == 0
        self._folder.mkdir(parents=True, exist_ok=True)
        self._updates_behind += 1
        if whole or self._updates_behind > len(state.trials) // TRIALS_FOR_EACH_UPDATE_BEHIND:
            self._write_lists()
        for name in state.trials if whole else changed:
            self._write(f"trials/{name}/trial.json", _json(details_of(state.trials[name])))
            if whole or not only_details:
                self._write_bundle(state.trials[name])
        self._write_events(log, "w" if whole else "a")  # Last, since a folder that has it counts as made.

    def _write_lists(self) -> None:
        state, self._updates_behind = self._journal.state, 0
        self._write("leaderboard.json", _rows(state.ranked()))
        self._write("frontier.json", _rows(state.frontiers))
        tried = (*state.inherited, *state.candidates)
        self._write("failures.json", _rows(t for t in tried if t.status in ("failed", "dropped")))

    def _write_events(self, log: Path, mode: str) -> None:
        with log.open(mode, encoding="utf-8") as file:
            for row in self._journal.store.rows(self._journal.run, after=self._events_written):
                file.write(json.dumps({**row, "body": json.loads(row["body"])}) + "\n")
                self._events_written = row["number"]

    def _write_bundle(self, trial: Trial) -> None:
        blobs, bundle = self._journal.store.blobs, f"trials/{trial.id}"
        if trial.start.brief:
            self._write(f"{bundle}/brief.md", blobs.get(trial.start.brief))
        if trial.edit:
            self._write(f"{bundle}/patch.diff", blobs.get(trial.edit.patch))
        if trial.edit and trial.edit.work:
            steps = blobs.get_json(trial.edit.work.steps)
            self._write(f"{bundle}/steps.jsonl", "".join(json.dumps(step) + "\n" for step in steps).encode())
        items = self._journal.items("train")
        traces = sorted_traces(self._journal.each_trace(trial.id, "train"))
        rows = ({"id": items[trace.item].id} | trace.model_dump() for trace in traces)
        self._write_parts(f"{bundle}/train.jsonl", (json.dumps(row).encode() + b"\n" for row in rows))

    def _write(self, name: str, content: bytes) -> None:
        self._write_parts(name, [content])

    def _write_parts(self, name: str, parts: Iterable[bytes]) -> None:
        path = self._folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{path.name}.{os.getpid()}")
        with draft.open("wb") as file:
            file.writelines(parts)
        draft.replace(path)


def _rows(trials: Iterable[Trial]) -> bytes:
    return _json([row_of(trial) for trial in trials])


def _json(value: Any) -> bytes:
    return to_json(value, indent=1) + b"\n"
