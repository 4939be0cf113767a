"""Starting and resuming runs."""

import asyncio
import os
import re
import secrets
import threading
import time
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any

from upslope import remote
from upslope.callbacks import Callbacks
from upslope.intake.history import freeze_in_store
from upslope.intake.layers import Layers, Place
from upslope.intake.loading import Source, load, read_layers, shipped_overlay
from upslope.reference.restart import adapted_start, refuse_if_differed
from upslope.run import Run, open_run
from upslope.search.driver import drive, models_called_here
from upslope.solving.task import check_solvable, experiment_for, freeze_task
from upslope_evidence.errors import InputError
from upslope_evidence.events import Event, RunResumed, RunStarted, RunSubmitted
from upslope_evidence.experiment import Experiment
from upslope_evidence.journal import Journal
from upslope_evidence.settings import Settings
from upslope_evidence.solution import attempts_of
from upslope_evidence.state import RunState
from upslope_evidence.store import Record, Store, controller_lease
from upslope_evidence.summary import TrialRow
from upslope_workers.editors.adapters import check_agents
from upslope_workers.gateway import check_access, check_price

Listener = Callable[[Record], object]
# Raises InputError for an experiment that its sender may not run here, and fills in what is the operator's to say.
Vet = Callable[[Experiment], Experiment]
# Changing anything else would make the scores so far incomparable with those to come.
RESUMABLE_KEYS = ("budget", "search", "proposer", "editor", "models", "services", "sandbox", "resources")
# A wrapper such as `timeout` passes a signal on to a process that has also had it directly.
SAME_SIGNAL_SECONDS = 0.1


@dataclass(frozen=True)
class Launch:
    """A run that is on the record, and whose lease this process holds unless nothing is left to do.

    It `is_own` if this process froze it from the user's files. Only then is its seed trusted with a reference run.
    """

    run: Run
    layers: Layers
    is_own: bool = False

    def drive(self, on_event: Listener | None = None) -> Run:
        """Returns when the run has ended. Ctrl-C stops it, resumably, and is then raised.

        A stopping run waits for its replies in flight, and a second Ctrl-C abandons them.
        """
        impatient = threading.Event()
        self.run.journal.listeners += [on_event] if on_event else []
        if self.run.journal.fence:
            with located(self.layers):
                try:
                    work = partial(drive, self.run.journal, self.run.settings, None, impatient, is_own=self.is_own)
                    run_in_own_loop(work, impatient)
                finally:
                    self.run.journal.fence = None
        return self.run

    def follow(self, drive_one: Callable[["Launch"], object]) -> Run:
        """Has `drive_one` drive the run and, if the seed turns out to need other settings, a new run that has them."""
        try:
            drive_one(self)
        except InputError:
            if (start := adapted_start(self.run.journal)) is None:
                raise
        else:
            return self.run
        adapted = open_new(start, self.run.journal.store, self.run.settings, self.layers)
        return replace(adapted, is_own=True).follow(drive_one)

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
    on_trial: Callable[[TrialRow], object] | None = None,
    on_event: Listener | None = None,
    progress: bool = False,
) -> Run:
    """Runs an experiment to its end, as `upslope run` does, or as `upslope try` does if given `patches`.

    `experiment` is YAML files or mappings, later ones overriding earlier ones, and `settings` are `--set` values.
    A callback that raises StopIteration stops the run. Raises InputError for bad input, and another UpslopeError if
    the run fails.
    """
    return _follow(begin(experiment, settings, _paths(patches)), Callbacks(on_trial, on_event, progress))


def submit(*experiment: Source, settings: Sequence[str] = (), patches: Sequence[str | os.PathLike[str]] = ()) -> Run:
    """Like `improve`, but hands the run to the controller service and returns at once. It needs no model keys."""
    return begin(experiment, settings, _paths(patches), here=False).submit()


def solve(
    task: str | os.PathLike[str], *experiment: Source, settings: Sequence[str] = (), on_event: Listener | None = None
) -> Run:
    """Improves the harness for one task, as `upslope solve` does. The run's `artifact()` is what was chosen.

    `task` is a JSON file with one item, or the id of a train or dev item. The rest is as for `improve`.
    """
    return _follow(begin_solve(os.fspath(task), experiment, settings), Callbacks(on_event=on_event))


def resume(
    run: str,
    *,
    settings: Sequence[str] = (),
    finish: bool = False,
    on_trial: Callable[[TrialRow], object] | None = None,
    on_event: Listener | None = None,
    progress: bool = False,
) -> Run:
    """Carries a run on from where it was. With `finish`, it goes straight to its verdict."""
    return _follow(take_up(run, settings, finish=finish), Callbacks(on_trial, on_event, progress))


