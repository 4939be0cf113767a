"""Using labels as evidence of whether rows are copies: copies have the same answer, and different items seldom do."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

# Agreement is 0 by chance, and 1 if every pair of rows has the same label.
CLEAR_AGREEMENT = 0.25
FULL_AGREEMENT = 0.9


class Labels:
    """One label for each row. `are_prose` says that two right answers to one item may be worded differently."""

    def __init__(self, values: Sequence[str], *, are_prose: bool) -> None:
        self.values = values
        self.are_prose = are_prose
        numbers = {value: number for number, value in enumerate(sorted(set(values)))}
        self.numbers = np.array([numbers[value] for value in values], np.int64)
        counts = np.bincount(self.numbers)
        # The probability that two different rows have the same label.
        self.chance = float(counts @ (counts - 1)) / max(1, len(values) * (len(values) - 1))

    def are_same(self, first: ArrayLike, second: ArrayLike) -> NDArray[np.bool_]:
        return np.asarray(self.numbers.take(np.asarray(first)) == self.numbers.take(np.asarray(second)))

    def agreement(self, first: ArrayLike, second: ArrayLike) -> float | None:
        """Returns Cohen's kappa for one or more pairs of rows, or None if the labels say nothing about them."""
        if self.chance > 0.98:
            return None
        kappa = (float(self.are_same(first, second).mean()) - self.chance) / (1 - self.chance)
        return None if self.are_prose and self.chance < 0.01 and kappa < CLEAR_AGREEMENT else kappa

    def is_clear(self, agreement: float, pairs: int) -> bool:
        """Returns whether an agreement is considerable, and three standard errors beyond chance."""
        return agreement >= max(CLEAR_AGREEMENT, 3 * math.sqrt(self.chance / (1 - self.chance) / pairs))
