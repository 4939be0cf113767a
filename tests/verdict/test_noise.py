"""Luck is no gain, whether it is drawn for each item, for each process or for each moment. Scores are simulated."""

import asyncio
from dataclasses import replace

import numpy as np
import pytest

from support.simulated_noise import Noise, SimulatedPair
from upslope.search.noise import blocks_of

VERDICTS = 2000
SMALL, LARGE = 0.05, 1
KINDS = {
    f"{'+'.join(sources)} {name}": Noise(**dict.fromkeys(sources, spread))
    for sources in (["item"], ["process"], ["moment"], ["item", "process", "moment"])
    for name, spread in (("small", SMALL), ("large", LARGE))
}
KINDS |= {
    "a coin for each process": Noise(process=LARGE, is_coin=True),
    "little process luck beside real differences": Noise(process=SMALL, differing=0.3),
    "continuous scores": Noise(item=LARGE, process=0.3, moment=0.3, is_pass_or_fail=False),
}


def share_improved(kind, size, gain=0.0, verdicts=VERDICTS):
    async def count():
        random = np.random.default_rng(1)
        return sum([await SimulatedPair(kind, size, random, gain).is_improved() for _ in range(verdicts)])

    return asyncio.run(count()) / verdicts


def gain_of_three_standard_errors(kind, size):
    """In ease. The standard error is that of the mean gain of a test in blocks."""
    random, gain = np.random.default_rng(2), 0.2
    for draws in (100, 100, 1000):
        pairs = [SimulatedPair(kind, size, random, gain) for _ in range(draws)]
        means = [(pair.score_in_blocks(), pair.gains("test")[0].mean())[1] for pair in pairs]
        gain *= 3 * np.std(means) / np.mean(means)
    return gain


@pytest.mark.parametrize("kind", KINDS)
def test_with_no_true_gain_at_most_4_percent_of_verdicts_are_improved(kind):
    assert share_improved(KINDS[kind], 300) <= 0.04


@pytest.mark.parametrize("kind", ["item large", "process large", "item+process+moment large", "continuous scores"])
def test_a_gain_of_three_standard_errors_is_found_4_times_in_5(kind):
    assert share_improved(KINDS[kind], 300, gain_of_three_standard_errors(KINDS[kind], 300)) >= 0.8


@pytest.mark.parametrize(("size", "most_extra"), [(100, 25), (1000, 25)])
def test_a_deterministic_workflow_runs_only_a_few_items_twice(size, most_extra):
    random = np.random.default_rng(3)
    pairs = [SimulatedPair(replace(Noise(), differing=0.1), size, random, gain=0.5) for _ in range(50)]
    assert sum(asyncio.run(pair.is_improved()) for pair in pairs) >= 45
    assert max(pair.items_run for pair in pairs) <= size + most_extra


def test_a_group_stays_in_one_block_and_blocks_are_even():
    assert blocks_of("abacdbe", 3) == [0, 1, 0, 2, 0, 1, 1]
