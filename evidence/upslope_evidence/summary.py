"""The summary that `--json` prints. Its names are the users' interface."""

from typing import Any, Literal

from upslope_evidence import pareto
from upslope_evidence.base import Section
from upslope_evidence.events import Ending, Verdict, WorthMeasured
from upslope_evidence.experiment import Split
from upslope_evidence.journal import Journal
from upslope_evidence.records import Cost, Fork, Gain, Kept, LeftOut
from upslope_evidence.solution import Solution, solution_of
from upslope_evidence.trial import Trial, TrialStatus

RunStatus = Ending | Literal["running"]


class Scored(Section):
    trial: str
    commit: str | None
    scores: dict[Split, float]
    failed_items: dict[Split, int]
    startup: Cost


class TrialRow(Section):
    id: str
    parent: str | None
    status: TrialStatus
    flags: list[str]
    scores: dict[Split, float]
    round: int
    title: str
    commit: str | None
    reason: str | None
    gpu_seconds: float
    carries: str | None
    failed_items: dict[Split, int]


class Spend(Section):
    usd: float
    unconfirmed_usd: float
    tokens: int
    items: int
    seconds: float
    gpu_seconds: float


class Summary(Section):
    run: str
    status: RunStatus
    reason: str | None
    verdict: Verdict | None
    self_reported: bool
    seed: Scored
    best: Scored
    gain: Gain | None
    kept: dict[str, Kept]
    pareto: list[str]
    spend: Spend
    trials: list[TrialRow]
    fork: Fork | None
    inherited: list[TrialRow]
    worth: WorthMeasured | None
    solve: Solution | None
    sandbox: str | None
    uncommitted: list[str]
    test_opened_before: int | None
    left_out: dict[Split, LeftOut]


def status_of(journal: Journal) -> tuple[RunStatus, str | None]:
    if journal.state.end is None and journal.store.is_driven(journal.run):
        return "running", journal.state.waiting
    journal.refresh()  # It may have ended just now.
    end = journal.state.end
    if end is None and journal.state.is_submitted:
        return "running", "It is waiting for a controller. If none is running, start one: upslope controller"
    return (end.status, end.reason) if end else ("stopped", "Its controller was killed, or lost the database.")


def summarise(journal: Journal) -> Summary:
    status, reason = status_of(journal)
    state, spend = journal.state, journal.store.ledger.spend(journal.run)
    verdict = state.verdict
    return Summary(
        run=state.run,
        status=status,
        reason=reason,
        verdict=verdict.verdict if verdict else None,
        self_reported=state.experiment.is_self_reported,
        seed=_scored(state.seed),
        best=_scored(state.best),
        gain=state.gain_of(state.best),
        kept=verdict.kept.get(state.best.id, {}) if verdict else {},
        pareto=[trial.id for trial in pareto.front(state)] if state.experiment.objective.also else [],
        spend=Spend(
            usd=spend.usd,
            unconfirmed_usd=spend.unconfirmed_usd,
            tokens=spend.tokens,
            items=state.items_evaluated,
            seconds=round(state.seconds, 2),
            gpu_seconds=round(sum(t.gpu_seconds for t in state.trials.values()), 2),
        ),
        trials=[row_of(trial) for trial in state.candidates],
        fork=state.start.fork,
        inherited=[row_of(trial) for trial in state.inherited],
        worth=state.worth,
        solve=solution_of(journal),
        sandbox=state.sandbox,
        uncommitted=list(state.start.origin.uncommitted),
        test_opened_before=verdict.opened_before if verdict else None,
        left_out={split: dataset.left_out for split, dataset in state.start.splits.items() if split != "train"},
    )


def row_of(trial: Trial) -> TrialRow:
    return TrialRow(
        id=trial.id,
        parent=trial.parent,
        status=trial.status,
        flags=trial.flag_kinds,
        scores=trial.scores,
        round=trial.round,
        title=trial.hypothesis.title,
        commit=trial.commit,
        reason=trial.reason,
        gpu_seconds=round(trial.gpu_seconds, 2),
        carries=trial.start.carries,
        failed_items=trial.failed_items,
    )


def details_of(trial: Trial) -> dict[str, Any]:
    parts = {"hypothesis": trial.hypothesis, "edit": trial.edit, "end": trial.end, "analysis": trial.analysis}
    details = {name: part and part.model_dump(mode="json") for name, part in parts.items()}
    totals = {split: trial.splits[split].model_dump(mode="json") for split in trial.scores}
    return row_of(trial).model_dump(mode="json") | details | {"totals": totals}


def _scored(trial: Trial) -> Scored:
    return Scored(
        trial=trial.id, commit=trial.commit, scores=trial.scores, failed_items=trial.failed_items, startup=trial.startup
    )
