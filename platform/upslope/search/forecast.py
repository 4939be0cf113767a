"""What the budget will buy and what the test split can show, estimated once the seed is scored."""

import math
from typing import Literal

from upslope.search.looks import candidates_before, openings_of
from upslope.search.purse import Purse
from upslope.search.statistics import ALPHA, smallest_gain
from upslope.search.verdict import worst_change
from upslope_evidence.errors import InputError
from upslope_evidence.events import Forecast
from upslope_evidence.journal import Journal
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
    state, experiment, splits = journal.state, journal.state.experiment, journal.state.start.splits
    ours = our_cost(journal)
    left, wanted = purse.trials_left(ours), len(state.start.patches) or experiment.budget.trials
    one_round = len(state.start.patches) or min(wanted, experiment.search.dispatch, experiment.search.hypotheses)
    for unit in ("usd", "tokens"):
        if left[unit] < one_round:
            needed = 1.1 * (
                getattr(experiment.budget, unit) + (one_round - left[unit]) * getattr(purse.trial_cost(ours), unit)
            )
            amount = f"{math.ceil(needed * 100) / 100:.2f}" if unit == "usd" else math.ceil(needed)
            raise InputError(
                f"budget.{unit} cannot pay for one round of {one_round} trials and the verdict. The seed's scores are "
                f"kept. Continue with: upslope resume {state.run} --set budget.{unit}={amount}",
                key=f"budget.{unit}",
            )
    buys: dict[Literal["trials", "usd", "tokens", "minutes"], float] = {
        "trials": wanted,
        "usd": left["usd"],
        "tokens": left["tokens"],
        "minutes": left["seconds"] * experiment.budget.concurrency,
    }
    limit = min(buys, key=buys.__getitem__)
    test, smallest = splits.get("test"), None
    if test:
        looks = candidates_before(journal, openings_of(journal, test)) + 1
        smallest = smallest_gain(journal.scores.values(SEED, "train"), test.groups, looks)
    trials, margins = max(0, math.floor(buys[limit])), _narrowest_margins(journal, test.groups) if test else {}
    return Forecast(trials=trials, limited_by=limit, smallest_gain=smallest, narrowest_margins=margins)


def _narrowest_margins(journal: Journal, test_groups: int) -> dict[str, float]:
    """What the verdict's bound would be if no test item changed, where that is beyond the margin."""
    margins, share = journal.state.experiment.objective.margins, 1 - (ALPHA / 2) ** (1 / test_groups)
    bounds = {metric: -share * worst_change(journal, SEED, "train", metric) for metric in margins}
    return {metric: bound for metric, bound in bounds.items() if 0 < margins[metric] < bound}


def our_cost(journal: Journal) -> Cost:
    """What our own calls cost for one trial: as measured once there are trials, and until then a typical figure."""
    state = journal.state
    if state.start.patches:
        return Cost()
    if state.candidates:
        spent = [
            spend for role, spend in journal.store.ledger.spend_by_role(state.run).items() if role in TYPICAL_TOKENS
        ]
        return sum((Cost(usd=each.usd, tokens=each.tokens) for each in spent), Cost()) * (1 / len(state.candidates))
    from upslope_workers.gateway.pricing import Pricing

    used = [(model, TYPICAL_TOKENS[role]) for role, model in state.experiment.search_models.items()]
    usd = sum(Pricing(model).usd(*tokens) for model, tokens in used)
    return Cost(usd=usd, tokens=sum(sum(tokens) for _, tokens in used))
