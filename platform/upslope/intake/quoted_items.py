"""Held-out items whose answers stand in a file that the workflow uses, such as the examples in a prompt.

The file cannot be withheld, and a score on those items would mean nothing. If they are few, the run does without them.
"""

import copy
from collections.abc import Collection, Mapping

from upslope.intake.data import Row
from upslope.review.words import count_of, some
from upslope_evidence.experiment import Split

MOST_QUOTED_ITEMS = 100
MOST_QUOTED_SHARE = 0.25


class QuotedItems:
    def __init__(self, splits: Mapping[Split, list[Row]]) -> None:
        self._splits = splits
        self._files: list[str] = []
        self._groups: set[str] = set()

    def give_up(self, file: str, fingerprints: Collection[str]) -> bool:
        """Gives up these rows and the rest of their groups, and returns True, unless the splits cannot spare them."""
        if len(fingerprints) > MOST_QUOTED_ITEMS:
            return False
        held_out = [rows for split, rows in self._splits.items() if split != "train"]
        groups = self._groups | {row.item.group for rows in held_out for row in rows if row.fingerprint in fingerprints}
        lost = [sum(row.item.group in groups for row in rows) for rows in held_out]
        most = min(MOST_QUOTED_ITEMS, MOST_QUOTED_SHARE * sum(map(len, held_out)))
        if sum(lost) > most or any(2 * count > len(rows) for count, rows in zip(lost, held_out, strict=True)):
            return False
        self._files.append(file)
        self._groups = groups
        return True

    def remaining(self, split: Split) -> list[Row]:
        rows = copy.copy(self._splits[split])
        if split != "train":
            rows[:] = [row for row in rows if row.item.group not in self._groups]
        return rows

    def in_words(self) -> tuple[str, ...]:
        lost = sum(len(rows) - len(self.remaining(split)) for split, rows in self._splits.items())
        files = some(tuple(self._files))
        return (f"Left out of dev and test: {count_of(lost, 'item')} whose answers are in {files}.",) if lost else ()
