"""Checking a new run's items against the earlier runs in its store.

Content alone cannot keep every item in its split, since a cell may be corrected. So an earlier run on the same items
has the last word. And whatever the splits are, no item that an ancestor of the change saw is used for the verdict.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from upslope.intake.ancestors import Ancestors, is_same_project
from upslope.intake.data import Row, SplitRows, fingerprint_of, read_rows, read_splits, store_split, text_marks
from upslope.intake.freeze import freeze
from upslope.intake.splitting.dealing import earlier_split
from upslope.intake.splitting.identity import Table
from upslope.intake.splitting.stored import find_in_stored
from upslope_evidence.blobs import Blobs
from upslope_evidence.errors import InputError
from upslope_evidence.events import RunStarted
from upslope_evidence.experiment import SPLITS, Data, Experiment, Split
from upslope_evidence.journal import load_items
from upslope_evidence.records import Hash
from upslope_evidence.settings import Settings
from upslope_evidence.store import Store

MOST_NAMED_RUNS = 20
SEEN: tuple[Split, ...] = ("train", "dev")


def freeze_in_store(
    experiment: Experiment, sources: Sequence[Path], patches: Sequence[Path], store: Store, settings: Settings
) -> RunStarted:
    """Freezes an experiment as `freeze` does, with splits that allow for the store's earlier runs."""
    if experiment.data is None:
        return freeze(experiment, sources, patches, store.blobs, settings)
    read = read_rows(experiment, store.blobs)
    history = History(store, experiment, read.rows, read.table)
    splits = read.split(history.earlier_splits())
    start = freeze(experiment, sources, patches, store.blobs, settings, splits)
    return history.leave_out_seen(start, settings.cache)


def splits_in_store(experiment: Experiment, store: Store, blobs: Blobs) -> dict[Split, list[Row]]:
    """Returns the splits that a new run in the store would have. The items' files are put in `blobs`."""
    if experiment.data is None:
        return read_splits(experiment, blobs)
    read = read_rows(experiment, blobs)
    return read.split(History(store, experiment, read.rows, read.table).earlier_splits())


def fit_to_store(start: RunStarted, store: Store, settings: Settings) -> RunStarted:
    """Allows for the store's earlier runs in a run that was frozen without them, as one sent to a server is."""
    if (data := start.experiment.data) is None:
        return start
    placed = [(split, row) for split in start.splits for row in _stored_rows(start, split, store)]
    history = History(store, start.experiment, [row for _, row in placed])
    earlier = history.earlier_splits()
    groups: dict[str, list[int]] = defaultdict(list)
    for number, (_, row) in enumerate(placed):
        groups[row.item.group].append(number)
    homes = {group: earlier_split(numbers, earlier) for group, numbers in groups.items()}
    splits = {split: SplitRows(duplicates=dataset.left_out.duplicates) for split, dataset in start.splits.items()}
    for split, row in placed:
        home = homes[row.item.group]
        is_moved = home in splits and (data.path is not None or split in SEEN)
        splits[home if home and is_moved else split].append(row)
    if empty := [split for split, rows in splits.items() if not rows]:
        cause = f"Items keep the splits that they had in earlier runs, which leaves none for {empty[0]}."
        raise InputError(f"{cause} Add more items, or choose another data.split.seed.", key="data")
    if earlier:
        start = start.model_copy(update={"splits": {s: store_split(rows, store.blobs) for s, rows in splits.items()}})
    return history.leave_out_seen(start, settings.cache)


