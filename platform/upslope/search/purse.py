"""What the search may still spend, once the verdict's share has been set aside."""

import math
from collections.abc import Iterable
from datetime import UTC, datetime

from upslope_evidence.journal import Journal
from upslope_evidence.records import Cost
from upslope_evidence.state import Trial
from upslope_workers.jobs import Allowance

# Test items may cost more than the ones measured so far.
MARGIN = 1.3


class Purse:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._state = journal.state

    def for_search(self, trial: Trial | None = None, uncounted_seconds: float = 0) -> Allowance:
        budget, aside = self._state.experiment.budget, self.set_aside()
        return Allowance(
            usd=max(0, budget.usd - aside.usd),
            tokens=max(0, budget.tokens - math.ceil(aside.tokens)),
            trial_tokens=budget.trial.tokens if trial else None,
            trial_seconds=max(0, budget.trial.seconds - trial.seconds - uncounted_seconds) if trial else None,
        )

    def for_verdict(self) -> Allowance:
        budget = self._state.experiment.budget
        return Allowance(usd=budget.usd, tokens=budget.tokens)

    def set_aside(self) -> Cost:
        """Enough for the seed and the dearest of the trials that could still rank first."""
        if self._state.seed.status == "running":
            return Cost()
        open_round = self._state.rounds[-1].trials if self._state.rounds and not self._state.rounds[-1].closed else []
        hopefuls = [self._state.frontier, *(trial for trial in open_round if "dev" in trial.scores)]
        costs = [self.verdict_cost([self._state.seed, trial]) for trial in hopefuls]
        return Cost(**{unit: max(getattr(cost, unit) for cost in costs) for unit in Cost.model_fields})

    def verdict_cost(self, trials: Iterable[Trial]) -> Cost:
        """The last call needs room for its worst case, whatever it then costs."""
        test, scores = self._state.start.splits.get("test"), self._journal.scores
        if test is None:
            return Cost()
        items = MARGIN * test.size * self._state.experiment.repeats_per_item
        costs = [(scores.cost_per_item(trial.id), scores.headroom[trial.id]) for trial in trials]
        return Cost(
            **{
                unit: sum(items * getattr(each, unit) for each, _ in costs)
                + max(getattr(room, unit) for _, room in costs)
                for unit in Cost.model_fields
            }
        )

    def left(self) -> Cost:
        budget, spend = self._state.experiment.budget, self._journal.store.ledger.spend(self._state.run)
        seconds = budget.minutes * 60 - self._state.seconds_at(datetime.now(UTC))
        return Cost(usd=budget.usd - spend.usd, tokens=budget.tokens - spend.tokens, seconds=seconds)

    def can_test(self, trials: Iterable[Trial]) -> bool:
        """Whether the money left would pay for these trials' test scores, if they cost no more than measured."""
        cost, left = self.verdict_cost(trials), self.left()
        return cost.usd / MARGIN <= left.usd and cost.tokens / MARGIN <= left.tokens

    def search_seconds(self) -> float:
        return self.left().seconds - self.set_aside().seconds
