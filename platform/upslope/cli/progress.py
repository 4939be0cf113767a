"""Following a run: a line for each thing that happens and, on a terminal, a live status below them."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime

from rich.console import Group, RenderableType
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from upslope.cli.output import COLOURS, Output, one_line, printable
from upslope.cli.solve_display import solving_line
from upslope.memory.recalling import recall_in_words
from upslope.review.words import dollars, dollars_spent, duration, failures_in_words, forecast_in_words, number
from upslope_evidence import events as ev
from upslope_evidence.errors import OutageError
from upslope_evidence.journal import Journal
from upslope_evidence.ledger import Spend
from upslope_evidence.records import SEED
from upslope_evidence.store import Record
from upslope_evidence.trial import Trial

MOST_LIVE_LINES = 16


def scores_of(trial: Trial) -> str:
    return ", ".join(f"{split} {number(score)}" for split, score in trial.scores.items())


@contextmanager
def follow(journal: Journal, output: Output) -> Iterator[None]:
    with ExitStack() as stack:
        journal.listeners.append(_Progress(journal, output, stack).hear)
        yield


class _Progress:
    def __init__(self, journal: Journal, output: Output, stack: ExitStack) -> None:
        self._journal = journal
        self._state = journal.state
        self._output = output
        self._stack = stack
        self._spinner = Spinner("dots")
        self._spend = Spend()
        self._is_live = False

    def hear(self, record: Record) -> None:
        event = record.event
        # A model's download draws its own progress bar, so the live status waits for the end of set-up.
        if isinstance(event, ev.ControllerReady) and self._output.console.is_terminal and not self._is_live:
            self._is_live = True
            self._stack.enter_context(Live(console=self._output.console, get_renderable=self._draw, transient=True))
        if line := self._line(event):
            self._output.say(line, COLOURS.get(event.status, "") if isinstance(event, ev.TrialEnded) else "")

    def _line(self, event: ev.Event) -> str | None:
        state = self._state
        if state.start.task is not None and (line := solving_line(state, event)):
            return line
        match event:
            case ev.ControllerReady(sandbox=None):
                return "Trials run on the cluster's workers."
            case ev.Waiting(reason=str(reason)):
                return f"Waiting. {reason}"
            case ev.ControllerReady():
                return f"Sandbox: {event.sandbox}." + (
                    " Candidates are NOT confined." if event.sandbox == "none" else ""
                )
            case ev.SeedNotCompared():
                return one_line(event.reason, 400)
            case ev.Forecast():
                return forecast_in_words(state, event)
            case ev.LessonsRecalled():
                return recall_in_words(event)
            case ev.RoundStarted() if not state.start.patches:
                return f"Round {event.round} ({event.stance}): {self._status()}"
            case ev.HypothesesProposed(error=str(error)):
                return f"  No hypotheses: {one_line(error)}"
            case ev.HypothesesRanked(fallback=str(reason)):
                return f"  The ranking fell back on the proposer's order: {one_line(reason)}"
            case ev.TrialEnded():
                return self._trial_line(state.trials[event.trial])
            case ev.TrialsJudged() if event.promoted or state.start.patches:
                return f"  Promoted {event.promoted}." if event.promoted else "  Nothing promoted."
            case ev.TrialStarted(carries=str(winner)):
                return f"  {event.trial} carries {winner}'s change onto {event.hypothesis.parent}."
            case ev.Rescored() if event.scores:
                scores = ", ".join(f"{split} {number(score)}" for split, score in event.scores.items())
                return f"  {event.trial} was scored again, and the bar is now {scores}."
            case ev.NoteAdded():
                return f"  Note from {event.author}: {one_line(event.text)}"
            case ev.TrialStarted(without=(_, *_)):
                return f"  Scoring {event.hypothesis.title}, as {event.trial}."
            case ev.BlocksChosen() if state.experiment.data:
                return f"Results may vary from run to run, so the test takes {event.count} fresh processes a side."
            case ev.FinalistsChosen() if event.test:
                return f"Opening the test split for {', '.join([SEED, *event.trials])}."
        return None

    def _trial_line(self, trial: Trial) -> str:
        notes = [one_line(trial.reason)] if trial.reason else []
        notes += [failures_in_words(self._journal, trial, split) for split in trial.scores]
        notes += [f"flagged {flag.path} ({flag.kind})" for flag in trial.flags[:3]]
        result = "; ".join(filter(None, [scores_of(trial), *notes]))
        if trial.id == SEED:
            return f"Seed: {result}"
        return f"  {trial.id} {trial.status}: {result} | {one_line(trial.hypothesis.title, 70)}"

    def _status(self) -> str:
        state, budget = self._state, self._state.experiment.budget
        with suppress(OutageError):
            self._spend = self._journal.store.ledger.spend(state.run)
        ended = len(state.candidates) - len(state.running)
        best = state.frontier.scores.get("dev")
        return (
            f"{ended}/{len(state.start.patches) or budget.trials} trials, "
            f"best dev {'-' if best is None else number(best)} ({state.frontier.id}), "
            f"{dollars_spent(self._spend.usd, self._spend.unconfirmed_usd)} of {dollars(budget.usd)}, "
            f"{duration(budget.minutes * 60 - state.seconds_at(datetime.now(UTC)))} left"
        )

    def _draw(self) -> RenderableType:
        state = self._state
        trials = list(state.running.values())[:MOST_LIVE_LINES]
        stage = "Verdict" if state.finalists else f"Round {len(state.rounds)}" if state.rounds else "Scoring the seed"
        if state.rounds and not (state.rounds[-1].ranking or state.start.patches) and not state.finalists:
            stage += ", ranking" if state.rounds[-1].proposal else ", proposing"
        self._spinner.text = Text(f"{stage}: {self._status()}", "bold")
        lines = [
            f"  {trial.id} {'scoring' if trial.edit else 'editing'} | {one_line(trial.hypothesis.title, 70)}"
            for trial in trials
        ]
        return Group(self._spinner, *(Text(printable(line), "dim", no_wrap=True) for line in lines))
