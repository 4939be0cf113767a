"""Scoring the seed and the finalists on the test split, in the way that `noise` lays down."""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from upslope.search import noise
from upslope.search.purse import Purse
from upslope.search.trials import Trials
from upslope_evidence.errors import BudgetError, OutageError, TrialError
from upslope_evidence.events import BlocksChosen
from upslope_evidence.experiment import Split
from upslope_evidence.journal import Journal
from upslope_evidence.records import SEED, Cost
from upslope_evidence.scores import Values
from upslope_evidence.trial import Trial
from upslope_workers.watch import together

# Results and calls are recorded by repeat number. These are added to keep each kind of pass apart from the others.
BLOCKS_REPEAT = 2_000_000
CHECKS_REPEAT = 3_000_000
# A test that makes no calls and is quicker than this costs too little to be worth a first look at dev.
QUICK_TEST_SECONDS = 10


class Comparison:
    """Every step looks at the state first, so a resumed run repeats none.

    A trial that cannot be run at all gets no test score, and `problems` says why. For the seed that is an outage.
    `unconfirmed` are the runners-up that turned out to be noisy after a test in one process, and so have no interval.
    """

    def __init__(self, journal: Journal, trials: Trials, purse: Purse) -> None:
        self.journal = journal
        self.problems: dict[str, str] = {}
        self.unconfirmed: set[str] = set()
        self._state = journal.state
        self._trials = trials
        self._purse = purse
        self._seconds: dict[str, float] = defaultdict(float)

    async def score_finalists(self, first: Trial, runners_up: Sequence[Trial]) -> None:
        """Raises BudgetError. Runners-up give way when money is short, so that the first keeps its verdict."""
        state, needed = self._state, list(dict.fromkeys([self._state.seed, first]))
        if not (state.blocks or "test" in first.splits or await self._is_one_process_enough(first)):
            self._choose_blocks(needed)
        if state.blocks:
            return await self._score_in_blocks(needed, runners_up)
        await self.score(needed)
        self.unconfirmed = {trial.id for trial in runners_up}
        for trial in runners_up:
            if await noise.is_deterministic(_Pair(self, trial)):
                self.unconfirmed.remove(trial.id)
            self._add_totals([trial])
        return None

    async def score(self, trials: Sequence[Trial]) -> None:
        """Scores trials as the finalists were scored. Raises BudgetError."""
        if not (self._state.blocks or self._state.experiment.data):
            self._choose_blocks(trials)
        if self._state.blocks:
            return await self._score_in_blocks(trials, ())
        await self.score_whole(trials)
        return self._add_totals(trials)

    def observations(self) -> list[str]:
        """For each test item, a name that it shares with the items that are not independent of it."""
        groups, blocks = [item.group for item in self.journal.items("test")], self._state.blocks
        return [str(block) for block in noise.blocks_of(groups, blocks.count)] if blocks else groups

    async def score_whole(self, trials: Sequence[Trial]) -> None:
        for repeat in self._state.repeats("test"):
            await self.run(trials, "test", range(self._state.start.splits["test"].size), repeat)

    async def run(
        self, trials: Sequence[Trial], split: Split, items: Sequence[int], repeat: int, block: int = 0
    ) -> None:
        """Gives each trial a fresh process for those of the items that it has no result for."""
        for side_by_side in [[trial] for trial in trials] if self._is_timed else [trials]:
            await together(*(self._run_one(trial, split, items, repeat, block) for trial in side_by_side))

    async def _run_one(self, trial: Trial, split: Split, items: Sequence[int], repeat: int, block: int) -> None:
        if trial.id in self.problems or self._trials.copy_if_constant(trial, split):
            return
        missing = sorted(set(items).intersection(self.journal.scores.missing(trial.id, split, repeat)))
        try:
            seconds = await self._trials.evaluate(trial, split, missing, repeat, self._purse.for_verdict(), block=block)
            self._seconds[trial.id] += seconds
        except TrialError as error:
            if trial.id == SEED:
                advice = f"To try again: upslope resume {self._state.run}"
                raise OutageError(f"The seed could not be run for the verdict: {error}\n{advice}") from None
            self.problems[trial.id] = f"{trial.id} could not be run for the verdict: {error}"

    @property
    def _is_timed(self) -> bool:
        return self._state.experiment.is_timed or "seconds" in self._state.experiment.objective.required

    async def _is_one_process_enough(self, trial: Trial) -> bool:
        state, pair = self._state, _Pair(self, trial)
        if state.experiment.data and trial is state.seed:
            return True
        if self._is_timed:
            return False
        scores, both = self.journal.scores, (state.seed, trial)
        cost = sum((scores.cost_per_item(each.id) for each in both), Cost()) * state.start.splits["test"].size
        is_cheap = not (cost.usd or cost.tokens) and cost.seconds < QUICK_TEST_SECONDS
        if not (is_cheap or any(scores.scored(each.id, "test").any() for each in both)):
            # If the results then fail to repeat, the split is paid for a second time.
            can_pay_twice = (self._purse.left() - self._purse.verdict_cost([state.seed, trial], passes=2)).is_covered()
            if not (can_pay_twice and await noise.looks_deterministic(pair)):
                return trial.id in self.problems
        return await noise.is_deterministic(pair) or trial.id in self.problems

    def _choose_blocks(self, trials: Sequence[Trial]) -> None:
        """Without data, each sample has always had a process of its own, so the results so far still count."""
        first = self._state.repeats("test")[0] + (BLOCKS_REPEAT if self._state.experiment.data else 0)
        self._seconds.clear()
        self.journal.append(BlocksChosen(count=self._purse.blocks(trials), repeat=first))

    async def _score_in_blocks(self, needed: Sequence[Trial], optional: Sequence[Trial]) -> None:
        """All take a block at the same time, or in a random order, so that a drifting model or machine favours none."""
        blocks: dict[str, list[int]] = defaultdict(list)
        for item, name in enumerate(self.observations()):
            blocks[name].append(item)
        turns = [(repeat, *block) for repeat in self._state.repeats("test") for block in enumerate(blocks.values(), 1)]
        for done, (repeat, number, items) in enumerate(turns):
            rest = self._purse.verdict_cost(needed) * (1 - done / len(turns))
            if optional and not (self._purse.left() - rest).is_covered():
                optional = ()
            order = [*needed, *optional]
            random.Random(f"{self._state.run}/{repeat}/{number}").shuffle(order)
            try:
                await self.run(order, "test", items, repeat, number)
            except BudgetError:
                if not optional:
                    raise
                optional = ()
                await self.run(needed, "test", items, repeat, number)
        self._add_totals([*needed, *optional])

    def _add_totals(self, trials: Sequence[Trial]) -> None:
        finished = [trial for trial in trials if "test" not in trial.splits and trial.id not in self.problems]
        self.journal.append(*(self.journal.scores.total(t.id, "test", self._seconds[t.id]) for t in finished))


@dataclass(frozen=True)
class _Pair:
    """The seed and a finalist of a stored run, as `noise.Pair`."""

    comparison: Comparison
    trial: Trial

    def gains(self, split: Split) -> list[Values]:
        journal = self.comparison.journal
        metrics = (None, *journal.state.experiment.objective.margins)
        return [journal.scores.gains(self.trial.id, SEED, split, metric) for metric in metrics]

    async def score_in_one_process(self) -> None:
        await self.comparison.score_whole([self.comparison.journal.state.seed, self.trial])

    async def repeats_exactly(self, split: Split, items: Sequence[int], check: int) -> bool:
        journal = self.comparison.journal
        both = [journal.state.seed, self.trial]
        repeat = CHECKS_REPEAT + journal.state.reopenings * noise.RECHECKS + check
        await self.comparison.run(both, split, items, repeat)
        return all(journal.scores.is_repeated(trial.id, split, repeat, items) for trial in both)
