"""Driving every submitted run that no other process is driving."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress

from upslope.search.driver import Host, drive, open_host
from upslope_evidence.errors import StoreError, UpslopeError
from upslope_evidence.journal import Journal
from upslope_evidence.settings import Settings
from upslope_evidence.store import Store, controller_lease
from upslope_workers.watch import cancel

POLL_SECONDS = 0.5
log = logging.getLogger(__name__)


async def drive_submitted(
    settings: Settings, store: Store, stopping: asyncio.Event, report: Callable[[Host], None] | None = None
) -> None:
    """Until `stopping` is set. Its runs then stay submitted, and their jobs carry on, for the next controller.

    `report` is called, on a thread, each time that the database has answered.
    """
    driving: dict[str, asyncio.Task[None]] = {}
    async with open_host(store, settings) as host:
        log.info("controller started")
        try:
            while not stopping.is_set():
                driving = {run: task for run, task in driving.items() if not task.done()}
                with suppress(StoreError):
                    for run in set(await asyncio.to_thread(store.submitted)) - driving.keys():
                        driving[run] = asyncio.create_task(_take_up(run, store, host))
                    if report:
                        await asyncio.to_thread(report, host)
                with suppress(TimeoutError):
                    async with asyncio.timeout(POLL_SECONDS):
                        await stopping.wait()
        finally:
            host.leaving.set()
            await cancel(*driving.values())
        await host.gateway.finish_calls(lambda count: log.info("waiting for replies", extra={"calls": count}))
    log.info("controller stopped")


async def _take_up(run: str, store: Store, host: Host) -> None:
    try:
        if await asyncio.to_thread(store.is_driven, run):
            return None
        journal = await asyncio.to_thread(Journal, store, run)
        journal.fence = await asyncio.to_thread(store.leases.acquire, controller_lease(run))
        if journal.fence is None:
            return None
        journal.refresh()
        if journal.state.end:  # Another controller ended it just now.
            return store.leases.release(journal.fence)
        log.info("run taken up", extra={"run": run, "owner": journal.state.start.owner})
        await drive(journal, host.settings, host)
        log.info("run ended", extra={"run": run})
    except Exception as error:  # One run's failure is on its own record, and must not stop the others.
        log.error("run failed", extra={"run": run}, exc_info=not isinstance(error, UpslopeError))
    return None
