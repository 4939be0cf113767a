"""A data set's columns in normal form, and the role that each one's values suggest."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from enum import Enum, IntEnum, auto
from functools import cached_property, lru_cache
from typing import Any

from upslope.intake.splitting.normal_form import NUMBER, UNSPACED, normal_form

MOST_NESTED_COLUMNS = 20
MOST_SPARSE_COLUMNS = 50
SAMPLED_VALUES = 200
# Names that say that a field numbers or files a row. Columns with other names are judged by their values alone.
BOOKKEEPING = re.compile(
    r"_?(id|idx|index|qid|uid|uuid|no|split|unnamed: 0|row|(row|item|example|sample|question|query|task|case)_?id)",
    re.IGNORECASE,
)
DATE_WORD = r"(?:mon|tue|wed|thu|fri|sat|sun|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}|[a-z]{1,4}"
DATE = re.compile(rf"(?=.*(\d:\d\d|\b(19|20)\d\d\b))(?:[\d\s,./:+-]|(?<![a-z])(?:{DATE_WORD})(?![a-z]))+", re.I)
TIME_OR_MONTH = re.compile(r"\d:\d\d|\d[-/.]\d\d?[-/.]\d|\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)", re.I)
UNSPACED_LETTER = re.compile(f"[{UNSPACED}]")
CODE_SIGN = re.compile(r"\d|://|@|\w[-_/]\w+[-_/]\w")
COUNTER = re.compile(r"(?P<prefix>.{0,40}?)(?P<number>\d{1,18})\D{0,20}")
HASH = re.compile(r"[0-9a-f -]{16,}")


class Kind(Enum):
    FILE = auto()
    TEXT = auto()  # Three words or more.
    CODE = auto()  # Such as T-1001, a UUID, a timestamp or a URL.
    NUMBER = auto()
    OTHER = auto()  # Such as a name, a category or a list.


class Role(IntEnum):
    """What a column seems to be, from the surest input to the surest id."""

    MAIN_TEXT = auto()
    TEXT = auto()  # A text or a file.
    VALUE = auto()  # A category or a measurement.
    CODE = auto()  # Codes that repeat, such as dates or a customer's address.
    UNIQUE = auto()  # Another code or word in each row.
    SERIAL = auto()  # A counter or a hash.
    NAMED_ID = auto()


class Column:
    """`written` has each row's value as the data has it, and `values` has it in normal form."""

    def __init__(self, name: str, written: Sequence[Any], *, holds_files: bool = False) -> None:
        self.name = name
        self.written = written
        texts = {text: normal_form(text) for text in {value for value in written if isinstance(value, str)}}
        self.values = [texts[value] if isinstance(value, str) else normal_form(value) for value in written]
        self.counts = Counter(self.values)
        self.kind = Kind.FILE if holds_files else self._commonest_kind()

    def _commonest_kind(self) -> Kind:
        written = dict(zip(self.values, self.written, strict=True))
        kinds = Counter(_kind_of(value, written[value]) for value in self._sample)
        # Real messages include many of one or two words.
        return Kind.TEXT if 4 * kinds[Kind.TEXT] > len(self._sample) else max(reversed(Kind), key=kinds.__getitem__)

    @cached_property
    def _sample(self) -> list[str]:
        """Distinct values, chosen without regard to the order of the rows."""
        return sorted(filter(None, self.counts))[:: len(self.counts) // SAMPLED_VALUES + 1]

    @property
    def is_content(self) -> bool:
        return self.kind in (Kind.TEXT, Kind.FILE)

    @cached_property
    def role(self) -> Role:
        filled = len(self.values) - self.counts[""]
        distinct = len(self.counts) - ("" in self.counts)
        is_unique = distinct >= 0.95 * filled
        if self.is_content and not self.is_counter:
            return Role.TEXT
        if is_bookkeeping(self.name):
            return Role.NAMED_ID if 3 * distinct >= filled else Role.CODE
        if self.is_counter or (is_unique and self.kind is Kind.CODE and all(map(HASH.fullmatch, self._sample))):
            return Role.SERIAL
        if self.kind is Kind.NUMBER:
            is_long = 2 * sum(value.isdecimal() and len(value) >= 5 for value in self._sample) > len(self._sample)
            return Role.VALUE if not is_long else Role.UNIQUE if is_unique else Role.CODE
        if is_unique and not any(value.startswith("[") for value in self._sample):
            return Role.UNIQUE
        return Role.CODE if self.kind is Kind.CODE else Role.VALUE

    @cached_property
    def is_counter(self) -> bool:
        """Whether its values are numbered in turn, as T-1 and T-2 are. Each of three splits may start again."""
        if self.kind is Kind.FILE or max(self.counts.values()) > 3 or not all(map(COUNTER.fullmatch, self._sample)):
            return False
        series: dict[str, list[int]] = {}
        for parts in filter(None, map(COUNTER.fullmatch, self.counts)):
            series.setdefault(parts["prefix"], []).append(int(parts["number"]))
        span = sum(max(numbers) - min(numbers) + 1 for numbers in series.values())
        # Rows may have been taken out, but then the others must not repeat.
        most_span = len(self.counts) * (10 if len(self.counts) == len(self.values) else 1)
        return 0 < len(series) <= 3 and span <= most_span


@lru_cache(maxsize=4096)
def is_bookkeeping(name: str) -> bool:
    return bool(BOOKKEEPING.fullmatch(name.replace(" ", "_")) or BOOKKEEPING.fullmatch(name))


def columns_of(rows: Sequence[Mapping[str, Any]], names: Sequence[str], files: Sequence[str] = ()) -> Iterator[Column]:
    """Yields the named columns. An object with the same keys in every row becomes a column for each key.

    Where there are many fields that few rows have, those become one column, so that the work stays linear.
    """
    filled = Counter(name for row in rows for name in row) if len(names) > MOST_SPARSE_COLUMNS else None
    sparse = {name for name in names if filled and 20 * filled[name] < len(rows)}
    if sparse:
        yield Column("", [{name: row[name] for name in row if name in sparse} for row in rows])
    for name in (name for name in names if name not in sparse):
        written: list[Any] = [row.get(name) for row in rows]
        keys = written[0].keys() if isinstance(written[0], dict) else {}.keys()
        is_record = 0 < len(keys) <= MOST_NESTED_COLUMNS
        if is_record and all(isinstance(value, dict) and value.keys() == keys for value in written):
            yield from (Column(f"{name}.{key}", [value[key] for value in written]) for key in keys)
        else:
            yield Column(name, written, holds_files=name in files)


def _kind_of(value: str, written: Any) -> Kind:
    if NUMBER.fullmatch(value) or value.isdecimal():
        is_epoch_time = value.find(".") == 10
        return Kind.CODE if is_epoch_time else Kind.NUMBER
    text = written.strip() if isinstance(written, str) else value
    if len(text) <= 40 and TIME_OR_MONTH.search(text) and DATE.fullmatch(text):
        return Kind.CODE
    words = value.split(" ")
    is_spaced = len(text.split()) > 2 or bool(UNSPACED_LETTER.search(text))
    if is_spaced and len(words) > 2 and sum(word.isalpha() for word in words) >= 2:
        return Kind.TEXT
    return Kind.CODE if not is_spaced and not text.startswith("[") and CODE_SIGN.search(text) else Kind.OTHER
