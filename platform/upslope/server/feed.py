"""One run, followed on behalf of every page that shows it."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from upslope.review.words import verdict_in_words
from upslope.server.present import activity_of, card_of, line_of
from upslope.server.shapes import Activity, RunCard, RunHead, Snapshot, TrialLine
from upslope.steering.queue import entries
from upslope_evidence.events import ItemsScored, JobRan, TrialAnalysed
from upslope_evidence.journal import Journal
from upslope_evidence.ledger import Spend
from upslope_evidence.pareto import front
from upslope_evidence.solution import solution_of
from upslope_evidence.store import Store
from upslope_evidence.summary import RunStatus, status_of

# Over half of a run's events, and needed only a trial at a time.
DETAILS = (ItemsScored, JobRan, TrialAnalysed)
REREAD_SECONDS = 1
MOST_HELD = 20


class Feed:
    def __init__(self, store: Store, run: str) -> None:
        self.run = run
        self._store = store
        self._outline: Journal | None = None
        self._whole: Journal | None = None
        self._outline_lock, self._whole_lock = threading.Lock(), threading.Lock()
        self._lines: dict[str, tuple[object, TrialLine]] = {}
        self._latest: tuple[RunHead, Activity] | None = None
        self._spend, self._trial_usd = Spend(), dict[str, float]()
        self._shared_usd = 0.0
        self._number, self._read_at = 0, -math.inf

    @contextmanager
    def outline(self) -> Iterator[Journal]:
        """Up to date, but lacks the DETAILS, and so `scores`. It is the caller's alone during the block."""
        with self._outline_lock:
            self._outline = self._outline or Journal(self._store, self.run, without=DETAILS)
            self._outline.refresh()
            yield self._outline

    @contextmanager
    def whole(self) -> Iterator[Journal]:
        """Kept apart from the outline, so that slow work on it never holds up a stream."""
        with self._whole_lock:
            self._whole = self._whole or Journal(self._store, self.run)
            self._whole.refresh()
            yield self._whole

    def card(self) -> RunCard:
        return self.changes(after=math.inf).head.card

    def changes(self, after: float = 0) -> Snapshot:
        """With only the trials that may have changed since the event `after`."""
        with self.outline() as journal:
            status, reason = status_of(journal)
            head, activity = self._catch_up(journal, status, reason)
            lines = (
                [line for _, line in self._lines.values() if line.changed_at > after] if after < self._number else []
            )
            return Snapshot(number=self._number, head=head, activity=activity, trials=lines)

    def _catch_up(self, journal: Journal, status: RunStatus, reason: str | None) -> tuple[RunHead, Activity]:
        """Spend, time and forks change with no event in this run, so they are also read again on a timer."""
        has_events, is_due = journal.state.number != self._number, time.monotonic() > self._read_at + REREAD_SECONDS
        is_new = self._latest is None or has_events or self._latest[0].card.status != status
        if is_due:
            self._read_at = time.monotonic()
        if is_due if status == "running" else is_new:
            self._read_spend(journal)
        if has_events:
            self._update_lines(journal)
            self._number = journal.state.number
        if is_new or is_due or self._latest is None:
            self._latest = self._head(journal, status, reason), activity_of(journal, status)
        return self._latest

    def _read_spend(self, journal: Journal) -> None:
        ledger = self._store.ledger
        self._trial_usd = {name: spend.usd for name, spend in ledger.spend_by_trial(self.run).items()}
        self._spend = ledger.spend(self.run)
        self._shared_usd = max(0.0, round(self._spend.usd - sum(self._trial_usd.values()), 9))
        for name, usd in self._trial_usd.items():
            if name in journal.state.trials and "test" in journal.state.trials[name].splits:
                batches = self._store.find(ItemsScored, self.run, name)
                self._trial_usd[name] = max(0, usd - sum(each.paid.usd for each in batches if each.split == "test"))

    def _update_lines(self, journal: Journal) -> None:
        state = journal.state
        for name, trial in state.trials.items():
            usd, is_tested = self._trial_usd.get(name, 0), "test" in trial.splits and state.verdict is not None
            steps = trial.status, trial.edit is None, len(trial.splits), trial.analysed_at, trial.answer is None
            mark = steps, is_tested, usd
            if name not in self._lines or self._lines[name][0] != mark:
                self._lines[name] = mark, line_of(state, trial, usd)

    def _head(self, journal: Journal, status: RunStatus, reason: str | None) -> RunHead:
        state, experiment = journal.state, journal.state.experiment
        return RunHead(
            card=card_of(state, status, self._spend.usd, self._spend.unconfirmed_usd),
            reason=reason,
            verdict_words=verdict_in_words(state, state.best) if state.verdict else None,
            objective=experiment.objective,
            budget=experiment.budget,
            sizes={split: dataset.size for split, dataset in state.start.splits.items()},
            is_searched=not state.start.patches,
            best=state.best.id,
            frontiers=[trial.id for trial in state.frontiers],
            pareto=[trial.id for trial in front(state)] if experiment.objective.also else [],
            rounds=len(state.rounds),
            tokens=self._spend.tokens,
            shared_usd=self._shared_usd,
            seconds=round(state.seconds_at(datetime.now(UTC)) if status == "running" else state.seconds),
            is_stopping=state.stop_requested and status == "running",
            forks=self._store.forks(self.run),
            notes=list(state.notes.values()),
            decisions=len(state.reviews),
            queue=entries(state)[:MOST_HELD],
            released=list(state.released),
            solve=solution_of(journal),
        )
