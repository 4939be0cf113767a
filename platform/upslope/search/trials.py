"""Taking a trial from its brief to its scores. Every step looks at the state first, so a resumed run repeats none."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from itertools import islice

import numpy as np

from upslope.search.gate import passes, unmet
from upslope.search.identical_runs import is_constant
from upslope.search.purse import Purse, TooDearError
from upslope.search.racing import race_of
from upslope_evidence.errors import InputError, OutageError, StoreError, TrialError
from upslope_evidence.events import ItemsScored, TrialEnded
from upslope_evidence.experiment import Split
from upslope_evidence.journal import Journal
from upslope_evidence.race import SMALLEST_BATCH, Race
from upslope_evidence.records import SEED, Cost
from upslope_evidence.trial import Trial
from upslope_workers.jobs import Allowance, Dispatcher, EditJob, EvaluateJob, Job

# The gateway has already been patient for minutes by the time a job reports an outage.
OUTAGE_PAUSES_SECONDS = (1, 15, 60)
KNOWN_COMMITS = 200
CANARY_REPEAT = 1_000_000
# Each block of the verdict has its own record of calls, or all would be given the first one's start-up calls.
BLOCK_OFFSET = 10_000_000
SEED_ADVICE = {
    "Read-only file system": "It may write beside its code, and in $HOME and $TMPDIR, but nowhere else.",
    "no reply within": 'Raise timeout_seconds if it is slow. A command must print {"id": ..., "output": ...} on one '
    "line for each line that it reads, and flush it at once (jq --unbuffered, for example).",
    "ModuleNotFoundError": "Check the name. For a package, say where it is installed: environment: {python: .venv}",
    "No such file|not found|Cannot find module": "A sandbox has the environment's programs on its PATH, and of the "
    "repository the code and the data files that the seed needs. Name a file that git ignores, or that only a check "
    "reads, in `include`. Name node_modules, or a compiler that is not installed system-wide, in `mounts`.",
}


class RaceLostError(Exception):
    pass


class SetAsideError(TrialError):
    """Something that the trial calls is down, while the seed can be scored. A resume takes the trial up again."""


class Trials:
    def __init__(self, journal: Journal, dispatcher: Dispatcher, purse: Purse) -> None:
        self._journal = journal
        self._state = journal.state
        self._dispatcher = dispatcher
        self._purse = purse

    async def score_seed(self, after_train: Callable[[], Awaitable[None]] | None = None) -> None:
        """Raises InputError if the seed cannot run, or what `after_train` raises."""
        seed = self._state.seed
        if seed.status != "running":
            return
        try:
            if self._state.experiment.checks:
                await self.edit(seed)
            await self.score(seed, "train")
            if after_train:
                await after_train()
            await self.score(seed, "dev")
        except TrialError as error:
            raise _seed_error(str(error), self._state.run) from None
        self._journal.append(TrialEnded(trial=SEED, status="scored"))

    async def run(self, trial: Trial) -> None:
        """Ends the trial with a status. Raises only what stops the whole search."""
        split: Split = "train"
        try:
            race = race_of(self._journal, trial)
            await self.edit(trial, race)
            if (first := self._state.first_with_commit[trial.commit or ""]) != trial.id:
                return self._journal.append(TrialEnded(trial=trial.id, status="dropped", reason=f"it repeats {first}"))
            probe_seconds = await self._probe_cost(trial, race)
            async with self._purse.admit(trial):
                await self.score(trial, split, probe_seconds, race)
                if self._is_contender(trial) or not self._state.experiment.search.race:
                    split = "dev"
                    await self.score(trial, split)
            missed = sorted({rule for each in trial.splits for rule in unmet(self._journal, trial, each)})
            end = TrialEnded(
                trial=trial.id, status="scored", reason=f"it misses {', '.join(missed)}" if missed else None
            )
        except RaceLostError as error:
            end = TrialEnded(trial=trial.id, status="dropped", reason=str(error), lost_race=True)
        except SetAsideError as error:
            end = TrialEnded(trial=trial.id, status="dropped", reason=str(error), cut_short=True, by_outage=True)
        except TooDearError as error:
            end = TrialEnded(trial=trial.id, status="dropped", reason=str(error), cut_short=True)
        except TrialError as error:
            reason, detail = (str(error), None) if split == "train" else ("it failed on the dev split", str(error))
            waits = trial.edit and trial.edit.work and trial.edit.work.awaits_approval  # That is no failure.
            end = TrialEnded(trial=trial.id, status="dropped" if waits else "failed", reason=reason, detail=detail)
        return self._journal.append(end)

    async def evaluate(
        self,
        trial: Trial,
        split: Split,
        items: Sequence[int],
        repeat: int,
        allowance: Allowance,
        race: Race | None = None,
        block: int = 0,
    ) -> float:
        revision = trial.revision
        is_searching = split != "test" and repeat in self._state.repeats(split)
        assert revision
        job = EvaluateJob(
            run=self._state.run,
            resumes=self._state.resumes,
            trial=trial.id,
            allowance=allowance,
            revision=revision,
            split=split,
            items=tuple(items),
            repeat=repeat,
            offset=trial.offset if is_searching else block * BLOCK_OFFSET,
            reuse=self._state.experiment.reuses_calls and split != "test" and not self._state.finalists,
            race=race,
        )
        return await self._dispatch(job) if items else 0

    async def edit(self, trial: Trial, race: Race | None = None) -> None:
        if trial.edit is None:
            parent = self._state.trials[trial.hypothesis.parent]
            assert parent.revision
            is_seed = trial.id == SEED  # Its empty patch takes it through the checks.
            job = EditJob(
                run=self._state.run,
                resumes=self._state.resumes,
                trial=trial.id,
                allowance=self._purse.for_search(trial),
                parent=parent.revision,
                parent_trial=parent.id,
                brief=trial.start.brief,
                patch=self._journal.store.blobs.put(b"") if is_seed else trial.start.patch,
                file=trial.hypothesis.file,
                function=trial.hypothesis.function,
                known=() if is_seed else tuple(self._state.first_with_commit)[-KNOWN_COMMITS:],
                first_items=() if is_seed else self._first_items(parent, race),
                scoring_tokens=0 if is_seed else self._purse.scoring_tokens(parent),
                offset=trial.offset,
            )
            await self._dispatch(job)
        assert trial.edit
        if trial.edit.problem:
            raise TrialError(trial.edit.problem)

    async def score(self, trial: Trial, split: Split, seconds: float = 0, race: Race | None = None) -> None:
        if split in trial.splits:
            return
        for repeat in self._state.repeats(split):
            missing = self._journal.scores.missing(trial.id, split, repeat)
            for items in self.batches(missing):
                if self.copy_if_constant(trial, split):
                    break
                seconds += await self._evaluate_or_set_aside(
                    trial, split, items, repeat, seconds, None if repeat else race
                )
            if self._journal.scores.missing(trial.id, split, repeat):
                self._raise_if_all_failed(trial, split)
                raise RaceLostError(self._standing(trial))
        self._raise_if_all_failed(trial, split)
        self._journal.append(self._journal.scores.total(trial.id, split, seconds))

    def copy_if_constant(self, trial: Trial, split: Split) -> bool:
        """If every run of a trial without data has given the same result, the rest of the split gets it too."""
        if not is_constant(self._journal, trial.id):
            return False
        repeat, first = self._state.repeats(split)[0], self._journal.traces(trial.id, "train")[0]
        if items := self._journal.scores.missing(trial.id, split, repeat):
            traces = [first.model_copy(update={"item": item, "calls": ()}).model_dump() for item in items]
            copies = ItemsScored(
                trial=trial.id,
                split=split,
                repeat=repeat,
                items=tuple(items),
                metrics={name: (value,) * len(items) for name, value in first.metrics.items()},
                failed=(),
                traces=self._journal.store.blobs.put_json(traces),
                paid=Cost(),
                headroom=Cost(),
                copied=True,
            )
            self._journal.append(copies)
        return True

    def batches(self, items: list[int]) -> list[list[int]]:
        """Without data each sample gets a fresh process, so that none can profit from the one before."""
        return [items] if self._state.experiment.data else [[item] for item in items]

    def _is_contender(self, trial: Trial) -> bool:
        """For the frontier, or for the Pareto front."""
        metrics = (None, *self._state.experiment.objective.also)
        return any(passes(self._journal, trial, self._state.frontier, "train", metric) for metric in metrics)

    def _first_items(self, parent: Trial, race: Race | None) -> tuple[int, ...]:
        """The race's first items that the parent could run."""
        is_sound = ~np.isnan(self._journal.scores.of_repeat(parent.id, "train", 0))
        order = race.order if race else range(len(is_sound))
        return tuple(islice((item for item in order if is_sound[item]), SMALLEST_BATCH))

    def _raise_if_all_failed(self, trial: Trial, split: Split) -> None:
        if not self._journal.scores.has_any(trial.id, split):
            raise TrialError(
                f"it failed on every item that it ran: {self._journal.short_traces(trial.id, split)[0].error}"
            )

    def _standing(self, trial: Trial) -> str:
        """Counts, since a mean over some of the items would be mistaken for a score."""
        scores, rival = self._journal.scores, trial.rival
        gains = scores.gains(trial.id, rival, "train", as_bar=True)
        count = len(gains) - len(scores.missing(trial.id, "train", 0))
        better, worse = (gains > 0).sum(), (gains < 0).sum()
        return f"after {count} train items it was better than {rival} on {better} and worse on {worse}"

    async def _probe_cost(self, trial: Trial, race: Race | None) -> float:
        """Scores a few items first where calls are made, to learn what the rest will cost."""
        experiment, scores = self._state.experiment, self._journal.scores
        if not (experiment.models.workflow or experiment.services or scores.cost_per_item(SEED).tokens):
            return 0
        order, missing = race.order if race else range(SMALLEST_BATCH), set(scores.missing(trial.id, "train", 0))
        first = [item for item in order[: SMALLEST_BATCH if experiment.data else 1] if item in missing]
        return await self._evaluate_or_set_aside(trial, "train", first, 0, 0)

    async def _evaluate_or_set_aside(
        self,
        trial: Trial,
        split: Split,
        items: Sequence[int],
        repeat: int,
        seconds_so_far: float,
        race: Race | None = None,
    ) -> float:
        """An outage that only this trial meets neither fails it nor holds up the run."""
        evaluate = partial(self.evaluate, trial, split, items, repeat, race=race)
        try:
            return await evaluate(self._purse.for_search(trial, seconds_so_far))
        except OutageError as outage:
            makes_calls = self._journal.scores.cost_per_item(SEED).tokens or self._state.experiment.services
            if isinstance(outage, StoreError) or trial.id == SEED or not makes_calls:
                raise
        fresh = CANARY_REPEAT + self._state.number
        await self.evaluate(self._state.seed, "train", [0], fresh, self._purse.for_search())
        try:  # The outage may have ended just before the seed was tried.
            return await evaluate(self._purse.for_search(trial, seconds_so_far))
        except StoreError:
            raise
        except OutageError as outage:
            raise SetAsideError(f"it met an outage that the seed does not: {outage}") from None

    async def _dispatch(self, job: Job) -> float:
        for pause_seconds in OUTAGE_PAUSES_SECONDS:
            try:
                return await self._attempt(job)
            except StoreError:
                raise
            except OutageError:
                await asyncio.sleep(pause_seconds)
        return await self._attempt(job)

    async def _attempt(self, job: Job) -> float:
        seconds = await self._dispatcher.run(job)
        self._journal.refresh()
        return seconds


def _seed_error(problem: str, run: str) -> InputError:
    if "budget.trial" in problem:
        advice = f"Raise that limit: upslope resume {run} --set budget.trial.KEY=VALUE"
        return InputError(f"The seed itself does not fit a trial's budget: {problem}\n{advice}", key="budget.trial")
    key = "checks" if problem.startswith("the check") else "grade" if " grade" in problem.split("\n")[0] else "run"
    advice = next((words for sign, words in SEED_ADVICE.items() if re.search(sign, problem)), "Fix that and run again.")
    return InputError(f"The seed cannot be scored, so nothing was tried: {problem}\n{advice}", key=key)
