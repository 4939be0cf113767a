"""What each change in the best trial is worth, and the smallest patch that keeps its gain.

Each change is taken out in turn, and what is left is scored as an ablation: a trial that is no part of the search.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from upslope.search.gate import contenders, gain_over, unmet
from upslope.search.purse import Purse
from upslope.search.racing import is_dear
from upslope.search.statistics import interval, mean_gain
from upslope.search.trials import Trials
from upslope_evidence.errors import BudgetError, TrialError
from upslope_evidence.events import TrialEnded, TrialStarted, WorthMeasured
from upslope_evidence.experiment import Split
from upslope_evidence.journal import Journal
from upslope_evidence.records import SEED, Cost, Gain, Hypothesis, Revision, Worth
from upslope_evidence.trial import Trial
from upslope_workers.watch import together
from upslope_workers.workspace.repository import Repository

KEPT_SHARE = 0.95
# Dev goes first, since it alone is usually enough to show that a change must stay.
VISIBLE: tuple[Split, ...] = ("dev", "train")
UNPAID = "the budget could not pay for it beside the verdict"


class _UnpaidError(Exception):
    pass


async def measure_worth(journal: Journal, repository: Repository, trials: Trials, purse: Purse) -> None:
    """Does nothing unless there are two changes or more, and together they gain."""
    state, best = journal.state, journal.state.frontier
    if not (state.experiment.search.worth and len(state.changes(best)) > 1 and _beats_the_seed(journal)):
        return
    if not (state.worth and state.worth.trial == best.id):
        measured = await _Study(journal, repository, trials, purse).run()
        # These were begun before a crash, for a frontier that the resumed search has since passed.
        stale = [trial.id for trial in state.ablations if trial.status == "running"]
        journal.append(
            *(TrialEnded(trial=name, status="dropped", reason="it is not needed") for name in stale), measured
        )


def leaders(journal: Journal) -> list[Trial]:
    """The first finalists, in order: the frontier and its smallest patch.

    A fork can start below the seed and stay there. Then it is the best of its trials that beat the seed, if any does.
    """
    state, worth = journal.state, journal.state.worth
    if not _beats_the_seed(journal):
        return contenders(journal, state.candidates, state.seed)[:1]
    if not (worth and worth.smallest and worth.trial == state.frontier.id):
        return [state.frontier]
    return [state.frontier, state.trials[worth.smallest]][:: -1 if worth.ranks_first else 1]


def _beats_the_seed(journal: Journal) -> bool:
    state = journal.state
    if state.start.fork is None:
        return state.frontier is not state.seed
    return gain_over(journal, state.frontier, state.seed, "dev") > 0 or bool(
        contenders(journal, [state.frontier], state.seed)
    )


class _Study:
    """Every step looks at the state first, so a resumed run repeats none."""

    def __init__(self, journal: Journal, repository: Repository, trials: Trials, purse: Purse) -> None:
        self._journal = journal
        self._state = journal.state
        self._best = journal.state.frontier
        self._repository = repository
        self._trials = trials
        self._purse = purse
        self._promised: dict[str, Cost] = {}

    async def run(self) -> WorthMeasured:
        changes = self._state.changes(self._best)
        rests = [await self._take_out(change, self._best) for change in changes]
        worths = await together(*map(self._weigh, changes, rests))
        smallest, removed = await self._shrink(worths)
        return WorthMeasured(
            trial=self._best.id,
            changes=tuple(worths),
            smallest=smallest.id if removed else None,
            removed=removed,
            ranks_first=bool(removed) and self._keeps(smallest, 1) and self._can_be_tested(smallest),
        )

    async def _weigh(self, change: Trial, rest: Revision | None) -> Worth:
        if rest is None:
            return Worth(trial=change.id, outcome="needed", reason="later changes rewrite its lines")
        try:
            trial = await self._scored(rest, (change.id,))
        except _UnpaidError as error:
            return Worth(trial=change.id, outcome="unmeasured", reason=str(error))
        if trial.status == "failed":
            return Worth(trial=change.id, outcome="needed", without=trial.id, reason=f"without it, {trial.reason}")
        gains = {split: self._lost_by(trial, split) for split in VISIBLE if split in trial.splits}
        missed = sorted({rule for split in gains for rule in unmet(self._journal, trial, split)})
        reason = f"without it, the patch misses {', '.join(missed)}" if missed else None
        return Worth(trial=change.id, outcome="measured", gains=gains, without=trial.id, reason=reason)

    def _lost_by(self, trial: Trial, split: Split) -> Gain:
        losses = 0 - self._journal.scores.gains(trial.id, self._best.id, split, as_bar=True)
        low, high = interval(losses, [item.group for item in self._journal.items(split)])
        return Gain(split=split, mean=mean_gain(losses), low=low, high=high)

    async def _shrink(self, worths: list[Worth]) -> tuple[Trial, tuple[str, ...]]:
        """Changes go one at a time, since two that can stand in for each other each look worthless.

        The newest go first, which may free the older ones that they depend on.
        """
        smallest, removed = self._best, tuple[str, ...]()
        for worth in reversed(worths):
            may_be_free = bool(removed) and worth.outcome == "needed"
            if not (may_be_free or (worth.without and self._keeps(self._state.trials[worth.without], KEPT_SHARE))):
                continue
            rest = await self._take_out(self._state.trials[worth.trial], smallest)
            if rest and await self._patch_bytes(rest) < await self._patch_bytes(_revision(smallest)):
                with suppress(_UnpaidError):
                    trial = await self._scored(rest, (worth.trial, *removed))
                    if self._keeps(trial, KEPT_SHARE):
                        smallest, removed = trial, (worth.trial, *removed)
        return smallest, removed

    def _keeps(self, trial: Trial, share: float, splits: tuple[Split, ...] = VISIBLE) -> bool:
        """Whether it meets the constraints, and has this share of the best trial's gain in each objective and split."""
        scores, best, also = self._journal.scores, self._best.id, self._state.experiment.objective.also

        def keeps(split: Split, metric: str | None) -> bool:
            whole = max(0, mean_gain(scores.gains(best, SEED, split, metric)))
            return -mean_gain(scores.gains(trial.id, best, split, metric, as_bar=True)) <= (1 - share) * whole

        if trial.status == "failed" or any(s not in trial.splits or unmet(self._journal, trial, s) for s in splits):
            return False
        return all(keeps(split, metric) for split in splits for metric in (None, *also))

    def _can_be_tested(self, trial: Trial) -> bool:
        """The verdict's share was set aside for the best trial, and a smaller patch may be dearer to run."""
        ours, theirs = (self._purse.verdict_cost([self._state.seed, each]) for each in (trial, self._best))
        return (Cost.most([self._purse.left(), theirs]) - ours).is_covered()

    async def _scored(self, revision: Revision, removed: tuple[str, ...]) -> Trial:
        """A trial with this code, which has failed or has a dev score. Raises _UnpaidError."""
        trial = self._known(revision, removed)
        if trial is None:
            patch = await self._diff(_revision(self._best), revision)
            self._check_budget("dev")
            trial = self._begin(patch, removed)
        if trial.status == "running":
            self._journal.append(await self._score(trial))
        if trial.status != "failed" and "dev" not in trial.splits:
            raise _UnpaidError(trial.reason)
        return trial

    def _known(self, revision: Revision, removed: tuple[str, ...]) -> Trial | None:
        """Taking out the last change, for one, leaves the frontier before it, which costs nothing."""
        for trial in self._state.trials.values():
            is_whole = trial.commit == revision.commit and all(split in trial.scores for split in VISIBLE)
            was_unpaid = trial.end and trial.status == "dropped" and not trial.end.lost_race
            if is_whole or ((trial.parent, trial.start.without) == (self._best.id, removed) and not was_unpaid):
                return trial
        return None

    def _begin(self, patch: bytes, removed: tuple[str, ...]) -> Trial:
        name = f"w{max((int(trial.id[1:]) for trial in self._state.ablations), default=0) + 1}"
        hypothesis = Hypothesis(title=f"{self._best.id} without {', '.join(removed)}", parent=self._best.id)
        blob = self._journal.store.blobs.put(patch)
        self._journal.append(TrialStarted(trial=name, hypothesis=hypothesis, patch=blob, without=removed))
        return self._state.trials[name]

    async def _score(self, trial: Trial) -> TrialEnded:
        try:
            async with self._paying("dev", trial):
                await self._trials.edit(trial)
                await self._trials.score(trial, "dev")
            is_sparing = self._state.experiment.search.race and is_dear(self._journal)
            if is_sparing and not self._keeps(trial, KEPT_SHARE, ("dev",)):
                reason = "it loses too much on dev to be worth scoring on train"
                return TrialEnded(trial=trial.id, status="dropped", reason=reason, lost_race=True)
            async with self._paying("train", trial):
                await self._trials.score(trial, "train")
        except _UnpaidError as error:
            return TrialEnded(trial=trial.id, status="dropped", reason=str(error))
        except TrialError as error:
            is_checked = trial.edit and not trial.edit.problem
            reason, detail = ("it cannot be scored", str(error)) if is_checked else (str(error), None)
            return TrialEnded(trial=trial.id, status="failed", reason=reason, detail=detail)
        return TrialEnded(trial=trial.id, status="scored")

    @asynccontextmanager
    async def _paying(self, split: Split, trial: Trial) -> AsyncIterator[None]:
        """A split is begun only if it can be finished. Its calls run under the search's ceiling all the same."""
        self._promised[trial.id] = self._check_budget(split, trial)
        try:
            async with asyncio.timeout(self._purse.search_seconds()):
                yield
        except (BudgetError, TimeoutError):
            raise _UnpaidError(UNPAID) from None
        finally:
            del self._promised[trial.id]

    def _check_budget(self, split: Split, trial: Trial | None = None) -> Cost:
        """What is left to pay for this split, going by the best trial's costs."""
        if self._state.finish_requested:
            raise _UnpaidError("the verdict was asked for at once")
        scores, repeats = self._journal.scores, self._state.repeats(split)
        size = self._state.start.splits[split].size
        items = sum(len(scores.missing(trial.id, split, repeat)) if trial else size for repeat in repeats)
        cost = scores.cost_per_item(self._best.id) * items
        left = self._purse.left() - self._purse.set_aside() - scores.headroom[self._best.id]
        left -= sum(self._promised.values(), cost)
        if items and not (left.is_covered() and left.seconds >= 0):
            raise _UnpaidError(UNPAID)
        return cost

    async def _take_out(self, change: Trial, trial: Trial) -> Revision | None:
        before = self._state.trials[change.hypothesis.parent]
        return await asyncio.to_thread(self._repository.merge, *map(_revision, (change, trial, before)))

    async def _patch_bytes(self, revision: Revision) -> int:
        """Context is left out, since taking a change out can split a hunk in two."""
        lines = (await self._diff(self._state.start.seed, revision)).split(b"\n")
        return sum(len(line) for line in lines if not line.startswith((b" ", b"@@")))

    async def _diff(self, old: Revision, new: Revision) -> bytes:
        return await asyncio.to_thread(self._repository.diff, old, new, self._state.start.origin.prefix)


def _revision(trial: Trial) -> Revision:
    assert trial.revision
    return trial.revision
