"""Running jobs in this process."""

import asyncio

from upslope_evidence.leases import Lease
from upslope_workers.editors.edit import edit
from upslope_workers.evaluation.evaluate import evaluate
from upslope_workers.jobs import EditJob, Job
from upslope_workers.site import Site


async def run_job(site: Site, job: Job, fence: Lease | None) -> float:
    """What every dispatcher runs. Nothing is recorded once `fence` has passed to another process."""
    return await (edit(site, job, fence) if isinstance(job, EditJob) else evaluate(site, job, fence))


class LocalPool:
    def __init__(self, site: Site, fence: Lease | None) -> None:
        self._site = site
        self._fence = fence
        self._slots = asyncio.Semaphore(site.experiment.budget.concurrency)

    async def run(self, job: Job) -> float:
        async with self._slots:
            return await run_job(self._site, job, self._fence)
