"""Reading the items in a file, a folder or a data set on the Hub, with the experiment's names and types."""

import difflib
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from upslope.intake import folders, hub
from upslope.intake.decimal_commas import with_decimal_points
from upslope.intake.separated import Columns, plain, separator_of
from upslope.intake.tables import MAX_ITEMS, Record, check_count, form_of, parse_json, records_of
from upslope_evidence.errors import InputError
from upslope_evidence.experiment import Data

# Leading zeros are allowed, since a number was asked for. A comma that is still there has two meanings.
NUMBER = re.compile(r"[-+]?(\d{1,300}(\.\d*)?|\.\d+)([eE][-+]?\d{1,3})?", re.ASCII)
INDENT = re.compile(r"(  |\t)\s*[^\s\d.+-]")
# Indentation is meant if at least this share of a column's cells have it, and as many do not.
INDENTED_SHARE = 0.1


class Entry(NamedTuple):
    """Paths in its fields start from `folder`. A case has a `name`, which may give its label away, and `files`."""

    record: Record
    folder: Path
    name: str | None = None
    files: tuple[Path, ...] = ()


def entries_in(
    source: Path, columns: Columns, files: Sequence[str] = (), types: Mapping[str, str] | None = None
) -> Iterator[Entry]:
    """Yields fields as they are written. Given the experiment's `types`, decimal commas become points."""
    is_folder = source.is_dir()
    tables = hub.shards_of(source) if hub.is_on_hub(source) else folders.shards_in(source) if is_folder else [source]
    check_count(tables, columns)
    for table in tables:
        folder = table.parent
        yield from (Entry(record, folder) for record in _records_in(table, columns, types))
    cases = folders.cases_in(source) if is_folder and not tables else {}
    if len(cases) > MAX_ITEMS:
        raise InputError(f"{source} has over the limit of {MAX_ITEMS:,} items. Use a sample of them.")
    for name, case in cases.items():
        record = Record(str(source / name), folders.fields_of(case, files), "columns")
        yield Entry(record, next(iter(case.values())).parent, name, tuple(file.resolve() for file in case.values()))


def _records_in(table: Path, columns: Columns, types: Mapping[str, str] | None) -> Iterable[Record]:
    if types is None or form_of(table) != "cells":
        return records_of(table, columns)
    if records := list(records_of(table, columns)):
        kinds = {plain(name): kind for name, kind in types.items()}
        written = {name: kinds[plain(name)] for name in records[0].fields if plain(name) in kinds}
        with_decimal_points(records, separator_of(table, columns), written)
    return records


class Reader:
    """One serves all of an experiment's splits, so that a column has one spelling: the experiment's, or the first."""

    def __init__(self, data: Data) -> None:
        self._data = data
        self._required = {"labels": data.labels, "files": data.files, "group": [data.group] if data.group else []}
        self._named = [*dict.fromkeys([*data.labels, *data.files, *self._required["group"], *data.types])]
        self._spellings = {plain(name): name for name in self._named}
        self._names: dict[tuple[str, ...], Sequence[str]] = {}

    def read(self, source: Path) -> Iterator[Entry]:
        width = 0
        entries = list(entries_in(source, dict.fromkeys(self._named, ()), self._data.files, self._data.types))
        indented = _indented_columns([entry.record for entry in entries]) - set(map(plain, self._named))
        for entry in entries:
            place, fields, form = entry.record
            width = width or len(fields)
            if form == "cells" and len(fields) != width:
                advice = "Give every row a cell for each column, or take it out."
                raise InputError(f"{place}: This row has {len(fields)} cells, and the first has {width}. {advice}")
            yield self.fit(entry, indented)

    def fit(self, entry: Entry, indented: Collection[str] = ()) -> Entry:
        place, written, form = entry.record
        if (header := (form, *written)) not in self._names:
            self._names[header] = self._names_for(entry.record)
        fields = dict(zip(self._names[header], written.values(), strict=True))
        if form == "cells":
            fields = self._tidied(fields, place, indented)
        for name, kind in self._data.types.items():
            fields[name] = _typed(fields[name], kind, f"{place}: {name}")
        return Entry(Record(place, fields, form), *entry[1:])

    def _names_for(self, record: Record) -> Sequence[str]:
        """JSON's names are exact. A label that is spelt another way would reach the candidate, so it is an error."""
        names = list(record.fields)
        if record.form != "json":
            # Where a spreadsheet has capitalised a column that the experiment names, it has done so to the others too.
            is_recased = any(name.lower() in self._named and name not in self._named for name in names)
            known = [self._spellings.setdefault(plain(name), name.lower() if is_recased else name) for name in names]
            names = [new if known.count(new) == 1 else old for old, new in zip(names, known, strict=True)]
        for key, wanted in (self._required | {"types": [*self._data.types]}).items():
            if missing := [name for name in wanted if name not in names]:
                close = difflib.get_close_matches(missing[0], names, n=1)
                hint = f"Did you mean {close[0]!r}?" if close else f"It has {', '.join(names):.200}."
                advice = "Correct the name, or give the item that field (null will do)."
                message = f"The item at {record.place} has no field {missing[0]!r}. {hint} {advice}"
                raise InputError(message, key=f"data.{key}")
        labels = {plain(label): label for label in self._data.labels}
        if twins := [name for name in names if plain(name) in labels and name not in self._data.labels]:
            raise InputError(
                f"{record.place}: {twins[0]!r} looks like the label {labels[plain(twins[0])]!r}, but candidates would "
                "see it. Add it to data.labels, or rename it."
            )
        return names

    def _tidied(self, cells: dict[str, str], place: str, indented: Collection[str]) -> dict[str, str]:
        """Spaces around one line of text are a slip of the hand, unless the column is `indented` or typed as text."""
        types, labels = self._data.types, self._data.labels
        cells = {
            name: cell if types.get(name) == "text" or "\n" in cell.strip() or plain(name) in indented else cell.strip()
            for name, cell in cells.items()
        }
        if labels and not any(cells[label] or label in types for label in labels):
            raise InputError(
                f"{place}: This row has no {labels[0]}. Fill it in or take the row out. If an empty cell is the right "
                f"answer, add types: {{{labels[0]}: text}} to data."
            )
        return cells


def _indented_columns(records: Sequence[Record]) -> set[str]:
    """Those with indented and unindented lines, as in code or logs. Cells that are padded to one width are neither."""
    rows = [record.fields for record in records if record.form == "cells"]
    counts = Counter(name for row in rows for name, cell in row.items() if INDENT.match(cell))
    fewest = max(3, INDENTED_SHARE * len(rows))
    mixed = (name for name, count in counts.items() if fewest <= count <= len(rows) - fewest)
    return {plain(name) for name in mixed if not _is_padded([row.get(name, "") for row in rows])}


def _is_padded(cells: Sequence[str]) -> bool:
    width = min(map(len, cells))
    return all(len(cell) == width for cell in cells if cell[:1].isspace())


def _typed(value: Any, kind: str, place: str) -> Any:
    if not isinstance(value, str) or kind == "text":
        return value
    if not (text := value.strip()):
        return None
    if kind == "json":
        return parse_json(text, place)
    if not NUMBER.fullmatch(text):
        raise InputError(
            f"{place} is {text!r:.60}, which is not a plain number. Write it as 1234.5, or keep it as text."
        )
    return int(text) if text.lstrip("+-").isdecimal() else float(text)
