"""Promotion: train screens and dev selects. No decision depends on the scores' scale."""

import math
from collections.abc import Iterable

import numpy as np

from upslope.search.passing import changes
from upslope.search.statistics import mean_gain
from upslope_evidence.events import TrialsJudged
from upslope_evidence.experiment import Split
from upslope_evidence.journal import Journal
from upslope_evidence.records import SEED
from upslope_evidence.trial import Trial
from upslope_workers.text import clip

# A search that used all of a margin would leave none for the verdict's uncertainty.
MARGIN_SHARE = 0.5
MOST_NAMED_ITEMS = 3
# In standard errors: how far above zero a clear gain on train is, and how far below it dev may be if the trial is
# still to be promoted on a tie, or still to be tested.
CLEAR_GAIN = 2
PROMOTED_SHORTFALL = 2
TESTED_SHORTFALL = 3


def judge(journal: Journal) -> TrialsJudged:
    """Of the trials that have ended, the one that gains most on dev is promoted, if any gains."""
    state, frontier = journal.state, journal.state.frontier
    ended = sorted(state.unjudged.values(), key=lambda trial: (len(trial.id), trial.id))
    winner = next(iter(contenders(journal, ended, frontier)), None)
    late = [trial for trial in ended if trial is not winner and _beat_its_rival(journal, trial)]
    if winner and winner.rival != frontier.id:
        late.append(frontier)
    carries = state.experiment.search.carry and not state.start.patches
    return TrialsJudged(
        trials=tuple(trial.id for trial in ended),
        promoted=winner.id if winner else None,
        late=tuple(trial.id for trial in late if carries),
    )


def contenders(journal: Journal, trials: Iterable[Trial], base: Trial) -> list[Trial]:
    """The scored trials that look better than `base` on both train and dev, the greatest dev gain first."""
    scored = (trial for trial in trials if trial.status in ("scored", "promoted"))
    better = [t for t in scored if passes(journal, t, base, "dev") and passes(journal, t, base, "train")]
    return _best_first(journal, better, base)


def undecided(journal: Journal, trials: Iterable[Trial], base: Trial) -> list[Trial]:
    """The scored trials with a clear gain on train that dev does not contradict, whether or not it confirms it."""
    scored = (t for t in trials if t.status == "scored" and "dev" in t.splits and not unmet(journal, t, "dev"))
    better = (t for t in scored if passes(journal, t, base, "train"))
    return _best_first(journal, [t for t in better if _dev_shortfall(journal, t, base) <= TESTED_SHORTFALL], base)


def _best_first(journal: Journal, trials: list[Trial], base: Trial) -> list[Trial]:
    """By dev, and then by train. Gains are taken to nine digits, so that rounding breaks no tie."""
    splits: tuple[Split, ...] = ("dev", "train")
    return sorted(trials, key=lambda t: [-float(f"{gain_over(journal, t, base, split):.9g}") for split in splits])


def _dev_shortfall(journal: Journal, trial: Trial, base: Trial) -> float:
    """By how many standard errors the gain on dev falls short of a clear gain on train. Infinite if there is none."""
    train = journal.scores.gains(trial.id, base.id, "train", as_bar=True)
    dev = journal.scores.gains(trial.id, base.id, "dev", as_bar=True)
    if train.sum() <= CLEAR_GAIN * np.linalg.norm(train):
        return math.inf
    standard_error = np.concatenate([train, dev]).std() * math.sqrt(1 / len(train) + 1 / len(dev))
    return float((train.mean() - dev.mean()) / standard_error) if standard_error else 0


def gain_over(journal: Journal, trial: Trial, base: Trial, split: Split) -> float:
    return mean_gain(journal.scores.gains(trial.id, base.id, split))


def passes(journal: Journal, trial: Trial, base: Trial, split: Split, metric: str | None = None) -> bool:
    """Whether it meets the constraints on this split and looks better than `base` there.

    A tie on a dev split that is too small to show a clear gain on train counts as better. Under
    `gate.no_regression`, better means that no item regresses and, on train, that one improves.
    """
    if split not in trial.splits or unmet(journal, trial, split):
        return False
    if journal.state.experiment.gate.no_regression and metric is None:
        improved, regressed = changes(journal, trial, base, split)
        return not regressed and (bool(improved) or split == "dev")
    gain = mean_gain(journal.scores.gains(trial.id, base.id, split, metric, as_bar=True))
    is_tie = gain == 0 and split == "dev" and metric is None
    return gain > 0 or (is_tie and _dev_shortfall(journal, trial, base) <= PROMOTED_SHORTFALL)


def unmet(journal: Journal, trial: Trial, split: Split) -> list[str]:
    """Margins count from the seed, or small losses would add up."""
    missed = list(trial.splits[split].unmet)
    for metric, margin in journal.state.experiment.objective.margins.items():
        if mean_gain(journal.scores.gains(trial.id, SEED, split, metric)) < -MARGIN_SHARE * margin * (1 + 1e-9):
            missed.append(
                f"{metric} within {MARGIN_SHARE * margin:g} of the seed's" if margin else f"the seed's {metric}"
            )
    return missed + _regressions(journal, trial, split)


def _regressions(journal: Journal, trial: Trial, split: Split) -> list[str]:
    """Models are shown this, so it names no dev item."""
    rival = journal.state.trials[trial.rival]
    if not (journal.state.experiment.gate.no_regression and split in rival.splits):
        return []
    if not (regressed := changes(journal, trial, rival, split)[1]):
        return []
    words = f"{len(regressed)} {split} item{'s' * (len(regressed) > 1)} regressed"
    if split == "train":
        names = [clip(journal.items(split)[item].id, 40) for item in regressed[:MOST_NAMED_ITEMS]]
        words += f": {', '.join(names)}{', ...' * (len(regressed) > len(names))}"
    return [f"the no-regression gate ({words})"]


def _beat_its_rival(journal: Journal, trial: Trial) -> bool:
    """One that a newer frontier beats on train has not been scored on dev."""
    rival = journal.state.trials[trial.rival]
    return trial.status == "scored" and all(passes(journal, trial, rival, split) for split in trial.splits)
