"""The sealed verdict: fix the ranking, and only then open the test split."""

import asyncio
from contextlib import suppress

from upslope.search.comparison import Comparison
from upslope.search.gate import contenders, undecided
from upslope.search.identical_runs import is_constant, is_one_observation
from upslope.search.looks import Looks, fingerprint_of, looks_of, openings_of
from upslope.search.purse import Purse
from upslope.search.statistics import PREDICTION_SPREADS, interval, lower_bound, mean_gain
from upslope.search.trials import Trials
from upslope.search.worth import leaders
from upslope_evidence import pareto
from upslope_evidence.errors import BudgetError
from upslope_evidence.events import Ending, FinalistsChosen, Verdict, VerdictReached
from upslope_evidence.experiment import Split
from upslope_evidence.journal import Journal
from upslope_evidence.records import SEED, Cost, Gain, Kept
from upslope_evidence.trial import Trial
from upslope_workers.workspace.repository import Repository


async def choose_finalists(
    journal: Journal, repository: Repository, purse: Purse, ending: Ending, reason: str
) -> FinalistsChosen:
    """There is no test to open if every run of the first finalist has given the same result."""
    state, finalists = journal.state, _finalists(journal, purse)
    first = next(iter(finalists), state.seed)
    patches = {
        trial.id: await asyncio.to_thread(repository.diff, state.start.seed, trial.revision)
        for trial in finalists
        if trial.revision
    }
    return FinalistsChosen(
        trials=tuple(trial.id for trial in finalists),
        commits=tuple(trial.commit or "" for trial in finalists),
        changes={name: fingerprint_of(patch) for name, patch in patches.items()},
        test=None if is_constant(journal, first.id) else state.start.splits.get("test"),
        ending=ending,
        reason=reason,
    )


def _finalists(journal: Journal, purse: Purse) -> list[Trial]:
    """The leader, then as many runners-up as the budget can still test, those on the Pareto front first."""
    state = journal.state
    open_cases = undecided(journal, state.candidates, state.seed)
    first = leaders(journal) or open_cases[:1]
    front = pareto.front(state)[::-1] if state.experiment.objective.also else []
    others = dict.fromkeys([*first, *front, *contenders(journal, state.candidates, state.seed), *open_cases])
    runners_up = [trial for trial in others if trial not in (state.seed, *first[:1])]
    # A trial that is only cheaper is still worth testing when the seed ranks first.
    finalists = first[:1] or ([state.seed] if set(front) - {state.seed} else [])
    # A smaller patch that ranks second is tested even if there is only one place.
    places = max(state.experiment.search.finalists, len(first) if first[:1] == [state.frontier] else 1)
    for trial in runners_up[: places - 1] if finalists else []:
        left = purse.left() - purse.verdict_cost([state.seed, *finalists, trial])
        if left.is_covered() and left.seconds >= 0:
            finalists.append(trial)
    return finalists


async def reach_verdict(journal: Journal, trials: Trials, purse: Purse) -> VerdictReached:
    state, chosen = journal.state, journal.state.finalists
    assert chosen
    if chosen.test is None:
        gains = {name: _dev_gain(journal, name) for name in chosen.trials or [SEED]}
        return VerdictReached(verdict="in_sample", gains=gains, candidates=1, opened_before=0)

    comparison = Comparison(journal, trials, purse)
    with suppress(BudgetError):
        await comparison.score_finalists(state.best, [state.trials[name] for name in chosen.trials[1:]])
    return _weigh(journal, comparison)


async def draw_curve(journal: Journal, trials: Trials, purse: Purse) -> None:
    """If a reviewer has asked for it. The verdict stays as it is."""
    if request := journal.state.curve:
        with suppress(BudgetError):
            await Comparison(journal, trials, purse).score([journal.state.trials[name] for name in request.trials])