def _follow(launch: Launch, callbacks: Callbacks) -> Run:
    def drive_one(each: Launch) -> None:
        with callbacks.listening(each.run.journal):
            each.drive()

    return launch.follow(drive_one)


def _paths(patches: Sequence[str | os.PathLike[str]]) -> list[Path]:
    """A string is a sequence too."""
    return [Path(patches)] if isinstance(patches, str | os.PathLike) else [Path(patch) for patch in patches]


def begin(
    sources: Sequence[Source], overrides: Sequence[str], patches: Sequence[Path] = (), *, here: bool = True
) -> Launch:
    """`here` says whether this process is to drive the run, and so must have the keys."""
    layers, settings = read_layers(sources, overrides), Settings.load()
    experiment = load(layers)
    if settings.server_url:
        return remote.send(experiment, layers, patches, settings)
    with located(layers):
        store = Store.open(settings)
        start = freeze_in_store(experiment, layers.files, patches, store, settings)
        check_models(experiment, settings if here else None, searching=not patches)
    return replace(open_new(start, store, settings, layers), is_own=True)


def begin_solve(task: str, sources: Sequence[Source], overrides: Sequence[str]) -> Launch:
    """With only overlays among the `sources`, the experiment is this folder's."""
    is_named = any(isinstance(source, Mapping) or not shipped_overlay(source) for source in sources)
    layers, settings = read_layers(sources if is_named else [Path(), *sources], overrides), Settings.load()
    if settings.server_url:
        raise InputError("A solve cannot be sent to a server. Unset UPSLOPE_SERVER_URL to run it from here.")
    experiment = experiment_for(task, layers)
    with located(layers):
        store = Store.open(settings)
        start = freeze_task(task, experiment, layers, store, settings)
        _check_solve(experiment, settings)
    return open_new(start, store, settings, layers)


def open_new(
    start: RunStarted, store: Store, settings: Settings, layers: Layers | None = None, history: Sequence[Event] = ()
) -> Launch:
    """Puts a run on the record, together with any `history` that it starts from."""
    experiment = start.experiment
    name = experiment.name or re.sub(r"[^a-z0-9]+", "-", experiment.repo.name.lower())[:24].strip("-") or "run"
    run = f"{name}-{date.today():%m%d}-{secrets.token_hex(3)}"
    lease = store.leases.acquire(controller_lease(run))
    store.append(run, start, *history, fence=lease)
    journal = Journal(store, run)
    journal.fence = lease
    return Launch(Run(journal, settings), layers or Layers())


def take_up(
    run: Run | str,
    overrides: Sequence[str],
    *,
    finish: bool = False,
    here: bool = True,
    vet: Vet | None = None,
    by: str | None = None,
) -> Launch:
    run = open_run(run) if isinstance(run, str) else run
    if run.settings.server_url:
        return remote.ask(run, "resume", settings=overrides, finish=finish)
    state = run.journal.state
    refuse_if_differed(run.journal)
    if state.start.task is not None:
        return _take_up_solve(run, overrides, finish, here, vet, by)
    experiment, layers = revise(run, overrides, RESUMABLE_KEYS, "A resumed run", vet)
    has_verdict = state.gain_of(state.best) is not None
    has_work = bool(state.released) or any(trial.end and trial.end.by_outage for trial in state.candidates)
    has_news = experiment != state.experiment or (has_work and not finish)
    if has_verdict and state.end and state.end.status in ("finished", "budget") and not has_news:
        return Launch(run, layers)
    reopened = has_verdict and has_news
    if reopened and not _has_more_to_try(state, experiment):
        advice = "" if state.start.patches else f" Allow more: upslope resume {run.id} --set budget.trials=MORE"
        raise InputError(f"Run {run.id} has its verdict, and has run all of its trials.{advice}")
    with located(layers):
        check_models(
            experiment,
            run.settings if here else None,
            searching=not (state.start.patches or finish or (state.finalists and not reopened)),
        )
    return carry_on(run, layers, RunResumed(experiment=experiment, reopened=reopened, finish=finish, by=by))


def _take_up_solve(
    run: Run, overrides: Sequence[str], finish: bool, here: bool, vet: Vet | None, by: str | None
) -> Launch:
    """One that has chosen goes back to its attempts only if it has some left, and its settings have changed."""
    experiment, layers = revise(run, overrides, (*RESUMABLE_KEYS, "solve"), "A resumed solve", vet)
    state = run.journal.state
    reopened = state.verdict is not None and experiment != state.experiment
    if state.verdict and state.end and state.end.status in ("finished", "budget") and not reopened:
        return Launch(run, layers)
    composed = sum(attempt.composition is not None for attempt in attempts_of(state).values())
    was_cut_short = any(trial.was_cut_short for trial in state.candidates)
    if reopened and composed >= experiment.solve.attempts and not was_cut_short:
        advice = f"Allow more: upslope resume {run.id} --set solve.attempts=MORE"
        raise InputError(f"Run {run.id} has chosen, and has made all of its attempts. {advice}")
    with located(layers):
        _check_solve(experiment, run.settings if here else None)
    return carry_on(run, layers, RunResumed(experiment=experiment, reopened=reopened, finish=finish, by=by))


