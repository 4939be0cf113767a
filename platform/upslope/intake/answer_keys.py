"""Finding copies of held-out answers in the files that candidates can read.

A file is cut into cells at the punctuation of tables, JSON, logs and source code. An item is recognised by a cell that
only it has: its id, or part of an input. The file is a copy if items are followed or preceded by their own labels, in
the same position each time and more often than chance explains. A document that merely quotes a question, or contains
an answer in its prose, has no such cells.
"""

import glob
import hashlib
import heapq
import html
import math
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, Literal, NamedTuple

from upslope.intake import columnar
from upslope.intake.data import Row, inputs_of, is_bookkeeping
from upslope.intake.unpacking import pieces_of
from upslope_workers.text import as_text

MOST_ITEMS = 10_000
FEWEST_ITEMS = 3
MOST_PLACES = 10
MOST_LABEL_CELLS = 20
MOST_FILES_IN_A_CASE = 10
NEARBY_CELLS = 12
MOST_NEARBY_CELLS = 200
TELLING_BYTES = 10
# A column that agrees with the labels less often than this is a feature, or some model's guesses.
LEAST_AGREEMENT = 0.9
# The evidence that is asked for, as the log2 of the odds against a coincidence.
BITS_IF_ALL_MATCH = 2
BITS_OTHERWISE = 20
# Caches and histories are often keyed by a digest of the input.
DIGESTS = ("md5", "sha1", "sha256")
# A workbook keeps each text once, apart from its cells, so no label need be near its item.
WORKBOOKS = (".xlsx", ".xlsm")
# Of a mount that is too large to search whole, these files are searched.
TABLE_SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".sqlite", ".db", *columnar.SUFFIXES, *WORKBOOKS)

_SEPARATORS = bytes(range(32)) + b"\"',;|:=[]{}()<>\\"
_TO_CELLS = bytes.maketrans(_SEPARATORS, b"\n" * len(_SEPARATORS)).lower()
_REWRITES = (
    (b"\\u", re.compile(rb"(?:\\+u[0-9a-fA-F]{4})+"), lambda found: _unescaped(found[0])),
    (b"\\", re.compile(rb"\\+/|\\+[nrt]"), lambda found: b"/" if found[0].endswith(b"/") else b"\n"),
    (
        b"&",
        re.compile(rb"&(?:amp|lt|gt|quot|apos|#\d+|#x\w+);"),
        lambda found: html.unescape(found[0].decode()).encode(),
    ),
    (b".0", re.compile(rb"\.0+(?![\w.])"), b""),
    (b"=", re.compile(rb" (?=\w++=)"), b"\n"),
    (b"\n", re.compile(rb"\n *+(?:[-+#]++|\d++\.) "), b"\n"),
)
_ID_NAME = re.compile(r".*([_ -](?i:id|key|no|number)|[a-z]I[dD])")
# `main` is an item's longest input, if that is too short to tell alone. A `reference` is a column such as order_id.
Kind = Literal["text", "main", "id", "reference"]


def cells_of(text: bytes) -> list[bytes]:
    """The same value gives the same cells in any format, whatever its case, spacing, quoting and escapes."""
    text = b"\n" + text
    for sign, pattern, replacement in _REWRITES:
        if sign in text:
            text = pattern.sub(replacement, text)
    for arrow in (b"->", b" - ", "→".encode(), "—".encode()):
        text = text.replace(arrow, b"\n")
    return text.translate(_TO_CELLS, b" *`").split()


def _unescaped(escapes: bytes) -> bytes:
    return bytes.fromhex(re.sub(rb"\\+u", b"", escapes).decode()).decode("utf-16-be", errors="ignore").encode()


def _cells_in(value: Any) -> list[bytes]:
    if isinstance(value, dict | list):
        return [cell for each in (value.values() if isinstance(value, dict) else value) for cell in _cells_in(each)]
    return [] if value is None else cells_of(as_text(value).encode(errors="ignore"))


@dataclass(eq=False)
class _Item:
    fingerprint: str
    inputs: dict[str, Any]
    ids: dict[str, Any]
    labels: frozenset[bytes]

    @cached_property
    def cells(self) -> Counter[bytes]:
        return Counter(_cells_in([self.inputs, self.ids]))


class _Column(NamedTuple):
    """One way to recognise items. Splits may number their rows alike, so `turn` counts the uses of an id."""

    name: str
    kind: Kind
    is_telling: bool
    turn: int = 0


@dataclass
class _Sightings:
    """What one file has. `beside` holds, for each position relative to an item, the labels that stand there."""

    items: dict[_Column, Counter[_Item]] = field(default_factory=lambda: defaultdict(Counter))
    beside: dict[tuple[_Column, object], dict[_Item, bytes]] = field(default_factory=lambda: defaultdict(dict))
    labels: Counter[bytes] = field(default_factory=Counter)
    distinct_cells: int = 0
    known_rows: int = 0


