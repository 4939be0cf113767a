"""What the search may still spend, once the verdict's share has been set aside."""

import asyncio
import math
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from datetime import UTC, datetime

from upslope.search import noise
from upslope_evidence.errors import BudgetError
from upslope_evidence.experiment import SPLITS
from upslope_evidence.journal import Journal
from upslope_evidence.records import Cost
from upslope_evidence.trial import Trial
from upslope_workers.jobs import Allowance

# Test items may cost more than the ones measured so far.
MARGIN = 1.3
# The share of each unit of the budget that the verdict may spend on starting processes, beyond its fewest blocks.
STARTUP_SHARE = 0.1
# A trial starts a process for its first items, one for the rest of train, and one for dev.
STARTUPS_PER_TRIAL = 3


class TooDearError(BudgetError):
    """This trial costs more than is left. A cheaper one may not."""


class Purse:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._state = journal.state
        self._admitted: dict[str, Trial] = {}
        self._turn = asyncio.Condition()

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

    @asynccontextmanager
    async def admit(self, trial: Trial) -> AsyncIterator[None]:
        """Waits until the budget can see this trial through to a verdict, beside those already admitted.

        Without this, trials would share the last of the money, and none would finish. Raises TooDearError.
        """
        async with self._turn:
            while not self._left_for(*self._admitted.values(), trial).is_covered():
                if not self._admitted:
                    raise TooDearError("What is left of the budget cannot pay for its scores and its verdict.")
                await self._turn.wait()
            self._admitted[trial.id] = trial
        try:
            yield
        finally:
            del self._admitted[trial.id]
            async with self._turn:
                self._turn.notify_all()

    def set_aside(self, *more: Trial) -> Cost:
        """Enough for the seed and the dearest of the trials that could still rank first."""
        state = self._state
        if state.seed.status == "running":
            return Cost()
        unjudged = (trial for trial in state.unjudged.values() if "dev" in trial.splits)
        hopefuls = [state.frontier, *self._admitted.values(), *more, *unjudged]
        return Cost.most(self.verdict_cost([state.seed] if t is state.seed else [state.seed, t]) for t in hopefuls)

    def verdict_cost(self, trials: Sequence[Trial], passes: int = 1) -> Cost:
        """Of testing these trials in blocks. The last call needs room for its worst case, whatever it then costs."""
        test, scores = self._state.start.splits.get("test"), self._journal.scores
        if test is None:
            return Cost()
        items = sum((scores.cost_per_item(trial.id) for trial in trials), Cost()) * (test.size * passes)
        startups = self._startup_cost(trials) * (self.blocks(trials) + (passes - 1) * (noise.RECHECKS + 2))
        headroom = Cost.most(scores.headroom[trial.id] for trial in trials)
        return (items + startups) * (MARGIN * self._state.experiment.repeats_per_item) + headroom

    def blocks(self, trials: Sequence[Trial]) -> int:
        """How many blocks a noisy test of these trials takes. There are fewer where a process is expensive to start."""
        state, budget = self._state, self._state.experiment.budget
        groups = state.start.splits["test"].groups
        if state.experiment.data is None:
            return groups
        if state.blocks:
            return state.blocks.count
        room = Cost(usd=budget.usd, tokens=budget.tokens, seconds=budget.minutes * 60) * STARTUP_SHARE
        each = self._startup_cost(trials) * state.experiment.repeats_per_item
        affordable = min([noise.MOST_BLOCKS, *(getattr(room, unit) / cost for unit, cost in each if cost)])
        return min(groups, max(noise.FEWEST_BLOCKS, int(affordable)))

    def trial_cost(self, ours: Cost) -> Cost:
        """Of one more trial like the frontier, if our own calls for it cost `ours`."""
        state, splits = self._state, self._state.start.splits
        items = (splits["train"].size + splits["dev"].size) * state.experiment.repeats_per_item
        startups = self._startup_cost([state.frontier]) * STARTUPS_PER_TRIAL
        return self._journal.scores.cost_per_item(state.frontier.id) * items + startups + ours

    def scoring_tokens(self, parent: Trial) -> int:
        """The tokens that scoring a child of `parent` on train and dev is expected to need."""
        splits, scores = self._state.start.splits, self._journal.scores
        items = sum(each.size for name, each in splits.items() if name != "test")  # A solve has no dev split.
        cost = scores.cost_per_item(parent.id) * (items * self._state.experiment.repeats_per_item)
        cost += self._startup_cost([parent]) * STARTUPS_PER_TRIAL
        return math.ceil((cost * MARGIN + scores.headroom[parent.id]).tokens)

    def trials_left(self, ours: Cost) -> dict[str, float]:
        """How many such trials what is left of each unit of the budget pays for."""
        state, headroom = self._state, self._journal.scores.headroom[self._state.frontier.id]
        room = self.left() - self.verdict_cost([state.seed, state.frontier]) - headroom
        return {unit: getattr(room, unit) / cost if cost else math.inf for unit, cost in self.trial_cost(ours)}

    def left(self) -> Cost:
        budget, spend = self._state.experiment.budget, self._journal.store.ledger.spend(self._state.run)
        seconds = budget.minutes * 60 - self._state.seconds_at(datetime.now(UTC))
        return Cost(usd=budget.usd - spend.charged_usd, tokens=budget.tokens - spend.tokens, seconds=seconds)

    def search_seconds(self) -> float:
        return self.left().seconds - self.set_aside().seconds

    def _startup_cost(self, trials: Sequence[Trial]) -> Cost:
        return sum((self._journal.scores.startup_cost(trial.id) for trial in trials), Cost())

    def _left_for(self, *trials: Trial) -> Cost:
        scores, left = self._journal.scores, self.left() - self.set_aside(*trials)
        left -= self._startup_cost(trials) * (STARTUPS_PER_TRIAL - 1)
        for trial in trials:
            passes = [(split, repeat) for split in SPLITS[:2] for repeat in self._state.repeats(split)]
            left -= scores.cost_per_item(trial.id) * sum(len(scores.missing(trial.id, *each)) for each in passes)
        return left - Cost.most(scores.headroom[trial.id] for trial in trials)
