"""All that a reviewer needs, as one bounded record. Nothing of the test split is in it before the verdict."""

from collections.abc import Collection
from datetime import datetime

from upslope.review.items import MOST_ITEMS, ItemChanges, item_changes
from upslope.review.patches import Patch, open_repository, patch_of
from upslope.review.words import openings_in_words, origin_in_words, verdict_in_words
from upslope.search.gate import gain_over
from upslope_evidence import pareto
from upslope_evidence.base import Section
from upslope_evidence.events import NoteAdded, Reviewed, Verdict
from upslope_evidence.experiment import SPLITS, Objective, Split
from upslope_evidence.journal import Journal
from upslope_evidence.records import SEED, Cost, Flag, Gain, Kept, Worth
from upslope_evidence.settings import Settings
from upslope_evidence.state import RunState
from upslope_evidence.summary import RunStatus, Spend, summarise
from upslope_evidence.trial import Trial, TrialStatus
from upslope_workers.text import clip
from upslope_workers.workspace.repository import Repository

MOST_CANDIDATES = 5
MOST_STEPS = 50
MOST_FLAGS = 50
MOST_METRICS = 30
MOST_DECISIONS = 100
MOST_POINTS = 50
MOST_NOTES = 20
TEXT_CHARACTERS = 2000


class SplitScore(Section):
    """`metrics` are means for one item, and include what it costs: `usd`, `tokens` and `seconds`."""

    split: Split
    items: int
    score: float
    metrics: dict[str, float]
    failed_items: int
    startup: Cost
    unmet: tuple[str, ...]


class Step(Section):
    """One hypothesis on the way from the seed. `dev_gain` is over the step before it.

    One that `carries` a trial made that trial's change again, on a newer frontier.
    """

    trial: str
    carries: str | None = None
    title: str
    failure_mode: str
    mechanism: str
    design: str
    reflection: str
    dev_gain: float | None
    worth: Worth | None = None


class Candidate(Section):
    """A trial as a change to the seed. `steps` are oldest first; `usd` and `tokens` went on making and scoring them.

    Unless `is_gain_shown`, approving it takes an override. `decision` is the latest on it.
    """

    trial: str
    title: str
    status: TrialStatus
    commit: str
    verdict_words: str
    gain: Gain | None
    kept: dict[str, Kept] = {}
    is_gain_shown: bool
    is_smallest: bool = False
    scores: tuple[SplitScore, ...]
    usd: float
    tokens: int
    flags: tuple[Flag, ...]
    steps: tuple[Step, ...]
    steps_left_out: int
    patch: Patch
    items: tuple[ItemChanges, ...]
    decision: Reviewed | None


class Point(Section):
    """A trial on the Pareto front, with its means of the objective's metrics."""

    trial: str
    title: str
    dev: dict[str, float]
    test: dict[str, float] | None


class Dossier(Section):
    """`candidates` are best first. `number` is that of the last record that was taken in, and `head` its hash."""

    run: str
    number: int
    head: str = ""
    owner: str
    started_at: datetime
    goal: str
    objective: Objective
    status: RunStatus
    reason: str | None
    verdict: Verdict | None
    verdict_words: str
    openings_words: str
    origin_words: str
    sandbox: str | None
    spend: Spend
    usd_by_role: dict[str, float]
    budget_usd: float
    trial_counts: dict[TrialStatus, int]
    seed_scores: tuple[SplitScore, ...]
    best: str = SEED
    candidates: tuple[Candidate, ...]
    smallest: str | None = None
    worth_of: str | None = None
    worth_words: tuple[str, ...] = ()
    front: tuple[Point, ...] = ()
    notes: tuple[NoteAdded, ...] = ()
    decisions: tuple[Reviewed, ...]


def dossier_of(
    journal: Journal, settings: Settings, trial: str | None = None, *, quoted: Collection[Split] = SPLITS
) -> Dossier:
    """A `trial` that is named is among the candidates, however it ranks. Raises InputError if it has no patch.

    Only the `quoted` splits have examples of their items.
    """
    journal.refresh()
    summary, state = summarise(journal), journal.state
    chosen = _ranked(journal)
    chosen += [state.trial(trial)] if trial and trial not in (SEED, *(each.id for each in chosen)) else []
    with open_repository(journal, settings) as repository:
        candidates = tuple(_candidate(journal, repository, each, quoted) for each in chosen)
    worth = state.worth
    statuses = [row.status for row in summary.trials]
    return Dossier(
        run=state.run,
        number=state.number,
        head=journal.store.hash_at(state.run, state.number) or "",
        owner=state.start.owner,
        started_at=state.started_at,
        goal=_bounded(state.experiment.goal),
        objective=state.experiment.objective,
        status=summary.status,
        reason=summary.reason and _bounded(summary.reason),
        verdict=summary.verdict,
        verdict_words=verdict_in_words(state, state.best),
        openings_words=openings_in_words(state),
        origin_words=_bounded(origin_in_words(state.start)),
        sandbox=summary.sandbox,
        spend=summary.spend,
        usd_by_role={role: spend.usd for role, spend in sorted(journal.store.ledger.spend_by_role(state.run).items())},
        budget_usd=state.experiment.budget.usd,
        trial_counts={status: statuses.count(status) for status in sorted(set(statuses))},
        seed_scores=_scores(state, state.seed),
        best=state.best.id,
        candidates=candidates,
        smallest=worth.smallest if worth else None,
        worth_of=worth.trial if worth else None,
        worth_words=tuple(map(_bounded, worth_lines(state)[-MOST_STEPS - 1 :])),
        front=front_of(state),
        notes=tuple(state.notes.values())[-MOST_NOTES:],
        decisions=tuple(state.reviews[-MOST_DECISIONS:]),
    )