class AnswerKeys:
    """The held-out `rows`. What they share with each other or with `train`, such as a prompt, identifies none."""

    def __init__(self, rows: Iterable[Row], labels: Sequence[str], train: Iterable[Row] = ()) -> None:
        self._items = _items_of(rows, labels) if labels else []
        self._label_counts = Counter(cell for item in self._items for cell in item.labels)
        self._anchors: dict[bytes, list[tuple[_Column, _Item]]] = defaultdict(list)
        self.has_items = bool(self._items)
        others = _items_of(train, labels) if self._items else []
        fields = {item: {k: _cells_in(v) for k, v in item.inputs.items()} for item in (*self._items, *others)}
        owners = Counter(cell for each in fields.values() for cell in set().union(*each.values()))
        for item in self._items:
            self._add_anchors(item, {k: [cell for cell in v if owners[cell] == 1] for k, v in fields[item].items()})
        self._train_cells = {cell for item in others for cells in fields[item].values() for cell in cells[:1]}

    def _add_anchors(self, item: _Item, own_cells: dict[str, list[bytes]]) -> None:
        longest = {name: max(cells, key=len) for name, cells in own_cells.items() if cells}
        main = max(longest.values(), key=len, default=b"")
        for name, cell in longest.items():
            is_telling = _is_telling(cell, TELLING_BYTES)
            if _ID_NAME.fullmatch(name):
                self._anchors[cell].append((_Column(name, "reference", _is_telling(cell, 4)), item))
            elif is_telling and (cell is main or " " in as_text(item.inputs[name])):
                self._anchors[cell].append((_Column(name, "text", True), item))
                for digest in DIGESTS:
                    key = hashlib.new(digest, as_text(item.inputs[name]).encode(errors="ignore")).hexdigest()
                    self._anchors[key.encode()].append((_Column(f"{digest} of {name}", "id", True), item))
            elif cell is main:
                self._anchors[cell].append((_Column("", "main", False), item))
            elif _is_telling(cell, 4) and item.inputs[name] == as_text(item.inputs[name]).partition(" ")[0]:
                self._anchors[cell].append((_Column(name, "reference", True), item))
        for name, value in item.ids.items():
            if cell := max(_cells_in(value), key=len, default=b""):
                turn = sum(column.name == name for column, _ in self._anchors[cell])
                if turn < 2:
                    self._anchors[cell].append((_Column(name, "id", _is_telling(cell, 4), turn), item))

    def look_at(self, piece: bytes, seen: _Sightings) -> None:
        cells = cells_of(piece)
        # Some tables, such as TREC's relevance judgements, are separated by spaces alone.
        lines = piece.count(b"\n") + 1
        is_spaced = len(cells) <= lines and 0 < piece.count(b" ") <= 5 * lines
        for each in (cells, cells_of(piece.replace(b" ", b"\t"))) if is_spaced else (cells,):
            if self._anchors.keys().isdisjoint(each):
                continue
            distinct = set(each)
            seen.distinct_cells += len(distinct)
            seen.known_rows += len(self._anchors.keys() & distinct) + len(self._train_cells & distinct)
            seen.labels |= Counter(filter(self._label_counts.__contains__, each))
            for place, cell in enumerate(each):
                for column, item in self._anchors.get(cell, ()):
                    seen.items[column][item] += 1
                    if seen.items[column][item] <= MOST_PLACES:
                        self._note_labels(each, place, column, item, seen)

    def _note_labels(self, cells: list[bytes], place: int, column: _Column, item: _Item, seen: _Sightings) -> None:
        """The item's own inputs are passed over once each, so a long document or a list of choices is no obstacle."""
        own = item.cells - Counter([cells[place]])
        found: list[tuple[object, bytes]] = []
        for step in (1, -1):
            distance = 0
            for at in range(place + step, len(cells) if step > 0 else -1, step):
                cell = cells[at]
                if own[cell] > 0:
                    own[cell] -= 1
                    continue
                distance += 1
                if distance > MOST_NEARBY_CELLS or self._starts_another(cell, item):
                    break
                if cell in self._label_counts:
                    # A position is a distance from the item, or the name of the field that comes before the label.
                    found += [((step, distance), cell)] if distance <= NEARBY_CELLS else []
                    found += [((step, cells[at - 1]), cell)]
        if column.kind == "main" and any(own[cell] > 0 for cell in _cells_in(item.inputs)):
            return
        for position, cell in found:
            seen.beside[column, position].setdefault(item, cell)

    def _starts_another(self, cell: bytes, item: _Item) -> bool:
        anchors = self._anchors.get(cell, ())
        return cell not in item.labels and any(column.is_telling and other is not item for column, other in anchors)

    def answered_in(self, seen: _Sightings) -> set[_Item]:
        """Once a file is known to pair items with their labels, every item that it has in that way counts."""
        columns = {column for (column, _), labels in seen.beside.items() if self._is_keyed(column, labels, seen)}
        return {item for column in columns for item in seen.items[column]}

    def _is_keyed(self, column: _Column, labels: dict[_Item, bytes], seen: _Sightings) -> bool:
        right = {item: cell for item, cell in labels.items() if cell in item.labels}
        found = len(seen.items[column])
        if len(right) < max(FEWEST_ITEMS, found / 4, LEAST_AGREEMENT * len(labels)) or self._is_corpus(right, seen):
            return False
        # A table of orders may rightly hold the status that a question about an order_id asks for.
        if column.kind == "reference" and seen.distinct_cells > 2 * seen.known_rows + 4:
            return False
        chance = sum(self._label_counts[cell] for cell in labels.values()) / len(labels) / (len(self._items) + 1)
        all_match = len(right) == len(labels) >= found / 2
        needed = BITS_IF_ALL_MATCH if all_match and column.is_telling else BITS_OTHERWISE
        return _surprise(len(right), len(labels), chance) >= needed

    def _is_corpus(self, right: dict[_Item, bytes], seen: _Sightings) -> bool:
        """A corpus has the answers to most items once each, and happens to have the wording of a few."""
        matched = set(right.values())
        others = [count for cell, count in seen.labels.items() if cell not in matched and not cell.isdigit()]
        once = others.count(1)
        return once >= max(5, len(matched), len(others) / 2, len(self._label_counts) / 4)

    def texts_in(self, seen: _Sightings) -> set[_Item]:
        return {item for column, items in seen.items.items() if column.kind == "text" for item in items}

    def are_many(self, items: set[_Item]) -> bool:
        return len(items) >= max(FEWEST_ITEMS, len(self._items) / 4)


