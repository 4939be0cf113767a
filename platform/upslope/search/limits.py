"""When the search may start no more work."""

from upslope.search.forecast import our_cost
from upslope.search.passing import all_pass
from upslope.search.purse import Purse
from upslope_evidence.errors import InputError
from upslope_evidence.events import Ending
from upslope_evidence.journal import Journal

MOST_EMPTY_ROUNDS = 2
Limit = tuple[Ending, str]


class Limits:
    def __init__(self, journal: Journal, purse: Purse) -> None:
        self._journal = journal
        self._state = journal.state
        self._purse = purse
        self._rounds_before = len(journal.state.rounds)

    def on_count(self) -> Limit | None:
        is_reached = self._state.trials_left <= 0 and not self._state.start.patches
        return ("finished", "Every trial that budget.trials allows was run.") if is_reached else None

    def on_trials(self) -> Limit | None:
        """What else stands against one more, beside those that are running."""
        state, dispatch = self._state, self._state.experiment.search.dispatch
        latest = state.latest(len(state.start.patches) or dispatch)
        cut_short = [trial.was_cut_short for trial in latest]
        if any(cut_short) and (all(cut_short) or state.start.patches):
            if all(trial.end and trial.end.by_outage for trial in latest if trial.was_cut_short):
                return "finished", f"An outage cut trials short. To try them again: upslope resume {state.run}"
            return "budget", "What was left of the budget could not see every trial through."
        if not state.start.patches and all_pass(self._journal, "train"):
            if all_pass(self._journal, "dev"):
                return "finished", "Every train and dev item passes."
            return "finished", "Every train item passes, so no failure is left to learn from. Some dev items fail."
        if state.start.patches:
            return "finished", "Every patch was tried."
        # The forecast has allowed for the first round.
        if len(state.candidates) >= dispatch or state.judged:
            left = self._purse.trials_left(our_cost(self._journal))
            if min(left["usd"], left["tokens"]) < 1 + len(state.running):
                return "budget", "What is left of the budget cannot pay for another trial."
        return None

    def on_rounds(self) -> Limit | None:
        """Raises InputError if the proposer has never given a hypothesis."""
        state = self._state
        latest = state.rounds[max(self._rounds_before, len(state.rounds) - MOST_EMPTY_ROUNDS) :]
        if sum(bool(each.proposal and not each.proposal.hypotheses) for each in latest) == MOST_EMPTY_ROUNDS:
            return self._give_up_on_proposer()
        if state.rounds and self._purse.search_seconds() < state.seconds / len(state.rounds) / 3:
            return "budget", "Too little of the time budget is left for another round."
        return None

    def _give_up_on_proposer(self) -> Limit:
        proposal, experiment = self._state.rounds[-1].proposal, self._state.experiment
        problem = f"No hypotheses came in {MOST_EMPTY_ROUNDS} tries: {proposal and proposal.error}"
        if self._state.candidates:
            return "finished", problem
        if experiment.proposer.is_outside:
            raise InputError(f"{problem}\nPut that right, then: upslope resume {self._state.run}", key="proposer")
        model = experiment.search_models["proposer"]
        advice = "If its server has no tool calling, give the model `tools: false`. Otherwise use another model"
        raise InputError(
            f"{problem}\n{advice}: upslope resume {self._state.run} --set models.default=PROVIDER:NAME", key=model.name
        )
