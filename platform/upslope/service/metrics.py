"""`upslope controller`: the controller service with metrics and a health check, which need the cluster extra."""

import asyncio
from collections import Counter

import prometheus_client as prometheus

from upslope.search.driver import Host
from upslope.service.driving import drive_submitted
from upslope_evidence.board import Board
from upslope_evidence.settings import Settings
from upslope_evidence.store import Store
from upslope_workers.cluster.monitor import Monitor


async def serve(settings: Settings, store: Store, monitor: Monitor, stopping: asyncio.Event) -> None:
    await drive_submitted(settings, store, stopping, _Gauges(store, monitor).update)


class _Gauges:
    def __init__(self, store: Store, monitor: Monitor) -> None:
        self._store = store
        self._monitor = monitor
        self._board = Board(store.database, store.leases)
        self._fleet = prometheus.Gauge(
            "upslope_fleet", "Workers, slots and GPUs present.", ["kind"], registry=monitor.registry
        )
        self._jobs = prometheus.Gauge("upslope_jobs", "Jobs on the board.", ["state"], registry=monitor.registry)
        self._spend = prometheus.Gauge(
            "upslope_run_usd", "Spend of each submitted run.", ["run"], registry=monitor.registry
        )
        self._unconfirmed = prometheus.Gauge(
            "upslope_run_unconfirmed_usd", "What calls with no count may have cost.", ["run"], registry=monitor.registry
        )

    def update(self, host: Host) -> None:
        workers, jobs = self._board.survey()
        self._fleet.labels("workers").set(len(workers))
        self._fleet.labels("slots").set(sum(worker.slots for worker in workers))
        self._fleet.labels("gpus").set(len({gpu.uuid for worker in workers for gpu in worker.gpus}))
        states = Counter(job.state for job in jobs)
        for state in ("waiting", "sent", "running"):
            self._jobs.labels(state).set(states[state])
        spends = {run: self._store.ledger.spend(run) for run in self._store.submitted()}
        self._spend.clear()
        self._unconfirmed.clear()
        for run, spend in spends.items():
            self._spend.labels(run).set(spend.usd)
            self._unconfirmed.labels(run).set(spend.unconfirmed_usd)
        if host.cluster is None or host.cluster.broker_is_up:
            self._monitor.is_well()
