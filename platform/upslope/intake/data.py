"""Reading the splits, and refusing data that would make a verdict meaningless."""

import hashlib
import heapq
import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path
from typing import Any, NoReturn

from upslope.intake.sources import Entry, Reader
from upslope.intake.splitting.columns import is_bookkeeping as is_bookkeeping
from upslope.intake.splitting.dealing import (
    Cluster,
    clusters_of,
    deal_by_draw,
    digest_of,
    set_dev_aside,
    without_duplicates,
)
from upslope.intake.splitting.identity import Table
from upslope.intake.splitting.normal_form import folded
from upslope.intake.tables import MAX_ITEMS as MAX_ITEMS
from upslope.intake.tables import Record
from upslope.intake.text import MAX_DATA_BYTES, too_large
from upslope_evidence.blobs import Blobs
from upslope_evidence.errors import InputError
from upslope_evidence.experiment import SPLITS, Data, Experiment, Split
from upslope_evidence.records import Dataset, Item, LeftOut
from upslope_workers.workspace.folders import store_folder

SKETCH_SIZE = 64
DEFAULT_SAMPLES = 3
FEWEST_TEST_SAMPLES = 10
_canonical = json.JSONEncoder(sort_keys=True, allow_nan=False, check_circular=False).encode


@dataclass(frozen=True, slots=True)
class Row:
    """`fingerprint` covers exactly what a candidate sees of the item, apart from its id."""

    item: Item
    place: str
    fingerprint: str
    paths: tuple[Path, ...] = ()


class SplitRows(list[Row]):
    """A split's rows, with the number that were left out of it because an earlier split has the same item."""

    def __init__(self, rows: Iterable[Row] = (), duplicates: int = 0) -> None:
        super().__init__(rows)
        self.duplicates = duplicates


@dataclass(frozen=True)
class AllRows:
    """The rows of all of an experiment's sources, one after another. `sizes` says how many each source has."""

    data: Data
    rows: list[Row]
    sizes: dict[Split, int]
    table: Table
    clusters: list[Cluster]

    def split(self, earlier: Mapping[int, Split]) -> dict[Split, list[Row]]:
        """Rows keep the `earlier` splits, which are given by position, unless the user has put them in another."""
        dealt = _deal(self.clusters, self.data, earlier) if self.data.path else _as_given(self, earlier)
        kept = without_duplicates(dealt, self.table)
        if empty := [split for split in dealt if not kept[split]]:
            _refuse_duplicates(empty[0], dealt, self)
        return {
            split: SplitRows((self.rows[number] for number in kept[split]), len(numbers) - len(kept[split]))
            for split, numbers in dealt.items()
        }


def read_splits(experiment: Experiment, blobs: Blobs) -> dict[Split, list[Row]]:
    """Returns the splits as they would be in an empty store."""
    return _samples(experiment) if experiment.data is None else read_rows(experiment, blobs).split({})


def read_rows(experiment: Experiment, blobs: Blobs) -> AllRows:
    data = experiment.data
    assert data
    if holders := [path for path in data.on_disk if experiment.repo.is_relative_to(path)]:
        raise InputError(f"{holders[0]} holds the repository itself. Put the data in a folder of its own.", key="data")
    reader = Reader(data)
    if data.path:
        given: dict[Split, list[Row]] = {"train": _read(data.path, "path", reader, data, blobs)}
    else:
        given = {split: _read(path, split, reader, data, blobs) for split in SPLITS if (path := getattr(data, split))}
        _check_alike(given, data)
    rows = [row for split_rows in given.values() for row in split_rows]
    table = Table([row.item for row in rows], data.labels, data.group)
    clusters = clusters_of(table)
    _name_groups(rows, clusters)
    return AllRows(data, rows, {split: len(split_rows) for split, split_rows in given.items()}, table, clusters)


def store_split(rows: Sequence[Row], blobs: Blobs) -> Dataset:
    """Items are stored in the order of their hashes, so that their order tells a candidate nothing about labels."""
    items = sorted((vars(row.item) for row in rows), key=digest_of)
    return Dataset(
        items=blobs.put_json(items),
        size=len(rows),
        groups=len({row.item.group for row in rows}),
        sketch=tuple(heapq.nsmallest(SKETCH_SIZE, {row.fingerprint for row in rows})),
        text_sketch=tuple(heapq.nsmallest(SKETCH_SIZE, text_marks(rows))),
        left_out=LeftOut(duplicates=rows.duplicates if isinstance(rows, SplitRows) else 0),
    )