def _items_of(rows: Iterable[Row], labels: Sequence[str]) -> list[_Item]:
    """In the order given, with one item for rows that are the same."""
    distinct = {row.fingerprint: row for row in rows}
    sample = set(heapq.nsmallest(MOST_ITEMS, distinct))
    items = []
    for row in (row for row in distinct.values() if row.fingerprint in sample):
        fields = row.item.fields
        ids = {name: value for name, value in fields.items() if is_bookkeeping(name) and name not in labels}
        answers = frozenset(cell for name in labels for cell in _cells_in(fields.get(name))[:MOST_LABEL_CELLS])
        items.append(_Item(row.fingerprint, inputs_of(fields, labels), ids, answers))
    return items


def _is_telling(cell: bytes, least_bytes: int) -> bool:
    return len(cell) >= least_bytes and bool(cell.strip(b"0123456789.-/"))


def _surprise(hits: int, trials: int, chance: float) -> float:
    """Chernoff's bound on so many hits by chance, as bits."""
    share = hits / trials
    if share <= chance:
        return 0
    misses = (trials - hits) * math.log2((1 - share) / (1 - chance)) if hits < trials else 0
    return hits * math.log2(share / chance) + misses


def copies_among(files: Iterable[Path], keys: AnswerKeys) -> dict[Path, frozenset[str]]:
    """The files that hold held-out answers, each with the fingerprints of the rows whose answers it has.

    All the files of a folder that holds items as cases count.
    """
    files = list(files) if keys.has_items else []
    copies: dict[Path, set[_Item]] = {}
    cases: dict[Path, set[_Item]] = defaultdict(set)
    for file in files:
        seen = _Sightings()
        for piece in pieces_of(file):
            keys.look_at(piece, seen)
        texts = keys.texts_in(seen)
        if answered := keys.answered_in(seen):
            copies[file] = answered
        elif file.suffix.lower() in WORKBOOKS and keys.are_many(texts):
            copies[file] = texts
        elif len(texts) == 1 and (folder := _folder_of_case(file, *texts)):
            cases[folder] |= texts
    found = {file: frozenset(item.fingerprint for item in items) for file, items in copies.items()}
    for folder, items in cases.items():
        if len(items) >= FEWEST_ITEMS:
            inside = (file for file in files if str(file).startswith(f"{folder}{os.sep}"))
            found = dict.fromkeys(inside, frozenset(item.fingerprint for item in items)) | found
    return found


def _folder_of_case(file: Path, item: _Item) -> Path | None:
    """A case's file is little more than its item, unlike a document that happens to quote one."""
    if file.stat().st_size > 2 * len(as_text([item.inputs, item.ids])) + 2 * sum(map(len, item.labels)) + 50:
        return None
    for folder, files in _cases_around(file):
        cells = Counter(cell for each in files if each.is_file() for cell in cells_of(next(pieces_of(each))))
        if item.labels and item.labels <= (cells - item.cells).keys():
            return folder
    return None


def _cases_around(file: Path) -> Iterator[tuple[Path, list[Path]]]:
    """Each folder in which the file may belong to a case, with that case's files."""
    stem = glob.escape(file.name.partition(".")[0])
    yield file.parent, [file, *islice(set(file.parent.glob(f"{stem}.*")) - {file}, MOST_FILES_IN_A_CASE)]
    siblings = list(islice(file.parent.iterdir(), MOST_FILES_IN_A_CASE + 1))
    if len(siblings) <= MOST_FILES_IN_A_CASE:
        yield file.parent.parent, siblings
