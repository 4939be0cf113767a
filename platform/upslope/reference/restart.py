"""What becomes of a run whose seed differed from its reference run. Its scores are of no use, so it cannot go on."""

from upslope_evidence.errors import InputError
from upslope_evidence.events import RunStarted, SeedDiffered
from upslope_evidence.journal import Journal


def adapted_start(journal: Journal) -> RunStarted | None:
    """The start of a run that takes this one's place, with what is left of its budget, if Upslope can adapt."""
    differed = journal.store.find(SeedDiffered, journal.run)
    if not differed or (experiment := differed[0].adapted) is None:
        return None
    budget, spend, start = experiment.budget, journal.store.ledger.spend(journal.run), journal.state.start
    left = {"usd": budget.usd - spend.charged_usd, "tokens": budget.tokens - spend.tokens}
    if min(left.values()) <= 0:
        return None
    note = f"{differed[0].reason} This run does so, and takes the place of {journal.run}."
    return start.model_copy(
        update={
            "experiment": experiment.model_copy(update={"budget": budget.model_copy(update=left)}),
            "origin": start.origin.model_copy(update={"gaps": (*start.origin.gaps, note)}),
        }
    )


def refuse_if_differed(journal: Journal) -> None:
    for differed in journal.store.find(SeedDiffered, journal.run):
        raise InputError(f"Run {journal.run} cannot be resumed, so start a new one. {differed.reason}")
