"""Reading CSV and TSV as spreadsheets and scripts write them. Every cell stays text."""

import csv
import difflib
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path

from upslope.intake.text import MAX_DATA_BYTES, lines_of
from upslope_evidence.errors import InputError

# What a column is to be called, and the other names that it may have in the file, the likeliest first.
Columns = Mapping[str, Sequence[str]]
SEPARATORS = ",\t;|"
MOST_LINES_TO_HEADER = 20
SAMPLED_LINES = 200
STRAY_QUOTE = re.compile(r'(?:^|\t)"(?!(?:[^"\t]|"")*"(?:\t|$))')
RULE = re.compile(r"\s*(:?-{3,}:?)?\s*")


@dataclass(frozen=True)
class Header:
    """It starts after `above` lines."""

    separator: str
    above: int
    cells: list[str]

    @property
    def names(self) -> list[str]:
        return [" ".join(cell.split()) for cell in self.cells]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.names))


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """Equal for names that differ only in case, spaces, hyphens and underscores."""
    return re.sub(r"[\s_\ufeff-]+", "", name).casefold()


def in_words(columns: Columns) -> str:
    return " and ".join(name + (f" (or {', '.join(others)})" if others else "") for name, others in columns.items())


def rows_of(path: Path, columns: Columns) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row with its line. One that is cut short lacks the last names. `columns` tell the header from a title."""
    header = _find_header(path, columns)
    names, width = header.names, len(header.names)
    if twice := [name for name, count in Counter(names).items() if name and count > 1]:
        raise InputError(f"{path}:{header.above + 1}: Two columns are called {twice[0]}. Rename one.")
    unnamed, first = [number for number, name in enumerate(names) if not name], plain(names[0])
    for line, cells in _cells_below(path, header):
        is_header = plain(cells[0]) == first and [*map(plain, cells)] == [*map(plain, names)] if cells else False
        if is_header or all(map(RULE.fullmatch, cells)):
            continue
        for number in (*unnamed, *range(width, len(cells))):
            # pandas writes its row numbers first, under no name.
            if number < len(cells) and cells[number].strip() and (number or not cells[0].isdecimal()):
                raise InputError(
                    f"{path}:{line}: This row has more cells than the header has names. Quote text that holds "
                    f"{header.separator!r}, or give column {number + 1} a name."
                )
        yield line, {name: cell for name, cell in zip(names, cells, strict=False) if name}


def separator_of(path: Path, columns: Columns) -> str:
    return _find_header(path, columns).separator


def likeliest_header(path: Path) -> Header:
    """Going by shape alone: the first row that is as wide as most, under the separator that gives even rows."""
    top, found = _top(path), []
    for separator in SEPARATORS:
        rows = list(_sample(top, separator))
        width, count = max(Counter(len(row.cells) for row in rows).items(), key=lambda x: x[::-1], default=(0, 0))
        used = [number for number in range(1, width) if sum(any(row.names[number : number + 1]) for row in rows) > 1]
        if header := next((r for r in rows if len(r.cells) >= width and all(r.names[n] for n in used)), None):
            found.append(((width > 1, count / len(rows), width), header))
    if not found:
        raise InputError(f"{path} has no header row. Add one that names each column, and some items below it.")
    return max(found, key=lambda each: each[0])[1]


def _find_header(path: Path, columns: Columns) -> Header:
    if not columns:
        return _first_row(path)
    top, wanted = _top(path), [set(map(plain, (name, *others))) for name, others in columns.items()]
    rows = (_row_at(top, above, each) for above in range(min(len(top), MOST_LINES_TO_HEADER)) for each in SEPARATORS)
    matches = [row for row in rows if all(each.intersection(map(plain, row.cells)) for each in wanted)]
    # A title may be just the name of a column.
    header = min(matches, key=lambda row: (row.filled < 2, row.above, -row.filled), default=None)
    if header is None or _is_a_row(top, header):
        raise InputError(f"{path} has no header row with {in_words(columns)}. {_advice(path, columns)}")
    if twice := [name for each in wanted for name in each if [*map(plain, header.cells)].count(name) > 1]:
        raise InputError(f"{path}:{header.above + 1}: Two columns are called {twice[0]}. Rename one.")
    return header


def _first_row(path: Path) -> Header:
    """With no name to go by, a title cannot be told from the header of one column whose text has commas."""
    header = likeliest_header(path)
    if any(line.strip(f"{SEPARATORS} \n") for line in _top(path)[: header.above]):
        raise InputError(
            f"{path}:{header.above + 1}: This looks like the header, but there is text above it. Delete that, or "
            "name one of the columns under data.types."
        )
    return header


def _is_a_row(top: Sequence[str], header: Header) -> bool:
    """Under a misspelt header, a cell may happen to hold the name. A title does not fill two rows to the same width."""
    above = [row for row in _sample(top[: header.above], header.separator) if row.above >= header.above - 2]
    return len(above) == 2 and all(row.filled == header.filled for row in above)


def _advice(path: Path, columns: Columns) -> str:
    header = likeliest_header(path)
    names = {plain(name): name for name in header.names if name}
    missing = [plain(name) for name in columns if plain(name) not in names]
    close = difflib.get_close_matches(missing[0], names, n=1) if missing else []
    hint = f"Did you mean {names[close[0]]!r}?" if close else "Correct the name, or add a header."
    return f"Line {header.above + 1} has {', '.join(names.values()):.200}. {hint}"


def _top(path: Path) -> list[str]:
    csv.field_size_limit(MAX_DATA_BYTES)
    with closing(lines_of(path)) as lines:
        return list(islice(lines, SAMPLED_LINES))


def _row_at(top: Sequence[str], above: int, separator: str) -> Header:
    with suppress(csv.Error):
        return Header(separator, above, next(csv.reader(top[above:], delimiter=separator, skipinitialspace=True)))
    return Header(separator, above, [])


def _sample(top: Sequence[str], separator: str) -> Iterator[Header]:
    reader, above = csv.reader(top, delimiter=separator, skipinitialspace=True), 0
    with suppress(csv.Error):
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield Header(separator, above, cells)
            above = reader.line_num


def _cells_below(path: Path, header: Header) -> Iterator[tuple[int, list[str]]]:
    """The header's own row comes first."""
    reader = csv.reader(
        islice(lines_of(path), header.above, None),
        delimiter=header.separator,
        strict=True,
        skipinitialspace=f"{header.separator} " in _top(path)[header.above],
        quotechar=None if _has_literal_quotes(path, header) else '"',
    )
    line = header.above + 1
    try:
        for cells in reader:
            yield line, cells
            line = header.above + reader.line_num + 1
    except csv.Error as error:
        advice = 'Put the whole cell in quotes, and double any quote inside it ("").'
        raise InputError(f"{path}:{line}: The quotes in this row do not match ({error}). {advice}") from None


def _has_literal_quotes(path: Path, header: Header) -> bool:
    """Much TSV is just cells joined by tabs. Read with quoting, a cell that opens a quote would swallow rows."""
    has_stray = False
    for line in islice(lines_of(path), header.above, None) if header.separator == "\t" else ():
        if line.strip() and line.count("\t") != len(header.cells) - 1:
            return False
        has_stray = has_stray or ('"' in line and bool(STRAY_QUOTE.search(line)))
    return has_stray