def worth_lines(state: RunState) -> list[str]:
    if state.worth is None:
        return []
    from upslope.search.worth_words import worth_in_words

    return [line.replace(" | ", ". ", 1) for line in worth_in_words(state)]


def front_of(state: RunState) -> tuple[Point, ...]:
    """Empty unless there are several objectives."""
    objective = state.experiment.objective

    def means(trial: Trial, split: Split) -> dict[str, float]:
        return {name: trial.splits[split].metrics[name] for name in (objective.metric, *objective.also)}

    return tuple(
        Point(
            trial=trial.id,
            title=_bounded(trial.hypothesis.title),
            dev=means(trial, "dev"),
            test=means(trial, "test") if "test" in state.visible_scores(trial) else None,
        )
        for trial in (pareto.front(state)[:MOST_POINTS] if objective.also else ())
    )


def _candidate(journal: Journal, repository: Repository, trial: Trial, quoted: Collection[Split]) -> Candidate:
    state, steps = journal.state, journal.state.changes(trial)
    patch, by_trial = patch_of(journal, repository, trial), journal.store.ledger.spend_by_trial(state.run)
    spends = [by_trial[step.id] for step in steps if step.id in by_trial]
    worth = state.worth if state.worth and trial.id in (state.worth.trial, state.worth.smallest) else None
    worths = {each.trial: each for each in worth.changes} if worth else {}
    compared = [split for split in state.visible_scores(trial) if split in state.seed.scores]
    return Candidate(
        trial=trial.id,
        title=_bounded(trial.hypothesis.title),
        status=trial.status,
        commit=trial.commit or "",
        verdict_words=verdict_in_words(state, trial),
        gain=state.gain_of(trial),
        kept=state.verdict.kept.get(trial.id, {}) if state.verdict else {},
        is_gain_shown=state.is_improved(trial),
        is_smallest=bool(worth and worth.smallest == trial.id),
        scores=_scores(state, trial),
        usd=sum(spend.usd for spend in spends),
        tokens=sum(spend.tokens for spend in spends),
        flags=tuple(dict.fromkeys(flag for step in steps for flag in step.flags))[:MOST_FLAGS],
        steps=tuple(_step(journal, step, worths.get(step.id)) for step in steps[-MOST_STEPS:]),
        steps_left_out=max(0, len(steps) - MOST_STEPS),
        patch=patch,
        items=tuple(item_changes(journal, trial.id, split, MOST_ITEMS * (split in quoted)) for split in compared),
        decision=next((review for review in reversed(state.reviews) if review.trial == trial.id), None),
    )


def _ranked(journal: Journal) -> list[Trial]:
    """The finalists in their fixed order, the smallest patch, and the best of the rest. Test scores reorder none."""
    state = journal.state
    finalists = [state.trials[name] for name in state.finalists.trials] if state.finalists else []
    smallest = [state.trials[state.worth.smallest]] if state.worth and state.worth.smallest else []
    ranked = {trial.id: trial for trial in [*finalists, *smallest, *state.ranked()] if trial.id != SEED}
    return list(ranked.values())[:MOST_CANDIDATES]


def _scores(state: RunState, trial: Trial) -> tuple[SplitScore, ...]:
    return tuple(
        SplitScore(
            split=split,
            items=state.start.splits[split].size,
            score=scored.score,
            metrics={_bounded(name): mean for name, mean in list(scored.metrics.items())[:MOST_METRICS]},
            failed_items=scored.failed_items,
            startup=scored.startup,
            unmet=scored.unmet,
        )
        for split in state.visible_scores(trial)
        for scored in [trial.splits[split]]
    )


def _step(journal: Journal, trial: Trial, worth: Worth | None) -> Step:
    hypothesis, parent = trial.hypothesis, journal.state.trials[trial.hypothesis.parent]
    is_compared = "dev" in trial.scores and "dev" in parent.scores
    return Step(
        trial=trial.id,
        carries=trial.start.carries,
        title=_bounded(hypothesis.title),
        failure_mode=_bounded(hypothesis.failure_mode),
        mechanism=_bounded(hypothesis.mechanism),
        design=_bounded(hypothesis.design),
        reflection=_bounded(trial.analysis.reflection) if trial.analysis else "",
        dev_gain=gain_over(journal, trial, parent, "dev") if is_compared else None,
        worth=worth,
    )


def _bounded(text: str) -> str:
    return clip(text, TEXT_CHARACTERS)