def text_marks(rows: Sequence[Row]) -> set[str]:
    """Returns a hash of each sentence-like text that only one of the rows has, whatever its column is called."""
    texts = Counter(text for row in rows for text in set(_texts_in(row.item.fields)))
    single = (text.casefold().split() for text, count in texts.items() if count == 1)
    joined = (" ".join(words) for words in single if sum(map(str.isalpha, words[:10])) >= 3)
    return {hashlib.sha256(text.encode(errors="replace")).hexdigest()[:20] for text in joined}


def _texts_in(value: Any) -> Iterator[str]:
    for part in value.values() if isinstance(value, dict) else value:
        if isinstance(part, str):
            yield part
        elif isinstance(part, dict | list):
            yield from _texts_in(part)


def inputs_of(fields: dict[str, Any], labels: Sequence[str]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name not in labels and not is_bookkeeping(name)}


def fingerprint_of(fields: dict[str, Any], labels: Sequence[str], place: str) -> str:
    inputs = {name: value for name, value in fields.items() if name not in labels}
    return digest_of({name: value for name, value in inputs.items() if name.lower() != "id"} or inputs or place)


def _samples(experiment: Experiment) -> dict[Split, list[Row]]:
    """Without data, an item is one more evaluation, with a seed of its own."""
    count = experiment.repeats or DEFAULT_SAMPLES
    sizes = (count, count, max(count, FEWEST_TEST_SAMPLES))
    return {
        split: [
            Row(Item(id=str(n), group=str(n), fields={"seed": n}), "", digest_of([str(experiment.repo), n]))
            for n in range(number * count, number * count + size)
        ]
        for number, (split, size) in enumerate(zip(SPLITS, sizes, strict=True))
    }


def _read(source: Path, key: str, reader: Reader, data: Data, blobs: Blobs) -> list[Row]:
    rows: dict[str, Row] = {}
    room, prefix = MAX_DATA_BYTES, key if key in SPLITS else "row"
    try:
        for number, entry in enumerate(reader.read(source), 1):
            # Parquet may unpack to far more than its size.
            if (room := room - _size_of(entry)) < 0:
                raise too_large(source)
            row = _row(entry, f"{prefix}-{number}", data, blobs)
            while row.item.id in rows:
                row = replace(row, item=row.item.model_copy(update={"id": f"{row.item.id}#{number}"}))
            rows[row.item.id] = row
    except InputError as error:
        # An error in a row has its own place. Any other is put at the experiment's line.
        raise InputError(str(error), key=error.key or (None if rows else f"data.{key}")) from None
    if not rows:
        raise InputError(f"{source} has no items. Add some.", key=f"data.{key}")
    return list(rows.values())


def _size_of(entry: Entry) -> int:
    """Raises InputError unless the item can be written as JSON."""
    place, fields, form = entry.record
    if form != "columns":
        return 0
    size = 0
    for name, value in fields.items():
        try:
            size += len(value if isinstance(value, str) else _canonical(value))
        except (TypeError, ValueError):
            advice = "Take the column out, or save its contents as files and name their paths in data.files."
            raise InputError(f"{place}: {name} holds bytes, or something else that JSON cannot. {advice}") from None
    return size


def row_of(fields: dict[str, Any], name: str, place: str, folder: Path, data: Data, blobs: Blobs) -> Row:
    """For an item that comes alone. Only those of `data.types` that it has apply to it."""
    data = data.model_copy(update={"types": {field: kind for field, kind in data.types.items() if field in fields}})
    return _row(Reader(data).fit(Entry(Record(place, fields, "json"), folder)), name, data, blobs)


def _row(entry: Entry, number: str, data: Data, blobs: Blobs) -> Row:
    place, fields, _ = entry.record
    named = {field: _paths(fields[field], entry.folder, place, field) for field in data.files if fields[field]}
    # Only a file's ending is kept, since names such as cats/001.jpg give the label away.
    files = {field: tuple(store_folder(blobs, p, f"file{p.suffix}") for p in paths) for field, paths in named.items()}
    whole = fields | files
    try:
        fingerprint = fingerprint_of(whole, data.labels, place)
        content = digest_of([inputs_of(whole, data.labels) or fingerprint, [whole[label] for label in data.labels]])
        group = digest_of(word) if data.group and (word := folded(fields[data.group])) else content
        name = entry.name or next((v for k, v in fields.items() if k.lower() == "id" and v not in (None, "")), number)
        item = Item(id=str(name), group=group, fields=fields, files=files)
    except ValueError:
        raise InputError(f"{place}: This item has a number that is too large. Put it in quotes.") from None
    return Row(item, place, fingerprint, (*entry.files, *(path for each in named.values() for path in each)))


