"""Running jobs in this process."""

import asyncio
from contextlib import nullcontext

from upslope_evidence.errors import InputError
from upslope_evidence.fleet import suitable
from upslope_evidence.leases import Lease
from upslope_workers import gpus
from upslope_workers.jobs import EvaluateJob, Job
from upslope_workers.run_job import run_job
from upslope_workers.site import Site


class LocalPool:
    def __init__(self, site: Site, fence: Lease | None) -> None:
        needs = site.experiment.resources
        self._site = site
        self._fence = fence
        self._slots = asyncio.Semaphore(site.experiment.budget.concurrency)
        self._alone = asyncio.Lock()
        self._gpus = suitable(gpus.discover(), needs) if needs.gpus else []
        if len(self._gpus) < needs.gpus:
            raise InputError(
                f"A trial needs {needs}, and this machine has {len(self._gpus)} such GPUs. Ask for less, or set "
                "UPSLOPE_BROKER_URL to run on a cluster.",
                key="resources",
            )

    async def run(self, job: Job) -> float:
        # Timings taken side by side could not be compared with the seed's, which was timed alone.
        is_timed = isinstance(job, EvaluateJob) and self._site.experiment.is_timed and not self._gpus
        async with self._alone if is_timed else nullcontext(), self._slots:
            return await run_job(self._site, job, self._fence, self._gpus, worker=None)
