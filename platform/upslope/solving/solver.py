"""The steps of a solve. As in the search, each looks at the journal first, so resuming is running this again."""

import asyncio
from collections.abc import Awaitable
from functools import cached_property
from typing import TypeVar

from upslope.search.context import Context
from upslope.search.limits import Limit
from upslope.search.purse import Purse
from upslope.search.trials import Trials
from upslope.solving import asking, judge, lessons
from upslope.solving.composer import compose
from upslope.solving.exhibits import trace_of
from upslope.solving.proposer import propose
from upslope_evidence import events as ev
from upslope_evidence.errors import BudgetError, TrialError
from upslope_evidence.experiment import Split
from upslope_evidence.forks import original
from upslope_evidence.journal import Journal
from upslope_evidence.race import Race
from upslope_evidence.records import SEED, Cost, Gain
from upslope_evidence.solution import Attempt, attempts_of
from upslope_evidence.trial import Trial
from upslope_workers.jobs import Dispatcher
from upslope_workers.site import Site
from upslope_workers.watch import together

JUDGING_TIME_SHARE = 0.1
T = TypeVar("T")


class _Purse(Purse):
    """What is set aside is the judge's share. The hidden checks grade what has been made, and run no agent."""

    def __init__(self, context: Context) -> None:
        super().__init__(context.journal)
        self._context = context

    def set_aside(self, *more: Trial) -> Cost:
        return Cost() if self._state.seed.status == "running" else self._for_judging

    @cached_property
    def _for_judging(self) -> Cost:
        seconds = JUDGING_TIME_SHARE * 60 * self._state.experiment.budget.minutes
        return judge.cost_of_judging(self._context) + Cost(seconds=seconds)


class _Trials(Trials):
    """A trial is run on the task, and has an artifact in place of scores."""

    async def score(self, trial: Trial, split: Split, seconds: float = 0, race: Race | None = None) -> None:
        if split == "train":
            await self._evaluate_or_set_aside(
                trial, split, self._journal.scores.missing(trial.id, split, 0), 0, seconds
            )
            if (trace := trace_of(self._journal, trial)) and trace.error is not None:
                raise TrialError(f"it failed on the task: {trace.error}")

    async def run(self, trial: Trial) -> None:
        try:
            await self.edit(trial)
            if (first := self._state.first_with_commit[trial.commit or ""]) != trial.id:
                end = ev.TrialEnded(trial=trial.id, status="dropped", reason=f"it repeats {first}")
            else:
                await self.score(trial, "train")
                end = ev.TrialEnded(trial=trial.id, status="scored")
        except TrialError as error:
            end = ev.TrialEnded(trial=trial.id, status="failed", reason=str(error))
        self._journal.append(end)


