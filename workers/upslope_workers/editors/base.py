"""What an editor is, and the bench that it works at."""

import asyncio
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from http import HTTPStatus
from pathlib import Path
from typing import Protocol

from upslope_evidence.editing import Cause, RepairRequest, Stage, Step
from upslope_evidence.errors import TrialError
from upslope_evidence.events import ItemsScored
from upslope_evidence.experiment import AgentConfig
from upslope_evidence.records import Revision, Trace
from upslope_evidence.traces import shortened, stored_traces
from upslope_workers.evaluation.pipeline import run_items
from upslope_workers.gateway import Call, Grant
from upslope_workers.jobs import EditJob, EvaluateJob
from upslope_workers.sandbox import Launch, run_command
from upslope_workers.site import Site
from upslope_workers.text import clip
from upslope_workers.workspace.worktree import Worktree

RESULT_CHARACTERS = 2000


class Editor(Protocol):
    """One conversation about one brief. Both methods raise TrialError or ReplyError when the editor itself fails."""

    async def edit(self, repair: RepairRequest | None = None) -> str:
        """Changes the work tree, and returns a note that is never evidence. Only later calls have a `repair`."""

    async def study(self) -> str:
        """Answers the brief in words, and changes nothing."""


class HeldError(TrialError):
    """The edit goes no further without a person."""

    def __init__(self, cause: Cause, problem: str) -> None:
        super().__init__(problem)
        self.cause = cause


class CutShortError(HeldError):
    """The editor was stopped before it had finished, through no fault in what it wrote, so that is still verified."""


class Trajectory:
    """What an agent has done, and the calls that the gateway counted for it. `key` names `config` in the experiment."""

    def __init__(self, grant: Grant, config: AgentConfig, key: str) -> None:
        self.grant = grant
        self.config = config
        self.key = key
        self.stage: Stage = "implement"
        self.steps: list[Step] = []
        self._calls: list[Call] = []
        self._tool_calls = 0

    def add(self, step: Step) -> None:
        """Raises CutShortError at the tool call that passes the ceiling."""
        texts = {"text": clip(step.text, 10 * RESULT_CHARACTERS), "result": clip(step.result, RESULT_CHARACTERS)}
        self.steps.append(step.model_copy(update={"stage": self.stage, "tool": clip(step.tool, 100), **texts}))
        self._tool_calls += bool(step.tool)
        if self._tool_calls > self.config.tool_calls:
            raise CutShortError("tool_calls", f"it passed {self.key}.tool_calls ({self.config.tool_calls})")

    def complete(self, place: int, result: str) -> None:
        self.steps[place] = self.steps[place].model_copy(update={"result": clip(result, RESULT_CHARACTERS)})

    def scrub(self, first: int, tidy: Callable[[str], str]) -> None:
        self.steps[first:] = [
            step.model_copy(update={"text": tidy(step.text), "result": tidy(step.result)})
            for step in self.steps[first:]
        ]

    def calls(self) -> list[Call]:
        self._calls += self.grant.calls(None)
        return self._calls

    def was_turned_away(self) -> bool:
        """Whether its latest call failed, as one does that is too long for the model's context window."""
        calls = self.calls()
        return bool(calls) and calls[-1].status != HTTPStatus.OK

    def was_cut_off(self, cap: int) -> bool:
        """Whether its latest reply used all of this output cap."""
        calls = self.calls()
        return bool(calls) and calls[-1].output_tokens >= cap

    def out_of_turns(self, turns: int) -> CutShortError:
        return CutShortError("turns", f"it used all of its {turns} turns ({self.key}.turns)")


@dataclass
class Bench:
    site: Site
    job: EditJob
    worktree: Worktree
    trajectory: Trajectory
    folder: Path
    items_tried: int = 0
    first_results: dict[str, list[Trace]] = field(default_factory=dict)  # On the job's first items, by commit.

    def new_folder(self) -> Path:
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        folder.chmod(0o755)  # A container's user must be able to enter it.
        return folder

    async def capture(self) -> Revision:
        return await asyncio.to_thread(self.worktree.capture)

    async def restore(self, revision: Revision) -> None:
        await asyncio.to_thread(self.worktree.restore, revision)

    async def run(self, launch: Launch, timeout_seconds: float) -> tuple[str | None, str]:
        """Returns what went wrong, if anything did, and what the command printed."""
        finished = await run_command(self.site.sandbox, launch, timeout_seconds=timeout_seconds)
        return finished.problem, self.site.scrub(finished.output, launch.cwd)

    async def try_items(self, revision: Revision, places: Sequence[int]) -> list[Trace]:
        """Runs a commit on some train items. Scoring the same commit later reuses these calls."""
        traces: list[Trace] = []
        await run_items(self.site, self.evaluation(revision, places), traces.append)
        self.items_tried += len(traces)
        return sorted(traces, key=lambda trace: trace.item)

    def evaluation(self, revision: Revision, places: Sequence[int]) -> EvaluateJob:
        return EvaluateJob(
            run=self.job.run,
            resumes=self.job.resumes,
            trial=self.job.trial,
            allowance=self.job.allowance,
            offset=self.job.offset,
            revision=revision,
            split="train",
            items=tuple(places),
            repeat=0,
            reuse=self.site.experiment.reuses_calls,
        )

    def merit(self, trace: Trace) -> float:
        return merit(self.site, trace)

    def parent_traces(self) -> dict[int, Trace]:
        """With long outputs cut short."""
        return {trace.item: shortened(trace) for trace in self.each_parent_trace()}

    def each_parent_trace(self) -> Iterator[Trace]:
        found = self.site.store.find(ItemsScored, self.job.run, self.job.parent_trial)
        return stored_traces(self.site.store.blobs, (e for e in found if (e.split, e.repeat) == ("train", 0)))


def merit(site: Site, trace: Trace) -> float:
    """Higher is better, and a crash is worst."""
    objective = site.experiment.objective
    return float("-inf") if trace.error is not None else objective.sign * trace.metrics[objective.metric]
