"""Promotion: train screens and dev selects. No decision depends on the scores' scale."""

from collections.abc import Iterable

from upslope.search.statistics import mean_gain
from upslope_evidence.experiment import Split
from upslope_evidence.journal import Journal
from upslope_evidence.state import Trial


def gain_over(journal: Journal, trial: Trial, base: Trial, split: Split) -> float:
    return mean_gain(journal.scores.gains(trial.id, base.id, split))


def passes(journal: Journal, trial: Trial, base: Trial, split: Split) -> bool:
    """Whether it meets the constraints on this split and looks better than `base` there."""
    return split in trial.splits and not trial.splits[split].unmet and gain_over(journal, trial, base, split) > 0


def contenders(journal: Journal, trials: Iterable[Trial], base: Trial) -> list[Trial]:
    """The scored trials that look better than `base` on both train and dev, the greatest dev gain first."""
    scored = (trial for trial in trials if trial.status in ("scored", "promoted"))
    better = [t for t in scored if passes(journal, t, base, "train") and passes(journal, t, base, "dev")]
    return sorted(better, key=lambda trial: -gain_over(journal, trial, base, "dev"))
