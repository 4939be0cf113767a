"""The loop. All of its state is in the journal, so resuming a run is running this again."""

import asyncio
import time
from collections.abc import Coroutine
from contextlib import suppress
from statistics import fmean
from typing import Any

from upslope.reference.check import can_compare, compare_with_reference
from upslope.search import rescoring
from upslope.search.analyst import analyse
from upslope.search.context import Context
from upslope.search.findings import leave_lessons, recall_lessons
from upslope.search.forecast import forecast
from upslope.search.fork_point import score_point
from upslope.search.gate import judge
from upslope.search.limits import Limit, Limits
from upslope.search.planner import Planner
from upslope.search.purse import Purse
from upslope.search.thrift import is_worth_analysing
from upslope.search.trials import Trials
from upslope.search.verdict import choose_finalists, draw_curve, reach_verdict
from upslope.search.worth import measure_worth
from upslope_evidence import events as ev
from upslope_evidence.errors import BudgetError, InputError
from upslope_evidence.journal import Journal
from upslope_evidence.trial import Trial
from upslope_workers.jobs import Dispatcher
from upslope_workers.site import Site
from upslope_workers.watch import cancel, together

# Waiting for a share this small of a trial's or a round's time is worth it for better informed hypotheses.
PATIENCE_SHARE = 0.1
PLANNING = "planning"


