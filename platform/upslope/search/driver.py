"""Driving a run in this process: its lease, stopping, riding out the database, and a last word on the record."""

import asyncio
import threading
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from upslope.search.controller import Controller
from upslope.search.outages import Outages
from upslope.search.stopping import wait_for_replies
from upslope.solving.solver import Solver
from upslope_evidence import database
from upslope_evidence import events as ev
from upslope_evidence.errors import BudgetError, InputError, LeaseLostError, StoreError, UpslopeError, UpstreamError
from upslope_evidence.experiment import Experiment
from upslope_evidence.journal import Journal
from upslope_evidence.model_spec import ModelSpec
from upslope_evidence.settings import Settings
from upslope_evidence.store import Record, Store
from upslope_evidence.views import Views
from upslope_workers.gateway import Gateway
from upslope_workers.jobs import Dispatcher
from upslope_workers.local_pool import LocalPool
from upslope_workers.site import Site, open_site
from upslope_workers.watch import cancel

if TYPE_CHECKING:
    from upslope_workers.cluster.dispatcher import Cluster

POLL_SECONDS = 0.2
RETRY_SECONDS = 1


@dataclass
class Host:
    """What the runs of one process share. Once `leaving` is set, they are left for another process to take up."""

    settings: Settings
    gateway: Gateway
    cluster: "Cluster | None"
    leaving: asyncio.Event


@asynccontextmanager
async def open_host(store: Store, settings: Settings) -> AsyncIterator[Host]:
    async with AsyncExitStack() as stack:
        cluster, leaving = None, asyncio.Event()
        if settings.broker_url:
            from upslope_workers.cluster.dispatcher import Cluster

            cluster = await stack.enter_async_context(Cluster(store, settings.broker_url, leaving).watching())
        gateway = await stack.enter_async_context(Gateway(store.database, settings.cache))
        yield Host(settings, gateway, cluster, leaving)


def models_called_here(experiment: Experiment, settings: Settings, *, searching: bool) -> list[ModelSpec]:
    """On a cluster the workers call the others, with keys of their own."""
    ours = experiment.search_models if searching else {}
    if settings.broker_url:
        return [model for role, model in ours.items() if role != "editor"]
    return [*experiment.scoring_models, *ours.values()]


async def drive(
    journal: Journal,
    settings: Settings,
    host: Host | None = None,
    impatient: threading.Event | None = None,
    *,
    is_own: bool = False,
) -> None:
    """`journal.fence` must be the run's lease. Raises what made the run fail.

    Cancelling this stops the run, which then waits for its replies in flight until `impatient` is set.
    A run `is_own` if this process froze it from the user's files, so that its seed can be trusted.
    """
    assert journal.fence
    views = Views(journal, settings.folder_of(journal.run))

    def keep_views(record: Record) -> None:
        match record.event:
            case ev.TrialEnded(trial=trial) | ev.TrialAnalysed(trial=trial) | ev.TrialsJudged(promoted=str(trial)):
                with suppress(OSError, StoreError):  # They can always be made again, so they are no reason to stop.
                    views.update(trial, only_details=not isinstance(record.event, ev.TrialEnded))

    journal.listeners.append(keep_views)
    async with journal.store.leases.keep(journal.fence):
        end: ev.RunEnded | None = ev.RunEnded(status="stopped", reason="It was stopped.")
        try:
            async with nullcontext(host) if host else open_host(journal.store, settings) as opened:
                end = await _until_stopped(journal, opened, impatient, is_own) or end
        except BudgetError as error:
            advice = f"Continue with: upslope resume {journal.run} --set budget.{error.unit}=MORE"
            end = ev.RunEnded(status="budget", reason=f"The budget cannot even pay for scoring the seed. {advice}")
            raise InputError(end.reason, key=f"budget.{error.unit}") from None
        except StoreError:
            end = None
            raise
        except OSError as error:
            end = ev.RunEnded(status="failed", reason=f"{error}. Put that right, then: upslope resume {journal.run}")
            raise UpslopeError(end.reason) from error
        except Exception as error:
            end = ev.RunEnded(status="failed", reason=str(error) if isinstance(error, UpslopeError) else repr(error))
            raise
        finally:
            if end and not (host and host.leaving.is_set()):
                with suppress(LeaseLostError, StoreError, OSError):
                    await asyncio.to_thread(journal.store.append_patiently, journal.run, end, fence=journal.fence)
                    journal.refresh()
                    Views(journal, settings.folder_of(journal.run)).update()


async def _until_stopped(
    journal: Journal, host: Host, impatient: threading.Event | None, is_own: bool
) -> ev.RunEnded | None:
    work = asyncio.create_task(_persevere(journal, host, is_own))
    end = None
    try:
        while not work.done() and not journal.state.stop_requested:
            await asyncio.wait([work], timeout=POLL_SECONDS)
            with suppress(StoreError):
                journal.refresh()
        end = work.result() if work.done() else None
        return end
    finally:
        await cancel(work)
        if host.cluster:
            await host.cluster.cancel(journal.run)
        # A run that has reached its end needs no more replies, and the jobs of one that is handed on keep running.
        if end is None and not host.leaving.is_set():
            await wait_for_replies(journal, host.gateway, impatient)


async def _persevere(journal: Journal, host: Host, is_own: bool) -> ev.RunEnded:
    """The controller keeps no state of its own, so after the database or a vendor has failed it is started again."""
    outages = Outages(journal, host.gateway.patience_seconds)
    failing_since, progress = 0.0, None
    while True:
        try:
            journal.refresh()
            try:
                return await _control(journal, host, is_own)
            except UpstreamError as outage:
                outages.wait_out(outage)
        except StoreError as error:
            if progress != journal.state.progress:
                failing_since, progress = time.monotonic(), journal.state.progress
            if time.monotonic() - failing_since > database.PATIENCE_SECONDS:
                raise StoreError(f"{error} Then: upslope resume {journal.run}") from error
        await asyncio.sleep(RETRY_SECONDS)


async def _control(journal: Journal, host: Host, is_own: bool) -> ev.RunEnded:
    state, is_local = journal.state, host.cluster is None
    searching = state.start.task is None and not (state.start.patches or state.finalists or state.finish_requested)
    executes = is_local or (searching and state.experiment.proposer.is_outside)  # That needs a sandbox here.
    opened = open_site(
        state.run, state.start, state.experiment, journal.store, host.gateway, host.settings, executes=executes
    )
    async with opened as site:
        dispatcher = _dispatcher(journal, site, host)
        await host.gateway.prepare(models_called_here(state.experiment, host.settings, searching=searching))
        if is_local and not state.finalists:
            await site.stock_trees()
        journal.append(ev.ControllerReady(sandbox=site.sandbox.kind if is_local else None))
        if state.start.task is not None:
            return await Solver(journal, site, dispatcher).run()
        return await Controller(journal, site, dispatcher).run(is_own=is_own and is_local)


def _dispatcher(journal: Journal, site: Site, host: Host) -> Dispatcher:
    if host.cluster is None:
        return LocalPool(site, journal.fence)
    from upslope_workers.cluster.dispatcher import CeleryDispatcher

    return CeleryDispatcher(host.cluster, journal)
