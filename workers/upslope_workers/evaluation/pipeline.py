"""One item's way from the candidate's sandbox to the grader's. Only its output crosses, as data."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import AsyncExitStack, aclosing
from dataclasses import asdict
from typing import Any

from pydantic import Field

from upslope_evidence.events import ItemsScored
from upslope_evidence.records import Cost, Trace
from upslope_workers.evaluation.answer import Answer, StartError
from upslope_workers.evaluation.blame import sandbox_caused
from upslope_workers.evaluation.build import build
from upslope_workers.evaluation.candidate import Candidate
from upslope_workers.evaluation.channel import Start
from upslope_workers.evaluation.grades import read_grade
from upslope_workers.evaluation.grading import Grade, Grading
from upslope_workers.evaluation.launches import concurrency_of
from upslope_workers.gateway import Call, Grant
from upslope_workers.gateway.transcript import readable
from upslope_workers.jobs import EvaluateJob
from upslope_workers.scratch import scratch
from upslope_workers.site import Site
from upslope_workers.text import clip
from upslope_workers.watch import raise_fault, supervise, together

MAX_REFUSAL_CHARACTERS = 600
Records = tuple[dict[str, Any], ...]


class Result(Trace):
    """A trace on its way to the store. It brings along the start-ups and unattributed calls since the one before."""

    startups: tuple[tuple[Cost, Records], ...] = Field((), exclude=True)
    unattributed: Records = Field((), exclude=True)
    size_bytes: int = Field(0, exclude=True)
    excuse: str | None = Field(None, exclude=True)
    stalled: bool = Field(False, exclude=True)


async def run_items(
    site: Site,
    job: EvaluateJob,
    take: Callable[[Result], None],
    batches: Iterable[Sequence[int]] | None = None,
    make_room: Callable[[], Awaitable[None]] | None = None,
    *,
    may_start_lazily: bool = True,
) -> float:
    """Hands `take` each item's result as it arrives, and returns the seconds worked.

    Each of the `batches` is asked for only when the one before is done, and all go to the same processes, which end
    with the job. `make_room` is awaited after each result.
    """
    experiment = site.experiment
    shared = f"{job.split}/{job.repeat + job.offset}"
    record = f"{job.revision.commit}/{shared}"
    async with AsyncExitStack() as stack:
        folder = stack.enter_context(scratch(site.cache))
        sides = [("workflow", experiment.models.workflow), ("judge", [experiment.models.of("judge")])]
        workflow, judge = [
            await stack.enter_async_context(
                site.grant(
                    role, record, job.allowance, models, job.trial, experiment.services, shared if job.reuse else None
                )
            )
            for role, models in sides
        ]
        await build(site, job.revision)
        candidate = Candidate(site, job, folder, workflow, may_start_lazily=may_start_lazily)
        grading = Grading(site, folder, judge, is_replay=job.is_replay)
        pipeline = _Pipeline(site, job, candidate, grading, (workflow, judge))
        await stack.enter_async_context(aclosing(pipeline))
        work = pipeline.run(batches or [job.items], take, make_room)
        _, seconds = await supervise(work, job.allowance.trial_seconds, workflow, judge)
        return seconds


class _Pipeline:
    def __init__(
        self, site: Site, job: EvaluateJob, candidate: Candidate, grading: Grading, grants: Sequence[Grant]
    ) -> None:
        self._site = site
        self._job = job
        self._grants = grants
        self._is_solve = site.start.task is not None
        self._candidate = candidate
        self._grading = grading

    async def run(
        self,
        batches: Iterable[Sequence[int]],
        take: Callable[[Result], None],
        make_room: Callable[[], Awaitable[None]] | None,
    ) -> None:
        async def work(queue: Iterator[int]) -> None:
            for place in queue:
                take(await self._result(place))
                if make_room:
                    await make_room()

        experiment = self._site.experiment
        lanes = sum(concurrency_of(side, experiment) for side in (experiment.run, experiment.grade))
        for places in batches:
            await together(*map(work, [iter(places)] * min(lanes, len(places))))

    async def aclose(self) -> None:
        await asyncio.gather(self._candidate.aclose(), self._grading.aclose())

    async def _result(self, place: int) -> Result:
        if self._is_solve and self._job.split == "test":
            made = await asyncio.to_thread(self._made)
            result = Result(item=place, output=made.output, error=made.error, metrics=made.metrics, files=made.files)
        else:
            result = await self._produce(place)
        if result.error is None and (self._job.split == "test" or not self._is_solve):
            item = self._site.items(self._job.split)[place]
            result = self._graded(result, await self._grading.grade(str(place), item, result.output, result.files))
        startups = tuple(map(_startup_of, self._candidate.take_starts()))
        unattributed = _records(self._candidate.attribution.take_unattributed())
        unattributed += _records(self._grading.take_other_calls(), judge=True)
        raise_fault(*self._grants)  # A call that a fault cut off says nothing about the candidate.
        if result.error is not None:
            self._site.check_disk()
        return result.model_copy(update={"startups": startups, "unattributed": unattributed})

    def _made(self) -> Trace:
        """A solve's run on its task is not graded. Its test split grades what that run made, and runs nothing."""
        store = self._site.store
        found = store.find(ItemsScored, self._job.run, self._job.trial)
        run = next(each for each in found if (each.split, each.repeat) == ("train", 0))
        return Trace.model_validate(store.blobs.get_json(run.traces)[0])

    async def _produce(self, place: int) -> Result:
        try:
            answer, files = await self._candidate.produce(place)
        except StartError as crash:
            raise StartError(self._site.scrub(str(crash)), by_vendor=crash.by_vendor) from None
        cost = answer.usage.cost + Cost(seconds=answer.seconds)
        return Result(
            item=place,
            output=answer.output,
            metrics={"seconds": cost.seconds, "tokens": cost.tokens, "usd": cost.usd},
            error=await self._error_of(answer),
            log=self._site.scrub(answer.log),
            calls=_records(answer.usage.calls),
            files=files,
            excuse=answer.excuse,
            excused=bool(answer.excuse) or sandbox_caused(answer, self._site.folder, self._candidate.folder),
            size_bytes=answer.size_bytes,
            stalled=answer.ending == "stall",
        )

    async def _error_of(self, answer: Answer) -> str | None:
        """An item that the vendor refuses fails even if the code hides that, so that it fails alike for all."""
        if answer.usage.refusal and not answer.usage.is_uncertain:
            _, reply = await asyncio.to_thread(readable, self._site.store.blobs, answer.usage.refusal)
            reason = clip(reply.removeprefix("[error] "), MAX_REFUSAL_CHARACTERS)
            return f"{answer.usage.refusal.model} refused one of its calls: {reason}"
        return answer.explained_error and self._site.scrub(answer.explained_error)

    def _graded(self, result: Result, grade: Grade) -> Result:
        update: dict[str, Any] = {
            "calls": result.calls + _records(grade.calls, judge=True),
            "excused": result.excused or grade.excused,
        }
        problem = grade.error
        if problem is None:
            try:
                metrics, feedback = read_grade(grade.value, result.metrics, self._site.experiment.objective)
                return result.model_copy(update=update | {"metrics": metrics, "feedback": feedback})
            except ValueError as error:
                problem = str(error)
        return result.model_copy(update=update | {"error": f"its output could not be graded: {problem}"})


def _startup_of(start: Start) -> tuple[Cost, Records]:
    return start.usage.cost + Cost(seconds=start.seconds), _records(start.usage.calls)


def _records(calls: Iterable[Call], *, judge: bool = False) -> Records:
    return tuple(asdict(call) | {"judge": judge} for call in calls)