class Solver:
    def __init__(self, journal: Journal, site: Site, dispatcher: Dispatcher) -> None:
        self._journal = journal
        self._state = journal.state
        self._context = Context(journal, site)
        self._purse = _Purse(self._context)
        self._trials = _Trials(journal, dispatcher, self._purse)
        self._overdrawn: BudgetError | None = None

    async def run(self) -> ev.RunEnded:
        state, experiment = self._state, self._state.experiment
        if not state.finalists:
            speakers = [asking.model_of(experiment, speaker) for speaker in ("proposer", "judge")]
            await self._context.site.gateway.prepare(speakers)
        await self._trials.score_seed()
        try:
            if not state.finalists:
                await self._choose(await self._attempt_all())
            if not state.verdict:
                self._journal.append(await self._measure())
        except BudgetError as error:
            what = "grading" if state.finalists else "the judge"
            return ev.RunEnded(status="budget", reason=f"The budget cannot pay for {what}. {self._advice(error.unit)}")
        assert state.finalists
        return ev.RunEnded(status=state.finalists.ending, reason=state.finalists.reason)

    async def _attempt_all(self) -> Limit:
        if self._state.finish_requested:
            return "finished", "The choice was asked for."
        lessons.recall(self._context)
        try:
            async with asyncio.timeout(self._purse.search_seconds()):
                await self._finish_attempts()
                while not self._overdrawn and (numbers := self._next_attempts()):
                    await self._propose(numbers)
                    await self._finish_attempts()
        except TimeoutError:
            return "budget", f"The time budget is used up. {self._advice('minutes')}"
        if self._overdrawn:
            unit = self._overdrawn.unit
            return "budget", f"The attempts need more than budget.{unit} allows beside the judge. {self._advice(unit)}"
        return "finished", "Every attempt was made."

    def _advice(self, unit: str) -> str:
        return f"Continue with: upslope resume {self._state.run} --set budget.{unit}=MORE"

    def _next_attempts(self) -> list[int]:
        solve, made = self._state.experiment.solve, attempts_of(self._state)
        numbers = [number for number in range(1, solve.attempts + 1) if number not in made]
        return numbers if solve.order == "parallel" else numbers[:1]

    async def _propose(self, numbers: list[int]) -> None:
        """Attempts that are made side by side are one round. One in a sequence starts from the result of the last."""
        state, journal, start = self._state, self._journal, self._state.seed
        if state.experiment.solve.order == "sequence" and (made := attempts_of(state)):
            start = self._result(made[max(made)])
        if not state.rounds or state.rounds[-1].ranking:
            stance: ev.Stance = "explore" if start is state.seed else "refine"
            journal.append(ev.RoundStarted(round=len(state.rounds) + 1, stance=stance))
        allowance = self._purse.for_search()
        answers = await together(*(self._within_budget(propose(self._context, n, start, allowance)) for n in numbers))
        if proposals := [each for each in answers if each]:
            trials = [trial for each in proposals for trial in each.trials]
            problems = "\n".join(problem for each in proposals for problem in each.event.problems)
            journal.append(
                ev.HypothesesProposed(
                    hypotheses=tuple(t.hypothesis for t in trials), error=None if trials else problems
                ),
                ev.HypothesesRanked(order=tuple(range(len(trials)))),
                *(each.event for each in proposals),
                *trials,
            )

    async def _finish_attempts(self) -> None:
        """Every change is run before any is composed, since one that repeats another has the other's run."""

        async def settle(attempt: Attempt) -> None:
            self._journal.append(*await compose(self._context, attempt, self._purse.for_search()))

        await self._run_trials()
        if not self._overdrawn:
            waiting = [attempt for attempt in attempts_of(self._state).values() if not attempt.composition]
            await together(*(self._within_budget(settle(attempt)) for attempt in waiting))
            await self._run_trials()

    async def _run_trials(self) -> None:
        await together(*(self._within_budget(self._trials.run(trial)) for trial in self._state.running.values()))

    async def _within_budget(self, work: Awaitable[T]) -> T | None:
        """One piece of work that runs out of money does not stop those that need no more."""
        try:
            return await work
        except BudgetError as error:
            self._overdrawn = error
            return None

    def _result(self, attempt: Attempt) -> Trial:
        """The composed harness, unless that did not run to its end."""
        state, start = self._state, self._state.trials[attempt.proposal.start]
        result = original(state, state.trials[attempt.composition.result]) if attempt.composition else start
        return result if result.status == "scored" else start

    async def _choose(self, limit: Limit) -> None:
        """The choice and the lessons are on the record before any hidden check is run."""
        state, journal = self._state, self._journal
        journal.refresh()
        results = dict.fromkeys(self._result(attempt) for attempt in attempts_of(state).values())
        ranking = await judge.rank(self._context, [t for t in results if t.id != SEED], self._purse.for_verdict())
        lessons.leave(journal)
        reason = "the solve ended first"
        journal.append(
            *(ev.TrialEnded(trial=name, status="dropped", reason=reason, cut_short=True) for name in state.running),
            ev.TrialsJudged(trials=(*state.unjudged, *state.running), promoted=None),
            ev.FinalistsChosen(
                trials=tuple(ranking),
                commits=tuple(state.trials[name].commit or "" for name in ranking),
                test=state.start.splits.get("test"),
                ending=limit[0],
                reason=limit[1],
            ),
        )

    async def _measure(self) -> ev.VerdictReached:
        """One task allows no interval, so whatever the checks say, no gain counts as shown."""
        state, scores = self._state, self._journal.scores
        assert state.finalists
        names, repeat = state.finalists.trials if state.finalists.test else (), state.repeats("test")[0]

        async def grade(trial: Trial) -> None:
            missing = scores.missing(trial.id, "test", repeat)
            await self._trials.evaluate(trial, "test", missing, repeat, self._purse.for_verdict())

        await together(*(grade(state.trials[name]) for name in names))
        # A failure is the grader's own if it fails on every artifact, and then nothing has been measured.
        names = names if any(scores.has_any(name, "test") for name in names) else ()
        self._journal.append(*(scores.total(name, "test", 0) for name in names))
        gains = {
            name: Gain(split="test", mean=float(scores.gains(name, SEED, "test")[0]), low=None, high=None)
            for name in names
        }
        return ev.VerdictReached(verdict="model_judged", gains=gains, candidates=len(names), opened_before=0)
