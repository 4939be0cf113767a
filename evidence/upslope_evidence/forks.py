"""What a fork takes over from its parent. It copies those events, so that it can be read as any other run is."""

from collections.abc import Iterator

from upslope_evidence import events as ev
from upslope_evidence.records import SEED
from upslope_evidence.state import RunState
from upslope_evidence.store import Record, Store
from upslope_evidence.trial import Trial

INHERITED = (
    ev.TrialStarted,
    ev.TrialEdited,
    ev.ItemsScored,
    ev.SeedReadFiles,
    ev.SplitScored,
    ev.Rescored,
    ev.TrialAnalysed,
)


def original(state: RunState, trial: Trial) -> Trial:
    """A trial that was dropped as a repeat stands for the one that it repeats."""
    is_repeat = trial.status == "dropped" and not trial.is_ablation
    return state.trials[state.first_with_commit.get(trial.commit or "", trial.id)] if is_repeat else trial


def why_not_forkable(state: RunState, trial: Trial) -> str | None:
    trial = original(state, trial)
    if state.start.task is not None:
        return "the run is a solve, which has no scores for a search to build on"
    if trial.status == "running":
        return "it has not ended yet"
    if trial.status == "failed":
        return "it failed"
    if trial.id != SEED and (trial.edit is None or trial.edit.problem):
        return "it has no patch that passed the checks"
    return None


def inheritance(store: Store, state: RunState, point: Trial) -> list[Record]:
    """The notes and the finished trials that had begun when `point` ended, and its ablations. Nothing about test.

    A point that lacks a score is left without its ending, so that the fork finishes scoring it.
    """
    records = [record for record in store.read(state.run) if record.number <= state.number]
    ended_at = next(record.number for record in reversed(records) if record.event == point.end)
    begun = {r.event.trial for r in records if isinstance(r.event, ev.TrialStarted) and r.number < ended_at}
    kept = {SEED} | {name for name in begun if _is_history(state.trials[name])}
    # A repeat goes only with what it repeats, or its commit would count as tried with nothing to show for it.
    kept = {n for n in kept if state.first_with_commit.get(state.trials[n].commit or "", n) in kept}
    kept |= {trial.id for trial in state.ablations if trial.parent == point.id and trial.end}
    kept = {each.id for name in (*kept, point.id) for each in state.lineage(state.trials[name])}

    def is_taken(record: Record) -> bool:
        match record.event:
            case ev.NoteAdded():
                return record.number < ended_at
            case ev.ItemsScored(split="test") | ev.SplitScored(split="test"):
                return False
            case ev.TrialEnded(trial=name) as end:
                is_whole = name != point.id or {"train", "dev"} <= point.scores.keys()
                return name in kept and is_whole and end == state.trials[name].end
            case ev.TrialEvent(trial=name) if isinstance(record.event, INHERITED):
                return name in kept
        return False

    return [record for record in records if is_taken(record)]


def _is_history(trial: Trial) -> bool:
    return trial.end is not None and not trial.was_cut_short and not trial.is_ablation


def check_fork(store: Store, run: str) -> str | None:
    """What is wrong with a fork's tie to its parent, if anything is. Each chain's own hashes are checked apart."""
    records = store.read(run)
    start = next(records).event
    if not isinstance(start, ev.RunStarted) or (fork := start.fork) is None:
        return None
    if store.hash_at(fork.parent, fork.number) != fork.hash:
        return f"Record {fork.number} of run {fork.parent} is not the one that run {run} was forked from."
    theirs = _events_up_to(store, fork.parent, fork.number)
    first = next(theirs)
    if not isinstance(first, ev.RunStarted) or _basis(first) != _basis(start):
        return f"Record 1 of run {run} does not have the seed, grader and data of run {fork.parent}."
    for record in records:
        if isinstance(record.event, ev.RunForked):
            break
        if record.event not in theirs:  # This consumes them, so the order is checked too.
            return f"Record {record.number} of run {run} is not a copy of one of run {fork.parent}."
    return None


def _events_up_to(store: Store, run: str, number: int) -> Iterator[ev.Event]:
    return (record.event for record in store.read(run) if record.number <= number)


def _basis(start: ev.RunStarted) -> tuple[object, ...]:
    return start.seed, start.grader, start.splits, start.mounts
