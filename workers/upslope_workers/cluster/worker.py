"""A worker: Celery hands it tickets on threads, and it runs their jobs on one event loop, beside its gateway."""

import asyncio
import logging
import threading
import time
from contextlib import suppress

from celery import Celery
from pydantic import TypeAdapter

from upslope_evidence.board import Board, Claim, Outcome
from upslope_evidence.database import patiently
from upslope_evidence.errors import InputError, LeaseLostError, OutageError, StoreError, UpslopeError
from upslope_evidence.fleet import Worker
from upslope_evidence.settings import Settings
from upslope_evidence.store import Store
from upslope_workers.cluster.broker import TASK, celery_app, deliver, queue_of
from upslope_workers.cluster.monitor import Monitor
from upslope_workers.cluster.offer import working_gpus
from upslope_workers.cluster.sites import Sites
from upslope_workers.gateway import Gateway
from upslope_workers.jobs import Job
from upslope_workers.run_job import run_job
from upslope_workers.watch import cancel

TICK_SECONDS = 0.5
JOB: TypeAdapter[Job] = TypeAdapter(Job)
log = logging.getLogger(__name__)


async def serve(me: Worker, settings: Settings, store: Store, monitor: Monitor, stopping: asyncio.Event) -> None:
    """Until `stopping` is set. Its jobs then record what they have, and go back on the board for other workers."""
    assert settings.broker_url
    me = me.model_copy(update={"gpus": await working_gpus(me.gpus, settings.cache)})
    async with Gateway(store.database, settings.cache) as gateway:
        worker = _Worker(me, store, Sites(store, gateway, settings), celery_app(settings.broker_url), monitor)
        await worker.serve(stopping)
        await gateway.finish_calls(lambda count: log.info("waiting for replies", extra={"calls": count}))


class _Worker:
    def __init__(self, me: Worker, store: Store, sites: Sites, app: Celery, monitor: Monitor) -> None:
        self._me = me
        self._store = store
        self._board = Board(store.database, store.leases)
        self._sites = sites
        self._app = app
        self._monitor = monitor
        self._loop = asyncio.get_running_loop()
        self._running: dict[str, asyncio.Task[float]] = {}
        self._taking: set[asyncio.Task[object]] = set()
        self._is_leaving = False
        monitor.gauge("worker_slots", "Jobs that this worker may run at once.", lambda: me.slots)
        monitor.gauge("worker_jobs", "Jobs that this worker is running.", lambda: len(self._running))
        self._finished = monitor.counter("worker_finished_jobs", "Jobs that have ended, by how.", "outcome")

    async def serve(self, stopping: asyncio.Event) -> None:
        consumer = self._start_celery()
        log.info("worker started", extra=self._me.model_dump(mode="json", exclude={"name"}) | {"worker": self._me.name})
        announced_at = -float("inf")
        try:
            while not stopping.is_set():
                if not consumer.is_alive():
                    raise UpslopeError("The Celery consumer has stopped. Its log says why; start the worker again.")
                with suppress(StoreError):
                    if time.monotonic() - announced_at > self._store.leases.seconds / 5:
                        announced_at = time.monotonic()
                        await self._announce()
                    await self._drop_unwanted()
                with suppress(TimeoutError):
                    async with asyncio.timeout(TICK_SECONDS):
                        await stopping.wait()
        finally:
            await self._leave()

    def _start_celery(self) -> threading.Thread:
        @self._app.task(name=TASK)  # type: ignore[untyped-decorator]
        def job(ticket: str) -> None:
            asyncio.run_coroutine_threadsafe(self._take(ticket), self._loop).result()

        # Spare threads, so that a repeated delivery never queues behind running jobs.
        consumer = self._app.WorkController(
            hostname=self._me.name,
            queues=[queue_of(self._me.name)],
            pool_cls="threads",
            concurrency=2 * self._me.slots + 2,
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=True,
        )
        self._consumer = consumer.consumer
        thread = threading.Thread(target=consumer.start, name="celery", daemon=True)
        thread.start()
        return thread

    async def _announce(self) -> None:
        """A worker that cannot hear the broker says nothing, so that jobs go to others."""
        connection = self._consumer.connection
        if connection and connection.connected:
            await asyncio.to_thread(self._board.announce, self._me)
            self._monitor.is_well()
        await self._sites.close_idle()

    async def _drop_unwanted(self) -> None:
        if running := dict(self._running):
            wanted = await asyncio.to_thread(self._board.wanted, self._me.name)
            for ticket, task in running.items():
                if ticket not in wanted and not task.cancelling():
                    task.cancel()

    async def _take(self, ticket: str) -> None:
        task = asyncio.current_task()
        assert task
        self._taking.add(task)
        try:
            claim = None if self._is_leaving else await asyncio.to_thread(self._board.claim, ticket, self._me.name)
            if claim:
                async with self._store.leases.keep(claim.lease):
                    outcome, refusal = await self._work(claim)
                    deliveries = await asyncio.to_thread(patiently, lambda: self._board.finish(claim, outcome, refusal))
                await asyncio.to_thread(deliver, self._app, deliveries)
        except (LeaseLostError, StoreError) as error:
            log.warning("job lost", extra={"ticket": ticket, "error": str(error)})
        finally:
            self._taking.discard(task)

    async def _work(self, claim: Claim) -> tuple[Outcome | None, str | None]:
        """Returns the outcome, or else why this worker refuses the job, or neither if it was interrupted."""
        job = JOB.validate_json(claim.body)
        names = {"ticket": claim.ticket, "run": job.run, "trial": job.trial, "job": type(job).__name__}
        log.info("job started", extra=names)
        work = self._running[claim.ticket] = asyncio.create_task(self._run(job, claim))
        if self._is_leaving:
            work.cancel()
        try:
            await asyncio.wait([work])
        finally:
            await cancel(work)
            self._running = {ticket: task for ticket, task in self._running.items() if task is not work}
        error = None if work.cancelled() else work.exception()
        ending = "interrupted" if work.cancelled() else type(error).__name__ if error else "done"
        self._finished.labels(ending).inc()
        is_bug = error and not isinstance(error, UpslopeError)
        log.info("job ended", extra=names | {"outcome": ending}, exc_info=error if is_bug else None)
        if work.cancelled() or isinstance(error, LeaseLostError):
            return None, None
        if isinstance(error, InputError):
            return None, str(error)
        if error:
            kind = OutageError if isinstance(error, OSError) else UpslopeError
            return Outcome.of(error if isinstance(error, UpslopeError) else kind(f"{self._me.name}: {error!r}")), None
        return Outcome(seconds=work.result()), None

    async def _run(self, job: Job, claim: Claim) -> float:
        async with self._sites.use(job.run, job.resumes) as site:
            gpus = [gpu for gpu in self._me.gpus if gpu.uuid in claim.gpus]
            return await run_job(site, job, claim.lease, gpus, self._me.name)

    async def _leave(self) -> None:
        self._is_leaving = True
        with suppress(StoreError):
            await asyncio.to_thread(self._board.leave, self._me.name)
        await cancel(*self._running.values())
        if self._taking:
            await asyncio.wait(self._taking, timeout=10)
        await self._sites.close_idle(everything=True)
        log.info("worker stopped")
