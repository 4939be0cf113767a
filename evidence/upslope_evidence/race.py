"""The rule that ends a trial's scoring early, when it looks no better than the trial that it must beat."""

import math
from collections.abc import Mapping

from upslope_evidence.base import Section

FEWEST_RACED_ITEMS = 24
SMALLEST_BATCH = 4
SHARES = (1 / 16, 1 / 8, 1 / 4, 1 / 2)


class Race(Section):
    """`order` is all of the split's items, and `bar` the rival's merit on each. A merit is a score times its sign."""

    order: tuple[int, ...]
    bar: tuple[float, ...]
    failure: float

    def checkpoints(self) -> list[int]:
        """How many items are scored before each look."""
        return sorted({max(SMALLEST_BATCH, round(share * len(self.order))) for share in SHARES})

    def is_lost(self, merits: Mapping[int, float | None], count: int) -> bool:
        """After the first `count` items. The standard rises from a little worse, at first, to clearly better.

        One typical difference is added to the spread, so that a single loss is not decisive. A failure is None.
        """
        pairs = zip((merits[item] for item in self.order[:count]), self.bar, strict=False)
        gains = [min(0, self.failure - bar) if merit is None else _gain(merit, bar) for merit, bar in pairs]
        moved = [gain for gain in gains if gain]
        z = sum(moved) / (math.hypot(*moved) * math.sqrt(1 + 1 / len(moved))) if moved else 0
        return round(z, 9) < -0.5 + 1.5 * count / len(self.order)


def _gain(merit: float, bar: float) -> float:
    return 0 if math.isclose(merit, bar, rel_tol=1e-12) else merit - bar
