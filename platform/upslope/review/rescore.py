"""Building a trial again from its patches, and scoring it on the recorded replies. The run is only read."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path

from upslope.launch import run_in_own_loop
from upslope.replay import OverlayBlobs, other_calls, without_secrets
from upslope_evidence.base import Section
from upslope_evidence.blobs import Blobs
from upslope_evidence.errors import InputError, TrialError
from upslope_evidence.events import ItemsScored, SeedReadFiles
from upslope_evidence.experiment import MEASURED, SPLITS, Split
from upslope_evidence.journal import Journal
from upslope_evidence.records import SEED, Revision
from upslope_evidence.scores import Scores
from upslope_evidence.settings import Settings
from upslope_evidence.store import Store
from upslope_evidence.traces import stored_traces
from upslope_evidence.trial import Trial
from upslope_workers.gateway import Gateway, Tape
from upslope_workers.jobs import Allowance, EvaluateJob
from upslope_workers.local_pool import LocalPool
from upslope_workers.scratch import scratch
from upslope_workers.site import open_site
from upslope_workers.workspace.git import GitError
from upslope_workers.workspace.repository import Repository

MOST_NAMED_ITEMS = 5
_Results = dict[tuple[int, int], list[float | None] | None]


class RescoredSplit(Section):
    """An item differs if it failed only one of the times, or if a metric that the objective names changed."""

    split: Split
    recorded: float
    rescored: float
    items: int
    differing: int
    examples: tuple[str, ...]


class Rescore(Section):
    """`problem` says why the trial could not be built or run. `seconds` is measured anew, and not compared."""

    trial: str
    problem: str | None
    splits: tuple[RescoredSplit, ...]
    calls_replayed: int
    calls_unrecorded: int
    is_timed: bool

    @property
    def is_same(self) -> bool:
        return not (self.problem or any(split.differing for split in self.splits))


def rescore(journal: Journal, settings: Settings, trial: Trial) -> Rescore:
    """It needs no keys and calls no model or service. Raises InputError if the trial has no scores."""
    if not journal.state.visible_scores(trial):
        raise InputError(f"{trial.id} has no scores: {trial.reason or 'it has not ended'}. Choose another trial.")
    tape, problem = Tape(journal.store.blobs), None
    with scratch(settings.cache) as folder, closing(Store(f"sqlite:///{folder / 'scratch.db'}")) as store:
        store.blobs = OverlayBlobs(store.database, journal.store.blobs)
        try:
            revision = _rebuild(journal, trial, store.blobs, folder)
            run_in_own_loop(lambda: _evaluate(journal, settings, trial, revision, store, tape))
            splits = _compare(journal, trial, store.find(ItemsScored))
        except TrialError as error:
            splits, problem = (), str(error)
    return Rescore(
        trial=trial.id,
        problem=problem,
        splits=splits,
        calls_replayed=tape.played,
        calls_unrecorded=tape.missed,
        is_timed=journal.state.experiment.is_timed,
    )


def _rebuild(journal: Journal, trial: Trial, blobs: Blobs, folder: Path) -> Revision:
    """From the seed and the patches alone. Equal files make equal commits, so the commit shows whether they fit."""
    seed, index = journal.state.start.seed, folder / "index"
    repository = Repository(folder / "git", blobs, seed)
    repository.git("read-tree", repository.fetch(seed), index=index)
    for step in journal.state.lineage(trial):
        if patch := step.edit and blobs.get(step.edit.patch):
            try:
                repository.git("apply", "--cached", "--whitespace=nowarn", stdin=patch, index=index)
            except GitError as error:
                raise TrialError(f"the patch of {step.id} does not apply: {error}") from None
    if (revision := repository.commit(index)).commit != trial.commit:
        raise TrialError(f"its patches make commit {revision.commit}, but {trial.commit} was scored")
    return revision


async def _evaluate(
    journal: Journal, settings: Settings, trial: Trial, revision: Revision, store: Store, tape: Tape
) -> None:
    state, experiment = journal.state, without_secrets(journal.state.experiment)
    start = state.start.model_copy(update={"private": (*state.start.private, *journal.store.database.files)})
    recorded = journal.store.find(ItemsScored, state.run, trial.id)
    for event in journal.store.find(SeedReadFiles, state.run):
        store.append(state.run, event)
    job = {"run": state.run, "resumes": 0, "trial": trial.id, "revision": revision, "reuse": False, "is_replay": True}
    job["allowance"] = Allowance(usd=0, tokens=0)
    job["warm_up"] = any(event.startups for event in recorded)  # Otherwise no warm-up's calls are on the record.
    async with (
        Gateway(store.database, settings.cache, tape=tape) as gateway,
        open_site(state.run, start, experiment, store, gateway, settings, executes=True) as site,
    ):
        pool = LocalPool(site, None)
        # A solve has no train score, but its test split grades what was made there.
        for split in (s for s in SPLITS if s == "train" or s in state.visible_scores(trial)):
            for batches in _by_process(e for e in recorded if e.split == split and e.repeat in state.repeats(split)):
                tape.load(stored_traces(store.blobs, batches), other_calls(store.blobs, batches))
                # In the recorded order, and without data each in a process of its own, as they were the first time.
                order = list(dict.fromkeys(item for each in batches for item in each.items))
                job |= {"split": split, "repeat": batches[0].repeat, "offset": batches[0].stream - batches[0].repeat}
                for items in [order] if experiment.data else [[item] for item in order]:
                    await pool.run(EvaluateJob.model_validate(job | {"items": items}))


def _by_process(events: Iterable[ItemsScored]) -> list[list[ItemsScored]]:
    """The results that were run, in groups that each had a process of their own, as each block of a verdict has."""
    streams: dict[tuple[int, int], list[list[ItemsScored]]] = defaultdict(list)
    for event in (each for each in events if not each.copied):
        groups = streams[event.repeat, event.stream]
        if event.startups or not groups:
            groups.append([])
        groups[-1].append(event)
    return [group for groups in streams.values() for group in groups]


def _copies(recorded: Iterable[ItemsScored], first: ItemsScored) -> Iterator[ItemsScored]:
    """Results that were copied from the first run are copied from the first run of the re-score."""
    for event in (each for each in recorded if each.copied):
        metrics = {name: values[:1] * len(event.items) for name, values in first.metrics.items()}
        yield event.model_copy(update={"metrics": metrics, "failed": event.items if first.failed else ()})


def _compare(journal: Journal, trial: Trial, fresh: list[ItemsScored]) -> tuple[RescoredSplit, ...]:
    state, scores = journal.state, Scores(journal.state)
    recorded = journal.store.find(ItemsScored, state.run, trial.id)
    fresh = [*fresh, *_copies(recorded, fresh[0])]
    # What a failed item counts as depends on the seed's scores.
    for event in [*(journal.store.find(ItemsScored, state.run, SEED) if trial.id != SEED else []), *fresh]:
        scores.apply(event)
    compared = []
    names = _compared_metrics(journal, recorded)
    for split in state.visible_scores(trial):
        old, new = (_results(names, events, split) for events in (recorded, fresh))
        differing = sorted({item for (repeat, item), values in new.items() if _differ(old[repeat, item], values)})
        compared.append(
            RescoredSplit(
                split=split,
                recorded=trial.scores[split],
                rescored=scores.total(trial.id, split, 0).score,
                items=state.start.splits[split].size,
                differing=len(differing),
                examples=tuple(journal.items(split)[item].id for item in differing[:MOST_NAMED_ITEMS]),
            )
        )
    return tuple(compared)


def _compared_metrics(journal: Journal, recorded: Iterable[ItemsScored]) -> list[str]:
    """An item's share of the workflow's unattributed calls depends on timing, and so does `seconds`."""
    objective = journal.state.experiment.objective
    blobs = (journal.store.blobs.get_json(event.unattributed) for event in recorded if event.unattributed)
    has_shares = any(not call["judge"] for calls in blobs for call in calls)
    return sorted({*objective.required, *objective.margins} - set(MEASURED if has_shares else ["seconds"]))


def _results(names: Sequence[str], events: Iterable[ItemsScored], split: Split) -> _Results:
    """By repeat and item, with None for a failure."""
    results: _Results = {}
    for event in (each for each in events if each.split == split):
        columns = [event.metrics.get(name, [None] * len(event.items)) for name in names]
        results |= {(event.repeat, item): [c[place] for c in columns] for place, item in enumerate(event.items)}
        results |= {(event.repeat, item): None for item in event.failed}
    return results


def _differ(old: list[float | None] | None, new: list[float | None] | None) -> bool:
    """Calls that end in another order add up their costs with other rounding."""
    if old is None or new is None:
        return old != new
    return any(a != b and (a is None or b is None or not math.isclose(a, b)) for a, b in zip(old, new, strict=True))
