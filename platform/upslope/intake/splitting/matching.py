"""Finding the items of one data set in another, such as an earlier version of the same file."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from upslope.intake.separated import plain
from upslope.intake.splitting.columns import Column
from upslope.intake.splitting.identity import FEWEST_ITEMS, Table, value_classes
from upslope.intake.splitting.labels import Labels

SAMPLED_ROWS = 1000
# This keeps the work linear in the number of columns.
FURTHEST_RENAMED_COLUMN = 20
ColumnPair = tuple[Column, Column]


def same_items(ours: Table, theirs: Table) -> list[list[int]]:
    """For each of their rows, returns the `identities` of our items that are the same.

    The two may differ in their ids, their labels, the names and number of their columns, and corrected cells.
    """
    pairs = _aligned(ours, theirs)
    compared = _compared(ours, theirs, pairs)
    if not compared:
        return [[] for _ in range(theirs.size)]
    labels = Labels([*ours.labels.values, *theirs.labels.values], are_prose=ours.labels.are_prose)
    rows = list(zip(*(value_classes(pair, labels).tolist() for pair in compared), strict=True))
    index: dict[tuple[int, ...], set[int]] = defaultdict(set)
    for row, identity in zip(rows, ours.identities, strict=False):
        index[row].add(identity)
    lists = {row: sorted(identities) for row, identities in index.items()}
    found = [lists.get(row, []) for row in rows[ours.size :]]
    for number, identity in _corrected(ours, theirs, pairs, found).items():
        found[number] = [identity]
    return found


def _aligned(ours: Table, theirs: Table) -> list[ColumnPair]:
    """Pairs the columns that have the same name or, failing that, the most values in common."""
    by_name = {plain(column.name): position for position, column in enumerate(theirs.columns)}
    ranked = []
    for position, our in enumerate(ours.columns):
        namesake = by_name.get(plain(our.name))
        if namesake is not None and (shared := _shared_values(our, theirs.columns[namesake])):
            ranked.append(((True, shared, 0), our, theirs.columns[namesake]))
            continue
        for their_position, their in enumerate(theirs.columns):
            distance = abs(position - their_position)
            shared = _shared_values(our, their) if distance <= FURTHEST_RENAMED_COLUMN else 0
            if shared or their_position == namesake:
                ranked.append(((False, shared, -distance), our, their))
    pairs: list[ColumnPair] = []
    taken: set[Column] = set()
    for _, our, their in sorted(ranked, key=lambda each: each[0], reverse=True):
        if taken.isdisjoint((our, their)):
            taken |= {our, their}
            pairs.append((our, their))
    return pairs


def _shared_values(one: Column, other: Column) -> int:
    return sum(min(one.counts[value], other.counts[value]) for value in one.counts.keys() & other.counts if value)


def _compared(ours: Table, theirs: Table, pairs: Sequence[ColumnPair]) -> list[ColumnPair]:
    """Returns the pairs to compare rows by, or none if the shared columns do not tell items apart."""
    our_names = {column.name for column in ours.identifying}
    their_names = {column.name for column in theirs.identifying}
    by_ours = [pair for pair in pairs if pair[0].name in our_names]
    by_theirs = [pair for pair in pairs if pair[1].name in their_names]
    if by_ours and 2 * ours.count_distinct(our for our, _ in by_ours) >= len(set(ours.identities)):
        return by_ours
    # We have gained a column that tells our items apart, and so the old ones may look like ids.
    is_whole = len(by_theirs) == len(their_names) and len(set(theirs.identities)) >= FEWEST_ITEMS
    return by_theirs if is_whole else []


def _corrected(ours: Table, theirs: Table, pairs: Sequence[ColumnPair], found: Sequence[list[int]]) -> dict[int, int]:
    """In two versions of one table, returns the identity of the new row that each row which has gone has become.

    They are the same row if they differ in only one cell, or have the same id or row number.
    """
    matched = {identity for identities in found for identity in identities}
    gone = [number for number, identities in enumerate(found) if not identities]
    new = [number for number, identity in enumerate(ours.identities) if identity not in matched]
    if not gone or not new or 2 * len(matched) < min(len(set(ours.identities)), len(set(theirs.identities))):
        return {}
    sample = [(identities[0], number) for number, identities in enumerate(found) if identities][:SAMPLED_ROWS]

    def is_steady(our: Sequence[str], their: Sequence[str]) -> bool:
        """A column that was renumbered or reformatted throughout says nothing about any one row."""
        return 5 * sum(our[here] == their[there] for here, there in sample) >= len(sample)

    steady = [(our.values, their.values) for our, their in pairs if is_steady(our.values, their.values)]
    cells = [_hashes(number, our + their) for number, (our, their) in enumerate(steady)]
    whole = np.sum(cells, axis=0)
    keys = [whole - cell for cell in cells]
    if is_steady(ours.ids, theirs.ids):
        keys.insert(0, _hashes(0, ours.ids + theirs.ids))
    corrected: dict[int, int] = {}
    for key in (each.tolist() for each in keys):
        counts = Counter(key[: ours.size])
        # Unless the key tells nearly all rows apart, two different rows may well have the same one.
        if len(counts) >= 0.95 * len(set(ours.identities)):
            by_key = {key[number]: ours.identities[number] for number in new if counts[key[number]] == 1}
            corrected |= {n: by_key[key[ours.size + n]] for n in gone if key[ours.size + n] in by_key}
    return corrected


def _hashes(column: int, values: Sequence[str]) -> NDArray[np.int64]:
    return np.array([hash((column, value)) for value in values])
