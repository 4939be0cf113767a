"""Deciding which rows of a data set are the same item.

Rows are the same item if each of their identifying columns is equal or a near-duplicate. A column does not identify an
item if it only numbers, dates or files the rows. That is judged from its values and from the labels: an id hides rows
that have the same input and the same answer, whereas rows that differ in a real input have different answers.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from upslope.intake.separated import plain
from upslope.intake.splitting.columns import Column, Kind, Role, columns_of
from upslope.intake.splitting.labels import FULL_AGREEMENT, Labels
from upslope.intake.splitting.near_duplicates import near_duplicates
from upslope.intake.splitting.normal_form import folded
from upslope_evidence.records import Item

FEWEST_ITEMS = 6
MANY_ITEMS = 20
# Among columns that would do equally well as the key, these go first, since an added column seldom has such a name.
USUAL_INPUTS = ("input", "question", "query", "prompt", "text", "message", "messages", "body", "sentence", "premise")
Codes = NDArray[np.uint64]
Key = tuple[str, ...]


class Repeats(NamedTuple):
    """The most rows that an item may have on average, by what the labels of those rows say."""

    agreeing: float
    unknown: float
    differing: float


# Columns are ignored if that leaves no more repeats than this. The less they look like ids, the fewer are believed.
REPEATS_OF_A_TEXT = {
    Role.TEXT: Repeats(5, 0, 0),
    Role.VALUE: Repeats(5, 4, 1.25),
    Role.CODE: Repeats(10, 5, 1.25),
    Role.UNIQUE: Repeats(20, 15, 5),
    Role.SERIAL: Repeats(100, 100, 10),
}
# Short values often repeat by chance, so it takes more evidence where no text is left.
REPEATS_OF_VALUES = {
    Role.CODE: Repeats(2, 1, 1),
    Role.UNIQUE: Repeats(5, 1.25, 1),
    Role.SERIAL: Repeats(100, 5, 1.25),
}


class Table:
    """Items, in the form in which they are compared. There must be at least one."""

    def __init__(self, items: Sequence[Item], labels: Sequence[str], group: str | None = None) -> None:
        rows = [item.fields | item.files if item.files else item.fields for item in items]
        names = list(dict.fromkeys(name for row in rows for name in row))
        files = list({name for item in items for name in item.files})
        self.size = len(items)
        self.ids = [item.id for item in items]
        self.inputs = list(columns_of(rows, [name for name in names if name not in labels], files))
        label_columns = list(columns_of(rows, [name for name in names if name in labels], files))
        self.columns = self.inputs + label_columns
        answers = ["\n".join(sorted(row)) for row in zip(*(column.values for column in label_columns), strict=True)]
        self.labels = Labels(answers or [""] * self.size, are_prose=any(each.is_content for each in label_columns))
        self.groups = [folded(row.get(group)) for row in rows] if group else None
        self._codes: dict[str, Codes] = {}
        self._random = np.random.default_rng(0)

    def count_distinct(self, columns: Iterable[Column]) -> int:
        return _count(self._combined(columns))

    def _combined(self, columns: Iterable[Column]) -> Codes:
        """Returns a random number for each row, which is the same for rows that are alike in all these columns."""
        combined = np.zeros(self.size, np.uint64)
        for column in columns:
            if column.name not in self._codes:
                codes = self._random.integers(2**64, size=self.size, dtype=np.uint64)
                self._codes[column.name] = codes[value_classes([column], self.labels)]
            combined += self._codes[column.name]
        return combined

    @cached_property
    def identifying(self) -> list[Column]:
        """The input columns that make a row the item that it is: as few as the evidence allows."""
        roles = {column: column.role for column in self.inputs if len(column.counts) > 1}
        if texts := [column for column, role in roles.items() if role is Role.TEXT]:
            roles[max(texts, key=lambda column: sum(map(len, column.values)))] = Role.MAIN_TEXT
        else:
            # "What is 7 doubled?" is no ticket number, if the data has no other text.
            roles |= {column: Role.MAIN_TEXT for column in roles if column.is_content and column.role is Role.SERIAL}
        for ignored in sorted(set(roles.values()))[1:]:
            kept = [column for column, role in roles.items() if role < ignored]
            if ignored is Role.NAMED_ID or self._suffice(kept, list(roles), ignored):
                return kept
        return list(roles) or self.inputs

    def _suffice(self, kept: Sequence[Column], every: Sequence[Column], ignored: Role) -> bool:
        """Returns whether rows that are alike in the `kept` columns are copies. `ignored` is the others' least role."""
        codes = self._combined(kept)
        items = _count(codes)
        has_text = self.count_distinct(column for column in kept if column.is_content) >= max(2, items / 2)
        limits = (REPEATS_OF_A_TEXT if has_text else REPEATS_OF_VALUES).get(ignored)
        if limits is None:
            return False
        first, second = _merged_pairs(codes, self._combined(every))
        if len(first) == 0:
            return ignored is not Role.TEXT
        repeats = 1 + len(first) / items
        agreement = self.labels.agreement(first, second)
        if has_text and ignored is not Role.TEXT and items >= FEWEST_ITEMS and (agreement or 0) >= FULL_AGREEMENT:
            return True
        if items < MANY_ITEMS and repeats > 2:
            return False
        if agreement is None:
            return repeats <= limits.unknown
        return repeats <= (limits.agreeing if self.labels.is_clear(agreement, len(first)) else limits.differing)

    @cached_property
    def identities(self) -> list[int]:
        """For each row, the number of the first row that is the same item."""
        if not self.inputs:
            return list(range(self.size))
        _, firsts, inverse = np.unique(self._combined(self.identifying), return_index=True, return_inverse=True)
        return list(firsts[inverse].tolist())

    @cached_property
    def keys(self) -> list[Key]:
        """For each row, the values that its split is drawn from. Rows that are the same item have the same key.

        It comes from as few columns as tell most items apart, so that adding or editing the others changes nothing.
        """
        if not self.inputs:
            return [(label, str(number)) for number, label in enumerate(self.labels.values)]
        shortest: dict[int, tuple[int, Key]] = {}
        rows = zip(*(column.written for column in self._key_columns()), strict=True)
        for identity, row in zip(self.identities, rows, strict=True):
            key = tuple(sorted(filter(None, map(folded, row))))
            ranked = sum(map(len, key)), key
            shortest[identity] = min(ranked, shortest.get(identity, ranked))
        return [shortest[identity][1] for identity in self.identities]

    def _key_columns(self) -> list[Column]:
        enough = 0.8 * len(set(self.identities))
        chosen: list[Column] = []
        codes = self._combined([])
        for column in sorted(self.identifying, key=lambda c: (plain(c.name) not in USUAL_INPUTS, not c.is_content)):
            chosen.append(column)
            codes += self._combined([column])
            if _count(codes) >= enough:
                break
        for column in reversed(chosen[:-1]):
            if _count(without := codes - self._combined([column])) >= enough:
                codes = without
                chosen.remove(column)
        return chosen


