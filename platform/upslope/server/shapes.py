"""What the dashboard is sent about runs. No test result is in any of it before the verdict."""

from datetime import datetime
from typing import Literal

from upslope.steering.queue import Entry
from upslope_evidence.base import Section
from upslope_evidence.events import NoteAdded, Stance, Verdict
from upslope_evidence.experiment import Budget, Objective, Split
from upslope_evidence.fleet import Worker
from upslope_evidence.records import Fork, Gain, Hypothesis
from upslope_evidence.solution import Solution
from upslope_evidence.summary import RunStatus
from upslope_evidence.trial import TrialStatus

Cause = Literal["edit", "scoring", "race", "repeat", "budget", "held", "other"]
Phase = Literal["seed", "proposing", "ranking", "trials", "worth", "verdict", "curve"]


class RunCard(Section):
    """`seed` and `best` are scores on `split`: test after the verdict, and dev before it."""

    run: str
    goal: str
    owner: str
    started_at: datetime
    status: RunStatus
    verdict: Verdict | None
    self_reported: bool
    split: Split
    seed: float | None
    best: float | None
    gain: Gain | None
    trials: int
    usd: float
    unconfirmed_usd: float
    decision: Literal["approved", "rejected"] | None
    fork: Fork | None


class RunHead(Section):
    """`frontiers` starts with the seed. `shared_usd` is the spend that belongs to no trial, such as the proposer's."""

    card: RunCard
    reason: str | None
    verdict_words: str | None
    objective: Objective
    budget: Budget
    sizes: dict[Split, int]
    is_searched: bool
    best: str
    frontiers: list[str]
    pareto: list[str]
    rounds: int
    tokens: int
    shared_usd: float
    seconds: int
    is_stopping: bool
    forks: dict[str, Fork]
    notes: list[NoteAdded]
    decisions: int
    queue: list[Entry]
    released: list[str]
    solve: Solution | None = None


class TrialLine(Section):
    """`metrics` are those of the dev split. `usd` is what the search paid for the trial, without the verdict.

    It `carries` a late winner's change onto a newer frontier, and has not changed since the event `changed_at`.
    """

    id: str
    parent: str | None
    carries: str | None
    round: int
    status: TrialStatus
    title: str
    scores: dict[Split, float]
    metrics: dict[str, float]
    flags: list[str]
    reason: str | None
    cause: Cause | None
    usd: float
    seconds: float
    is_inherited: bool
    is_ablation: bool
    changed_at: int


class RankedHypothesis(Section):
    """`rank` counts from 1, and `trial` is None for one that did not go on."""

    rank: int | None
    hypothesis: Hypothesis
    trial: str | None


class RoundView(Section):
    """`problem` says why there are no hypotheses, or why they stand in the proposer's own order."""

    number: int
    stance: Stance
    hypotheses: list[RankedHypothesis]
    problem: str | None


class Stage(Section):
    trial: str
    stage: Literal["edit"] | Split
    items_done: int = 0
    items: int = 0


class Activity(Section):
    """What the run is doing now. `phase` is None when it is not running, and `round` the last to be proposed."""

    phase: Phase | None
    stages: list[Stage]
    round: RoundView | None


class Snapshot(Section):
    """A run as of the event `number`. To follow it from there, pass that as the stream's Last-Event-ID."""

    number: int
    head: RunHead
    activity: Activity
    trials: list[TrialLine]


class Job(Section):
    run: str
    trial: str
    owner: str
    state: Literal["waiting", "sent", "running"]
    worker: str | None
    gpus: list[str]


class Fleet(Section):
    is_cluster: bool
    workers: list[Worker]
    jobs: list[Job]
