"""The evaluate job: scores the items that have no score yet, and stores the results as they arrive."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain

from upslope_evidence.database import patiently
from upslope_evidence.errors import TrialError
from upslope_evidence.events import ItemsScored
from upslope_evidence.leases import Lease
from upslope_evidence.race import Results
from upslope_evidence.records import SEED, Cost, Trace
from upslope_evidence.store import Store
from upslope_workers.evaluation.channel import NO_REPLY
from upslope_workers.evaluation.pipeline import run_items
from upslope_workers.jobs import EvaluateJob
from upslope_workers.site import Site
from upslope_workers.watch import cancel

# Results that arrive within this time share a transaction.
GATHER_SECONDS = 0.05
HOPELESS_ITEMS = 16


async def evaluate(site: Site, job: EvaluateJob, fence: Lease | None) -> float:
    earlier = site.store.find(ItemsScored, job.run, job.trial)
    recorder = _Recorder(site, job, fence, earlier)
    batches = _batches(job, recorder.results)
    if (first := next(batches, None)) is None:
        return 0
    work = asyncio.create_task(run_items(site, job, recorder.take, chain([first], batches)))
    try:
        while not work.done():
            await asyncio.wait([work], timeout=GATHER_SECONDS)
            await recorder.flush()
        return work.result()
    except TrialError as error:
        if job.split != "test":
            raise
        site.check_disk()
        recorder.fail_the_rest(str(error))  # A finalist cannot withdraw from the verdict by breaking.
        return 0
    finally:
        await cancel(work)
        await recorder.flush()


def _batches(job: EvaluateJob, results: Results) -> Iterator[list[int]]:
    """The items still to score. `results` fills up between batches, and a lost race ends them."""
    race = job.race
    for count in race.checkpoints() if race else ():
        assert race
        if batch := [item for item in race.order[:count] if item not in results]:
            yield batch
        if race.is_lost(results, count):
            return
    if rest := [item for item in job.items if item not in results]:
        yield rest


class _Recorder:
    """`results` has every item of this split and repeat that is scored so far, with None for a failure."""

    def __init__(self, site: Site, job: EvaluateJob, fence: Lease | None, earlier: Sequence[ItemsScored]) -> None:
        self._store = site.store
        self._withheld = site.trees.withheld
        self._job = job
        self._fence = fence
        self._any_success = any(len(event.failed) < len(event.items) for event in earlier)
        self._waiting: list[Trace] = []
        self._writing: asyncio.Future[None] | None = None
        self.results: dict[int, Mapping[str, float] | None] = {}
        for event in earlier:
            if (event.split, event.repeat) == (job.split, job.repeat):
                for row, item in enumerate(event.items):
                    self.results[item] = {k: value for k, v in event.metrics.items() if (value := v[row]) is not None}
                self.results |= dict.fromkeys(event.failed)

    def take(self, trace: Trace) -> None:
        self.results[trace.item] = trace.metrics if trace.error is None else None
        self._waiting.append(trace)
        self._any_success |= trace.error is None
        if not self._any_success and self._job.trial == SEED and NO_REPLY in str(trace.error):
            raise TrialError(f"{trace.error}\n{trace.log}".strip())  # Each further item would take as long to say so.
        if not self._any_success and len(self.results) >= HOPELESS_ITEMS:
            raise TrialError(f"it failed on each of its first {HOPELESS_ITEMS} items: {trace.error}")

    def fail_the_rest(self, reason: str) -> None:
        self._waiting += [Trace(item=item, error=reason) for item in self._job.items if item not in self.results]

    async def flush(self) -> None:
        """A write that has begun is finished even if the job is cancelled meanwhile."""
        if self._writing:
            await self._writing
        if self._waiting:
            traces, self._waiting = self._waiting, []
            self._writing = asyncio.ensure_future(asyncio.to_thread(self._write, traces))
            await asyncio.shield(self._writing)

    def _write(self, traces: Sequence[Trace]) -> None:
        self._withheld.record(self._fence)  # No score is kept from a seed that lacked one of its files.
        self._store.append_patiently(self._job.run, items_scored(self._store, self._job, traces), self._fence)


def items_scored(store: Store, job: EvaluateJob, traces: Sequence[Trace]) -> ItemsScored:
    """Stores the traces, and returns the event that refers to them."""
    calls = [call for trace in traces for call in trace.calls]
    names = sorted({name for trace in traces for name in trace.metrics})
    return ItemsScored(
        trial=job.trial,
        split=job.split,
        repeat=job.repeat,
        items=tuple(trace.item for trace in traces),
        metrics={name: tuple(trace.metrics.get(name) for trace in traces) for name in names},
        failed=tuple(trace.item for trace in traces if trace.error is not None),
        traces=patiently(lambda: store.blobs.put_json([trace.model_dump() for trace in traces])),
        paid=Cost(
            usd=sum(call["usd"] for call in calls),
            tokens=sum(call["input_tokens"] + call["output_tokens"] for call in calls),
        ),
        headroom=Cost(
            usd=max((call["reserved_usd"] for call in calls), default=0),
            tokens=max((call["reserved_tokens"] for call in calls), default=0),
        ),
    )
