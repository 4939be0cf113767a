"""A seed and a finalist whose scores are drawn, not run, so that a verdict's rules can be tried thousands of times."""

from dataclasses import dataclass

import numpy as np

from upslope.search import noise
from upslope.search.statistics import interval


@dataclass(frozen=True)
class Noise:
    """Standard deviations on the scale of an item's difficulty, which is 1.

    `differing` is the share of items on which the two really differ, as often one way as the other. With `is_coin`, a
    process is either good or poor. A moment's luck lasts for about ten processes.
    """

    item: float = 0
    process: float = 0
    moment: float = 0
    differing: float = 0
    is_coin: bool = False
    is_pass_or_fail: bool = True


class SimulatedPair:
    """It implements `noise.Pair`. The two run one after the other, so each has a moment of its own."""

    def __init__(self, kind, size, random, gain=0.0):
        self.kind, self.size, self.random, self.gain = kind, size, random, gain
        self.items_run = 0
        self.moment = random.normal()
        self.ease = {"test": self._ease(size)}
        self.results = {}

    def gains(self, split):
        return [self.results[split][1] - self.results[split][0]]

    async def score_in_one_process(self):
        self.results["test"] = self._run("test", np.arange(self.size))

    async def repeats_exactly(self, split, items, check):
        return np.array_equal(self._run(split, np.array(items)), self.results[split][:, items])

    def score_in_blocks(self):
        blocks = np.array(noise.blocks_of(range(self.size), noise.MOST_BLOCKS))
        luck = self._luck(blocks.max() + 1)
        self.results["test"] = self._scores(self.ease["test"] + luck[:, blocks])
        return blocks

    async def is_improved(self):
        """With no first look at dev, as for a cheap workflow. That look could only send more of them to blocks."""
        observations = range(self.size) if await noise.is_deterministic(self) else self.score_in_blocks()
        low, _ = interval(self.gains("test")[0], observations)
        return low is not None and low > 0

    def _ease(self, count):
        seed = self.random.normal(size=count)
        differs = self.random.random(count) < self.kind.differing
        return np.stack([seed, np.where(differs, self.random.normal(size=count), seed) + self.gain])

    def _run(self, split, items):
        return self._scores(self.ease[split][:, items] + self._luck(1))

    def _luck(self, turns):
        """For each of the two in each turn. They take a turn in a random order."""
        moments = np.empty(2 * turns)
        for place, step in enumerate(self.random.normal(size=2 * turns) if self.kind.moment else ()):
            moments[place] = self.moment = 0.9 * self.moment + 0.436 * step
        in_order = self.random.permuted(moments.reshape(turns, 2), axis=1).T if self.kind.moment else 0
        processes = self.random.normal(size=(2, turns))
        return self.kind.moment * in_order + self.kind.process * (
            np.sign(processes) if self.kind.is_coin else processes
        )

    def _scores(self, ease):
        self.items_run += ease.shape[1]
        merits = ease + self.kind.item * self.random.normal(size=ease.shape)
        return (merits > 0).astype(float) if self.kind.is_pass_or_fail else merits
