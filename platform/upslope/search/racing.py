"""Setting up a trial's race against the frontier."""

import numpy as np

from upslope_evidence.journal import Journal
from upslope_evidence.race import FEWEST_RACED_ITEMS, Race
from upslope_evidence.records import SEED

RECENT_TRIALS = 12
SLOW_SPLIT_SECONDS = 10


def race_against_frontier(journal: Journal) -> Race | None:
    """Telling items go first: those whose outcome varied in earlier rounds. The rest keep their random order.

    Only earlier rounds count, so that every trial of a round, resumed or not, runs the same course.
    """
    state, scores = journal.state, journal.scores
    if not _is_worth_racing(journal):
        return None
    earlier = [trial for trial in state.trials.values() if trial.round < len(state.rounds)][-RECENT_TRIALS:]
    seen = np.ma.masked_invalid([scores.first_repeat(trial.id, "train") for trial in [state.frontier, *earlier]])
    spread = seen.std(axis=0).filled(0)
    order = np.argsort(-np.round(spread / (spread.max() or 1), 9), kind="stable")
    sign = state.experiment.objective.sign
    bar = sign * scores.values(state.frontier.id, "train")[order]
    return Race(order=order.tolist(), bar=bar.tolist(), failure=sign * scores.failure(state.frontier.id, "train"))


def _is_worth_racing(journal: Journal) -> bool:
    """A race now and then drops a real gain, so unless asked for, it is run only where it saves calls or time."""
    state, asked = journal.state, journal.state.experiment.search.race
    if asked is False or not state.experiment.data or state.start.splits["train"].size < FEWEST_RACED_ITEMS:
        return False
    each = journal.scores.cost_per_item(SEED)
    return bool(asked or each.usd or each.tokens or state.seed.splits["train"].seconds > SLOW_SPLIT_SECONDS)
