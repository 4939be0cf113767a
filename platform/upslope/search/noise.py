"""How the test split is scored, so that luck cannot pass for a gain.

Much randomness is drawn once for each process, or drifts with time, and then items are not independent. So a noisy
workflow is scored in many blocks, each in fresh processes, and a block is one observation. A deterministic workflow
does not need that. It is scored in one process, and a few of the items that decide its result are scored again to
confirm that they repeat.
"""

import math
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from upslope_evidence.experiment import Split
from upslope_evidence.scores import Values

# With 40 blocks, a test has nearly the power that it would have if the spread were known.
MOST_BLOCKS = 40
FEWEST_BLOCKS = 10
PROBED_ITEMS = 4
# A process that is good or poor by the toss of a coin fakes a gain four times running in under 0.5% of verdicts.
RECHECKS = 3


class Pair(Protocol):
    """The seed and one finalist."""

    def gains(self, split: Split) -> list[Values]:
        """The finalist's gain on each item, for each metric that the verdict tests."""

    async def score_in_one_process(self) -> None:
        """Scores each of the two on the whole test split."""

    async def repeats_exactly(self, split: Split, items: Sequence[int], check: int) -> bool:
        """Scores the items again in fresh processes, and says whether both got the same results as before."""


async def looks_deterministic(pair: Pair) -> bool:
    """A first look at dev, which spares most noisy workflows a pass over the test split that cannot be used."""
    gains = pair.gains("dev")[0]
    items = np.argsort(gains == 0, kind="stable")[:PROBED_ITEMS]
    return await pair.repeats_exactly("dev", items.tolist(), 0)


async def is_deterministic(pair: Pair) -> bool:
    """Scores the test split in one process. If this returns False, those results must not be used."""
    await pair.score_in_one_process()
    for check in range(RECHECKS):
        items = sorted({item for gains in pair.gains("test") for item in _deciding_items(gains, check)})
        if items and not await pair.repeats_exactly("test", items, check):
            return False
    return True


def _deciding_items(gains: Values, check: int) -> list[int]:
    """A sample of the items that moved in the direction of the total. If luck made the total, it is in these.

    The clearer the result, the larger the share of them that luck would have had to move, and the fewer are needed.
    """
    sizes = np.maximum(gains if gains.sum() >= 0 else -gains, 0)
    moved = np.flatnonzero(sizes)
    if not moved.size:
        return []
    clear_share = (abs(gains.sum()) - 2 * np.linalg.norm(gains)) / sizes.sum()
    most = math.sqrt(np.count_nonzero(gains))
    count = math.ceil(min(most, 1 / clear_share) if clear_share > 0 else most)
    random = np.random.default_rng(check)
    chosen = random.choice(moved, min(count, moved.size), replace=False, p=sizes[moved] / sizes.sum())
    return [int(item) for item in chosen]


def blocks_of(groups: Sequence[str], count: int) -> list[int]:
    """The block of each item. A group stays in one block, and the groups are dealt out in turn."""
    numbers = {group: number % count for number, group in enumerate(dict.fromkeys(groups))}
    return [numbers[group] for group in groups]
