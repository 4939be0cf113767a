"""The doctor's checks, in order. They use a store of their own, so they leave no run behind and open no test item."""

from collections.abc import Sequence
from contextlib import AsyncExitStack, closing
from pathlib import Path

from upslope.doctor import access
from upslope.doctor.findings import Chart
from upslope.doctor.seed import check_seed
from upslope.intake.freeze import freeze
from upslope.intake.giveaways import giveaways
from upslope.intake.history import splits_in_store
from upslope.intake.loading import Source, load, read_layers
from upslope.launch import check_models, open_new, run_in_own_loop
from upslope.review.words import count_of, origin_in_words
from upslope.search.statistics import fewest_groups
from upslope_evidence.errors import InputError
from upslope_evidence.events import RunStarted
from upslope_evidence.experiment import Environment, Experiment, Resources, SandboxConfig
from upslope_evidence.journal import load_items
from upslope_evidence.settings import Settings
from upslope_evidence.store import Store
from upslope_workers.gateway import Gateway
from upslope_workers.sandbox import Sandbox, open_sandbox
from upslope_workers.scratch import scratch
from upslope_workers.site import open_site

# Someone is waiting for the answer, so an outage is reported and not ridden out.
PATIENCE_SECONDS = 5
COMPARED_ITEMS = 500


def examine(sources: Sequence[Source], overrides: Sequence[str], chart: Chart) -> None:
    """Without `sources`, only the machine is checked."""
    settings, experiment = Settings.load(), None
    if settings.server_url or settings.broker_url:
        chart.note("machine", "Runs go to a server or cluster, and these checks are of this machine.", "warning")
    with chart.checking("store"):
        if not settings.server_url:
            Store.open(settings).close()
            chart.note(
                "store", "The database answers." if settings.database_url else f"Runs are kept in {settings.home}."
            )
    with chart.checking("experiment"):
        if sources:
            chart.layers = read_layers(sources, overrides)
            experiment = load(chart.layers)
    try:
        with scratch(settings.cache) as folder:
            run_in_own_loop(lambda: _examine(chart, experiment, settings, folder))
    except OSError as error:
        chart.note("store", f"Cannot use {error.filename}: {error.strerror}. Set UPSLOPE_CACHE.", "problem")


async def _examine(chart: Chart, experiment: Experiment | None, settings: Settings, folder: Path) -> None:
    if experiment is None:
        access.check_keys(chart)
        access.check_gpus(chart, Resources())
        return await _check_bare_sandbox(chart, settings, folder)
    store = Store(f"sqlite:///{folder / 'evidence.db'}")
    with closing(store):
        start = _check_data(chart, experiment, store, settings)
        if start and any(file.gateway for file in start.origin.env_files):
            chart.note("keys", "The gateway takes model keys and addresses from exported variables, not from .env.")
        _check_search(chart, experiment)
        can_call = [
            await access.check_models(chart, experiment),
            await access.check_services(chart, experiment.services),
        ]
        before = chart.problems
        access.check_gpus(chart, experiment.resources)
        if start and all(can_call) and chart.problems == before:
            return await _check_run(chart, start, store, settings)
    await _check_bare_sandbox(chart, settings, folder, experiment)
    return chart.note("seed", "It was not run, because of the problems above.", "warning")


def _check_data(chart: Chart, experiment: Experiment, store: Store, settings: Settings) -> RunStarted | None:
    with chart.checking("experiment"):
        splits = None
        # Items keep the splits that they had in the user's own store, if that can be opened.
        if not (settings.server_url or chart.problems):
            with closing(Store.open(settings)) as own_store:
                splits = splits_in_store(experiment, own_store, store.blobs)
        start = freeze(experiment, chart.layers.files, (), store.blobs, settings, splits)
        chart.note("code", origin_in_words(start))
        sizes, data = ", ".join(f"{each.size:,} {split}" for split, each in start.splits.items()), experiment.data
        if data is None:
            chart.note("data", f"There is none, so repeats are the samples: {sizes}.")
            return start
        items = [item.fields for item in load_items(store, start.splits["train"].items)[:COMPARED_ITEMS]]
        seen = ", ".join(name for name in items[0] if name not in data.labels) or "nothing"
        chart.note("data", f"{sizes} items. Candidates see {seen}. Labels: {', '.join(data.labels) or 'none'}.")
        for name, label in giveaways(items, data.labels).items():
            chart.note("data", f"{name} gives {label} away. Unless that is meant, add it to data.labels.", "warning")
        if (test := start.splits.get("test")) is None:
            chart.note(
                "data", "There is no test split, so any gain will be in-sample. Use data.path or data.test.", "warning"
            )
        elif test.groups < fewest_groups():
            few = count_of(test.groups, "distinct test item")
            chart.note("data", f"No gain can be shown on {few}; that takes {fewest_groups()}. Add items.", "warning")
        return start
    return None


def _check_search(chart: Chart, experiment: Experiment) -> None:
    """Only whether the search has its models and agents. `upslope try` needs neither."""
    try:
        check_models(experiment, None, searching=True)
    except InputError as error:
        if error.key == "models":
            chart.note("model", f"{error} Until then only `upslope try` works.", "warning")
        elif ":" not in (error.key or ""):  # A model's own faults are reported with it.
            with chart.checking("editor"):
                raise


async def _check_run(chart: Chart, start: RunStarted, store: Store, settings: Settings) -> None:
    journal = open_new(start, store, settings).run.journal
    async with AsyncExitStack() as stack:
        with chart.checking("sandbox"):
            gateway = Gateway(store.database, settings.cache, patience_seconds=PATIENCE_SECONDS)
            await stack.enter_async_context(gateway)
            opened = open_site(journal.run, start, start.experiment, store, gateway, settings, executes=True)
            site = await stack.enter_async_context(opened)
            _note_sandbox(chart, site.sandbox)
            if not await access.check_cuda_starts(chart, site.sandbox, site.experiment, list(site.mounts.values())):
                return
            with chart.checking("model"):
                await gateway.prepare(start.experiment.scoring_models)
                await check_seed(chart, journal, site)


async def _check_bare_sandbox(
    chart: Chart, settings: Settings, folder: Path, experiment: Experiment | None = None
) -> None:
    with chart.checking("sandbox"):
        sandbox = await open_sandbox(SandboxConfig(), Environment(), project=folder, hidden=[], cache=settings.cache)
        _note_sandbox(chart, sandbox)
        if experiment and not (experiment.environment.image or experiment.environment.dockerfile):
            await access.check_cuda_starts(chart, sandbox, experiment)


def _note_sandbox(chart: Chart, sandbox: Sandbox) -> None:
    if sandbox.kind == "none":
        chart.note("sandbox", "None: candidates can read your labels and keys. Remove sandbox.kind.", "warning")
    else:
        chart.note("sandbox", f"{sandbox.kind} works.")
