"""The verdict's interval: the gains that a paired sign-flip test cannot rule out."""

import math
from collections.abc import Sequence
from functools import lru_cache
from statistics import NormalDist

import numpy as np

from upslope_evidence.scores import Values

ALPHA = 0.05
POWER = 0.8
MOST_EXACT_GROUPS = 14
MOST_GROUPS = 1000
FEWEST_FLIPS = 4000
MOST_FLIPS = 200_000
# After ten draws or more, 95% of further ones lie within this many standard deviations of their mean.
PREDICTION_SPREADS = 2.4


def interval(gains: Values, groups: Sequence[str], candidates: float = 1) -> tuple[float | None, float | None]:
    """A 95% interval for the mean gain, which holds jointly over `candidates` looks at the same data.

    Flipping the signs of some groups can only beat the observed total if those groups' own mean is at or below
    the gain being tested. So the interval's ends are quantiles of the means of random subsets of the groups.
    With too few groups for any subset to be that rare, there are no ends.
    """
    tail = ALPHA / 2 / candidates
    random = np.random.default_rng(0)
    totals = _totals(gains, groups, random)
    count = len(totals)
    if count <= MOST_EXACT_GROUPS:
        subsets = (np.arange(1, 2**count)[:, None] >> np.arange(count) & 1) @ totals
    else:
        blocks = math.ceil(min(max(FEWEST_FLIPS, 100 / tail), MOST_FLIPS) / FEWEST_FLIPS)
        subsets = np.concatenate([_flips(count, block) @ totals for block in range(blocks)])
    # The empty subset is the observed signs themselves. It is counted once more here, and always against the gain.
    rank = math.floor(tail * (len(subsets) + 1)) - int((subsets[:, 1] == 0).sum())
    if rank < 1:
        return None, None
    sums, sizes = subsets[subsets[:, 1] > 0].T
    means = np.sort(without_dust(sums / sizes, gains))
    return float(means[rank - 1]), float(means[-rank])


@lru_cache(maxsize=1)
def _flips(groups: int, block: int) -> Values:
    return np.random.default_rng(block + 1).integers(2, size=(FEWEST_FLIPS, groups), dtype=bool).astype(float)


def lower_bound(gains: Values, groups: Sequence[str], worst: float, candidates: float = 1) -> float:
    """For showing that little was lost, where a sign-flip test would take a few unchanged items as proof.

    It is Gaffke's bound: the mean under random weights, with one more group that does the `worst`. On items that
    pass or fail it is the Clopper-Pearson bound.
    """
    random = np.random.default_rng(0)
    totals = _totals(gains, groups, random)
    totals = np.vstack([totals, totals[:, 1].mean() * np.array([min(worst, gains.min()), 1])])
    sums, sizes = (random.exponential(size=(FEWEST_FLIPS, len(totals))) @ totals).T
    return float(np.quantile(sums / sizes, ALPHA / 2 / candidates, method="lower"))


def _totals(gains: Values, groups: Sequence[str], random: np.random.Generator) -> Values:
    """Each group's sum and size. Pooling groups at random keeps a test valid, and bounds its cost."""
    _, group_of = np.unique(groups, return_inverse=True)
    group_of = random.permutation(group_of.max() + 1)[group_of] % MOST_GROUPS
    return np.stack([np.bincount(group_of, gains), np.bincount(group_of)], axis=1)


def without_dust(means: Values, gains: Values) -> Values:
    """Wins and losses that cancel leave a rounding error, which must not count as a gain."""
    return np.where(np.abs(means) <= 1e-12 * np.abs(gains).max(), 0.0, means)


def mean_gain(gains: Values) -> float:
    return float(without_dust(np.asarray(gains.mean()), gains))


def fewest_groups(candidates: float = 1) -> int:
    """Even if every group gains, fewer than this cannot show it."""
    return math.ceil(math.log2(2 * candidates / ALPHA))


def smallest_gain(scores: Values, test_groups: int, candidates: int) -> float | None:
    """The gain that would be shown 4 times in 5, if paired differences vary as much as the seed's scores do."""
    if test_groups < fewest_groups(candidates) or not scores.std():
        return None
    normal = NormalDist()
    spread = normal.inv_cdf(1 - ALPHA / 2 / candidates) + normal.inv_cdf(POWER)
    return float(spread * scores.std(ddof=1) / math.sqrt(test_groups))
