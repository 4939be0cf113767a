"""Running the candidate's code on items: as a function, a command, a script or inside an OpenEvolve evaluator."""

import asyncio
import itertools
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from upslope_evidence.errors import TrialError
from upslope_evidence.experiment import Program, Workflow
from upslope_evidence.records import Hash
from upslope_workers.evaluation.answer import Answer
from upslope_workers.evaluation.attribution import Attribution
from upslope_workers.evaluation.build import built_tree
from upslope_workers.evaluation.channel import Calling, Channel, Start
from upslope_workers.evaluation.launches import (
    PROGRAMS,
    concurrency_of,
    fields_of,
    for_one_item,
    launch_of,
    with_layers,
)
from upslope_workers.evaluation.lazy_start import split_off_startup
from upslope_workers.evaluation.retries import ATTEMPTS, Retries
from upslope_workers.evaluation.script import Script
from upslope_workers.evaluation.session import Request
from upslope_workers.evaluation.usage import Usage
from upslope_workers.gateway import Grant
from upslope_workers.gateway.traffic import STARTUP
from upslope_workers.jobs import EvaluateJob
from upslope_workers.sandbox import Launch
from upslope_workers.site import Site
from upslope_workers.workspace.folders import store_output

# How long an item that has answered waits for its open calls, when their cost is no part of the objective.
PATIENCE_SECONDS = 2
MOST_OPENING_ITEMS = 2


