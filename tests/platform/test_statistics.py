"""Luck is not a win, and a real gain is found."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from upslope.search.statistics import fewest_groups, interval

VERDICTS = 2000


def scores(kind, random, size):
    """The seed's and an equally good candidate's, on items of differing difficulty."""
    ease = random.beta(2, 2, size)
    if kind == "pass/fail":
        return (random.random((2, size)) < ease).astype(float)
    return ease + random.normal(size=(2, size)) if kind == "continuous" else ease * random.lognormal(0, 1.5, (2, size))


def is_improved(gains):
    low, _ = interval(gains, range(len(gains)))
    return low is not None and low > 0


@pytest.mark.parametrize("size", [10, 20, 200])
@pytest.mark.parametrize("kind", ["pass/fail", "continuous", "skewed"])
def test_with_no_true_gain_at_most_4_percent_of_verdicts_are_improved(kind, size):
    random = np.random.default_rng(1)
    assert sum(is_improved(np.subtract(*scores(kind, random, size))) for _ in range(VERDICTS)) <= 0.04 * VERDICTS


@pytest.mark.parametrize("kind", ["pass/fail", "continuous", "skewed"])
def test_a_gain_of_three_standard_errors_is_found_4_times_in_5(kind):
    random = np.random.default_rng(2)
    gain = 3 * np.subtract(*scores(kind, random, 400_000)).std() / np.sqrt(200)

    def gains():
        seed, candidate = scores(kind, random, 200)
        if kind == "pass/fail":
            return np.maximum(candidate, random.random(200) < 2 * gain) - seed
        return candidate + gain - seed

    assert sum(is_improved(gains()) for _ in range(VERDICTS)) >= 0.8 * VERDICTS


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.lists(st.integers(-2, 6), min_size=1, max_size=9), st.sampled_from([1e-12, 0.1, 1, 1e9]), st.integers(1, 3))
def test_the_interval_agrees_with_flipping_every_sign_at_any_scale(gains, scale, candidates):
    totals = [np.dot(signs, gains) for signs in itertools.product((1, -1), repeat=len(gains))]
    rejects = np.mean([total >= sum(gains) for total in totals]) <= 0.025 / candidates
    low, high = interval(np.array(gains) * scale, range(len(gains)), candidates)
    assert (low is not None and low > 0) == rejects
    assert (low is None) == (len(gains) < fewest_groups(candidates))
    assert low is None or low <= high


def test_a_constant_gain_has_an_interval_of_one_point():
    assert interval(np.full(5000, 0.5), range(5000)) == (0.5, 0.5)
