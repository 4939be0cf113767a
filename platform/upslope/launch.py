"""Starting and resuming runs."""

import asyncio
import os
import re
import secrets
from collections.abc import Callable, Coroutine, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

from upslope.intake.freeze import freeze
from upslope.intake.layers import Layers, Place
from upslope.intake.loading import Source, load, read_layers
from upslope.run import Run, open_run
from upslope.search.driver import drive, models_called_here
from upslope_evidence.errors import InputError
from upslope_evidence.events import RunResumed, RunSubmitted
from upslope_evidence.experiment import Experiment
from upslope_evidence.journal import Journal
from upslope_evidence.settings import Settings
from upslope_evidence.state import RunState
from upslope_evidence.store import Record, Store, controller_lease
from upslope_workers.gateway import check_access

Listener = Callable[[Record], None]
# Changing anything else would make the scores so far incomparable with those to come.
RESUMABLE_KEYS = ("budget", "search", "editor", "models", "services", "sandbox", "resources")


@dataclass(frozen=True)
class Launch:
    """A run that is on the record, and whose lease this process holds unless nothing is left to do."""

    run: Run
    layers: Layers

    def drive(self) -> Run:
        """Returns when the run has ended. Ctrl-C stops it, resumably, and is then raised."""
        if self.run.journal.fence:
            with _located(self.layers):
                try:
                    _run_in_own_loop(lambda: drive(self.run.journal, self.run.settings))
                finally:
                    self.run.journal.fence = None
        return self.run

    def submit(self) -> Run:
        """Hands the run to the controller service."""
        journal = self.run.journal
        if journal.fence:
            journal.append(RunSubmitted())
            journal.store.leases.release(journal.fence)
            journal.fence = None
        return self.run


def improve(
    *experiment: Source,
    settings: Sequence[str] = (),
    patches: Sequence[str | os.PathLike[str]] = (),
    on_event: Listener | None = None,
) -> Run:
    """Runs an experiment to its end, as `upslope run` does, or as `upslope try` does if given `patches`.

    `experiment` is YAML files or mappings, later ones overriding earlier ones, and `settings` are `--set` values.
    Raises InputError for bad input, and another UpslopeError if the run fails.
    """
    launch = begin(experiment, settings, [Path(patch) for patch in patches])
    launch.run.journal.listeners += [on_event] if on_event else []
    return launch.drive()


def submit(*experiment: Source, settings: Sequence[str] = (), patches: Sequence[str | os.PathLike[str]] = ()) -> Run:
    """Like `improve`, but hands the run to the controller service and returns at once. It needs no model keys."""
    return begin(experiment, settings, [Path(patch) for patch in patches], here=False).submit()


def resume(run: str, *, settings: Sequence[str] = (), finish: bool = False, on_event: Listener | None = None) -> Run:
    """Carries a run on from where it was. With `finish`, it goes straight to its verdict."""
    launch = take_up(run, settings, finish=finish)
    launch.run.journal.listeners += [on_event] if on_event else []
    return launch.drive()


def begin(
    sources: Sequence[Source], overrides: Sequence[str], patches: Sequence[Path] = (), *, here: bool = True
) -> Launch:
    """`here` says whether this process is to drive the run, and so must have the keys."""
    layers, settings = read_layers(sources, overrides), Settings.load()
    experiment = load(layers)
    with _located(layers):
        store = Store.open(settings)
        start = freeze(experiment, layers.files, patches, store.blobs, settings)
        _check_models(experiment, settings if here else None, searching=not patches)
    name = experiment.name or re.sub(r"[^a-z0-9]+", "-", experiment.repo.name.lower())[:24].strip("-") or "run"
    run = f"{name}-{date.today():%m%d}-{secrets.token_hex(3)}"
    lease = store.leases.acquire(controller_lease(run))
    store.append(run, start, fence=lease)
    journal = Journal(store, run)
    journal.fence = lease
    return Launch(Run(journal, settings), layers)