class Controller:
    def __init__(self, journal: Journal, site: Site, dispatcher: Dispatcher) -> None:
        self._journal = journal
        self._state = journal.state
        self._context = Context(journal, site)
        self._purse = Purse(journal)
        self._trials = Trials(journal, dispatcher, self._purse)
        self._planner = Planner(self._context, self._purse)
        self._limits = Limits(journal, self._purse)
        self._work: set[asyncio.Task[None]] = set()
        self._analyses: set[asyncio.Task[None]] = set()
        self._overdrawn: Limit | None = None
        self._planning_seconds = 0.0

    async def run(self, *, is_own: bool = False) -> ev.RunEnded:
        """The seed of a run that `is_own`, one frozen by this process, is also run as its owner would run it."""
        journal, state = self._journal, self._state
        await self._trials.score_seed(self._check_seed if is_own and can_compare(self._context.site) else None)
        await score_point(journal, self._trials)
        if not state.forecast:
            journal.append(forecast(journal, self._purse))
        if not state.finalists:
            recall_lessons(self._context)
            limit = await self._search()
            await measure_worth(journal, self._context.site.repository, self._trials, self._purse)
            leave_lessons(journal)
            journal.append(await choose_finalists(journal, self._context.site.repository, self._purse, *limit))
        if not state.verdict:
            journal.append(await reach_verdict(journal, self._trials, self._purse))
        await draw_curve(journal, self._trials, self._purse)
        assert state.finalists and state.verdict
        if state.best.id not in state.verdict.gains:
            if state.verdict.problem:
                return ev.RunEnded(status=state.finalists.ending, reason=state.verdict.problem)
            return ev.RunEnded(status="budget", reason="The budget gave out in the verdict.")
        return ev.RunEnded(status=state.finalists.ending, reason=state.finalists.reason)

    async def _check_seed(self) -> None:
        if outcome := await compare_with_reference(self._journal, self._context.site):
            self._journal.append(outcome)
        if isinstance(outcome, ev.SeedDiffered):
            raise InputError(outcome.reason)

    async def _search(self) -> Limit:
        """Runs until a limit is reached, and says which."""
        try:
            limit = await self._loop()
        except BaseException:
            await cancel(*self._work, *self._analyses)
            raise
        await cancel(*self._work)
        self._journal.refresh()
        reason = f"the search ended first. {limit[1]}"
        for name in list(self._state.running):
            self._journal.append(ev.TrialEnded(trial=name, status="dropped", reason=reason, cut_short=True))
        self._judge()
        with suppress(TimeoutError):
            async with asyncio.timeout(max(0.01, self._purse.search_seconds())):
                await together(*self._analyses)
        if left_out := ", ".join(trial.id for trial in self._planner.left_out()):
            return limit[0], f"{limit[1]} The gains of {left_out} are not in the result; resume with more to add them."
        return limit

    async def _loop(self) -> Limit:
        """Whenever a trial or a round's planning ends: judge what has ended, and start what there is room for."""
        if self._state.finish_requested:
            return "finished", "The verdict was asked for."
        self._take_up()
        while (seconds := self._purse.search_seconds()) > 0:
            limit = None
            if self._overlaps or not self._work:
                self._judge()
                limit = self._overdrawn or await self._start_trials() or self._start_planning()
            if limit and not self._work:
                return limit
            done, self._work = await asyncio.wait(self._work, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
            await together(*done)
        return "budget", "The time budget is used up."

    def _take_up(self) -> None:
        """What an earlier controller left unfinished, or the user's own patches."""
        if self._state.start.patches and not self._state.rounds:
            self._journal.append(*self._planner.patches())
        for trial in self._state.candidates:
            self._analyse(trial)
        for trial in self._state.running.values():
            self._spawn(self._run_trial(trial))

    def _judge(self) -> None:
        if self._state.unjudged:
            self._journal.append(judge(self._journal))

    async def _start_trials(self) -> Limit | None:
        while self._state.released and self._has_room():
            self._start(self._planner.continuation())
        while not (limit := self._limits.on_trials()) and self._has_room():
            if (started := await self._planner.next_trial()) is None:
                break
            self._start(started)
        return self._limits.on_count() or limit

    def _start(self, started: ev.TrialStarted) -> None:
        self._journal.append(started)
        self._spawn(self._run_trial(self._state.trials[started.trial]))

    def _start_planning(self) -> Limit | None:
        if self._planner.waiting() or any(task.get_name() == PLANNING for task in self._work):
            return None
        is_time = not self._work or (self._overlaps and (self._has_room() or self._is_planning_slow()))
        limit = self._limits.on_rounds()
        if is_time and not limit:
            self._spawn(self._plan(), PLANNING)
        return limit

    @property
    def _overlaps(self) -> bool:
        """A model on this machine is the one resource that all the work shares, so it has no idle slots to fill."""
        experiment = self._state.experiment
        is_local = any(model.provider == "local" for model in experiment.search_models.values())
        return experiment.search.overlap and not (is_local or self._state.start.patches)

    def _has_room(self) -> bool:
        experiment = self._state.experiment
        return len(self._state.running) < (
            experiment.budget.concurrency if self._overlaps else experiment.search.dispatch
        )

    def _is_planning_slow(self) -> bool:
        """If so, it cannot wait for a slot to be free."""
        latest = self._state.latest(12)
        return bool(latest) and self._planning_seconds > PATIENCE_SHARE * fmean(trial.seconds for trial in latest)

    async def _plan(self) -> None:
        state, proposer = self._state, self._state.experiment.search_models.get("proposer")
        if self._analyses and state.rounds and not (self._overlaps or (proposer and proposer.is_small)):
            await asyncio.wait(self._analyses, timeout=PATIENCE_SHARE * state.seconds / len(state.rounds))
        if rescoring.is_due(state) and state.rounds[-1].ranking:
            self._journal.append(await rescoring.rescore(self._journal, self._trials, self._purse))
        began = time.monotonic()
        await self._planner.plan_round()
        self._planning_seconds = time.monotonic() - began

    async def _run_trial(self, trial: Trial) -> None:
        await self._trials.run(trial)
        self._analyse(trial)

    def _spawn(self, work: Coroutine[Any, Any, None], name: str | None = None) -> None:
        """One piece of work that runs out of money does not stop those that need no more."""

        async def within_budget() -> None:
            try:
                await work
            except BudgetError as error:
                self._overdrawn = "budget", f"The search has spent what budget.{error.unit} allows."

        self._work.add(task := asyncio.create_task(within_budget(), name=name))
        task.add_done_callback(lambda _: work.close())  # It may be cancelled before it has begun.

    def _analyse(self, trial: Trial) -> None:
        async def record() -> None:
            self._journal.append(await analyse(self._context, trial, self._purse.for_search()))

        if is_worth_analysing(self._journal, trial):
            self._analyses = {task for task in self._analyses if not task.done() or task.exception()}
            self._analyses.add(asyncio.create_task(record()))
