"""What the budget will buy and what the test split can show, estimated once the seed is scored."""

import math
from typing import Literal

from upslope.search.purse import Purse
from upslope.search.statistics import smallest_gain
from upslope.search.verdict import tested_before
from upslope_evidence.errors import InputError
from upslope_evidence.events import Forecast
from upslope_evidence.experiment import Experiment
from upslope_evidence.journal import Journal
from upslope_evidence.ledger import NANODOLLARS_PER_USD
from upslope_evidence.model_spec import Role
from upslope_evidence.records import SEED, Cost

# Tokens in and out for one trial, or for its share of a round of four, on a small repository.
TYPICAL_TOKENS: dict[Role, tuple[int, int]] = {
    "proposer": (2000, 400),
    "ranker": (500, 20),
    "editor": (6000, 800),
    "analyst": (2000, 200),
}


def forecast(journal: Journal, purse: Purse) -> Forecast:
    """Raises InputError if the budget cannot pay for one round and the verdict."""
    state, left, aside = journal.state, purse.left(), purse.set_aside()
    experiment, splits, trial = state.experiment, state.start.splits, _trial_cost(journal)
    wanted = len(state.start.patches) or experiment.budget.trials
    one_round = len(state.start.patches) or min(wanted, experiment.search.dispatch, experiment.search.hypotheses)
    buys: dict[Literal["trials", "usd", "tokens", "minutes"], float] = {"trials": wanted}
    for unit in ("usd", "tokens"):
        room, each = getattr(left, unit) - getattr(aside, unit), getattr(trial, unit)
        buys[unit] = room / each if each else math.inf
        if buys[unit] < one_round:
            needed = getattr(experiment.budget, unit) - room + one_round * each
            amount = f"{math.ceil(needed * 110) / 100:.2f}" if unit == "usd" else math.ceil(needed * 1.1)
            raise InputError(
                f"budget.{unit} cannot pay for one round of {one_round} trials and the verdict. The seed's scores are "
                f"kept. Continue with: upslope resume {state.run} --set budget.{unit}={amount}",
                key=f"budget.{unit}",
            )
    buys["minutes"] = purse.search_seconds() * experiment.budget.concurrency / max(trial.seconds, 1e-3)
    limit = min(buys, key=buys.__getitem__)
    test, smallest = splits.get("test"), None
    if test:
        looks = len({commit for event in tested_before(journal, test) for commit in event.commits}) + 1
        smallest = smallest_gain(journal.scores.values(SEED, "train"), test.groups, looks)
    return Forecast(trials=max(0, math.floor(buys[limit])), limited_by=limit, smallest_gain=smallest)


def _trial_cost(journal: Journal) -> Cost:
    """About half of all trials get as far as dev."""
    state, each = journal.state, journal.scores.cost_per_item(SEED)
    experiment, splits = state.experiment, state.start.splits
    items = (
        splits["train"].size + splits["dev"].size / (2 if experiment.search.race else 1)
    ) * experiment.repeats_per_item
    ours = Cost() if state.start.patches else _our_cost(experiment)
    return Cost(usd=ours.usd + items * each.usd, tokens=ours.tokens + items * each.tokens, seconds=items * each.seconds)


def _our_cost(experiment: Experiment) -> Cost:
    from upslope_workers.gateway.pricing import Pricing

    used = [(model, TYPICAL_TOKENS[role]) for role, model in experiment.search_models.items()]
    nanodollars = sum(Pricing(model).worst({}, b"", *tokens) for model, tokens in used)
    return Cost(usd=nanodollars / NANODOLLARS_PER_USD, tokens=sum(sum(tokens) for _, tokens in used))
