"""The controller service: drives every submitted run that no other process is driving."""

import asyncio
import logging
from collections import Counter
from contextlib import suppress

import prometheus_client as prometheus

from upslope.search.driver import Host, drive, open_host
from upslope_evidence.board import Board
from upslope_evidence.errors import StoreError, UpslopeError
from upslope_evidence.journal import Journal
from upslope_evidence.settings import Settings
from upslope_evidence.store import Store, controller_lease
from upslope_workers.cluster.monitor import Monitor
from upslope_workers.watch import cancel

POLL_SECONDS = 0.5
log = logging.getLogger(__name__)


async def serve(settings: Settings, store: Store, monitor: Monitor, stopping: asyncio.Event) -> None:
    """Until `stopping` is set. Its runs then stay submitted, and their jobs carry on, for the next controller."""
    driving: dict[str, asyncio.Task[None]] = {}
    gauges = _Gauges(store, monitor)
    async with open_host(store, settings) as host:
        log.info("controller started")
        try:
            while not stopping.is_set():
                driving = {run: task for run, task in driving.items() if not task.done()}
                with suppress(StoreError):
                    for run in set(await asyncio.to_thread(store.submitted)) - driving.keys():
                        driving[run] = asyncio.create_task(_take_up(run, store, host))
                    await asyncio.to_thread(gauges.update)
                    if host.cluster is None or host.cluster.broker_is_up:
                        monitor.is_well()
                with suppress(TimeoutError):
                    async with asyncio.timeout(POLL_SECONDS):
                        await stopping.wait()
        finally:
            host.is_leaving = True
            if host.cluster:
                host.cluster.leaving = True
            await cancel(*driving.values())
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


class _Gauges:
    def __init__(self, store: Store, monitor: Monitor) -> None:
        self._store = store
        self._board = Board(store.database, store.leases)
        self._fleet = prometheus.Gauge(
            "upslope_fleet", "Workers, slots and GPUs present.", ["kind"], registry=monitor.registry
        )
        self._jobs = prometheus.Gauge("upslope_jobs", "Jobs on the board.", ["state"], registry=monitor.registry)
        self._spend = prometheus.Gauge(
            "upslope_run_usd", "Spend of each submitted run.", ["run"], registry=monitor.registry
        )

    def update(self) -> None:
        workers, jobs = self._board.survey()
        self._fleet.labels("workers").set(len(workers))
        self._fleet.labels("slots").set(sum(worker.slots for worker in workers))
        self._fleet.labels("gpus").set(len({gpu.uuid for worker in workers for gpu in worker.gpus}))
        states = Counter(job.state for job in jobs)
        for state in ("waiting", "sent", "running"):
            self._jobs.labels(state).set(states[state])
        spends = {run: self._store.ledger.spend(run).usd for run in self._store.submitted()}
        self._spend.clear()
        for run, usd in spends.items():
            self._spend.labels(run).set(usd)
