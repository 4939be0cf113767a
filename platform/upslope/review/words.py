"""A run's results as sentences."""

from upslope.review.left_out import left_out_in_words
from upslope.review.secret_words import secrets_in_words
from upslope.search.looks import Looks
from upslope.search.statistics import fewest_groups
from upslope.solving.words import judgement_in_words
from upslope_evidence.events import Forecast, RunStarted
from upslope_evidence.experiment import MEASURED, Split
from upslope_evidence.journal import Journal
from upslope_evidence.records import SEED, Cost, Gain, Kept
from upslope_evidence.state import RunState
from upslope_evidence.trial import Trial


def number(value: float) -> str:
    return f"{value:.3f}" if 0.001 <= abs(value) < 1000 or value == 0 else f"{value:.4g}"


def duration(seconds: float) -> str:
    minutes, seconds = divmod(max(0, round(seconds)), 60)
    return f"{minutes // 60}h{minutes % 60:02}m" if minutes >= 60 else f"{minutes}m{seconds:02}s"


def dollars(usd: float) -> str:
    return f"${usd:.4f}" if 0 < usd < 0.1 else f"${usd:.2f}"


def dollars_spent(usd: float, unconfirmed_usd: float) -> str:
    return dollars(usd) + (f" (+ {dollars(unconfirmed_usd)} unconfirmed)" if unconfirmed_usd else "")


def unconfirmed_in_words(usd: float) -> str:
    """A sentence with a space before it, or nothing if all of the spend is confirmed."""
    words = f" Calls that ended with no count may have cost up to {dollars(usd)} more (unconfirmed)."
    return words if usd else ""


