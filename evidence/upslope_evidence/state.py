"""A run's state, as a fold over its events."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from upslope_evidence import events as ev
from upslope_evidence.errors import InputError
from upslope_evidence.experiment import Split
from upslope_evidence.records import SEED, Analysis, Flag, Hypothesis, Revision
from upslope_evidence.store import Record

TrialStatus = Literal["promoted", "scored", "dropped", "failed", "running"]


@dataclass
class Trial:
    id: str
    round: int
    start: ev.TrialStarted
    revision: Revision | None = None
    status: TrialStatus = "running"
    edit: ev.TrialEdited | None = None
    splits: dict[Split, ev.SplitScored] = field(default_factory=dict)
    end: ev.TrialEnded | None = None
    analysed: ev.TrialAnalysed | None = None
    analysed_at: int = 0
    gpu_seconds: float = 0

    @property
    def hypothesis(self) -> Hypothesis:
        return self.start.hypothesis

    @property
    def parent(self) -> str | None:
        return None if self.id == SEED else self.hypothesis.parent

    @property
    def commit(self) -> str | None:
        return self.revision.commit if self.revision else None

    @property
    def scores(self) -> dict[Split, float]:
        """A trial that did not finish has a reason in place of scores."""
        if self.status in ("failed", "dropped"):
            return {}
        return {split: scored.score for split, scored in self.splits.items()}

    @property
    def flags(self) -> tuple[Flag, ...]:
        return self.edit.flags if self.edit else ()

    @property
    def reason(self) -> str | None:
        return self.end.reason if self.end else None

    @property
    def seconds(self) -> float:
        return (self.edit.seconds if self.edit else 0) + sum(scored.seconds for scored in self.splits.values())

    def analysis_before(self, number: int) -> Analysis | None:
        """Analyses arrive at any time. A prompt takes those before a fixed event, so that a resumed run repeats it."""
        return self.analysed.analysis if self.analysed and self.analysed_at < number else None


@dataclass
class Round:
    number: int
    stance: ev.Stance
    started_at: int
    proposal: ev.HypothesesProposed | None = None
    proposed_at: int = 0
    ranking: ev.HypothesesRanked | None = None
    trials: list[Trial] = field(default_factory=list)
    closed: bool = False
    promoted: str | None = None


class RunState:
    def __init__(self, run: str, first: Record) -> None:
        assert isinstance(first.event, ev.RunStarted)
        self.run = run
        self.start = first.event
        self.started_at = first.at
        self.experiment = self.start.experiment
        self.seed = Trial(SEED, 0, ev.TrialStarted(trial=SEED, hypothesis=Hypothesis(title="seed")), self.start.seed)
        self.trials = {SEED: self.seed}
        self.frontiers = [self.seed]
        self.first_with_commit = {self.start.seed.commit: SEED}
        self.rounds: list[Round] = []
        self.sandbox: str | None = None
        self.forecast: ev.Forecast | None = None
        self.finalists: ev.FinalistsChosen | None = None
        self.verdict: ev.VerdictReached | None = None
        self.end: ev.RunEnded | None = None
        self.reviews: list[ev.Reviewed] = []
        self.stop_requested = False
        self.finish_requested = False
        self.is_submitted = False
        self.waiting: str | None = None
        self.resumes = 0
        self.reopenings = 0
        self.items_evaluated = 0
        self.seconds = 0.0
        self.number = first.number
        self._clock: datetime | None = None

    @property
    def frontier(self) -> Trial:
        return self.frontiers[-1]

    @property
    def best(self) -> Trial:
        return self.trials[self.finalists.trials[0]] if self.finalists and self.finalists.trials else self.frontier

    @property
    def candidates(self) -> list[Trial]:
        return list(self.trials.values())[1:]

    @property
    def progress(self) -> tuple[int, int]:
        """Changes whenever real work has been recorded."""
        return self.items_evaluated, len(self.trials)

    def ranked(self) -> list[Trial]:
        """The scored trials, best first: the frontier, then by dev score, then those that only have a train score."""
        sign = self.experiment.objective.sign

        def merit(trial: Trial) -> tuple[bool, bool, float]:
            return trial is self.best, "dev" in trial.scores, sign * trial.scores.get("dev", trial.scores["train"])

        return sorted((t for t in self.trials.values() if t.status in ("promoted", "scored")), key=merit, reverse=True)

    def trial(self, name: str) -> Trial:
        if name not in self.trials:
            raise InputError(f"Run {self.run} has no trial {name!r}. List its trials: upslope show {self.run}")
        return self.trials[name]

    def repeats(self, split: Split) -> range:
        """Each opening of the test split has repeat numbers of its own, and so fresh calls."""
        count = self.experiment.repeats_per_item
        first = self.reopenings * count if split == "test" else 0
        return range(first, first + count)

    def seconds_at(self, now: datetime) -> float:
        """Time worked so far. Time between a crash or a stop and the resume does not count."""
        return self.seconds + (max(0.0, (now - self._clock).total_seconds()) if self._clock else 0)

    def apply(self, record: Record) -> None:
        event, self.number = record.event, record.number
        if self._clock and not isinstance(event, ev.RunResumed | ev.ControllerReady | ev.StopRequested | ev.Reviewed):
            self.seconds, self._clock = self.seconds_at(record.at), max(record.at, self._clock)
        match event:
            case ev.RunResumed():
                self._resume(event)
            case ev.ControllerReady():
                self.sandbox, self._clock = event.sandbox or self.sandbox, record.at
            case ev.RunSubmitted():
                self.is_submitted = True
            case ev.Waiting():
                self.waiting = event.reason
            case ev.Forecast():
                self.forecast = event
            case ev.RoundStarted():
                self.rounds.append(Round(event.round, event.stance, record.number))
            case ev.HypothesesProposed():
                self.rounds[-1].proposal, self.rounds[-1].proposed_at = event, record.number
            case ev.HypothesesRanked():
                self.rounds[-1].ranking = event
            case ev.RoundClosed():
                self._close_round(event.promoted)
            case ev.TrialStarted():
                self.trials[event.trial] = Trial(event.trial, self.rounds[-1].number, event)
                self.rounds[-1].trials.append(self.trials[event.trial])
            case ev.Reviewed():
                self.reviews.append(event)
            case ev.TrialEvent():
                self._update(self.trials[event.trial], event)
            case ev.FinalistsChosen():
                self.finalists = event
            case ev.VerdictReached():
                self.verdict = event
            case ev.StopRequested():
                self.stop_requested = True
            case ev.RunEnded():
                self.end, self._clock = event, None

    def _update(self, trial: Trial, event: ev.TrialEvent) -> None:
        match event:
            case ev.TrialEdited():
                trial.edit, trial.revision = event, event.revision
                self.items_evaluated += event.items_tried
                if not event.problem:
                    self.first_with_commit.setdefault(event.revision.commit, trial.id)
            case ev.JobRan():
                self.sandbox, self.waiting = event.sandbox, None
                trial.gpu_seconds += event.gpu_seconds
            case ev.ItemsScored():
                self.items_evaluated += len(event.items)
            case ev.SplitScored():
                trial.splits[event.split] = event
            case ev.TrialEnded():
                trial.end, trial.status = event, event.status
            case ev.TrialAnalysed():
                trial.analysed, trial.analysed_at = event, self.number

    def _close_round(self, promoted: str | None) -> None:
        self.rounds[-1].closed, self.rounds[-1].promoted = True, promoted
        if promoted:
            self.trials[promoted].status = "promoted"
            self.frontiers.append(self.trials[promoted])

    def _resume(self, event: ev.RunResumed) -> None:
        self.experiment, self.finish_requested = event.experiment, event.finish
        self.end, self.verdict, self.stop_requested, self._clock = None, None, False, None
        self.is_submitted, self.waiting = False, None
        self.resumes += 1
        if event.reopened:
            self._reopen()

    def _reopen(self) -> None:
        """Trials that were cut short get a round of their own."""
        self.finalists = None
        self.reopenings += 1
        for trial in self.trials.values():
            trial.splits.pop("test", None)
        if revived := [trial for trial in self.trials.values() if trial.end and trial.end.cut_short]:
            extra = Round(len(self.rounds) + 1, self.rounds[-1].stance, self.number, trials=revived)
            self.rounds.append(extra)
            for trial in revived:
                trial.status, trial.end, trial.round = "running", None, extra.number
