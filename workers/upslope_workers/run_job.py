"""What every dispatcher runs."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from upslope_evidence.errors import LeaseLostError, OutageError, TrialError
from upslope_evidence.events import JobRan
from upslope_evidence.fleet import Gpu
from upslope_evidence.leases import Lease
from upslope_workers import gpus
from upslope_workers.editors.edit import edit
from upslope_workers.evaluation.evaluate import evaluate
from upslope_workers.jobs import EditJob, Job
from upslope_workers.sandbox.cuda import check_cuda
from upslope_workers.site import Site


async def run_job(site: Site, job: Job, fence: Lease | None, choices: Sequence[Gpu], worker: str | None) -> float:
    """It takes its GPUs from `choices`. Nothing is recorded once `fence` has passed to another process."""
    async with gpus.hold(choices, site.experiment.resources.gpus) as held:
        site, began = replace(site, gpus=held), time.monotonic()
        try:
            site.check_disk()
            if held:
                # Before every job, so that no trial is blamed for a GPU that has failed since the last one.
                await check_cuda(site.sandbox, held, site.experiment.run.env, list(site.mounts.values()))
            async with site.for_job(job, fence) as site:
                return await (edit(site, job, fence) if isinstance(job, EditJob) else evaluate(site, job, fence))
        except TrialError:
            site.check_disk()
            raise
        except OSError as error:
            raise OutageError(f"The host failed: {error}. Check it and its disk, then resume the run.") from error
        finally:
            gpu_seconds = len(held) * (time.monotonic() - began)
            event = JobRan(trial=job.trial, worker=worker, sandbox=site.sandbox.kind, gpu_seconds=gpu_seconds)
            with suppress(LeaseLostError, OutageError):
                await asyncio.to_thread(site.store.append, job.run, event, fence=fence)
