"""Everything that can happen in a run. An event's `version` goes up when its stored form changes."""

from pathlib import Path
from typing import ClassVar, Literal

from upslope_evidence.base import Section
from upslope_evidence.editing import Work
from upslope_evidence.experiment import Experiment, Split
from upslope_evidence.records import (
    Analysis,
    Cost,
    Dataset,
    Flag,
    Fork,
    Gain,
    Hash,
    Hypothesis,
    Kept,
    Lesson,
    Origin,
    Revision,
    Startup,
    StoredMount,
    Worth,
)
from upslope_evidence.solving import Edit, Preference, Ruling, Takeaway

Stance = Literal["explore", "refine"]
Ending = Literal["finished", "budget", "stopped", "failed"]
Verdict = Literal["improved", "no_gain_shown", "in_sample", "model_judged"]
EVENT_TYPES: dict[str, type["Event"]] = {}


class Event(Section):
    version: ClassVar[int] = 1

    def __init_subclass__(cls) -> None:
        EVENT_TYPES[cls.__name__] = cls


class TrialEvent(Event):
    trial: str


class RunStarted(Event):
    """`grader` is the seed plus the grader's files. `private` lists the host paths that no sandbox may see."""

    experiment: Experiment
    owner: str
    seed: Revision
    grader: Revision
    splits: dict[Split, Dataset]
    mounts: dict[str, StoredMount]
    origin: Origin
    private: tuple[Path, ...]
    patches: tuple[tuple[str, Hash], ...] = ()
    fork: Fork | None = None
    task: str | None = None  # Makes it a solve: train is this one item without its labels, and test the same with them.


class RunForked(Event):
    """The events between a fork's start and this one are copies of its parent's. It builds on `trial`."""

    trial: str


class NoteAdded(Event):
    """A person's guidance, for the prompts that follow."""

    author: str
    text: str


class RunResumed(Event):
    """`reopened` sends a run that has had its verdict back to the search. `finish` skips what is left of it.

    `by` is the holder of the token, when it was resumed through a server.
    """

    experiment: Experiment
    reopened: bool = False
    finish: bool = False
    by: str | None = None


class RunSubmitted(Event):
    """The controller service is to drive the run from here."""


class ControllerReady(Event):
    """Set-up is over, and the time budget runs from here. On a cluster, each job says which sandbox it had."""

    sandbox: str | None


class Waiting(Event):
    """What the run is waiting for, such as a worker or the replies in flight when it stops, or None once it is not.

    `lost_seconds` is the time that an outage has just taken from the run, which does not count against its budget.
    """

    reason: str | None
    lost_seconds: float = 0


class SeedReadFiles(TrialEvent):
    """Withheld files that the seed has read. Candidates get them from here on."""

    paths: tuple[str, ...]


class SeedDiffered(Event):
    """The seed does better as its owner runs it, so this run cannot go on. A new one takes the `adapted` experiment."""

    reason: str
    adapted: Experiment | None = None


class SeedNotCompared(Event):
    """The reference run could not be made on this host, and the run goes on without it."""

    reason: str


class JobRan(TrialEvent):
    """`worker` is None on the controller's own machine."""

    worker: str | None
    sandbox: str
    gpu_seconds: float


class Forecast(Event):
    trials: int
    limited_by: Literal["trials", "usd", "tokens", "minutes"]
    smallest_gain: float | None
    narrowest_margins: dict[str, float] = {}  # For those of objective.keep that are out of reach.


class LessonsRecalled(Event):
    """What the proposer is shown of earlier runs. The `withheld` runs had seen items that this one holds out."""

    lessons: tuple[Lesson, ...]
    withheld: tuple[str, ...] = ()


class LessonsLeft(Event):
    """For later runs. It is written before the test split is opened."""

    lessons: tuple[Lesson, ...]


class LessonRetired(Event):
    """No later run is given this one of the run's lessons."""

    lesson: str
    by: str
    reason: str = ""


class RoundStarted(Event):
    round: int
    stance: Stance


class HypothesesProposed(Event):
    """`duplicates` were proposed too, but are nearly the same as another, or as a trial."""

    hypotheses: tuple[Hypothesis, ...]
    duplicates: tuple[Hypothesis, ...] = ()
    error: str | None = None


class HypothesesRanked(Event):
    """`fallback` says why the proposer's own order was used."""

    order: tuple[int, ...]
    fallback: str | None = None


class TrialStarted(TrialEvent):
    """An editor is given `brief`, or else the user's own `patch` is applied.

    One that `carries` a late winner makes that trial's change again, on a newer frontier.
    An ablation is no part of the search: it is its parent `without` the changes of some trials.
    """

    hypothesis: Hypothesis
    brief: Hash | None = None
    patch: Hash | None = None
    carries: str | None = None
    continues: str | None = None  # A trial that a person released from the queue.
    without: tuple[str, ...] = ()
    cites: tuple[str, ...] = ()  # The trials whose patches the brief shows, and which the editor may apply.
    shared_characters: int = 0  # The length of the brief's opening, which all briefs with this parent share.


class EditCheckpointed(TrialEvent):
    """Where an interrupted edit takes up again. `work` is its record so far."""

    revision: Revision
    flags: tuple[Flag, ...]
    note: str
    work: Work


class TrialEdited(TrialEvent):
    """`patch` leads from the parent to `revision`. With a `problem`, the trial has failed."""

    revision: Revision
    patch: Hash
    flags: tuple[Flag, ...]
    note: str
    calls: Hash
    repairs: int
    items_tried: int
    seconds: float
    problem: str | None = None
    work: Work | None = None


