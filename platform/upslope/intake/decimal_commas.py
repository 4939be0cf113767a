"""Reading numbers that a spreadsheet wrote with a decimal comma, such as 1,5 and 1.234,5.

Each column is judged as a whole. It is rewritten with decimal points only where that is its one sensible reading, and
is otherwise an error that names a cell, since a label that is misread would lower every score without a word.
"""

import re
from collections.abc import Mapping, Sequence
from typing import NoReturn

from upslope.intake.tables import Record
from upslope_evidence.errors import InputError

LONGEST_NUMBER = 40
GROUPED = r"[1-9]\d{0,2}(?:[.' \u00a0\u202f]\d{3})+"
# The sign, currency or unit around a number is kept as it is.
BEFORE = r"(?P<before>[-+\u2212(]?(?:[$\u20ac\u00a3]\s?)?-?)"
AFTER = r"(?P<after>(?:[eE][-+]?\d+)?(?:\s?(?:[%$\u20ac\u00a3]|\u00b0[CF]?|[A-Za-z]{1,3}))?\)?)"
COMMA_NUMBER = re.compile(rf"{BEFORE}(?P<whole>{GROUPED}|\d+)(?:,(?P<fraction>\d+))?{AFTER}")
COMMA_THOUSANDS = re.compile(rf"{BEFORE}[1-9]\d{{0,2}}(?:,\d{{3}})+{AFTER}")
POINT_THOUSANDS = re.compile(rf"{BEFORE}[1-9]\d{{0,2}}(?:\.\d{{3}})+{AFTER}")
LIST = re.compile(r"\d+(?:,\d+){2,}")
MISSING = frozenset(["", "-", "na", "n/a", "#n/a", "#nv", "nan", "null", "none"])


def with_decimal_points(records: Sequence[Record], separator: str, types: Mapping[str, str]) -> None:
    """Rewrites the cells of one file's `records`. `types` has those that the experiment gives, by the file's names.

    Raises InputError for a cell that has two meanings.
    """
    commas: dict[str, list[Record]] = {}
    for record in records:
        for name, cell in record.fields.items():
            if "," in cell and types.get(name, "number") == "number" and _has_comma_and_digits(cell):
                commas.setdefault(name, []).append(record)
    commas = {name: found for name, found in commas.items() if name in types or not _holds_lists(records, name)}
    # 1,234 could be a thousand or so, but 1,5 and 0,125 cannot.
    clear = {name: [r for r in found if not _fits(COMMA_THOUSANDS, r, name)] for name, found in commas.items()}
    # Spreadsheets use semicolons where the comma is the decimal mark. One cell alone could be a slip.
    uses_commas = separator == ";" and sum(map(len, clear.values())) > 1
    for name, found in commas.items():
        is_numeric = all(_fits(COMMA_NUMBER, record, name) or _is_missing(record, name) for record in records)
        if is_numeric and (uses_commas or (name in types and len(clear[name]) > 1)):
            _rewrite(records, name)
        elif name not in types and (separator == ";" or (is_numeric and clear[name])):
            _refuse((clear[name] or found)[0], name)
    for name in records[0].fields if uses_commas else ():
        if name not in commas and types.get(name, "number") == "number":
            _check_thousands(records, name)


def _has_comma_and_digits(cell: str) -> bool:
    return len(cell) <= LONGEST_NUMBER and bool(COMMA_NUMBER.fullmatch(cell.strip()))


def _fits(pattern: re.Pattern[str], record: Record, name: str) -> bool:
    return bool(pattern.fullmatch(record.fields.get(name, "").strip()))


def _is_missing(record: Record, name: str) -> bool:
    return record.fields.get(name, "").strip().lower() in MISSING


def _holds_lists(records: Sequence[Record], name: str) -> bool:
    """In a column that has 2,3,7, the cell 1,5 is two numbers."""
    return any(_fits(LIST, record, name) and not _fits(COMMA_THOUSANDS, record, name) for record in records)


def _rewrite(records: Sequence[Record], name: str) -> None:
    for record in records:
        if parts := COMMA_NUMBER.fullmatch(record.fields.get(name, "").strip()):
            whole = re.sub(r"\D", "", parts["whole"])
            fraction = f".{parts['fraction']}" if parts["fraction"] else ""
            record.fields[name] = parts["before"].replace("\u2212", "-") + whole + fraction + parts["after"]


def _check_thousands(records: Sequence[Record], name: str) -> None:
    """Beside decimal commas, a column of 1.234 and 56 may be whole numbers, or may have been pasted from elsewhere."""
    dotted = next((record for record in records if _fits(POINT_THOUSANDS, record, name)), None)
    if dotted and all(_fits(COMMA_NUMBER, record, name) or _is_missing(record, name) for record in records):
        raise InputError(
            f"{dotted.place}: {name} is {dotted.fields[name]!r}, which has two meanings in a file with decimal commas. "
            f"Save it without thousands separators or, if it is not a number, add types: {{{name}: text}} to data."
        )


def _refuse(record: Record, name: str) -> NoReturn:
    raise InputError(
        f"{record.place}: {name} is {record.fields[name]!r}, which may or may not have a decimal comma. Write the "
        f"column's numbers as 1234.5 or, to keep its cells as they are, add types: {{{name}: text}} to data."
    )