def _paths(value: Any, folder: Path, place: str, field: str) -> list[Path]:
    written = [folder / str(each) for each in (value if isinstance(value, list) else [value])]
    # Unlike Path's own, this is just false for a name that is too long or has a null in it.
    if missing := [path for path in written if not os.path.exists(path)]:  # noqa: PTH110
        advice = "Paths start from the data file's folder."
        raise InputError(f"{place}: {field} names {missing[0]!s:.300}, which is missing. {advice}")
    paths = [path.resolve() for path in written]
    for path in paths:
        if folder.is_relative_to(path):
            raise InputError(f"{place}: {field} names {path}, which holds the data itself. Name the item's own files.")
    return paths


def _name_groups(rows: list[Row], clusters: Sequence[Cluster]) -> None:
    """Gives the rows of each cluster one group, since they are one piece of evidence and not several."""
    taken: set[str] = set()
    for cluster in clusters:
        name = min(rows[number].item.group for number in cluster.rows)
        if name in taken:
            name = digest_of([name, cluster.key, len(taken)])
        taken.add(name)
        for number in cluster.rows:
            if (row := rows[number]).item.group != name:
                rows[number] = replace(row, item=row.item.model_copy(update={"group": name}))


def _deal(clusters: Sequence[Cluster], data: Data, earlier: Mapping[int, Split]) -> dict[Split, list[int]]:
    dealt = deal_by_draw(clusters, data.split, earlier)
    if empty := [split for split in SPLITS if not dealt[split]]:
        what = f"values of {data.group}" if data.group else "inputs"
        kept = ", since items keep the splits that they had in earlier runs" if earlier else ""
        message = f"{data.path} has {len(clusters)} different {what}, and none falls to {empty[0]}{kept}."
        advice = "Add more items, or choose another data.split.seed." if earlier else "Add more items."
        raise InputError(f"{message} {advice}", key="data.path")
    return dealt


def _as_given(read: AllRows, earlier: Mapping[int, Split]) -> dict[Split, list[int]]:
    """Returns the positions of each split's rows. Without a dev split, one is set aside from train."""
    sizes = read.sizes
    ends = accumulate(sizes.values())
    dealt = {split: list(range(end - sizes[split], end)) for split, end in zip(sizes, ends, strict=True)}
    if "dev" in sizes:
        return dealt
    parts = (Cluster(cluster.key, [n for n in cluster.rows if n < sizes["train"]]) for cluster in read.clusters)
    train = [cluster for cluster in parts if cluster.rows]
    if len(train) < 2:
        raise InputError("A dev split cannot be set aside from one item or group. Add items.", key="data.train")
    return dealt | set_dev_aside(train, earlier)


def _refuse_duplicates(split: Split, dealt: Mapping[Split, list[int]], read: AllRows) -> NoReturn:
    rows = read.rows
    table = read.table
    number = dealt[split][0]
    others = [(name, other) for name in SPLITS[: SPLITS.index(split)] for other in dealt[name]]
    same = [(name, other) for name, other in others if table.identities[other] == table.identities[number]]
    groups = table.groups or ()
    name, other = same[0] if same else next(each for each in others if groups[each[1]] == groups[number])
    shared = "inputs" if same else read.data.group
    raise InputError(
        f"{rows[number].place}: {split} item {rows[number].item.id} has the same {shared} as "
        f"{name} item {rows[other].item.id} ({rows[other].place}). Every {split} item repeats one of an earlier split, "
        f"so nothing is left of {split}. Give it items of its own."
    )


def _check_alike(splits: dict[Split, list[Row]], data: Data) -> None:
    """A field that has another name in the test split would come to light only in the verdict."""
    headers = {split: {tuple(row.item.fields) for row in rows} for split, rows in splits.items()}
    names = {split: [set(inputs_of(dict.fromkeys(each), data.labels)) for each in headers[split]] for split in splits}
    for split, rows in splits.items():
        absent = set.intersection(*names["train"]) - set.union(*names[split])
        if absent and (novel := set.intersection(*names[split]) - set.union(*names["train"])):
            raise InputError(
                f"{rows[0].place}: The {split} items have {min(novel)!r} and no {min(absent)!r}, which all train items "
                "have. Give the splits the same fields."
            )