def count_of(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def gain_in_words(gain: Gain) -> str:
    bounds = (
        "" if gain.low is None or gain.high is None else f" (95% interval {number(gain.low)} to {number(gain.high)})"
    )
    return number(gain.mean) + bounds


def origin_in_words(start: RunStarted) -> str:
    origin, repo = start.origin, start.experiment.repo
    if origin.head is None:
        words = f"The seed is the folder {repo} as it is now, uncommitted changes included (it is not tracked by git)."
    elif origin.uncommitted:
        words = (
            f"The seed is commit {origin.head[:8]} with your uncommitted changes included: {some(origin.uncommitted)}."
        )
    else:
        words = f"The seed is commit {origin.head[:8]}; there were no uncommitted changes."
    if origin.withheld:
        words += f" Kept from candidates, since held-out answers seem to be there: {some(origin.withheld)}."
    words = " ".join([words, *origin.gaps, *secrets_in_words(origin), *left_out_in_words(start)])
    return (f"It is a fork of {start.fork.parent} at {start.fork.trial}. " if start.fork else "") + words


def forecast_in_words(state: RunState, forecast: Forecast) -> str:
    buys = f"The budget buys up to {count_of(forecast.trials, 'trial')} (budget.{forecast.limited_by}). "
    return ("" if state.start.patches else buys) + _reach_in_words(state, forecast)


def _reach_in_words(state: RunState, forecast: Forecast) -> str:
    test = state.start.splits.get("test")
    if test is None:
        return "There is no test split, so any gain will be in-sample."
    units = f"{test.groups} test " + ("items" if test.groups == test.size else "groups")
    if test.groups < fewest_groups():
        return f"{test.groups} distinct test items cannot show any gain; that takes {fewest_groups()}."
    if forecast.smallest_gain is None:
        words = f"To be shown, a gain must hold on at least {fewest_groups()} of the {units}."
    else:
        words = f"The smallest gain that the {units} can show is about {float(f'{forecast.smallest_gain:.2g}'):g}."
    for metric, narrowest in forecast.narrowest_margins.items():
        words += f" They cannot show that an unchanged {metric} is within a margin under {narrowest:.2g}, so widen it."
    return words


def verdict_in_words(state: RunState, trial: Trial) -> str:
    experiment, words = state.experiment, _verdict_in_words(state, trial) + _test_failures_in_words(state, trial)
    if not (state.verdict and experiment.is_self_reported):
        return words
    if experiment.run.openevolve:
        why = "the candidate ran inside its evaluator, so it could have set its own score"
    elif experiment.objective.metric in MEASURED:
        why = f"Upslope measured the {experiment.objective.metric}, but no grader checked the candidate's work"
    else:
        why = "the candidate gave its own score, and no grader checked it"
    return f"{words} This is self-reported: {why}."


def _verdict_in_words(state: RunState, trial: Trial) -> str:
    verdict, metric = state.verdict, state.experiment.objective.metric
    if verdict is None:
        return "There is no verdict yet."
    if verdict.verdict == "model_judged":
        return judgement_in_words(state, trial)
    opening = "In-sample only" if verdict.verdict == "in_sample" else "No gain shown"
    if trial.id == SEED:
        return f"{opening}: no trial beat the seed on both train and dev."
    gain = verdict.gains.get(trial.id)
    if gain is None:
        was_finalist = state.finalists and trial.id in state.finalists.trials
        if verdict.problem and trial is state.best:
            return f"{opening}: {trial.id} could not be run on the test split."
        why = "was not scored on all of the test split" if was_finalist else "was not a finalist"
        return f"{opening}: {trial.id} {why}."
    before, after = (each.scores[gain.split] for each in (state.seed, trial))
    ends = (
        f"{before:.8g} to {after:.8g}"
        if gain.mean and number(before) == number(after)
        else f"{number(before)} to {number(after)}"
    )
    change = f"{trial.id} takes {gain.split} {metric} from {ends}, a gain of {gain_in_words(gain)}"
    if verdict.verdict == "in_sample" and _is_one_observation(state, gain):
        opening = "Improved in-sample only" if gain.mean > 0 else opening
        return (
            f"{opening}: {change}. Every run gave the same result, so that is one observation, which a fixed seed or "
            "split may have made lucky. To learn if it holds, let them vary with the item's seed ($UPSLOPE_SEED)."
        )
    if gain.split != "test":
        return f"{opening}: {change}. The search chose it on that data, so add a test split to learn if it is real."
    if rise := verdict.startup_rises.get(trial.id):
        return (
            f"{opening}: {change}, but it adds {number(rise)} to the {metric} of start-up. That pays only in a process "
            f"that serves over {rise / gain.mean:,.0f} items, which is more than the test split has."
        )
    if unmet := trial.splits["test"].unmet:
        return f"{opening}: {change}, but there it misses {', '.join(unmet)}."
    kept = verdict.kept.get(trial.id, {})
    guards = "".join(f" {_kept_in_words(name, each)}" for name, each in kept.items())
    if gain.is_shown:
        opening = "Improved" if state.is_improved(trial) else "No gain shown"
        samples = "items that the search never saw" if state.experiment.data else "fresh evaluations"
        return f"{opening}: {change}, on {state.start.splits['test'].size} {samples}.{guards}"
    if gain.low is None:
        return f"{opening}: {change}, but {_why_no_interval(state, trial)}."
    return f"{opening}: {change}." + (" That could be luck." if gain.mean > 0 else "") + guards


def _is_one_observation(state: RunState, gain: Gain) -> bool:
    """An in-sample verdict has only two causes, and the other is data without a test split."""
    return state.experiment.data is None or gain.split == "test"


def _why_no_interval(state: RunState, trial: Trial) -> str:
    assert state.verdict
    needed = fewest_groups(Looks(state.verdict.candidates, state.verdict.retries).strictness)
    if trial is not state.best and state.start.splits["test"].groups >= needed:
        return "as a runner-up it was not tested fully enough for an interval. Test it alone with upslope try"
    units = "distinct test items" if state.experiment.data else "evaluations (repeats)"
    return f"that takes at least {needed} {units}"


def _test_failures_in_words(state: RunState, trial: Trial) -> str:
    """Every view of a verdict has this sentence, so all of them show the same counts."""
    if trial.id == SEED or not all("test" in state.visible_scores(each) for each in (state.seed, trial)):
        return ""
    seed, ours = state.seed.splits["test"], trial.splits["test"]
    words = ""
    if seed.failed_items or ours.failed_items:
        words += (
            f" The seed failed on {count_of(seed.failed_items, 'test item')}, and {trial.id} on {ours.failed_items:,}."
        )
    if seed.excused_items:
        spoilt = count_of(seed.excused_items, "item")
        words += f" No gain is counted on the {spoilt} where the vendor or the sandbox stood in the seed's way."
    return words


def startup_in_words(cost: Cost) -> str:
    """What starting one process costs, if it makes calls or takes a second or more."""
    if not (cost.tokens or cost.usd or cost.seconds >= 1):
        return ""
    return f"{cost.tokens:,.0f} tokens, {dollars(cost.usd)} and {cost.seconds:.1f} s for each process"


def _kept_in_words(metric: str, kept: Kept) -> str:
    if not kept.margin:
        change = "got no worse" if kept.holds else f"got worse by {number(-kept.mean)}"
        return f"{'Its' if kept.holds else 'But its'} {metric} {change} on these items."
    change = f"{metric} gained {number(kept.mean)}, and at worst {number(kept.low)} (95% bound)"
    if kept.holds:
        return f"Its {change}, which is within the margin of {kept.margin:g}."
    advice = "; that takes more test items or a wider margin" if kept.mean > -kept.margin else ""
    return f"But its {change}, which does not show that it stays within {kept.margin:g} of the seed's{advice}."


def openings_in_words(state: RunState) -> str:
    verdict = state.verdict
    if verdict is None or verdict.verdict in ("in_sample", "model_judged"):
        return ""
    if state.experiment.data is None and not verdict.retries:
        return ""
    if not verdict.opened_before:
        return "This test split had not been opened before."
    times = "once" if verdict.opened_before == 1 else f"{verdict.opened_before} times"
    allowed = [f"{verdict.candidates} candidates"] if verdict.candidates > 1 else []
    allowed += [f"{count_of(verdict.retries, 'earlier test')} of this same change"] if verdict.retries else []
    widened = f", so the interval allows for {' and for '.join(allowed)}" if allowed else ""
    return f"This test split had been opened {times} before{widened}."


def failures_in_words(journal: Journal, trial: Trial, split: Split) -> str:
    """For people only: a held-out item's error may quote the item."""
    count = trial.splits[split].failed_items if split in trial.scores else 0
    if not count:
        return ""
    error = next((trace.error for trace in journal.short_traces(trial.id, split) if trace.error), None)
    return f"{count_of(count, f'{split} item')} failed" + (
        f", such as with: {error.splitlines()[-1][:200]}" if error else ""
    )


def some(paths: tuple[str, ...]) -> str:
    return ", ".join(paths[:4]) + (f" and {len(paths) - 4} more" if len(paths) > 4 else "")
