"""A trial's results item by item, beside its parent's. A page of them reads only the traces that it shows."""

from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, Literal

import numpy as np

from upslope_evidence.base import Section
from upslope_evidence.errors import InputError
from upslope_evidence.events import ItemsScored
from upslope_evidence.experiment import Split
from upslope_evidence.journal import Journal
from upslope_evidence.records import SEED, Trace
from upslope_evidence.trial import Trial
from upslope_workers.gateway import Call
from upslope_workers.gateway.transcript import readable
from upslope_workers.text import as_text, clip

PAGE_ITEMS = 25
PREVIEW_CHARACTERS = 200
TEXT_CHARACTERS = 20_000
MOST_CALLS = 100
Outcome = Literal["better", "worse", "same", "failed"]


class ItemLine(Section):
    """Scores are those of the first repeat or of one that failed, and None where the item failed or was not run."""

    place: int
    id: str
    input: str
    output: str
    score: float | None
    parent_score: float | None
    outcome: Outcome


class ItemPage(Section):
    """`counts` are of all the items that the trial has run."""

    counts: dict[Outcome, int]
    items: list[ItemLine]


class CallView(Section):
    model: str
    is_judge: bool
    is_reused: bool
    status: int
    prompt: str
    reply: str
    tokens: int
    usd: float
    seconds: float


class TraceView(Section):
    output: str
    metrics: dict[str, float]
    feedback: str
    error: str | None
    log: str
    calls: list[CallView]
    calls_left_out: int


class ItemView(Section):
    id: str
    inputs: dict[str, str]
    labels: dict[str, str]
    trace: TraceView
    parent_trace: TraceView | None


class Results:
    """Raises InputError for a split that the run lacks, or that is still sealed."""

    def __init__(self, journal: Journal, trial: Trial, split: Split) -> None:
        state, self._blobs = journal.state, journal.store.blobs
        if split not in state.start.splits:
            raise InputError(f"Run {state.run} has no {split} split. Choose another.")
        if split == "test" and not state.verdict:
            raise InputError("The test split is sealed until the verdict. Look at train or dev.")
        self._trial, self._split, self._is_solve = trial.id, split, state.start.task is not None
        # Few trials are tested, and the seed is what they are measured against.
        self._parent = SEED if split == "test" and trial.parent else trial.parent
        self._items, self._labels = journal.items(split), state.experiment.data.labels if state.experiment.data else ()
        self._sign, self._metric = state.experiment.objective.sign, state.experiment.objective.metric
        self._values = {name: np.full(len(self._items), np.nan) for name in (self._trial, self._parent)}
        self._batch_of: dict[tuple[str | None, int], str] = {}
        self._batch = lru_cache(maxsize=16)(lambda blob: {trace["item"]: trace for trace in self._blobs.get_json(blob)})
        for name in filter(None, (self._trial, self._parent)):
            for batch in journal.store.find(ItemsScored, state.run, name):
                if batch.split == split and batch.repeat in state.repeats(split):
                    self._take(batch, is_first=batch.repeat == state.repeats(split)[0])

    def _take(self, batch: ItemsScored, *, is_first: bool) -> None:
        """An item that failed in any repeat is shown as failed, as every other view counts it."""
        values, failed = batch.metrics.get(self._metric, [None] * len(batch.items)), set(batch.failed)
        for place, value in zip(batch.items, values, strict=True):
            if is_first or place in failed:
                self._batch_of[batch.trial, place] = batch.traces
                self._values[batch.trial][place] = np.nan if value is None or place in failed else value

    def page(self, only: Outcome | None, number: int) -> ItemPage:
        ours, theirs = self._values[self._trial], self._values[self._parent]
        places = sorted(place for name, place in self._batch_of if name == self._trial)
        outcomes = {place: self._outcome(place, ours[place], theirs[place]) for place in places}
        chosen = [place for place in places if only in (None, outcomes[place])]
        counts = Counter(outcomes.values())
        shown = chosen[(number - 1) * PAGE_ITEMS : number * PAGE_ITEMS]
        return ItemPage(counts=counts, items=[self._line(p, ours[p], theirs[p], outcomes[p]) for p in shown])

    def item(self, place: int) -> ItemView:
        trace, before = self._trace(self._trial, place), self._trace(self._parent, place)
        if trace is None:
            raise InputError(f"Trial {self._trial} has not run that {self._split} item. Choose another.")
        fields = {_text(name): _text(value) for name, value in self._items[place].fields.items() if name != "id"}
        return ItemView(
            id=_text(self._items[place].id),
            inputs={name: value for name, value in fields.items() if name not in self._labels},
            labels={name: value for name, value in fields.items() if name in self._labels},
            trace=self._view(trace),
            parent_trace=self._view(before) if before else None,
        )

    def _outcome(self, place: int, ours: float, theirs: float) -> Outcome:
        if np.isnan(ours):
            return "same" if self._is_ungraded(place) else "failed"
        if np.isnan(theirs):
            return "better" if (self._parent, place) in self._batch_of else "same"
        return "same" if ours == theirs else "better" if self._sign * (ours - theirs) > 0 else "worse"

    def _is_ungraded(self, place: int) -> bool:
        """A solve's run on its task has neither a score nor an error."""
        trace = self._trace(self._trial, place) if self._is_solve else None
        return trace is not None and trace.error is None

    def _line(self, place: int, ours: float, theirs: float, outcome: Outcome) -> ItemLine:
        item, trace = self._items[place], self._trace(self._trial, place)
        assert trace
        inputs = [as_text(value) for name, value in item.fields.items() if name not in (*self._labels, "id")]
        return ItemLine(
            place=place,
            id=_text(item.id, PREVIEW_CHARACTERS),
            input=_text(", ".join(inputs), PREVIEW_CHARACTERS),
            output=_text(trace.error or trace.output, PREVIEW_CHARACTERS),
            score=None if np.isnan(ours) else ours,
            parent_score=None if np.isnan(theirs) else theirs,
            outcome=outcome,
        )

    def _trace(self, trial: str | None, place: int) -> Trace | None:
        blob = self._batch_of.get((trial, place))
        return Trace.model_validate(self._batch(blob)[place]) if blob else None

    def _view(self, trace: Trace) -> TraceView:
        return TraceView(
            output="" if trace.output is None else _text(trace.output),
            metrics={_text(name): value for name, value in trace.metrics.items()},
            feedback=_text(trace.feedback),
            error=trace.error and _text(trace.error),
            log=_text(trace.log),
            calls=self._calls(trace.calls[:MOST_CALLS]),
            calls_left_out=max(0, len(trace.calls) - MOST_CALLS),
        )

    def _calls(self, records: Iterable[dict[str, Any]]) -> list[CallView]:
        return [
            CallView(
                model=_text(call.model),
                is_judge=record["judge"],
                is_reused=call.reused,
                status=call.status,
                prompt=_text(prompt),
                reply=_text(reply),
                tokens=call.input_tokens + call.output_tokens,
                usd=call.usd,
                seconds=call.seconds,
            )
            for record in records
            for call in [Call.of(record)]
            for prompt, reply in [readable(self._blobs, call)]
        ]


def _text(value: object, characters: int = TEXT_CHARACTERS) -> str:
    return clip(as_text(value), characters)
