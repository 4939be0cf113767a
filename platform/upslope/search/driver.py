"""Driving one run in this process: its lease, its gateway, stopping, and always leaving a last word on the record."""

import asyncio
from contextlib import AsyncExitStack, suppress

from upslope.search.controller import Controller
from upslope_evidence import events as ev
from upslope_evidence.errors import BudgetError, InputError, LeaseLostError, OutageError, UpslopeError
from upslope_evidence.experiment import Experiment
from upslope_evidence.journal import Journal
from upslope_evidence.model_spec import ModelSpec
from upslope_evidence.settings import Settings
from upslope_evidence.store import Record
from upslope_evidence.views import Views
from upslope_workers.gateway import Gateway
from upslope_workers.local_pool import LocalPool
from upslope_workers.site import open_site
from upslope_workers.watch import cancel

POLL_SECONDS = 0.2


def models_needed(experiment: Experiment, *, searching: bool) -> list[ModelSpec]:
    """A judge that is only the default may never be called, so it is not insisted on."""
    judge = [experiment.models.judge] if experiment.models.judge else []
    return [*experiment.models.workflow, *judge, *(experiment.search_models.values() if searching else ())]


async def drive(journal: Journal, settings: Settings) -> None:
    """`journal.fence` must be the run's lease. Cancelling this stops the run. Raises what made the run fail."""
    assert journal.fence
    views = Views(journal, settings.folder_of(journal.run))

    def keep_views(record: Record) -> None:
        if isinstance(record.event, ev.TrialEnded | ev.TrialAnalysed):
            with suppress(OSError):  # They can always be made again, so they are no reason to stop.
                views.update(record.event.trial)

    journal.listeners.append(keep_views)
    async with journal.store.leases.keep(journal.fence):
        end = ev.RunEnded(status="stopped", reason="It was stopped.")
        try:
            end = await _until_stopped(journal, settings) or end
        except BudgetError as error:
            advice = f"Continue with: upslope resume {journal.run} --set budget.{error.unit}=MORE"
            end = ev.RunEnded(status="budget", reason=f"{error} {advice}")
            raise InputError(
                f"The budget cannot even pay for scoring the seed. {end.reason}", key=f"budget.{error.unit}"
            ) from None
        except Exception as error:
            end = ev.RunEnded(status="failed", reason=str(error) if isinstance(error, UpslopeError) else repr(error))
            raise
        finally:
            with suppress(LeaseLostError, OutageError, OSError):
                journal.append(end)
                Views(journal, settings.folder_of(journal.run)).update()


async def _until_stopped(journal: Journal, settings: Settings) -> ev.RunEnded | None:
    work = asyncio.create_task(_control(journal, settings))
    try:
        while not work.done() and not journal.state.stop_requested:
            await asyncio.wait([work], timeout=POLL_SECONDS)
            with suppress(OutageError):
                journal.refresh()
        return work.result() if work.done() else None
    finally:
        await cancel(work)


async def _control(journal: Journal, settings: Settings) -> ev.RunEnded:
    state, store = journal.state, journal.store
    searching = not (state.start.patches or state.finalists or state.finish_requested)
    async with AsyncExitStack() as stack:
        gateway = await stack.enter_async_context(Gateway(store.database, settings.cache))
        site = await stack.enter_async_context(
            open_site(state.run, state.start, state.experiment, store, gateway, settings)
        )
        await gateway.prepare(models_needed(state.experiment, searching=searching))
        journal.append(ev.ControllerReady(sandbox=site.sandbox.kind))
        return await Controller(journal, site, LocalPool(site, journal.fence)).run()
