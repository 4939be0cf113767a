"""The loop. All of its state is in the journal, so resuming a run is running this again."""

import asyncio
from contextlib import suppress

from upslope.search.analyst import analyse
from upslope.search.context import Context
from upslope.search.forecast import forecast, our_cost
from upslope.search.gate import contenders
from upslope.search.proposer import propose
from upslope.search.purse import Purse
from upslope.search.ranker import rank
from upslope.search.trials import Trials
from upslope.search.verdict import choose_finalists, reach_verdict
from upslope_evidence import events as ev
from upslope_evidence.errors import BudgetError, InputError
from upslope_evidence.journal import Journal
from upslope_evidence.records import Hypothesis
from upslope_evidence.state import Round, Trial
from upslope_workers.jobs import Dispatcher
from upslope_workers.site import Site
from upslope_workers.watch import cancel, together

MOST_EMPTY_ROUNDS = 2
LINGER_SHARE = 0.1


class Controller:
    def __init__(self, journal: Journal, site: Site, dispatcher: Dispatcher) -> None:
        self._journal = journal
        self._state = journal.state
        self._context = Context(journal, site)
        self._purse = Purse(journal)
        self._trials = Trials(journal, dispatcher, self._purse)
        self._analyses: set[asyncio.Task[None]] = set()
        self._empty_rounds = 0

    async def run(self) -> ev.RunEnded:
        journal, state = self._journal, self._state
        await self._trials.score_seed()
        if not state.forecast:
            journal.append(forecast(journal, self._purse))
        if not state.finalists:
            journal.append(choose_finalists(journal, self._purse, *await self._search()))
        if not state.verdict:
            journal.append(await reach_verdict(journal, self._trials, self._purse))
        assert state.finalists and state.verdict
        if state.best.id not in state.verdict.gains:
            return ev.RunEnded(status="budget", reason="The budget, or a finalist's workers, gave out in the verdict.")
        return ev.RunEnded(status=state.finalists.ending, reason=state.finalists.reason)

    async def _search(self) -> tuple[ev.Ending, str]:
        """Runs rounds until a limit is reached, and says which."""
        try:
            for trial in self._state.candidates:
                self._analyse(trial)
            while not (reached := self._reason_to_end()):
                async with asyncio.timeout(self._purse.search_seconds()):
                    await self._run_round()
            ending = reached
        except BudgetError as error:
            ending = "budget", f"The search has spent what budget.{error.unit} allows."
        except TimeoutError:
            ending = "budget", "The time budget is used up."
        except BaseException:
            await cancel(*self._analyses)
            raise
        self._close_round(cut_short=ending[1])
        with suppress(TimeoutError):
            async with asyncio.timeout(max(0.01, self._purse.search_seconds())):
                await together(*self._analyses)
        return ending

    async def _run_round(self) -> None:
        round_ = self._open_round()
        if not round_.trials:
            self._journal.append(*await self._plan(round_))
        short_of_money = await together(*(self._run_trial(t) for t in round_.trials if t.status == "running"))
        for error in filter(None, short_of_money):
            raise error
        self._close_round()
        await self._linger_for_analyses()

    async def _linger_for_analyses(self) -> None:
        """They are worth most to the very next proposer, so they get a small share of a round's time to reach it."""
        proposer = self._state.experiment.search_models.get("proposer")
        if self._analyses and proposer and not proposer.is_small:
            await asyncio.wait(self._analyses, timeout=LINGER_SHARE * self._state.seconds / len(self._state.rounds))

    def _open_round(self) -> Round:
        """It refines after a win, and explores at first and after a stall."""
        rounds = self._state.rounds
        if not rounds or rounds[-1].closed:
            stance: ev.Stance = "refine" if rounds and rounds[-1].promoted else "explore"
            self._journal.append(ev.RoundStarted(round=len(rounds) + 1, stance=stance))
        return rounds[-1]

    async def _plan(self, round_: Round) -> list[ev.TrialStarted]:
        state, context, begun = self._state, self._context, len(self._state.candidates)
        if state.start.patches:
            patches = enumerate(state.start.patches, 1)
            return [
                ev.TrialStarted(trial=f"t{n}", hypothesis=Hypothesis(title=name), patch=p) for n, (name, p) in patches
            ]
        wanted = min(state.experiment.search.dispatch, state.experiment.budget.trials - begun)
        wanted = int(max(1, min(wanted, self._affordable()))) if begun else wanted
        if not round_.proposal:
            self._journal.append(await propose(context, round_, self._purse.for_search()))
        if not round_.ranking:
            self._journal.append(await rank(context, round_, wanted, self._purse.for_search()))
        assert round_.proposal and round_.ranking
        self._empty_rounds = 0 if round_.proposal.hypotheses else self._empty_rounds + 1
        chosen = [round_.proposal.hypotheses[number] for number in round_.ranking.order[:wanted]]
        return [self._brief(f"t{number}", hypothesis) for number, hypothesis in enumerate(chosen, begun + 1)]

    def _brief(self, trial: str, hypothesis: Hypothesis) -> ev.TrialStarted:
        experiment, parent = self._state.experiment, self._state.trials[hypothesis.parent]
        model = experiment.models.of("editor") if experiment.editor_kind == "rewrite" else None
        brief = self._context.prompt("brief", model, trial=trial, hypothesis=hypothesis, parent=parent)
        return ev.TrialStarted(trial=trial, hypothesis=hypothesis, brief=self._journal.store.blobs.put(brief.encode()))

    async def _run_trial(self, trial: Trial) -> BudgetError | None:
        """One trial's running out of money does not stop those that need no more."""
        try:
            await self._trials.run(trial)
        except BudgetError as error:
            return error
        self._analyse(trial)
        return None

    def _close_round(self, cut_short: str | None = None) -> None:
        state = self._state
        if not state.rounds or state.rounds[-1].closed:
            return
        self._journal.refresh()
        trials, reason = state.rounds[-1].trials, f"the search ended first. {cut_short}"
        unfinished = (trial.id for trial in trials if trial.status == "running")
        dropped = [ev.TrialEnded(trial=name, status="dropped", reason=reason, cut_short=True) for name in unfinished]
        better = contenders(self._journal, trials, state.frontier)
        self._journal.append(*dropped, ev.RoundClosed(promoted=better[0].id if better else None))

    def _reason_to_end(self) -> tuple[ev.Ending, str] | None:
        state = self._state
        if state.finish_requested:
            return "finished", "The verdict was asked for."
        if not state.rounds or not state.rounds[-1].closed:
            return None
        cut_short = [bool(trial.end and trial.end.cut_short) for trial in state.rounds[-1].trials]
        if any(cut_short) and (all(cut_short) or state.start.patches):
            return "budget", "What was left of the budget could not see every trial through."
        if state.start.patches:
            return "finished", "Every patch was tried."
        if len(state.candidates) >= state.experiment.budget.trials:
            return "finished", "Every trial that budget.trials allows was run."
        if self._empty_rounds >= MOST_EMPTY_ROUNDS:
            return self._give_up_on_proposer()
        if self._affordable() < 1:
            return "budget", "What is left of the budget cannot pay for another trial."
        if self._purse.search_seconds() < state.seconds / len(state.rounds) / 3:
            return "budget", "Too little of the time budget is left for another round."
        return None

    def _affordable(self) -> float:
        left = self._purse.trials_left(our_cost(self._journal))
        return min(left["usd"], left["tokens"])

    def _give_up_on_proposer(self) -> tuple[ev.Ending, str]:
        proposal, model = self._state.rounds[-1].proposal, self._state.experiment.search_models["proposer"]
        problem = f"No hypotheses came in {MOST_EMPTY_ROUNDS} tries: {proposal and proposal.error}"
        if self._state.candidates:
            return "finished", problem
        advice = "If its server has no tool calling, give the model `tools: false`. Otherwise use another model"
        raise InputError(
            f"{problem}\n{advice}: upslope resume {self._state.run} --set models.default=PROVIDER:NAME", key=model.name
        )

    def _analyse(self, trial: Trial) -> None:
        async def record() -> None:
            self._journal.append(await analyse(self._context, trial, self._purse.for_search()))

        wanted = "analyst" in self._state.experiment.search_models and not self._state.start.patches
        has_lesson = trial.end and (trial.status != "dropped" or trial.end.lost_race)
        if wanted and has_lesson and not trial.analysed:
            self._analyses = {task for task in self._analyses if not task.done() or task.exception()}
            self._analyses.add(asyncio.create_task(record()))
