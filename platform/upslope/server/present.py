"""A run's state in the dashboard's shapes."""

from collections.abc import Iterator

from upslope.server.shapes import Activity, Cause, Phase, RankedHypothesis, RoundView, RunCard, Stage, TrialLine
from upslope_evidence.events import ItemsScored
from upslope_evidence.experiment import Split
from upslope_evidence.journal import Journal
from upslope_evidence.state import RunState
from upslope_evidence.summary import RunStatus
from upslope_evidence.trial import Round, Trial
from upslope_workers.text import clip

LINE_CHARACTERS = 300
GOAL_CHARACTERS = 2000
MOST_METRICS = 30
MOST_STAGES = 64


def card_of(state: RunState, status: RunStatus, usd: float, unconfirmed_usd: float = 0) -> RunCard:
    gain = state.gain_of(state.best)
    split = gain.split if gain else "dev"
    latest = {review.trial: review.decision for review in state.reviews}
    return RunCard(
        run=state.run,
        goal=clip(state.experiment.goal, GOAL_CHARACTERS),
        owner=state.start.owner,
        started_at=state.started_at,
        status=status,
        verdict=state.verdict.verdict if state.verdict else None,
        self_reported=state.experiment.is_self_reported,
        split=split,
        seed=state.seed.scores.get(split),
        best=state.best.scores.get(split),
        gain=gain,
        trials=len(state.candidates),
        usd=usd,
        unconfirmed_usd=unconfirmed_usd,
        decision=min(latest.values(), default=None),
        fork=state.start.fork,
    )


def line_of(state: RunState, trial: Trial, usd: float) -> TrialLine:
    scores = state.visible_scores(trial)
    metrics = trial.splits["dev"].metrics if "dev" in scores else {}
    return TrialLine(
        id=trial.id,
        parent=trial.parent,
        carries=trial.start.carries,
        round=trial.round,
        status=trial.status,
        title=clip(trial.hypothesis.title, LINE_CHARACTERS),
        scores=scores,
        metrics=metrics if len(metrics) <= MOST_METRICS else dict(list(metrics.items())[:MOST_METRICS]),
        flags=trial.flag_kinds,
        reason=trial.reason and clip(trial.reason, LINE_CHARACTERS),
        cause=_cause(state, trial),
        usd=usd,
        seconds=round(trial.seconds, 2),
        is_inherited=trial.inherited,
        is_ablation=trial.is_ablation,
        changed_at=state.number,
    )


def round_of(round_: Round) -> RoundView:
    proposal, ranking = round_.proposal, round_.ranking
    proposed, order = proposal.hypotheses if proposal else (), ranking.order if ranking else ()
    tried = {place: trial.id for place, trial in zip(order, round_.trials, strict=False)}
    ranks = {place: rank for rank, place in enumerate(order, 1)}
    places = [*order, *(place for place in range(len(proposed)) if place not in ranks)]
    return RoundView(
        number=round_.number,
        stance=round_.stance,
        hypotheses=[RankedHypothesis(rank=ranks.get(p), hypothesis=proposed[p], trial=tried.get(p)) for p in places],
        problem=(proposal.error if proposal else None) or (ranking.fallback if ranking else None),
    )


def activity_of(journal: Journal, status: RunStatus) -> Activity:
    state = journal.state
    # The last round's hypotheses stay in sight while the next are being written.
    shown = next((each for each in state.rounds[:-3:-1] if each.proposal), None)
    newest = round_of(shown) if shown else None
    if status != "running":
        return Activity(phase=None, stages=[], round=newest)
    working = list(_at_work(state))
    stages = [_stage(journal, trial) for trial in working[:MOST_STAGES]]
    return Activity(phase=_phase(state, working), stages=stages, round=newest)


def _cause(state: RunState, trial: Trial) -> Cause | None:
    end, edit = trial.end, trial.edit
    if end is None or end.status == "scored":
        return None
    if edit and edit.work and edit.work.awaits_approval:
        return "held"
    if end.status == "failed":
        return "edit" if edit is None or edit.problem else "scoring"
    is_repeat = state.first_with_commit.get(trial.commit or "", trial.id) != trial.id
    is_unpaid = end.cut_short and not end.by_outage
    return "race" if end.lost_race else "budget" if is_unpaid else "repeat" if is_repeat else "other"


def _at_work(state: RunState) -> Iterator[Trial]:
    yield from (trial for trial in state.trials.values() if trial.status == "running")
    if state.finalists and state.finalists.test:
        names = (state.seed.id, *state.finalists.trials, *(state.curve.trials if state.curve else ()))
        yield from (state.trials[name] for name in dict.fromkeys(names) if "test" not in state.trials[name].splits)


def _phase(state: RunState, working: list[Trial]) -> Phase:
    if state.finalists:
        return "curve" if state.verdict and state.curve else "verdict"
    if state.seed.status == "running":
        return "seed"
    if any(trial.is_ablation for trial in working):
        return "worth"
    if state.start.patches or not state.rounds or state.rounds[-1].ranking:
        return "trials"
    return "ranking" if state.rounds[-1].proposal else "proposing"


def _stage(journal: Journal, trial: Trial) -> Stage:
    state = journal.state
    if trial.revision is None:
        return Stage(trial=trial.id, stage="edit")
    split: Split = "test" if trial.status != "running" else "dev" if "train" in trial.splits else "train"
    repeats, batches = state.repeats(split), journal.store.find(ItemsScored, state.run, trial.id)
    done = sum(len(batch.items) for batch in batches if batch.split == split and batch.repeat in repeats)
    return Stage(trial=trial.id, stage=split, items_done=done, items=state.start.splits[split].size * len(repeats))
