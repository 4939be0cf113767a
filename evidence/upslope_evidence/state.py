"""A run's state, as a fold over its events."""

from datetime import datetime

from upslope_evidence import events as ev
from upslope_evidence.errors import InputError
from upslope_evidence.experiment import SPLITS, Split
from upslope_evidence.records import SEED, Gain, Hypothesis, Lesson
from upslope_evidence.store import Record
from upslope_evidence.trial import Round, Trial

# These can follow a time in which no controller was at work.
UNTIMED = (
    ev.RunResumed,
    ev.ControllerReady,
    ev.StopRequested,
    ev.Reviewed,
    ev.NoteAdded,
    ev.CurveRequested,
    ev.HoldAnswered,
    ev.LessonRetired,
)


class RunState:
    """A trial of the search goes from `running` through `unjudged` to `judged`. The `late` are still to be carried.

    `candidates` are the search's own trials: not those that a fork has `inherited`, and not `ablations`.
    """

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
        self.candidates: list[Trial] = []
        self.inherited: list[Trial] = []
        self.ablations: list[Trial] = []
        self.running: dict[str, Trial] = {}
        self.unjudged: dict[str, Trial] = {}
        self.judged: list[Trial] = []
        self.late: dict[str, Trial] = {}
        self.released: dict[str, Trial] = {}  # From the reviewer's queue, and still to be continued.
        self.continuations = 0
        self.rescorings = 0
        self.sandbox: str | None = None
        self.forecast: ev.Forecast | None = None
        self.notes: dict[int, ev.NoteAdded] = {}
        self.recalled: ev.LessonsRecalled | None = None
        self.worth: ev.WorthMeasured | None = None
        self.solving: list[ev.SolveEvent] = []
        self.finalists: ev.FinalistsChosen | None = None
        self.blocks: ev.BlocksChosen | None = None
        self.verdict: ev.VerdictReached | None = None
        self.curve: ev.CurveRequested | None = None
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
        self._is_inheriting = self.start.fork is not None
        self._ids_inherited = 0

    @property
    def frontier(self) -> Trial:
        return self.frontiers[-1]

    @property
    def best(self) -> Trial:
        return self.trials[next(iter(self.finalists.trials), SEED)] if self.finalists else self.frontier

    @property
    def lessons(self) -> tuple[Lesson, ...]:
        """Those of earlier runs that its prompts show."""
        return self.recalled.lessons if self.recalled and self.experiment.search.memory else ()

    @property
    def trials_left(self) -> int:
        """One that continues a released trial is the same trial to the budget."""
        return (len(self.start.patches) or self.experiment.budget.trials) - len(self.candidates) + self.continuations

    @property
    def next_trial(self) -> str:
        return f"t{self._ids_inherited + len(self.candidates) + 1}"

    @property
    def progress(self) -> tuple[int, int]:
        """Changes whenever real work has been recorded."""
        return self.items_evaluated, len(self.trials)

    def ranked(self) -> list[Trial]:
        """The scored trials, best first: the frontier, then by dev score, then those that only have a train score."""
        sign = self.experiment.objective.sign

        def merit(trial: Trial) -> tuple[bool, bool, float]:
            return (
                trial is self.best,
                "dev" in trial.scores,
                sign * trial.scores.get("dev", trial.scores.get("train", 0)),
            )

        smallest = self.worth and self.worth.smallest
        shown = (t for t in self.trials.values() if not t.is_ablation or t.status == "promoted" or t.id == smallest)
        return sorted((t for t in shown if t.status in ("promoted", "scored")), key=merit, reverse=True)

    def latest(self, count: int, known: int | None = None) -> list[Trial]:
        """The last trials to be judged, out of the first `known`."""
        known = len(self.judged) if known is None else known
        return self.judged[max(0, known - count) : known]

    def lineage(self, trial: Trial) -> list[Trial]:
        """From the seed to the trial."""
        line = [trial]
        while parent := line[-1].parent:
            line.append(self.trials[parent])
        return line[::-1]

    def changes(self, trial: Trial) -> list[Trial]:
        """The trials whose changes it has, oldest first."""
        line = self.lineage(trial)[1:]
        removed = {name for each in line for name in each.start.without}
        return [each for each in line if not each.is_ablation and each.id not in removed]

    def gain_of(self, trial: Trial) -> Gain | None:
        """None before the verdict, and for a trial that it did not score. Without the best's, it is unfinished."""
        return self.verdict.gains.get(trial.id) if self.verdict else None

    def visible_scores(self, trial: Trial) -> dict[Split, float]:
        """In the order of the splits, and without test until the verdict."""
        scores = trial.scores
        return {split: scores[split] for split in SPLITS if split in scores and (split != "test" or self.verdict)}

    def is_improved(self, trial: Trial) -> bool:
        return self.verdict is not None and self.shows_gain(self.verdict, trial)

    @staticmethod
    def shows_gain(verdict: ev.VerdictReached, trial: Trial) -> bool:
        """On held-out data, within the constraints and the margins, and not by moving a cost to start-up."""
        if trial.id in verdict.startup_rises:
            return False
        gain, kept = verdict.gains.get(trial.id), verdict.kept.get(trial.id, {}).values()
        return bool(gain and gain.is_shown and not trial.splits["test"].unmet and all(each.holds for each in kept))

    def trial(self, name: str) -> Trial:
        if name not in self.trials:
            raise InputError(f"Run {self.run} has no trial {name!r}. List its trials: upslope show {self.run}")
        return self.trials[name]

    def repeats(self, split: Split) -> range:
        """Each opening of the test split has repeat numbers of its own, and so fresh calls."""
        count = self.experiment.repeats_per_item
        first = self.reopenings * count if split == "test" else 0
        if self.blocks and split == "test":
            first = self.blocks.repeat
        return range(first, first + count)

    def seconds_at(self, now: datetime) -> float:
        """Time worked so far. Time between a crash or a stop and the resume does not count."""
        return self.seconds + (max(0.0, (now - self._clock).total_seconds()) if self._clock else 0)

    def apply(self, record: Record) -> None:
        event, self.number = record.event, record.number
        if self._clock and not isinstance(event, UNTIMED):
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
                self.seconds -= event.lost_seconds
            case ev.Forecast():
                self.forecast = event
            case ev.RoundStarted():
                moment = self.frontier, len(self.judged), (*self.running.values(), *self.unjudged.values())
                self.rounds.append(Round(event.round, event.stance, record.number, *moment))
            case ev.HypothesesProposed():
                self.rounds[-1].proposal, self.rounds[-1].proposed_at = event, record.number
            case ev.HypothesesRanked():
                self.rounds[-1].ranking = event
            case ev.TrialsJudged():
                self._judge(event)
            case ev.RunForked():
                self._build_on(self.trials[event.trial])
            case ev.NoteAdded():
                self.notes[record.number] = event
            case ev.LessonsRecalled():
                self.recalled = event
            case ev.WorthMeasured():
                self.worth = event
            case ev.SolveEvent():
                self.solving.append(event)
            case ev.CurveRequested():
                self.curve = event
            case ev.TrialStarted() if event.without or self._is_inheriting:
                self._begin_apart(event)
            case ev.TrialStarted():
                self._begin(event)
            case ev.Reviewed():
                self.reviews.append(event)
            case ev.TrialEvent():
                self._update(self.trials[event.trial], event)
            case ev.FinalistsChosen():
                self.finalists = event
            case ev.BlocksChosen():
                self.blocks = event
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
                if not (event.problem or trial.is_ablation):
                    self.first_with_commit.setdefault(event.revision.commit, trial.id)
            case ev.JobRan():
                self.sandbox, self.waiting = event.sandbox, None
                trial.gpu_seconds += event.gpu_seconds
            case ev.ItemsScored():
                self.items_evaluated += 0 if event.copied else len(event.items)
            case ev.SplitScored():
                trial.splits[event.split] = event
            case ev.TrialEnded():
                is_fork_point = trial is self.frontier and trial is not self.seed
                trial.end, trial.status = event, "promoted" if is_fork_point else event.status
                if self.running.pop(trial.id, None):
                    self.unjudged[trial.id] = trial
            case ev.HoldAnswered() if trial.answer is None:
                trial.answer = event
                self.released |= {trial.id: trial} if event.decision == "released" else {}
            case ev.Rescored():
                trial.rescored = event
                self.rescorings += 1
            case ev.TrialAnalysed():
                trial.analysed, trial.analysed_at = event, self.number

    def _begin(self, event: ev.TrialStarted) -> None:
        rival, source = self.frontier, self.trials.get(event.carries or event.continues or "")
        if event.continues:  # If the frontier has moved while it waited, a win is a late one, and is carried.
            rival = self.trials[self.released.pop(event.continues).rival]
            self.continuations += 1
        number = source.round if source else len(self.rounds)
        trial = Trial(event.trial, number, event, rival=rival.id, known=len(self.judged), offset=rival.next_offset)
        self.trials[trial.id] = self.running[trial.id] = trial
        self.candidates.append(trial)
        if event.carries:
            del self.late[event.carries]
        elif not source:
            self.rounds[-1].trials.append(trial)

    def _begin_apart(self, event: ev.TrialStarted) -> None:
        parent = self.trials[event.hypothesis.parent]
        trial = Trial(event.trial, parent.round, event, rival=parent.id, offset=parent.next_offset)
        self.trials[trial.id], trial.inherited = trial, self._is_inheriting
        if trial.is_ablation:
            self.ablations.append(trial)
        else:
            self.inherited.append(trial)
            self._ids_inherited = int(trial.id[1:])

    def _build_on(self, point: Trial) -> None:
        """A point that lacks a score is still running, and is promoted once it has them all."""
        self._is_inheriting, self.items_evaluated = False, 0
        self.frontiers = [trial for trial in self.lineage(point) if "dev" in trial.splits or trial is point]
        for trial in self.frontiers[1:]:
            trial.status = "promoted" if trial.end else "running"
            self.first_with_commit.setdefault(trial.commit or "", trial.id)
        self.inherited += [trial for trial in self.frontiers if trial.is_ablation]
        self.judged = sorted(self.inherited, key=lambda trial: trial is point)

    def _judge(self, event: ev.TrialsJudged) -> None:
        self.judged += [self.unjudged.pop(name) for name in event.trials or list(self.unjudged)]
        self.late |= {name: self.trials[name] for name in event.late}
        if event.promoted:
            self.trials[event.promoted].status = "promoted"
            self.frontiers.append(self.trials[event.promoted])

    def _resume(self, event: ev.RunResumed) -> None:
        self.experiment, self.finish_requested = event.experiment, event.finish
        self.end, self.stop_requested, self._clock = None, False, None
        self.verdict = self.verdict if self.curve and not event.reopened else None
        self.is_submitted, self.waiting = False, None
        self.resumes += 1
        if event.reopened:
            self._reopen()

    def _reopen(self) -> None:
        """Trials that were cut short carry on."""
        self.finalists = self.worth = self.curve = self.blocks = None
        self.reopenings += 1
        for trial in self.trials.values():
            trial.splits.pop("test", None)
        for trial in [trial for trial in self.judged if trial.was_cut_short]:
            trial.status, trial.end, self.running[trial.id] = "running", None, trial
        self.judged = [trial for trial in self.judged if trial.end]
