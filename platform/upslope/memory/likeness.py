"""Telling whether another run's items include any that this run holds out.

Which items are the same is decided by `upslope.intake.splitting`, as it is for the splits. Memory is stricter still,
since a doubt only costs a run some lessons: a shared group, or one telling value, is enough.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from upslope.intake.answer_keys import TELLING_BYTES
from upslope.intake.separated import plain
from upslope.intake.splitting.columns import Kind
from upslope.intake.splitting.identity import Table
from upslope.intake.splitting.matching import same_items
from upslope.intake.splitting.normal_form import folded
from upslope_evidence.experiment import Data
from upslope_evidence.records import Item


@dataclass(frozen=True)
class Sample:
    """An item, with the names that its run gives to its labels and its group."""

    item: Item
    labels: tuple[str, ...]
    group: str | None

    def group_value(self, name: str | None) -> str:
        fields = self.item.fields
        return next((folded(fields[field]) for field in fields if name and plain(field) == plain(name)), "")


def samples_of(items: Iterable[Item], data: Data | None) -> list[Sample]:
    labels = tuple(data.labels) if data else ()
    return [Sample(item, labels, data.group if data else None) for item in items]


class Fence:
    """Guards the items that a run holds out. What they share with the items that it has `seen` tells nothing."""

    def __init__(self, held_out: Sequence[Sample], seen: Sequence[Sample]) -> None:
        self._table = _table_of([*held_out, *seen])
        count = len(held_out)
        self._held_out = set(self._table.identities[:count])
        self._seen = set(self._table.identities[count:]) - self._held_out
        self._group_name = held_out[0].group
        self._groups = {sample.group_value(sample.group) for sample in held_out} - {""}
        seen_values = {value for column in self._table.columns for value in column.values[count:]}
        self._telling = _telling(self._table, range(count)) - seen_values

    def is_crossed_by(self, samples: Sequence[Sample]) -> bool:
        theirs = _table_of(samples)
        matches = same_items(self._table, theirs)
        foreign = [number for number, identities in enumerate(matches) if self._seen.isdisjoint(identities)]
        return any(
            matches[number] or self._is_in_a_group(samples[number]) for number in foreign
        ) or not self._telling.isdisjoint(_telling(theirs, foreign))

    def _is_in_a_group(self, sample: Sample) -> bool:
        """Goes by the column that groups the sample's own run, and by the one that groups ours."""
        return not self._groups.isdisjoint(map(sample.group_value, (sample.group, self._group_name)))


def _table_of(samples: Sequence[Sample]) -> Table:
    return Table([sample.item for sample in samples], samples[0].labels)


def _telling(table: Table, rows: Sequence[int]) -> set[str]:
    """Returns the values of these rows that could name an item: long ones, and inputs that differ for most items."""
    keys = {column.name for column in table.identifying if 2 * len(column.counts) > table.size}
    return {
        value
        for column in table.columns
        for value in (column.values[row] for row in rows)
        if value and (column.name in keys or (column.kind is not Kind.CODE and len(value.encode()) >= TELLING_BYTES))
    }
