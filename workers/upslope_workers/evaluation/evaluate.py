"""The evaluate job: scores the items that have no score yet, and stores the results as they arrive."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain

from upslope_evidence.database import patiently
from upslope_evidence.errors import OutageError, TrialError
from upslope_evidence.events import ItemsScored
from upslope_evidence.leases import Lease
from upslope_evidence.race import Results
from upslope_evidence.records import SEED, Cost, Hash, Startup, Trace
from upslope_evidence.store import Store
from upslope_workers.evaluation.answer import StartError
from upslope_workers.evaluation.pipeline import Result, run_items
from upslope_workers.jobs import EvaluateJob
from upslope_workers.site import Site
from upslope_workers.watch import cancel

# Results that arrive within this time share a transaction, up to this many bytes of outputs.
GATHER_SECONDS = 0.05
GATHER_BYTES = 2_000_000
HOPELESS_ITEMS = 16
HOPELESS_STALLS = 3


async def evaluate(site: Site, job: EvaluateJob, fence: Lease | None) -> float:
    """Raises TrialError if a program cannot start. The items that have no result by then stay unscored.

    It is an OutageError if the commit has started before, and a model's errors are now in its way.
    """
    earlier = site.store.find(ItemsScored, job.run, job.trial)
    recorder = _Recorder(site, job, fence, earlier)
    batches = _batches(job, recorder.results)
    if (first := next(batches, None)) is None:
        return 0
    # Once a commit has been seen to start without calls, its processes need not open with one item alone.
    is_lazy = not earlier or any(startup.calls for event in earlier for startup in event.startups)
    work = asyncio.create_task(
        run_items(site, job, recorder.take, chain([first], batches), recorder.make_room, may_start_lazily=is_lazy)
    )
    try:
        while not work.done():
            await asyncio.wait([work], timeout=GATHER_SECONDS)
            await recorder.flush()
        return work.result()
    except StartError as error:
        if error.by_vendor and earlier:
            raise OutageError(f"A model fails the start-up of code that has started before: {error}") from None
        raise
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
        self._stalls = 0
        self._excuses = 0
        self._train_size = site.start.splits["train"].size
        self._waiting: list[Result] = []
        self._waiting_bytes = 0
        self._turn = asyncio.Lock()
        self._writing: asyncio.Future[None] | None = None
        self.results: dict[int, Mapping[str, float] | None] = {}
        for event in earlier:
            if (event.split, event.repeat) == (job.split, job.repeat):
                for row, item in enumerate(event.items):
                    self.results[item] = {k: value for k, v in event.metrics.items() if (value := v[row]) is not None}
                self.results |= dict.fromkeys(event.failed)

    def take(self, result: Result) -> None:
        self.results[result.item] = result.metrics if result.error is None else None
        self._waiting.append(result)
        self._waiting_bytes += result.size_bytes
        self._any_success |= result.error is None
        self._stalls += result.stalled
        if not self._any_success and self._job.split == "train":
            self._raise_if_hopeless(result)
        self._excuses += result.excuse is not None
        if (self._job.trial, self._job.split) == (SEED, "train") and result.error is None:
            self._raise_if_all_excused(result)

    def _raise_if_all_excused(self, latest: Result) -> None:
        """A seed that hides its failed calls is not the user's application, and no trial could gain on it."""
        if self._excuses == len(self.results) >= min(HOPELESS_ITEMS, self._train_size):
            raise TrialError(f"on each of its first {self._excuses} items it hid a failed call ({latest.excuse})")

    def _raise_if_hopeless(self, latest: Result) -> None:
        if self._job.trial == SEED and self._stalls >= HOPELESS_STALLS:  # Each further item would take as long.
            raise TrialError(f"{latest.error}\n{latest.log}".strip())
        if len(self.results) >= HOPELESS_ITEMS:
            raise TrialError(f"it failed on each of its first {HOPELESS_ITEMS} items: {latest.error}")

    async def make_room(self) -> None:
        """Holds the next item back while long outputs wait to be stored, so that they do not pile up in memory."""
        if self._waiting_bytes >= GATHER_BYTES:
            await self.flush()

    async def flush(self) -> None:
        """A write that has begun is finished even if the job is cancelled meanwhile."""
        async with self._turn:
            if self._writing:
                await asyncio.shield(self._writing)
            left = len(self._waiting)  # Later results wait for the next flush, where they share a transaction.
            while left > 0:
                batch = self._next_batch()
                left -= len(batch)
                self._writing = asyncio.ensure_future(asyncio.to_thread(self._write, batch))
                await asyncio.shield(self._writing)

    def _next_batch(self) -> list[Result]:
        count = 0
        size_bytes = 0
        while count < len(self._waiting) and size_bytes < GATHER_BYTES:
            size_bytes += self._waiting[count].size_bytes
            count += 1
        batch = self._waiting[:count]
        del self._waiting[:count]
        self._waiting_bytes -= size_bytes
        return batch

    def _write(self, traces: Sequence[Trace]) -> None:
        self._withheld.record(self._fence)  # No score is kept from a seed that lacked one of its files.
        self._store.append_patiently(self._job.run, items_scored(self._store, self._job, traces), self._fence)


def items_scored(store: Store, job: EvaluateJob, traces: Sequence[Trace]) -> ItemsScored:
    """Stores the traces, and returns the event that refers to them."""

    def put(records: Sequence[object]) -> Hash:
        return patiently(lambda: store.blobs.put_json(records))

    results = [trace for trace in traces if isinstance(trace, Result)]
    startups = [startup for result in results for startup in result.startups]
    unattributed = [call for result in results for call in result.unattributed]
    calls = [call for trace in traces for call in trace.calls] + unattributed
    names = sorted({name for trace in traces for name in trace.metrics})
    return ItemsScored(
        trial=job.trial,
        split=job.split,
        repeat=job.repeat,
        items=tuple(trace.item for trace in traces),
        metrics={name: tuple(trace.metrics.get(name) for trace in traces) for name in names},
        failed=tuple(trace.item for trace in traces if trace.error is not None),
        traces=put([trace.model_dump() for trace in traces]),
        paid=Cost(
            usd=sum(call["usd"] for call in calls),
            tokens=sum(call["input_tokens"] + call["output_tokens"] for call in calls),
        ),
        headroom=Cost(
            usd=max((call["reserved_usd"] for call in calls), default=0),
            tokens=max((call["reserved_tokens"] for call in calls), default=0),
        ),
        excused=tuple(trace.item for trace in traces if trace.excused),
        startups=tuple(Startup(cost=cost, calls=put(made) if made else None) for cost, made in startups),
        unattributed=put(unattributed) if unattributed else None,
        stream=job.stream,
    )