class HoldAnswered(TrialEvent):
    """A person's answer to a trial in the reviewer's queue. The editor of a released trial is shown `note`."""

    decision: Literal["released", "dismissed"]
    reviewer: str
    note: str = ""


class ItemsScored(TrialEvent):
    """Results that arrived together. A failed item has only the metrics that we measure ourselves.

    `paid` is what the candidate's and the grader's calls cost, and `headroom` the most that one call reserved.
    `startups` are of the candidate's processes, and are no part of `paid`. No gain is counted on an item that is
    `excused` for the seed. `copied` results were not run, because every run before them had given the same result.
    `unattributed` holds the records of calls that belong to no one item and to no start-up of the candidate. They are
    part of `paid`. `stream` is the job's, and decides the random draws that Upslope has a say in.
    """

    split: Split
    repeat: int
    items: tuple[int, ...]
    metrics: dict[str, tuple[float | None, ...]]
    failed: tuple[int, ...]
    traces: Hash
    paid: Cost
    headroom: Cost
    excused: tuple[int, ...] = ()
    startups: tuple[Startup, ...] = ()
    copied: bool = False
    unattributed: Hash | None = None
    stream: int = 0


class SplitScored(TrialEvent):
    """`score` is the mean of the objective over all items; `unmet` names the constraints that were missed.

    `failed_items` failed in at least one repeat, and `excused_items` were spoilt by the vendor or the sandbox.
    `startup` is the mean cost of starting a process.
    """

    split: Split
    score: float
    metrics: dict[str, float]
    failed_items: int
    unmet: tuple[str, ...]
    seconds: float
    excused_items: int = 0
    startup: Cost = Cost()


class TrialEnded(TrialEvent):
    """A model may be shown `reason`. Only people see `detail`, which can hold text from dev or test items.

    A trial that was `cut_short` by the run's budget, or `by_outage`, carries on if the run is resumed with enough.
    """

    status: Literal["scored", "dropped", "failed"]
    reason: str | None = None
    detail: str | None = None
    cut_short: bool = False
    by_outage: bool = False
    lost_race: bool = False


class TrialAnalysed(TrialEvent):
    analysis: Analysis | None
    error: str | None = None


class TrialsJudged(Event):
    """Ended trials have been through the gate. The `late` ones won, but the frontier lacks their changes.

    It is also stored as RoundClosed, which has no `trials` and means all that had ended.
    """

    trials: tuple[str, ...] = ()
    promoted: str | None
    late: tuple[str, ...] = ()


EVENT_TYPES["RoundClosed"] = TrialsJudged


class Rescored(TrialEvent):
    """The frontier's results from `repeat` on are now the bar, with these `scores`. If None, it is not noisy."""

    repeat: int | None
    scores: dict[Split, float] = {}


class WorthMeasured(Event):
    """Of each change in `trial`, oldest first. The trial `smallest` keeps its gain without the changes `removed`."""

    trial: str
    changes: tuple[Worth, ...]
    smallest: str | None = None
    removed: tuple[str, ...] = ()
    ranks_first: bool = False


class SolveEvent(Event):
    pass


class ChangesProposed(SolveEvent):
    """The edits of an attempt's general and task-specific changes to the trial `start`."""

    attempt: int
    start: str
    edits: tuple[Edit, ...]
    problems: tuple[str, ...] = ()


class EditsComposed(SolveEvent):
    """`result` is the trial that has just the edits that were kept. With none, it is the attempt's start."""

    attempt: int
    rulings: tuple[Ruling, ...]
    takeaways: tuple[Takeaway, ...]
    result: str


class ArtifactsCompared(SolveEvent):
    """The judge's answer, when shown what these two trials made in this order."""

    first: str
    second: str
    preferred: Preference
    reason: str


class FinalistsChosen(Event):
    """The ranking, fixed before the test split is opened.

    `commits` are those of `trials`, and `changes` the fingerprints of their patches to the seed.
    """

    trials: tuple[str, ...]
    commits: tuple[str, ...]
    test: Dataset | None
    ending: Ending
    reason: str
    changes: dict[str, str] = {}


class BlocksChosen(Event):
    """The test split is scored in this many blocks, each in fresh processes. Its results start at `repeat`."""

    count: int
    repeat: int


class VerdictReached(Event):
    """The first gain's interval allows for `candidates` different commits, and `retries` failed tests of its change.

    `kept` has each finalist's change in the metrics of `objective.keep`. `shown` has the fingerprints of the changes
    that showed a gain. `problem` says why the first finalist could not be run. Where the objective is a cost,
    `startup_rises` has how much more each finalist's start-up costs, if that is more than it saves on the test split.
    """

    verdict: Verdict
    gains: dict[str, Gain]
    candidates: int
    opened_before: int
    kept: dict[str, dict[str, Kept]] = {}
    retries: int = 0
    shown: tuple[str, ...] = ()
    problem: str | None = None
    startup_rises: dict[str, float] = {}


class CurveRequested(Event):
    """After the verdict, the test split is to be opened for these former frontiers. `commits` are those of `trials`."""

    reviewer: str
    trials: tuple[str, ...]
    commits: tuple[str, ...]
    test: Dataset


class StopRequested(Event):
    pass


class RunEnded(Event):
    status: Ending
    reason: str


class Reviewed(TrialEvent):
    """`result` is the branch or the patch file that an approval made.

    The decision holds for `commit`, as scored by the commit `grader` on `data`: the hash of each split and mount.
    """

    decision: Literal["approved", "rejected"]
    reviewer: str
    comment: str
    commit: str
    override: bool = False
    result: str | None = None
    grader: str | None = None
    data: dict[str, str] = {}
