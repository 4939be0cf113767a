"""The rule that ends a trial's scoring early, when it looks no better than the trial that it must beat."""

import math
from collections.abc import Mapping

from upslope_evidence.base import Section

FEWEST_RACED_ITEMS = 24
SMALLEST_BATCH = 4
# Fewer could easily miss a fix for a failure that one item in fifteen has.
FEWEST_UNCHANGED_ITEMS = 40
SHARES = (1 / 16, 1 / 8, 1 / 4, 1 / 2)
# In standard errors: how far a trial must be behind its rival, and how far below a gain that is worth having.
BEHIND = 1.5
RULED_OUT = 1.65
# Nearly any change moves a second objective a little. It takes this share of the rival's total to stay in on one.
NOTABLE_SHARE = 0.05
# Each item's metrics, or None where it failed.
Results = Mapping[int, Mapping[str, float] | None]


class Bar(Section):
    """The rival's `values` of one metric, in the race's order."""

    metric: str
    sign: int
    values: tuple[float, ...]
    failure: float

    def gains(self, results: list[Mapping[str, float] | None]) -> list[float]:
        return [
            min(0, self._gain(self.failure, bar)) if result is None else self._gain(result[self.metric], bar)
            for result, bar in zip(results, self.values, strict=False)
        ]

    def is_notably_beaten(self, results: list[Mapping[str, float] | None]) -> bool:
        return sum(self.gains(results)) > NOTABLE_SHARE * sum(map(abs, self.values[: len(results)]))

    def _gain(self, value: float, bar: float) -> float:
        return 0 if math.isclose(value, bar, rel_tol=1e-12) else self.sign * (value - bar)


class Race(Section):
    """`order` is all of the split's items. `bar` is for the objective's metric, and `others` for its `also`."""

    order: tuple[int, ...]
    bar: Bar
    others: tuple[Bar, ...] = ()
    is_eager: bool

    def checkpoints(self) -> list[int]:
        """How many items are scored before each look."""
        return sorted({max(SMALLEST_BATCH, round(share * len(self.order))) for share in SHARES})

    def is_lost(self, results: Results, count: int) -> bool:
        """After the first `count` items. One typical difference is added to the spread, so no single loss decides."""
        so_far = [results[item] for item in self.order[:count]]
        moved = [gain for gain in self.bar.gains(so_far) if gain]
        if not moved and count < FEWEST_UNCHANGED_ITEMS:
            return False
        lead = round(sum(moved) / math.hypot(*moved) * math.sqrt(len(moved)), 9) if moved else 0
        spread, size = math.sqrt(len(moved) + 1), len(self.order)
        if self.is_eager:
            # A gain is worth having if the whole split can show it: ten points in a hundred items, three in a thousand.
            is_lost = lead <= 0 and (count / math.sqrt(size) - lead) / spread > RULED_OUT
        else:
            is_lost = lead / spread < -BEHIND * (1 - count / size)
        return is_lost and not any(other.is_notably_beaten(so_far) for other in self.others)
