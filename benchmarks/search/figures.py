"""The arithmetic. A run that never reaches the target costs infinity, so that it still counts in a median."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from benchmarks.search.runs import Result
from numpy.typing import NDArray

Unit = Literal["usd", "items", "seconds"]
RESAMPLES = 2000


@dataclass(frozen=True)
class Estimate:
    """With its 95% bootstrap interval over seeds."""

    value: float
    low: float
    high: float


def cost_to(result: Result, target: float, unit: Unit) -> float:
    return next((getattr(step, unit) for step in result.steps if step.score >= target), math.inf)


def score_at(result: Result, amount: float, unit: Unit) -> float:
    return [step.score for step in result.steps if getattr(step, unit) <= amount][-1]


def median(values: Sequence[float]) -> Estimate:
    return _estimate(np.median, values)


def mean(values: Sequence[float]) -> Estimate:
    return _estimate(np.mean, values)


def ratio(theirs: Sequence[float], ours: Sequence[float]) -> Estimate:
    """Of the medians, over the same seeds. Where neither gets there it is NaN, and widens the interval both ways."""
    with np.errstate(invalid="ignore"):
        ratios = np.median(_resampled(theirs), axis=1) / np.median(_resampled(ours), axis=1)
        value = float(np.median(theirs) / np.median(ours))
    unknown = np.isnan(ratios)
    return Estimate(value, _ends(np.where(unknown, 0, ratios))[0], _ends(np.where(unknown, math.inf, ratios))[1])


def _estimate(statistic: Callable[..., Any], values: Sequence[float]) -> Estimate:
    return Estimate(float(statistic(values)), *_ends(statistic(_resampled(values), axis=1)))


def _resampled(values: Sequence[float]) -> NDArray[np.float64]:
    """Lists of one length get the same draws, which keeps seeds paired."""
    return np.asarray(values, float)[np.random.default_rng(0).integers(len(values), size=(RESAMPLES, len(values)))]


def _ends(draws: NDArray[np.float64]) -> tuple[float, float]:
    ordered, tail = np.sort(draws), RESAMPLES // 40
    return float(ordered[tail]), float(ordered[-tail - 1])
