"""Running the seed on a sample of train items, under chosen conditions. Only a number for each item comes out."""

import asyncio
import hashlib
import json
import math
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, closing, suppress
from dataclasses import replace
from functools import partial
from http import HTTPStatus
from typing import Any

from upslope.intake.sources import Reader
from upslope.reference.conditions import Aspect, Conditions, Owner
from upslope.replay import OverlayBlobs, other_calls, without_secrets
from upslope_evidence.errors import InputError, OutageError
from upslope_evidence.events import ItemsScored
from upslope_evidence.experiment import MEASURED, Experiment
from upslope_evidence.journal import Journal
from upslope_evidence.records import SEED, Hash, Trace
from upslope_evidence.store import Store
from upslope_workers.evaluation.answer import Answer, StartError
from upslope_workers.evaluation.build import build
from upslope_workers.evaluation.candidate import Candidate
from upslope_workers.evaluation.grades import read_grade
from upslope_workers.evaluation.grading import Grading
from upslope_workers.evaluation.launches import concurrency_of
from upslope_workers.gateway import Call, Gateway, Tape
from upslope_workers.jobs import Allowance, EvaluateJob
from upslope_workers.scratch import scratch
from upslope_workers.site import Site
from upslope_workers.watch import together

# By item, with higher being better. An item that asked a model something new cannot be finished, and so is UNKNOWN.
Merits = dict[int, float]
FAILED = -math.inf
UNKNOWN = math.nan
MOST_ITEMS = 300
STRETCH_ITEMS = 12
FEWEST_ITEMS = 8
LEAST_TIMEOUT_SECONDS = 20
_NOTHING = Allowance(usd=0, tokens=0)


class Bench:
    """`sample` has stretches of consecutive train items, and `recorded` the seed's ordinary results on them.

    Models are played from the seed's recorded replies, by a gateway whose store is thrown away.
    """

    def __init__(self, journal: Journal, site: Site, owner: Owner, tape: Tape) -> None:
        objective = site.experiment.objective
        self._site = site
        self._owner = owner
        self._tape = tape
        self._metric = "score" if objective.metric in MEASURED else objective.metric
        self._sign = objective.sign_of(self._metric)
        events = journal.store.find(ItemsScored, journal.run, SEED)
        events = [event for event in events if (event.split, event.repeat) == ("train", 0)]
        self._other_calls = list(other_calls(journal.store.blobs, events))
        scored = {item for event in events for item in event.items}
        self._ranks = {item: rank for rank, item in enumerate(_in_file_order(site)) if item in scored}
        self.sample = _stretches(list(self._ranks))
        chosen = set(self.sample)
        self._traces = {
            trace.item: trace.model_copy(update={"output": _digest_of(trace.output)})
            for trace in journal.each_trace(SEED, "train", 0)
            if trace.item in chosen
        }
        self.recorded = {item: self._recorded_merit(trace) for item, trace in self._traces.items()}
        self._startup_seconds = journal.scores.startup_cost(SEED).seconds
        self._runs = 0

    async def run(self, conditions: Conditions, items: Sequence[int], seconds: float = math.inf) -> Merits:
        """Takes no more items once they have taken `seconds`. Each run after the first has its own random draws."""
        site = self._site
        in_order = sorted(items, key=self._ranks.__getitem__ if Aspect.FILE_ORDER in conditions else None)
        job = EvaluateJob(
            run=site.run,
            resumes=0,
            trial=SEED,
            allowance=_NOTHING,
            revision=site.start.seed,
            split="train",
            items=tuple(in_order),
            repeat=self._runs,
            reuse=False,
            warm_up=False,
            is_replay=True,
        )
        self._runs += 1
        await asyncio.to_thread(self._tape.load, [self._traces[item] for item in items], self._other_calls)
        try:
            return await self._run(job, conditions, seconds)
        except StartError:
            return dict.fromkeys(items, FAILED)

    async def _run(self, job: EvaluateJob, conditions: Conditions, seconds: float) -> Merits:
        site = self._site
        experiment = conditions.applied_to(self._with_short_timeout(site.experiment))
        staged = replace(site, experiment=experiment, opened_sandbox=self._owner.sandbox(conditions))
        grant = partial(site.grant, record="reference", allowance=_NOTHING, services=experiment.services)
        async with AsyncExitStack() as stack:
            folder = stack.enter_context(scratch(site.cache))
            workflow = await stack.enter_async_context(grant("workflow", models=experiment.models.workflow))
            judge = await stack.enter_async_context(grant("judge", models=[experiment.models.of("judge")]))
            await build(site, job.revision)
            candidate = Candidate(staged, job, folder, workflow, may_start_lazily=False)
            await stack.enter_async_context(aclosing(candidate))
            grading = await stack.enter_async_context(aclosing(Grading(site, folder, judge, is_replay=True)))
            merits: Merits = {}

            async def work(queue: Iterator[int]) -> None:
                for item in queue:
                    merits[item] = await self._merit(grading, item, *await candidate.produce(item))

            queue = _until(seconds, job.items, lambda: len(merits))
            await together(*map(work, [queue] * concurrency_of(experiment.run, experiment)))
            return merits

    def _with_short_timeout(self, experiment: Experiment) -> Experiment:
        """Code may retry a call that has no recorded reply for as long as it is allowed to."""
        if not any(trace.calls for trace in self._traces.values()):
            return experiment
        longest = max(self._startup_seconds, *(trace.metrics.get("seconds", 0) for trace in self._traces.values()))
        seconds = min(experiment.run.timeout_seconds, LEAST_TIMEOUT_SECONDS + 3 * longest)
        return experiment.model_copy(update={"run": experiment.run.model_copy(update={"timeout_seconds": seconds})})

    async def _merit(self, grading: Grading, item: int, answer: Answer, files: Hash | None) -> float:
        """An output that is the recorded one is not graded again, so a seed that behaves alike starts no grader."""
        trace = self._traces[item]
        if _lacks_a_reply(answer.usage.calls):
            return UNKNOWN
        if answer.error is not None:
            return FAILED
        if trace.error is None and (_digest_of(answer.output), files) == (trace.output, trace.files):
            return self.recorded[item]
        try:
            grade = await grading.grade(str(item), self._site.items("train")[item], answer.output, files)
        except OutageError:  # The judge has not seen this output.
            return UNKNOWN
        if _lacks_a_reply(grade.calls):
            return UNKNOWN
        with suppress(ValueError):
            if grade.error is None:
                metrics, _ = read_grade(grade.value, dict.fromkeys(MEASURED, 0), self._site.experiment.objective)
                return self._sign * metrics.get(self._metric, 0)
        return FAILED

    def _recorded_merit(self, trace: Trace) -> float:
        if _lacks_a_reply([Call.of(call) for call in trace.calls]):
            return UNKNOWN
        return FAILED if trace.error is not None else self._sign * trace.metrics.get(self._metric, 0)


