"""Grading an item's output: in the grader's sandbox, after a third one has executed it if it is a program."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from upslope_evidence.errors import OutageError, TrialError
from upslope_evidence.experiment import Program
from upslope_evidence.records import Hash, Item
from upslope_workers.evaluation.answer import Answer, StartError
from upslope_workers.evaluation.attribution import Attribution
from upslope_workers.evaluation.blame import sandbox_caused
from upslope_workers.evaluation.builtin import copy_library, grader_of
from upslope_workers.evaluation.channel import Calling, Channel, Start
from upslope_workers.evaluation.hidden_tests import hidden_tests_of
from upslope_workers.evaluation.launches import concurrency_of, fields_of, launch_of, with_layers
from upslope_workers.evaluation.reported import reported_grade
from upslope_workers.evaluation.retries import Retries
from upslope_workers.evaluation.session import Request
from upslope_workers.gateway import Call, Grant
from upslope_workers.sandbox import Launch
from upslope_workers.scratch import scratch
from upslope_workers.site import Site

GRADING_ATTEMPTS = 2
PATIENCE_SECONDS = 2


@dataclass(frozen=True)
class Grade:
    """What the grader returned, or why it returned nothing. `calls` are those that it made to the judge."""

    value: Any = None
    error: str | None = None
    excused: bool = False
    calls: list[Call] = field(default_factory=list)


class Grading:
    def __init__(self, site: Site, folder: Path, judge: Grant, *, is_replay: bool) -> None:
        experiment = site.experiment
        grader = grader_of(experiment)
        lanes = concurrency_of(experiment.grade, experiment)
        self._site = site
        self._files = folder / "graded"
        self._files.mkdir()
        self._library = copy_library(folder / "library")
        self._tests = hidden_tests_of(experiment)
        self._options = {"options": grader.options} if grader.options else {}
        self._turns = asyncio.Semaphore(lanes)
        retries = Retries(judge, site.gateway.patience_seconds, is_enabled=not is_replay)
        self._calling = Calling(Attribution(judge, lanes, PATIENCE_SECONDS), retries)
        self._startup_calls: list[Call] = []
        self._grader = None
        if not grader.is_reported:
            self._grader = self._channel(grader, self._files, self._calling)

    async def grade(self, name: str, item: Item, output: Any, files: Hash | None) -> Grade:
        """Raises TrialError if the grader cannot start, and OutageError if the judge is failing."""
        async with self._turns:
            if self._site.experiment.execute or self._tests:
                executed = await self._execute(name, item, output, files)
                if executed.error is not None:
                    return executed
                output = executed.value
            if self._grader is None:
                try:
                    return Grade(reported_grade(output, self._site.experiment.objective))
                except ValueError as problem:
                    return Grade(error=str(problem))
            fields = fields_of(self._site, item, self._files / name, with_labels=True, outputs=files)
            try:
                return await self._ask_grader(self._grader, {"id": name, "item": fields, "output": output})
            except StartError as error:
                raise TrialError(f"the grader could not start: {self._site.scrub(str(error))}") from None

    def take_other_calls(self) -> list[Call]:
        """The judge's calls, since this was last asked, that belong to no one item."""
        calls = self._startup_calls + self._calling.attribution.take_unattributed()
        self._startup_calls = []
        return calls

    async def aclose(self) -> None:
        if self._grader:
            await self._grader.aclose()

    async def _ask_grader(self, grader: Channel, request: Request) -> Grade:
        """A judge that keeps failing is an outage: the item stays unscored, and the job is tried again."""

        async def attempt(alone: bool) -> Answer:
            async with self._calling.attribution.turn(alone=alone):
                return await grader.ask(request | self._options)

        calls: list[Call] = []
        attempts = 0
        while attempts < GRADING_ATTEMPTS:
            answer = await self._calling.retries.run(request["id"], attempt)
            made = answer.usage.calls
            calls += made
            if not answer.retry or answer.usage.refusal:
                return replace(self._read(answer), calls=calls)
            # The record gives back the bad replies of an earlier job too, and only then is the judge asked anew.
            attempts += not (made and all(call.reused for call in made))
        cause = self._site.scrub(answer.error or "").rpartition("JudgeError: ")[2]
        raise OutageError(f"The judge gives no grade ({cause}). Check models.judge, then resume the run.")

    def _read(self, answer: Answer) -> Grade:
        """A grader that fails after asking the judge may have been failed by the judge."""
        if answer.error is None:
            return Grade(answer.output, excused=answer.excuse is not None)
        is_ours = answer.ending is not None or sandbox_caused(answer, self._site.folder, self._files)
        excused = is_ours or bool(answer.excuse or answer.usage.calls)
        # One line only: a traceback's frames quote the grader's source, which editors may not see.
        lines = self._site.scrub(answer.error).splitlines() or ["it gave no reason"]
        return Grade(error=lines[0 if answer.ending else -1], excused=excused)

    async def _execute(self, name: str, item: Item, output: Any, files: Hash | None) -> Grade:
        """Runs an output that is itself a program, in a third sandbox that has no labels, grader or gateway."""
        site = self._site
        async with AsyncExitStack() as stack:
            inputs = stack.enter_context(scratch(site.cache)) / "inputs"
            inputs.mkdir()
            fields = fields_of(site, item, inputs, with_labels=False, outputs=files)
            program = site.experiment.execute
            if self._tests:
                program, fields = self._tests.run_of(item.fields, fields["output_dir"] if files else None)
            assert program
            async with aclosing(self._channel(program, inputs, None)) as channel:
                answer = await channel.ask({"id": name, "item": fields, "output": output})
        if answer.error is None:
            return Grade(answer.output)
        return Grade(error=site.scrub(answer.error), excused=sandbox_caused(answer, site.folder, inputs))

    def _channel(self, program: Program, files: Path, judge: Calling | None) -> Channel:
        launcher = partial(self._launch, program, files, judge)
        return Channel(self._site.sandbox, launcher, program, judge, on_start=self._note_start)

    @asynccontextmanager
    async def _launch(self, program: Program, files: Path, judge: Calling | None) -> AsyncIterator[Launch]:
        """A program that has no `judge` is the one that executes outputs. A built-in grader reads no user's file."""
        site, env = self._site, dict(program.env)
        if judge and (model := site.experiment.models.of("judge")):
            env |= {"UPSLOPE_JUDGE_MODEL": model.model, "UPSLOPE_JUDGE_PROVIDER": model.provider}
            env |= {"UPSLOPE_JUDGE_EFFORT": model.effort} if model.effort else {}
        async with AsyncExitStack() as stack:
            is_builtin = bool(judge and site.experiment.grade.builtin)
            tree = self._library
            if not is_builtin:
                trees, revision = (site.grader_trees, site.start.grader) if judge else (site.trees, site.start.seed)
                tree = (await stack.enter_async_context(trees.lend(revision, writable=True))).path
            grant = judge.attribution.grant if judge else None
            launch = launch_of(site, program, tree, env=env, readable=[files, self._library], grant=grant)
            launch = replace(launch, env={**launch.env, "PYTHONPATH": f"{launch.env['PYTHONPATH']}:{self._library}"})
            yield launch if is_builtin else await stack.enter_async_context(with_layers(site, launch))

    def _note_start(self, start: Start) -> None:
        self._startup_calls += start.usage.calls