def value_classes(columns: Sequence[Column], labels: Labels) -> NDArray[np.int64]:
    """Numbers the values of these columns, one after another, so that near-duplicates have the same number."""
    values = [value for column in columns for value in column.values]
    distinct = sorted(set(values))
    numbers: Sequence[int] = range(len(distinct))
    if columns[0].kind is Kind.TEXT:
        # Of a text's labels the least is taken, so that the order of the rows does not matter.
        label_of: dict[str, str] = {}
        for value, label in zip(values, labels.values, strict=True):
            label_of[value] = min(label, label_of.get(value, label))
        numbers = near_duplicates(distinct, Labels([label_of[text] for text in distinct], are_prose=labels.are_prose))
    number_of = dict(zip(distinct, numbers, strict=True))
    return np.array([number_of[value] for value in values])


def _merged_pairs(coarse: Codes, fine: Codes) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Returns pairs of rows that have the same `coarse` code and different `fine` ones: one for each item lost."""
    order = np.lexsort((fine, coarse))
    before = order[:-1]
    after = order[1:]
    is_merged = (coarse[before] == coarse[after]) & (fine[before] != fine[after])
    return before[is_merged], after[is_merged]


def _count(codes: Codes) -> int:
    ordered = np.sort(codes)
    return 1 + int(np.count_nonzero(ordered[1:] != ordered[:-1]))