def _check_solve(experiment: Experiment, here: Settings | None) -> None:
    speakers = check_solvable(experiment)
    check_models(experiment, here, searching=False)
    if here:
        check_access(speakers, {})


def carry_on(run: Run, layers: Layers, *events: Event) -> Launch:
    """Takes the run's lease, and records how it is to go on."""
    journal = run.journal
    journal.fence = journal.store.leases.acquire(controller_lease(run.id))
    if journal.fence is None:
        raise InputError(f"Run {run.id} is still running. To stop it: upslope stop {run.id}")
    journal.append(*events)
    return Launch(run, layers)


def revise(
    run: Run, overrides: Sequence[str], keys: Sequence[str], subject: str, vet: Vet | None = None
) -> tuple[Experiment, Layers]:
    """The run's experiment with `--set` values, which may change only these `keys`. Errors speak of the `subject`."""
    run.journal.refresh()
    overrides = [overrides] if isinstance(overrides, str) else overrides
    before, layers = run.journal.state.experiment, Layers()
    layers.add(before.model_dump(mode="json", exclude_none=True), Place(f"run {run.id}", Path.cwd()))
    changed = load(read_layers([], overrides, layers))
    if fixed := [setting for setting in overrides if not setting.startswith(tuple(keys))]:
        raise InputError(f"--set {fixed[0]}: {subject} can change only {', '.join(keys)}. Start a new run.")
    experiment = before.model_copy(update={key: getattr(changed, key) for key in keys})
    if vet:
        experiment = vet(experiment)
    if _scoring_models(run.journal, before) != _scoring_models(run.journal, experiment):
        raise InputError(f"{subject} cannot change its workflow models or its judge. Start a new run.")
    return experiment, layers


def check_models(experiment: Experiment, here: Settings | None, *, searching: bool) -> None:
    needs = {"proposer": not experiment.proposer.command}
    needs["editor"] = experiment.editor_kind != "command" and not experiment.rules
    if searching and (roles := [r for r, needed in needs.items() if needed and r not in experiment.search_models]):
        raise InputError(
            f"No model is named for the {roles[0]}. Add models: {{default: PROVIDER:NAME}}, "
            "or put one of the overlays anthropic, openai, vllm or local after the experiment's file.",
            key="models",
        )
    if searching and experiment.rules and experiment.proposer.is_outside:
        raise InputError("Rules are mined by the proposer's model. Leave out `proposer`, or `rules`.", key="proposer")
    if searching:
        check_agents(experiment)
    for model in (*experiment.scoring_models, *experiment.search_models.values()):
        check_price(model)
    if here:
        check_access(
            models_called_here(experiment, here, searching=searching), {} if here.broker_url else experiment.services
        )


def _scoring_models(journal: Journal, experiment: Experiment) -> list[str | None]:
    """The default model counts as the judge only if the grader has called it, here or for inherited scores."""
    fork = journal.state.start.fork
    payers = [journal.run, fork.root] if fork else [journal.run]
    is_judged = any("judge" in journal.store.ledger.spend_by_role(run) for run in payers)
    is_judged &= journal.state.start.task is None  # A solve's judge gives no scores, so it may be replaced.
    judge = experiment.models.of("judge") if is_judged else None
    return [*(model.name for model in experiment.models.workflow), judge.name if judge else None]


def _has_more_to_try(state: RunState, experiment: Experiment) -> bool:
    """Otherwise a second verdict would only be a second look at the same candidate."""
    was_cut_short = any(trial.was_cut_short for trial in state.candidates)
    begun = len(state.candidates) - state.continuations
    return was_cut_short or bool(state.released) or begun < (len(state.start.patches) or experiment.budget.trials)


@contextmanager
def located(layers: Layers) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise layers.locate(error) from None


def run_in_own_loop(work: Callable[[], Coroutine[Any, Any, None]], impatient: threading.Event | None = None) -> None:
    """On a thread of its own, so that it also works where a loop is already running, as in a notebook.

    Ctrl-C cancels the work, and is raised when that has cleaned up. A second one sets `impatient`.
    """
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
            if impatient and _is_interrupted_again(done):
                impatient.set()
            raise


def _is_interrupted_again(done: Future[None]) -> bool:
    """Waits until the work is done, or until another Ctrl-C."""
    began = time.monotonic()
    while not done.done():
        try:
            done.exception()
        except KeyboardInterrupt:
            if time.monotonic() - began > SAME_SIGNAL_SECONDS:
                return True
    return False
