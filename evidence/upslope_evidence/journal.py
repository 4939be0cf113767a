"""One run's log, with the state that follows from it kept up to date."""

from collections.abc import Callable, Collection, Iterator
from functools import cache

from upslope_evidence.errors import InputError
from upslope_evidence.events import Event, ItemsScored
from upslope_evidence.experiment import Split
from upslope_evidence.leases import Lease
from upslope_evidence.records import Item, Trace
from upslope_evidence.scores import Scores
from upslope_evidence.state import RunState
from upslope_evidence.store import Record, Store
from upslope_evidence.traces import shortened, stored_traces


def load_items(store: Store, digest: str) -> list[Item]:
    return [Item.model_validate(item) for item in store.blobs.get_json(digest)]


class Journal:
    def __init__(self, store: Store, run: str, without: Collection[type[Event]] = (), *, catch_up: bool = True) -> None:
        """A reader that needs none of some kinds of event opens a long run faster `without` those so far.

        Without `catch_up`, it stays at the run's start until refreshed, so that listeners hear the whole run.
        """
        records = store.read(run, without=without)
        first = next(records, None)
        if first is None:
            raise InputError(f"There is no run {run!r}. List them: upslope runs")
        self.store = store
        self.run = run
        self.state = RunState(run, first)
        self.scores = Scores(self.state)
        self.fence: Lease | None = None
        self.listeners: list[Callable[[Record], object]] = []
        self.items: Callable[[Split], list[Item]] = cache(
            lambda split: load_items(store, self.state.start.splits[split].items)
        )
        try:
            for record in records if catch_up else ():
                self._apply(record)
        except LookupError:
            cause = f"Record {self.state.number} of run {run} does not follow from those before it."
            raise InputError(f"{cause} To learn whether they were altered: upslope verify {run}") from None

    def append(self, *events: Event) -> None:
        self.store.append(self.run, *events, fence=self.fence)
        self.refresh()

    def refresh(self) -> None:
        """Takes in what other writers have appended."""
        for record in self.store.read(self.run, after=self.state.number):
            self._apply(record)

    def traces(self, trial: str, split: Split, repeat: int | None = None) -> list[Trace]:
        """The traces of one repeat of the split, by default its first, in the order of the items."""
        return sorted(self.each_trace(trial, split, repeat), key=lambda trace: trace.item)

    def each_trace(self, trial: str, split: Split, repeat: int | None = None) -> Iterator[Trace]:
        """The same traces in the order in which they were scored, without holding them all."""
        repeat = self.state.repeats(split)[0] if repeat is None else repeat
        batches = (e for e in self.store.find(ItemsScored, self.run, trial) if (e.split, e.repeat) == (split, repeat))
        return stored_traces(self.store.blobs, batches)

    def short_traces(self, trial: str, split: Split, repeat: int | None = None) -> list[Trace]:
        """Like `traces`, with long outputs cut short."""
        return sorted(map(shortened, self.each_trace(trial, split, repeat)), key=lambda trace: trace.item)

    def patch(self, trial: str) -> str:
        """From the trial's parent to the trial."""
        edit = self.state.trials[trial].edit
        return self.store.blobs.get(edit.patch).decode(errors="replace") if edit else ""

    def _apply(self, record: Record) -> None:
        self.state.apply(record)
        if isinstance(record.event, ItemsScored):
            self.scores.apply(record.event)
        for listener in self.listeners:
            listener(record)
