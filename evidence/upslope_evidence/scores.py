"""Per-item results, folded from the events, and what a failed item counts as."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from upslope_evidence.events import ItemsScored, SplitScored
from upslope_evidence.experiment import Split
from upslope_evidence.records import SEED, Cost
from upslope_evidence.state import RunState

Values = NDArray[np.float64]


@dataclass
class _Pass:
    """One repeat of one split."""

    done: NDArray[np.bool_]
    failed: NDArray[np.bool_]
    excused: NDArray[np.bool_]
    metrics: dict[str, Values] = field(default_factory=dict)

    def column(self, metric: str) -> Values:
        return np.where(self.failed, np.nan, self.metrics.get(metric, np.nan))


class Scores:
    def __init__(self, state: RunState) -> None:
        self._state = state
        self._passes: dict[tuple[str, Split, int], _Pass] = {}
        self._paid: dict[str, Values] = defaultdict(lambda: np.zeros(3))
        self._startups: dict[str, list[Cost]] = defaultdict(list)
        self.headroom: dict[str, Cost] = defaultdict(Cost)

    def apply(self, event: ItemsScored) -> None:
        results = self._pass(event.trial, event.split, event.repeat)
        results.done[list(event.items)] = True
        results.failed[list(event.failed)] = True
        results.excused[list(event.excused)] = True
        self._startups[event.trial] += [startup.cost for startup in event.startups]
        for name, values in event.metrics.items():
            column = results.metrics.setdefault(name, np.full(len(results.done), np.nan))
            column[list(event.items)] = np.array(values, dtype=float)
        if not event.copied:
            self._paid[event.trial] += (event.paid.usd, event.paid.tokens, len(event.items))
        self.headroom[event.trial] = Cost.most([self.headroom[event.trial], event.headroom])

    def missing(self, trial: str, split: Split, repeat: int) -> list[int]:
        return np.flatnonzero(~self._pass(trial, split, repeat).done).tolist()

    def has_any(self, trial: str, split: Split) -> bool:
        """Whether any item has succeeded."""
        return not np.isnan(self._raw(trial, split, self._state.experiment.objective.metric)).all()

    def cost_per_item(self, trial: str) -> Cost:
        usd, tokens, items = self._paid[trial]
        seconds = sum(scored.seconds for scored in self._state.trials[trial].splits.values())
        return Cost(usd=usd / items, tokens=tokens / items, seconds=seconds / items) if items else Cost()

    def startup_cost(self, trial: str) -> Cost:
        """The mean cost of starting one of the trial's processes."""
        costs = self._startups[trial]
        return sum(costs, Cost()) * (1 / len(costs)) if costs else Cost()

    def startup_rise(self, trial: str, base: str, unit: str) -> float:
        """How much more even the cheapest start-up of `trial` costs than a typical one of `base`."""
        ours, theirs = ([getattr(cost, unit) for cost in self._startups[name]] or [0] for name in (trial, base))
        return float(min(ours) - np.median(theirs))

    def values(self, trial: str, split: Split, metric: str | None = None, *, as_bar: bool = False) -> Values:
        """A metric, by default the objective, for each item, averaged over its repeats."""
        metric = metric or self._state.experiment.objective.metric
        return np.asarray(self._filled(trial, split, metric, as_bar).mean(axis=0))

    def of_repeat(self, trial: str, split: Split, repeat: int, metric: str | None = None) -> Values:
        """A metric, by default the objective, for each item, with NaN where it failed or has not been scored."""
        return self._pass(trial, split, repeat).column(metric or self._state.experiment.objective.metric)

    def is_repeated(self, trial: str, split: Split, repeat: int, items: Sequence[int]) -> bool:
        """Whether these items have the same results and token counts in this repeat as in the split's usual ones."""
        objective = self._state.experiment.objective
        for metric in {*objective.required, *objective.margins, "tokens"}:
            before = self._raw(trial, split, metric)[:, items]
            again = self.of_repeat(trial, split, repeat, metric)[list(items)]
            if not np.allclose(before, again, rtol=1e-9, atol=0, equal_nan=True):
                return False
        return True

    def mean_of(self, trial: str, split: Split, repeats: range) -> float:
        raw = [self.of_repeat(trial, split, repeat) for repeat in repeats]
        return float(np.nan_to_num(raw, nan=self.failure(trial, split, self._state.experiment.objective.metric)).mean())

    def scored(self, trial: str, split: Split) -> NDArray[np.bool_]:
        """Which items have a first result."""
        return self._pass(trial, split, self._state.repeats(split)[0]).done

    def failure(self, trial: str, split: Split, metric: str | None = None) -> float:
        """What a failed item of this trial counts as."""
        objective = self._state.experiment.objective
        metric = metric or objective.metric
        if metric == objective.metric and objective.failure_score is not None:
            return objective.failure_score
        seen = [self._raw(trial, split, metric), self._raw(SEED, split, metric), self._raw(SEED, "train", metric)]
        return failure_value(np.concatenate(seen, axis=None), objective.sign_of(metric))

    def gains(self, trial: str, base: str, split: Split, metric: str | None = None, *, as_bar: bool = False) -> Values:
        """How much better `trial` is than `base` on each item. A failure is never better than anything.

        Nor is anything gained on an item that the vendor or the sandbox spoilt for `base`. An item that `trial` has
        not been scored on counts as no change. `as_bar` takes the second results of a `base` that was scored again.
        """
        objective = self._state.experiment.objective
        metric = metric or objective.metric
        ours, theirs = self._filled(trial, split, metric), self._filled(base, split, metric, as_bar)
        gains = np.where(np.isclose(ours, theirs, rtol=1e-12, atol=0), 0, objective.sign_of(metric) * (ours - theirs))
        excused = [results.excused for results in self._passes_of(base, split, as_bar)]
        cannot_gain = np.isnan(self._raw(trial, split, metric)) | excused
        done = [self._pass(trial, split, repeat).done for repeat in self._state.repeats(split)]
        return np.asarray((np.where(cannot_gain, np.minimum(gains, 0), gains) * done).mean(axis=0))

    def total(self, trial: str, split: Split, seconds: float) -> SplitScored:
        objective = self._state.experiment.objective
        passes = self._passes_of(trial, split)
        means = {name: float(self._filled(trial, split, name).mean()) for name in objective.required}
        for name in sorted({name for results in passes for name in results.metrics} - set(means)):
            reported = self._raw(trial, split, name)
            if not np.isnan(reported).all():
                means[name] = float(np.nanmean(reported))
        unmet = [f"{name} >= {bound:g}" for name, bound in objective.at_least.items() if means[name] < bound]
        unmet += [f"{name} <= {bound:g}" for name, bound in objective.at_most.items() if means[name] > bound]
        return SplitScored(
            trial=trial,
            split=split,
            score=means[objective.metric],
            metrics=means,
            failed_items=int(np.any([results.failed for results in passes], axis=0).sum()),
            excused_items=int(np.any([results.excused for results in passes], axis=0).sum()),
            startup=self.startup_cost(trial),
            unmet=tuple(unmet),
            seconds=seconds,
        )

    def _pass(self, trial: str, split: Split, repeat: int) -> _Pass:
        if (trial, split, repeat) not in self._passes:
            size = self._state.start.splits[split].size
            self._passes[trial, split, repeat] = _Pass(*np.zeros((3, size), bool))
        return self._passes[trial, split, repeat]

    def _passes_of(self, trial: str, split: Split, as_bar: bool = False) -> list[_Pass]:
        again = self._state.trials[trial].rescored if as_bar and split != "test" else None
        shift = (again and again.repeat) or 0
        return [self._pass(trial, split, shift + repeat) for repeat in self._state.repeats(split)]

    def _raw(self, trial: str, split: Split, metric: str, as_bar: bool = False) -> Values:
        """One row for each repeat, with NaN where the item failed."""
        return np.array([results.column(metric) for results in self._passes_of(trial, split, as_bar)])

    def _filled(self, trial: str, split: Split, metric: str, as_bar: bool = False) -> Values:
        raw = self._raw(trial, split, metric, as_bar)
        return np.where(np.isnan(raw), self.failure(trial, split, metric), raw) if np.isnan(raw).any() else raw


def failure_value(seen: Values, sign: int) -> float:
    """Zero for scores that rise from zero. Otherwise a full step beyond the worst value seen, in its own scale."""
    merits = sign * seen[~np.isnan(seen)]
    if not merits.size or (sign > 0 and merits.min() >= 0):
        return 0.0
    return float(sign * (merits.min() - (max(np.ptp(merits), abs(merits.min())) or 1)))
