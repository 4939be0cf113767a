"""Telling that a workflow without data gives the same result every time, so that its repeats are one observation."""

import numpy as np

from upslope_evidence.journal import Journal
from upslope_evidence.records import SEED
from upslope_evidence.scores import Values

FEWEST_RUNS = 3


def is_constant(journal: Journal, trial: str) -> bool:
    """Whether further runs would be wasted.

    If the seed varies, it takes twice as many runs to believe that a trial does not. A workflow that only passes or
    fails may well repeat by chance, so it is never cut short.
    """
    if journal.state.experiment.data:
        return False
    results = _results(journal, trial)
    needed = FEWEST_RUNS if trial == SEED or is_constant(journal, SEED) else 2 * FEWEST_RUNS
    return len(results) >= needed and _is_one_value(results) and results[0, 0] not in (0, 1)


def is_one_observation(journal: Journal, trial: str) -> bool:
    """Whether the gain of a trial that has been tested rests on one number, repeated.

    So it is, too, when a script prints the same score of its own whatever item it is given.
    """
    experiment, ours = journal.state.experiment, _results(journal, trial)
    if experiment.data:
        return experiment.is_self_reported and _is_one_value(ours) and ours[0, 0] not in (0, 1)
    return is_constant(journal, trial) or (_is_one_value(ours) and _is_one_value(_results(journal, SEED)))


def _results(journal: Journal, trial: str) -> Values:
    """A row for each run so far, with the objective's metric first, and NaN where it failed."""
    state, scores = journal.state, journal.scores
    rows = []
    for split in state.start.splits:
        repeat = state.repeats(split)[0]
        columns = [scores.of_repeat(trial, split, repeat, metric) for metric in state.experiment.objective.required]
        rows.append(np.stack(columns, axis=1)[scores.scored(trial, split)])
    return np.concatenate(rows)


def _is_one_value(results: Values) -> bool:
    return bool(np.allclose(results, results[:1], rtol=1e-9, atol=0))