def _weigh(journal: Journal, comparison: Comparison) -> VerdictReached:
    state, chosen = journal.state, journal.state.finalists
    assert chosen and chosen.test
    observations, openings = comparison.observations(), openings_of(journal, chosen.test)
    looks = looks_of(journal, openings) or {SEED: Looks()}
    tested = [name for name in looks if "test" in state.trials[name].splits and "test" in state.seed.splits]
    repeated = {name for name in tested if is_one_observation(journal, name)}
    unbounded = repeated | comparison.unconfirmed
    gains = {
        name: _test_gain(journal, name, None if name in unbounded else observations, looks[name]) for name in tested
    }
    margins = state.experiment.objective.margins
    verdict = VerdictReached(
        verdict="no_gain_shown",
        gains=gains,
        kept={name: _kept(journal, name, observations, looks[name]) for name in gains if margins},
        candidates=looks[state.best.id].candidates,
        retries=looks[state.best.id].retries,
        opened_before=len(openings),
        problem=comparison.problems.get(state.best.id),
        startup_rises=_startup_rises(journal, gains),
    )
    shown = [name for name in gains if state.shows_gain(verdict, state.trials[name])]
    kind: Verdict = (
        "improved" if state.best.id in shown else "in_sample" if state.best.id in repeated else verdict.verdict
    )
    changes = tuple(chosen.changes[name] for name in shown if name in chosen.changes)
    return verdict.model_copy(update={"verdict": kind, "shown": changes})


def _startup_rises(journal: Journal, gains: dict[str, Gain]) -> dict[str, float]:
    """Those that the test split's items do not repay. An item's cost leaves start-up out, so work could hide there."""
    metric, size = journal.state.experiment.objective.metric, journal.state.start.splits["test"].size
    if metric not in Cost.model_fields:
        return {}
    rises = {name: journal.scores.startup_rise(name, SEED, metric) for name in gains}
    return {name: rise for name, rise in rises.items() if 0 < gains[name].mean * size <= rise}


def _dev_gain(journal: Journal, trial: str) -> Gain:
    gains, groups = journal.scores.gains(trial, SEED, "dev"), [item.group for item in journal.items("dev")]
    low, high = (None, None) if is_constant(journal, trial) else interval(gains, groups)
    return Gain(split="dev", mean=mean_gain(gains), low=low, high=high)


def _test_gain(journal: Journal, trial: str, observations: list[str] | None, looks: Looks) -> Gain:
    gains = journal.scores.gains(trial, SEED, "test")
    mean = mean_gain(gains)
    low, high = interval(gains, observations, looks.strictness) if observations else (None, None)
    if low is not None and high is not None and is_constant(journal, SEED):
        # The seed's one result may be one unlucky draw of what now varies, such as a fixed validation split.
        reach = PREDICTION_SPREADS * float(gains.std(ddof=1))
        low, high = min(low, mean - reach), max(high, mean + reach)
    return Gain(split="test", mean=mean, low=low, high=high)


def _kept(journal: Journal, trial: str, observations: list[str], looks: Looks) -> dict[str, Kept]:
    """The bound must hold for unseen items and, if the test went in blocks, for the luck of a process too."""
    groups, kept = [item.group for item in journal.items("test")], {}
    for metric, margin in journal.state.experiment.objective.margins.items():
        gains = journal.scores.gains(trial, SEED, "test", metric)
        bounds = [lower_bound(gains, groups, worst_change(journal, trial, "test", metric), looks.strictness)]
        if journal.state.blocks and (low := interval(gains, observations, looks.strictness)[0]) is not None:
            bounds.append(low)
        kept[metric] = Kept(mean=mean_gain(gains), low=min(bounds), margin=margin)
    return kept


def worst_change(journal: Journal, trial: str, split: Split, metric: str) -> float:
    """The worst that an unseen item could do is to go from the best value seen to a failure."""
    scores, sign = journal.scores, journal.state.experiment.objective.sign_of(metric)
    best = max((sign * scores.values(name, split, metric)).max() for name in (SEED, trial))
    return float(sign * scores.failure(trial, split, metric) - best)