def take_up(name: str, overrides: Sequence[str], *, finish: bool = False, here: bool = True) -> Launch:
    run, layers = open_run(name), Layers()
    journal, state = run.journal, run.journal.state
    layers.add(state.experiment.model_dump(mode="json", exclude_none=True), Place(f"run {run.id}", Path.cwd()))
    changed = load(read_layers([], overrides, layers))
    if fixed := [setting for setting in overrides if not setting.startswith(RESUMABLE_KEYS)]:
        raise InputError(
            f"--set {fixed[0]}: A resumed run can change only {', '.join(RESUMABLE_KEYS)}. Start a new run."
        )
    experiment = state.experiment.model_copy(update={key: getattr(changed, key) for key in RESUMABLE_KEYS})
    _check_comparable(journal, experiment)
    has_verdict = state.verdict is not None and state.best.id in state.verdict.gains
    if has_verdict and state.end and state.end.status in ("finished", "budget") and experiment == state.experiment:
        return Launch(run, layers)
    reopened = has_verdict and experiment != state.experiment
    if reopened and not _has_more_to_try(state, experiment):
        advice = "" if state.start.patches else f" Allow more: upslope resume {run.id} --set budget.trials=MORE"
        raise InputError(f"Run {run.id} has its verdict, and has run all of its trials.{advice}")
    with _located(layers):
        _check_models(
            experiment,
            run.settings if here else None,
            searching=not (state.start.patches or finish or (state.finalists and not reopened)),
        )
    journal.fence = journal.store.leases.acquire(controller_lease(run.id))
    if journal.fence is None:
        raise InputError(f"Run {run.id} is still running. To stop it: upslope stop {run.id}")
    journal.append(RunResumed(experiment=experiment, reopened=reopened, finish=finish))
    return Launch(run, layers)


def _check_models(experiment: Experiment, here: Settings | None, *, searching: bool) -> None:
    needs = {"proposer": True, "editor": experiment.editor_kind != "command"}
    if searching and (roles := [r for r, needed in needs.items() if needed and r not in experiment.search_models]):
        raise InputError(
            f"No model is named for the {roles[0]}. Add models: {{default: PROVIDER:NAME}}, "
            "or put one of the overlays anthropic, openai, vllm or local after the experiment's file.",
            key="models",
        )
    if hosted := [each for each in (*experiment.scoring_models, *experiment.search_models.values()) if each.hosted]:
        from upslope_workers.gateway.pricing import Pricing

        for model in hosted:
            Pricing(model)
    if here:
        check_access(
            models_called_here(experiment, here, searching=searching), {} if here.broker_url else experiment.services
        )


def _check_comparable(journal: Journal, new: Experiment) -> None:
    """The default model counts as the judge only if the grader has called it."""
    is_judged = "judge" in journal.store.ledger.spend_by_role(journal.run)

    def names(experiment: Experiment) -> list[str | None]:
        judge = experiment.models.of("judge") if is_judged else None
        return [*(model.name for model in experiment.models.workflow), judge.name if judge else None]

    if names(journal.state.experiment) != names(new):
        raise InputError("A resumed run cannot change its workflow models or its judge. Start a new run.")


def _has_more_to_try(state: RunState, experiment: Experiment) -> bool:
    """Otherwise a second verdict would only be a second look at the same candidate."""
    was_cut_short = any(trial.end and trial.end.cut_short for trial in state.candidates)
    return was_cut_short or len(state.candidates) < (len(state.start.patches) or experiment.budget.trials)


@contextmanager
def _located(layers: Layers) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise layers.locate(error) from None


def _run_in_own_loop(work: Callable[[], Coroutine[Any, Any, None]]) -> None:
    """On a thread of its own, so that it also works where a loop is already running, as in a notebook."""
    started: Future[Callable[[], Any]] = Future()

    async def main() -> None:
        task, loop = asyncio.ensure_future(work()), asyncio.get_running_loop()
        started.set_result(lambda: loop.call_soon_threadsafe(task.cancel))
        with suppress(asyncio.CancelledError):
            await task

    with ThreadPoolExecutor(1) as pool:
        done = pool.submit(asyncio.run, main())
        try:
            done.result()
        except KeyboardInterrupt:
            with suppress(RuntimeError):  # The loop may have just closed.
                started.result()()
            raise
