"""Where trials come from: a round's ranked hypotheses, late winners, or the user's own patches."""

import asyncio
from functools import partial

from upslope.search.bets import without_duplicates
from upslope.search.context import Context
from upslope.search.miner import with_rule
from upslope.search.proposer import propose
from upslope.search.purse import Purse
from upslope.search.ranker import rank
from upslope.search.thrift import trials_per_round
from upslope_evidence import events as ev
from upslope_evidence.records import Hypothesis
from upslope_evidence.trial import Round, Trial

LEAST_NEW_SHARE = 0.25


class Planner:
    def __init__(self, context: Context, purse: Purse) -> None:
        self._context = context
        self._journal = context.journal
        self._state = context.state
        self._purse = purse
        self._not_worth_carrying: set[str] = set()

    async def plan_round(self) -> None:
        """Proposes and ranks, or finishes doing so."""
        round_, journal = self._open_round(), self._journal
        if not round_.proposal:
            proposal = await propose(self._context, round_, self._purse.for_search())
            journal.append(without_duplicates(self._state, round_, proposal))
        wanted = min(trials_per_round(journal), max(1, self._state.trials_left))
        journal.append(await rank(self._context, round_, wanted, self._purse.for_search()))

    def waiting(self) -> list[Hypothesis]:
        """The latest round's hypotheses that are still to be run."""
        if not self._state.rounds or not (waiting := self._state.rounds[-1].waiting):
            return []
        return waiting[: max(0, trials_per_round(self._journal) - len(self._state.rounds[-1].trials))]

    async def next_trial(self) -> ev.TrialStarted | None:
        """Late winners go first, and one at a time, since each may move the frontier again.

        Past `budget.trials` there are only those that git can merge, whose gain has been paid for already.
        """
        state = self._state
        if not any(trial.start.carries for trial in (*state.running.values(), *state.unjudged.values())):
            for winner in self.left_out():
                if started := await self._carry(winner):
                    return started
        for hypothesis in self.waiting()[: min(1, max(0, state.trials_left))]:
            return await self._brief(hypothesis, on_frontier=hypothesis.parent == state.rounds[-1].frontier.id)
        return None

    def left_out(self) -> list[Trial]:
        """The winners whose changes the frontier lacks."""
        return [trial for trial in self._state.late.values() if trial.id not in self._not_worth_carrying]

    def continuation(self) -> ev.TrialStarted:
        """Of the trial that was released first from the reviewer's queue."""
        trial, held = self._state.next_trial, next(iter(self._state.released.values()))
        return ev.TrialStarted(
            trial=trial,
            hypothesis=held.hypothesis,
            brief=held.start.brief,
            continues=held.id,
            cites=held.start.cites,
            shared_characters=held.start.shared_characters,
        )

    def patches(self) -> list[ev.Event]:
        """`try` is one round."""
        patches = enumerate(self._state.start.patches, 1)
        trials = (
            ev.TrialStarted(trial=f"t{n}", hypothesis=Hypothesis(title=name), patch=p) for n, (name, p) in patches
        )
        return [ev.RoundStarted(round=1, stance="explore"), *trials]

    def _open_round(self) -> Round:
        """It refines after a win, and explores at first and after a stall."""
        rounds = self._state.rounds
        if not rounds or rounds[-1].ranking:
            stance: ev.Stance = "refine" if rounds and rounds[-1].frontier is not self._state.frontier else "explore"
            self._journal.append(ev.RoundStarted(round=len(rounds) + 1, stance=stance))
        return rounds[-1]

    async def _carry(self, winner: Trial) -> ev.TrialStarted | None:
        """Git merges its change into the frontier, or an editor makes it again. None if neither is to be done."""
        state, frontier, repository = self._state, self._state.frontier, self._context.site.repository
        ancestors = set(state.lineage(frontier))
        base = next(trial for trial in reversed(state.lineage(winner)) if trial in ancestors)
        assert base.revision and frontier.revision and winner.revision
        merged = await asyncio.to_thread(repository.merge, base.revision, frontier.revision, winner.revision)
        hypothesis = winner.hypothesis.model_copy(update={"parent": frontier.id})
        if merged.commit in state.first_with_commit if merged else self._is_subsumed(winner):
            self._not_worth_carrying.add(winner.id)
            return None
        if merged is None:
            if state.trials_left <= 0:
                return None
            design = f"Make the change of {winner.id} again, in this newer code. {hypothesis.design}"
            again = hypothesis.model_copy(update={"design": design})
            return await self._brief(again, on_frontier=True, carries=winner.id)
        patch = self._journal.store.blobs.put(repository.diff(frontier.revision, merged, state.start.origin.prefix))
        return ev.TrialStarted(trial=state.next_trial, hypothesis=hypothesis, patch=patch, carries=winner.id)

    def _is_subsumed(self, winner: Trial) -> bool:
        """The frontier has changed the same lines, and already does as well on most of the items that it mended."""
        scores = self._journal.scores
        won, ahead = (
            scores.gains(winner.id, base, "train").clip(0) for base in (winner.rival, self._state.frontier.id)
        )
        return bool(round(ahead.sum() / (won.sum() or 1), 9) < LEAST_NEW_SHARE)

    async def _brief(self, hypothesis: Hypothesis, *, on_frontier: bool, carries: str | None = None) -> ev.TrialStarted:
        experiment, trial, written_for = self._state.experiment, self._state.next_trial, hypothesis.parent
        parent = self._state.frontier if on_frontier else self._state.trials[written_for]
        hypothesis = hypothesis.model_copy(update={"parent": parent.id})
        if experiment.rules:
            return await with_rule(self._context, hypothesis, carries)
        model = experiment.models.of("editor") if experiment.editor_kind == "rewrite" else None
        prompt = partial(self._context.prompt, model=model, hypothesis=hypothesis, parent=parent)
        opening = "" if model and model.is_small else prompt("brief_opening")
        brief = prompt("brief", opening=opening, trial=trial, written_for=written_for)
        return ev.TrialStarted(
            trial=trial,
            hypothesis=hypothesis,
            brief=self._journal.store.blobs.put(brief.encode()),
            carries=carries,
            cites=tuple(each.id for each in self._context.cited(hypothesis)),
            shared_characters=len(opening),
        )
