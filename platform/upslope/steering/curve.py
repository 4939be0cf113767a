"""The held-out curve: after the verdict, the test score of each frontier in a run's history."""

import getpass
import math
from collections.abc import Sequence

from upslope import remote
from upslope.launch import Launch, Vet, carry_on, check_models, located, revise
from upslope.run import Run, open_run
from upslope.search.purse import Purse
from upslope_evidence.base import Section
from upslope_evidence.errors import InputError
from upslope_evidence.events import CurveRequested, RunResumed
from upslope_evidence.experiment import Budget
from upslope_evidence.state import RunState
from upslope_evidence.trial import Trial


class Point(Section):
    """`test` is None until the test split has been opened for this trial."""

    trial: str
    title: str
    train: float | None
    dev: float | None
    test: float | None


def held_out_curve(run: str, *, settings: Sequence[str] = ()) -> list[Point]:
    """Scores the run's former frontiers on the test split, if they have not been. `settings` may raise its budget."""
    return curve_of(request_curve(open_run(run), overrides=settings).drive().journal.state)


def curve_of(state: RunState) -> list[Point]:
    """The seed, each frontier, and the smallest patch if that ranked first."""
    trials = dict.fromkeys([*state.frontiers, state.best])
    return [
        Point(trial=t.id, title=t.hypothesis.title, **{s: t.scores.get(s) for s in ("train", "dev", "test")})
        for t in trials
    ]


def request_curve(
    run: Run, *, reviewer: str | None = None, overrides: Sequence[str] = (), here: bool = True, vet: Vet | None = None
) -> Launch:
    """The run goes on, with its verdict kept, until the scores are in. If they all are, nothing is recorded."""
    if run.settings.server_url:
        return remote.ask(run, "curve", settings=overrides)
    experiment, layers = revise(run, overrides, ("budget",), "The curve", vet)
    state, test = run.journal.state, run.journal.state.start.splits.get("test")
    if test is None:
        raise InputError(f"Run {run.id} has no test split, so it has no held-out curve.")
    if state.gain_of(state.best) is None:
        raise InputError(f"The test split is sealed until run {run.id} has its verdict. See: upslope show {run.id}")
    untested = [trial for trial in state.frontiers if "test" not in trial.splits]
    if not untested:
        return Launch(run, layers)
    _check_budget(run, untested, experiment.budget)
    with located(layers):
        check_models(experiment, run.settings if here else None, searching=False)
    request = CurveRequested(
        reviewer=reviewer or getpass.getuser(),
        trials=tuple(trial.id for trial in untested),
        commits=tuple(trial.commit or "" for trial in untested),
        test=test,
    )
    # Asking again after a stop is no second look.
    return carry_on(run, layers, *([] if state.curve else [request]), RunResumed(experiment=experiment, by=reviewer))


def _check_budget(run: Run, trials: Sequence[Trial], budget: Budget) -> None:
    """Before anything is opened, since a look at the test data counts even if it cannot be finished."""
    cost, spend = Purse(run.journal).verdict_cost(trials), run.spend
    needs = {"usd": spend.usd + spend.unconfirmed_usd + cost.usd, "tokens": spend.tokens + cost.tokens}
    needs["minutes"] = (spend.seconds + cost.seconds) / 60
    short = {unit: amount for unit, amount in needs.items() if amount > getattr(budget, unit)}
    if more := [
        f"--set budget.{u}={math.ceil(n * 100) / 100 if u == 'usd' else math.ceil(n)}" for u, n in short.items()
    ]:
        raise InputError(
            f"What is left of the budget cannot pay for testing {', '.join(trial.id for trial in trials)}. "
            f"Raise it: upslope curve {run.id} {' '.join(more)}"
        )
