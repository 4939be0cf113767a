"""What an editor is, and the bench that it works at."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from upslope_evidence.events import ItemsScored
from upslope_evidence.records import Trace
from upslope_workers.evaluation.pipeline import run_items
from upslope_workers.gateway import Grant
from upslope_workers.jobs import EditJob, EvaluateJob
from upslope_workers.sandbox import Launch, run_command
from upslope_workers.site import Site
from upslope_workers.workspace.worktree import Worktree


class Editor(Protocol):
    repairs: int

    async def edit(self, problem: str | None = None) -> str:
        """Changes the work tree, and returns a note that is never taken as evidence.

        It is called again with the `problem` of its last change, up to `repairs` times.
        Raises TrialError or ReplyError when the editor itself fails.
        """


@dataclass
class Bench:
    site: Site
    job: EditJob
    worktree: Worktree
    grant: Grant
    brief: str
    items_tried: int = 0

    async def run(self, launch: Launch, timeout_seconds: float) -> tuple[str | None, str]:
        """Returns what went wrong, if anything did, and what the command printed."""
        finished = await run_command(self.site.sandbox, launch, timeout_seconds=timeout_seconds)
        return finished.problem, self.site.scrub(finished.output, launch.cwd)

    async def try_items(self, places: Sequence[int]) -> list[Trace]:
        """Runs the tree as it stands on some train items. Scoring the same commit later reuses these calls."""
        job = EvaluateJob(
            run=self.job.run,
            resumes=self.job.resumes,
            trial=self.job.trial,
            allowance=self.job.allowance,
            revision=await asyncio.to_thread(self.worktree.capture),
            split="train",
            items=tuple(places),
            repeat=0,
            reuse=self.site.experiment.reuses_calls,
        )
        traces: list[Trace] = []
        await run_items(self.site, job, traces.append)
        self.items_tried += len(traces)
        return sorted(traces, key=lambda trace: trace.item)

    def parent_batches(self) -> list[ItemsScored]:
        found = self.site.store.find(ItemsScored, self.job.run, self.job.parent_trial)
        return [event for event in found if (event.split, event.repeat) == ("train", 0)]

    def parent_traces(self) -> dict[int, Trace]:
        stored = (trace for e in self.parent_batches() for trace in self.site.store.blobs.get_json(e.traces))
        return {trace["item"]: Trace.model_validate(trace) for trace in stored}