class Candidate:
    """Keeps what a process costs apart from what its items cost.

    Where the objective involves a measured cost, moving work between start-up and the items must gain nothing. So a
    process warms up on a train item, which does whatever the code leaves for its first item. Without data, a process
    has only one sample, and its start-up is part of that. Otherwise, a process that `may_start_lazily` opens with one
    item alone, whose calls are then sorted.
    """

    def __init__(self, site: Site, job: EvaluateJob, folder: Path, grant: Grant, *, may_start_lazily: bool) -> None:
        experiment = site.experiment
        self.folder = folder
        self._site = site
        self._job = job
        self._run = experiment.run
        self._program = _program_of(experiment.run)
        self._inputs = _new_folder(folder, "inputs")
        self._outputs = _new_folder(folder, "outputs")
        self._is_one_sample = experiment.data is None or site.start.task is not None
        self._warms_up = experiment.objective.measures_cost and job.warm_up and not self._is_one_sample
        patience_seconds = self._run.timeout_seconds if experiment.objective.measures_cost else PATIENCE_SECONDS
        self.attribution = Attribution(grant, concurrency_of(self._run, experiment), patience_seconds)
        self._retries = Retries(grant, site.gateway.patience_seconds, is_enabled=not job.is_replay)
        self._starts: list[Start] = []
        is_shared = not (self._run.isolate or self._run.script)
        self._channel = self._open_channel(self._inputs, self._outputs, None) if is_shared else None
        can_call = bool(grant.permit.models or grant.permit.services)
        needs_no_opening = self._warms_up or self._is_one_sample or job.is_replay
        opens_alone = may_start_lazily and can_call and is_shared and not needs_no_opening
        self._openings_left = MOST_OPENING_ITEMS if opens_alone else 0
        self._opening = asyncio.Lock()

    async def produce(self, place: int) -> tuple[Answer, Hash | None]:
        """Returns the item's answer and its output files. Raises StartError or OutageError."""
        name = str(place)
        inputs = self._inputs if self._channel else _new_folder(self._inputs, name)
        item = self._site.items(self._job.split)[place]
        fields = fields_of(self._site, item, inputs / name, with_labels=False)
        async with self._opening:
            if self._openings_left:
                return await self._store_files(await self._open_with(name, fields))
        answer = await self._retries.run(name, partial(self._attempt, name, fields, inputs), self._site.load)
        return await self._store_files(self._with_startup(answer) if self._is_one_sample else answer)

    def take_starts(self) -> list[Start]:
        """The processes that have become ready since this was last asked."""
        starts = self._starts
        self._starts = []
        return starts

    async def aclose(self) -> None:
        if self._channel:
            await self._channel.aclose()

    async def _open_with(self, name: str, fields: dict[str, Any]) -> Answer:
        """If a call fails here, the code may be left half set up, so the process is replaced."""

        async def attempt(_alone: bool) -> Answer:
            assert self._channel
            answer = await self._attempt(name, fields, self._inputs, True)
            if answer.met_trouble:
                self._channel.restart()
            return answer

        answer = await self._retries.run(name, attempt, self._site.load)
        self._openings_left = self._openings_left - 1 if answer.met_trouble else 0
        if answer.met_trouble or answer.error is not None or len(answer.usage.calls) < 2 or self._run.output_files:
            return answer
        answer.usage.rewind()
        again = await attempt(True)
        if again.error is not None:
            return answer
        startup, own = await asyncio.to_thread(
            split_off_startup, self._site.store.blobs, fields, answer.usage.calls, again.usage.calls
        )
        if startup and self._starts:
            start = self._starts[-1]
            self._starts = [Start(start.seconds, Usage(start.usage.calls + startup))]
            return replace(answer, usage=replace(answer.usage, calls=own))
        return answer

    def _with_startup(self, answer: Answer) -> Answer:
        for start in self.take_starts()[-1:]:
            usage = replace(answer.usage, calls=start.usage.calls + answer.usage.calls)
            answer = replace(answer, seconds=answer.seconds + start.seconds, usage=usage)
        return answer

    async def _attempt(self, name: str, fields: dict[str, Any], inputs: Path, alone: bool) -> Answer:
        """Each attempt has an output folder of its own, so that it finds nothing that an earlier one left."""
        async with self.attribution.turn(alone=alone):
            outputs = self._outputs if self._channel else _new_folder(self._outputs, name)
            try:
                request = self._request(name, fields, outputs)
            except OSError as error:
                return Answer(error=f"it spoilt its output folder: {error.strerror}")
            answer = await self._ask(request, inputs, outputs)
        return replace(answer, output_folder=Path(request["item"]["output_dir"])) if self._run.output_files else answer

    def _request(self, name: str, fields: dict[str, Any], outputs: Path) -> Request:
        folder = {"output_dir": str(_new_folder(outputs, name))} if self._run.output_files else {}
        return {"id": name, "item": fields | folder}

    async def _store_files(self, answer: Answer) -> tuple[Answer, Hash | None]:
        if answer.output_folder is None:
            return answer, None
        try:
            return answer, await asyncio.to_thread(store_output, self._site.store.blobs, answer.output_folder)
        except (TrialError, OSError, RecursionError) as error:
            return replace(answer, output=None, error=f"its output files were refused: {error}"), None

    async def _ask(self, request: Request, inputs: Path, outputs: Path) -> Answer:
        name = request["id"]
        if self._channel:
            return await self._channel.ask(request)
        if not self._run.script:
            async with aclosing(self._open_channel(inputs, outputs, name)) as channel:
                return await channel.ask(request)
        async with self.attribution.item(name) as usage:
            launcher = partial(self._launch, inputs, outputs, name)
            answer = await Script(self._site, launcher, partial(self.attribution.grant.waited_seconds, name)).ask(
                request
            )
        return replace(answer, usage=usage)

    def _open_channel(self, inputs: Path, outputs: Path, owner: str | None) -> Channel:
        return Channel(
            self._site.sandbox,
            partial(self._launch, inputs, outputs, owner),
            self._program,
            Calling(self.attribution, self._retries, owner),
            warm_ups=self._warm_ups(inputs, outputs) if self._warms_up else None,
            on_start=lambda start: self._starts.append(start),
        )

    @asynccontextmanager
    async def _launch(self, inputs: Path, outputs: Path, owner: str | None) -> AsyncIterator[Launch]:
        """Each process has a tree of its own, so that it finds nothing that another has written or locked."""
        site, env, readable = self._site, self._variables(), [inputs]
        async with AsyncExitStack() as stack:
            tree = await stack.enter_async_context(
                built_tree(site, self._job.revision, writable=not self._run.openevolve)
            )
            if self._run.openevolve:
                # The evaluator loads the program into its own process, so the two share a sandbox.
                path = next(path for path in site.repository.files(site.start.seed) if path in site.scope)
                env["UPSLOPE_PROGRAM"] = str(tree / path)
                readable.append(tree)
                tree = (await stack.enter_async_context(site.grader_trees.lend(site.start.grader, writable=True))).path
            writable = [outputs] if self._run.output_files else []
            launch = launch_of(
                site, self._program, tree, env=env, readable=readable, writable=writable, grant=self.attribution.grant
            )
            yield await stack.enter_async_context(
                with_layers(site, launch if owner is None else for_one_item(launch, owner))
            )

    def _variables(self) -> dict[str, str]:
        experiment = self._site.experiment
        env = {}
        if models := experiment.models.workflow:
            env = {"UPSLOPE_WORKFLOW_MODEL": models[0].model, "UPSLOPE_WORKFLOW_PROVIDER": models[0].provider}
        if self._job.stream:
            env["PYTHONHASHSEED"] = str(self._job.stream % 2**32)
        if self._job.stream and experiment.data:
            env["UPSLOPE_STREAM"] = str(self._job.stream)
        return env | self._program.env

    def _warm_ups(self, inputs: Path, outputs: Path) -> Iterator[Request]:
        """The last train items, over and over, since a trial is first tried on the first ones."""
        for item in itertools.cycle(reversed(self._site.items("train")[-ATTEMPTS:])):
            fields = fields_of(self._site, item, _new_folder(inputs, STARTUP), with_labels=False)
            yield self._request(STARTUP, fields, outputs)


def _program_of(run: Workflow) -> Program:
    if run.openevolve:
        env = {"PYTHONPATH": str(PROGRAMS), "UPSLOPE_EVALUATOR": run.openevolve} | run.env
        return run.model_copy(update={"python": "openevolve_task:evaluate", "env": env, "concurrency": 1})
    return run.model_copy(update={"command": run.script}) if run.script else run


def _new_folder(parent: Path, name: str) -> Path:
    for number in itertools.count():
        folder = parent / (f"{name}-{number}" if number else name)
        with suppress(FileExistsError):
            folder.mkdir()
            break
    folder.chmod(0o777)  # A container runs as another user.
    return folder