@asynccontextmanager
async def open_bench(journal: Journal, site: Site, owner: Owner) -> AsyncIterator[Bench]:
    """The seed must have been scored on some train items."""
    with scratch(site.cache) as folder:
        store = await asyncio.to_thread(Store, f"sqlite:///{folder / 'scratch.db'}")
        store.blobs = OverlayBlobs(store.database, site.store.blobs)
        tape = Tape(store.blobs)
        with closing(store):
            async with Gateway(store.database, site.cache, tape=tape) as gateway:
                trees = replace(site.trees, scores_the_seed=True)
                experiment = without_secrets(site.experiment)
                apart = replace(site, experiment=experiment, store=store, gateway=gateway, trees=trees)
                yield await asyncio.to_thread(Bench, journal, apart, owner, tape)


def _digest_of(output: Any) -> str:
    """Outputs are only compared, and a few hundred long ones would fill the memory."""
    return hashlib.sha256(json.dumps(output, sort_keys=True).encode()).hexdigest()


def _lacks_a_reply(calls: Sequence[Call]) -> bool:
    """That is the status of a call that the tape does not have."""
    return any(call.status == HTTPStatus.BAD_REQUEST for call in calls)


def _until(seconds: float, items: Sequence[int], count_done: Callable[[], int]) -> Iterator[int]:
    """The time runs from the first result, so that start-up is no part of it."""
    deadline = math.inf
    for item in items:
        if count_done() and deadline == math.inf:
            deadline = time.monotonic() + seconds
        if count_done() >= FEWEST_ITEMS and time.monotonic() > deadline:
            return
        yield item


def _in_file_order(site: Site) -> list[int]:
    """The train items' places, in the order of the user's file. The store has them in the order of their hashes."""
    data, items = site.experiment.data, site.items("train")
    assert data
    source = data.path or data.train
    ranks: dict[str, int] = {}
    if source in data.on_disk:
        assert source
        with suppress(InputError, OSError):
            for entry in Reader(data).read(source):
                ranks.setdefault(_text_of(entry.record.fields), len(ranks))
    return sorted(range(len(items)), key=lambda place: ranks.get(_text_of(items[place].fields), len(ranks)))


def _text_of(fields: dict[str, Any]) -> str:
    return json.dumps(fields, sort_keys=True, default=str)


def _stretches(items: Sequence[int]) -> list[int]:
    """Any beginning of the result is spread over the file, which may be sorted by label."""
    starts = range(0, len(items), STRETCH_ITEMS)
    spread = sorted(range(len(starts)), key=lambda number: f"{number:032b}"[::-1])
    chosen = (starts[number] for number in spread[: MOST_ITEMS // STRETCH_ITEMS])
    return [item for start in chosen for item in items[start : start + STRETCH_ITEMS]]