class History:
    """The store's earlier runs, as they bear on a new run of `experiment` whose splits together have these `rows`."""

    def __init__(self, store: Store, experiment: Experiment, rows: Sequence[Row], table: Table | None = None) -> None:
        assert experiment.data
        self._store = store
        self._experiment = experiment
        self._data = experiment.data
        self._rows = rows
        self._table = table

    def earlier_splits(self) -> dict[int, Split]:
        """Returns the split that each row had in runs that were dealt in the same way, by the row's position."""
        dealing = _dealing(self._data)
        if dealing is None:
            return {}
        alike = [start for start in self._related.values() if _dealing(start.experiment.data) == dealing]
        earlier: dict[int, Split] = {}
        # A row that has been in several splits gets the one that the search sees most of.
        for split in reversed(SPLITS if self._data.path else SEEN):
            for digest in {each.splits[split].items for each in alike if each.task is None and split in each.splits}:
                earlier |= dict.fromkeys(self._positions[digest], split)
        return earlier

    def leave_out_seen(self, start: RunStarted, cache_folder: Path) -> RunStarted:
        """Takes the items that an ancestor saw out of test, and notes which earlier test splits are the same data.

        Raises InputError if no test item is left.
        """
        if "test" not in start.splits or not self._related:
            return start
        test = _stored_rows(start, "test", self._store)
        seen_by = self._seen_by(test, Ancestors(start, self._starts, self._store, cache_folder))
        seen = {number for numbers in seen_by.values() for number in numbers}
        if len(seen) == len(test):
            raise InputError(
                f"Every test item was in the train or dev split of an earlier run that this change may come from "
                f"({', '.join(list(seen_by)[:3])}), so none can test it. Add new items, or go back to that run's "
                "splits.",
                key="data",
            )
        dataset = start.splits["test"]
        left_out = dataset.left_out.model_copy(update={"seen": len(seen), "seen_by": tuple(seen_by)[:MOST_NAMED_RUNS]})
        if seen:
            test = [row for number, row in enumerate(test) if number not in seen]
            dataset = store_split(test, self._store.blobs)
        others = {each.splits["test"].items: each for each in self._related.values() if "test" in each.splits}
        same_as = [
            digest
            for digest, other in sorted(others.items())
            if digest != dataset.items
            and 4 * len(self._held_by(other, "test", test)) >= min(other.splits["test"].size, dataset.size)
        ]
        dataset = dataset.model_copy(update={"left_out": left_out, "same_as": tuple(same_as)})
        return start.model_copy(update={"splits": start.splits | {"test": dataset}})

    def _seen_by(self, test: Sequence[Row], ancestors: Ancestors) -> dict[str, set[int]]:
        """Returns the positions in `test` that each ancestor saw, leaving out those that add none to newer ones."""
        held: dict[Hash, set[int]] = {}
        seen_by: dict[str, set[int]] = {}
        seen: set[int] = set()
        for run, start in self._related.items():
            numbers: set[int] = set()
            for split in (split for split in SEEN if split in start.splits):
                if (digest := start.splits[split].items) not in held:
                    held[digest] = self._held_by(start, split, test)
                numbers |= held[digest]
            if not numbers <= seen and run in ancestors:
                seen_by[run] = numbers
                seen |= numbers
        return seen_by

    def _held_by(self, start: RunStarted, split: Split, rows: Sequence[Row]) -> set[int]:
        """Returns the positions in `rows` of those that this split of an earlier run has, or has the group of."""
        assert start.experiment.data
        found = [self._rows[number] for number in self._positions[start.splits[split].items]]
        fingerprints = {row.fingerprint for row in found}
        # Groups that the user has named since that run are not held against it.
        are_new = self._data.group and not start.experiment.data.group
        groups = set() if are_new else {row.item.group for row in found}
        return {n for n, row in enumerate(rows) if row.fingerprint in fingerprints or row.item.group in groups}

    @cached_property
    def _positions(self) -> Mapping[Hash, set[int]]:
        """For each split of the related runs, the positions of our rows that it has."""
        stored = {
            dataset.items: start.experiment.data
            for start in self._related.values()
            for dataset in start.splits.values()
            if start.experiment.data
        }
        return find_in_stored([row.item for row in self._rows], self._data, self._table, stored, self._store.blobs)

    @cached_property
    def _starts(self) -> dict[str, RunStarted]:
        """The start of each run, newest first. One damaged run must not stop all new ones."""
        starts = {}
        for run in self._store.runs():
            with suppress(InputError):
                starts[run] = self._store.find(RunStarted, run)[0]
        return starts

    @cached_property
    def _related(self) -> dict[str, RunStarted]:
        """The runs that may have some of our rows. The items of other runs are never read."""
        return {run: start for run, start in self._starts.items() if self._is_related(start)}

    def _is_related(self, start: RunStarted) -> bool:
        if start.experiment.data is None:
            return False
        if is_same_project(start.experiment, self._experiment):
            return True
        return any(not self._marks.isdisjoint(each.sketch + each.text_sketch) for each in start.splits.values())

    @cached_property
    def _marks(self) -> set[str]:
        return {row.fingerprint for row in self._rows} | text_marks(self._rows)


def _stored_rows(start: RunStarted, split: Split, store: Store) -> list[Row]:
    assert start.experiment.data
    labels = start.experiment.data.labels
    items = load_items(store, start.splits[split].items)
    return [Row(item, "", fingerprint_of(item.fields | item.files, labels, item.id)) for item in items]


def _dealing(data: Data | None) -> tuple[object, ...] | None:
    """Returns the settings by which Upslope deals these items, or None if the user gave every split."""
    if data is None or data.dev:
        return None
    return bool(data.path), data.split.seed, data.split.dev, data.split.test, data.group is None
