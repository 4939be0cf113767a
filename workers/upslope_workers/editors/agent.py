"""The editor for capable models: an agent with tools. The tools' docstrings are what the model reads about them."""

import functools
import math
from collections.abc import Awaitable, Callable

from upslope_evidence.errors import TrialError
from upslope_evidence.model_spec import ModelSpec
from upslope_evidence.records import Trace
from upslope_workers.conversation import Conversation, OutOfTurnsError, Question
from upslope_workers.editors import files
from upslope_workers.editors.base import Bench
from upslope_workers.evaluation.describe import describe
from upslope_workers.text import clip, render

RESULT_CHARACTERS = 12_000
READ_LINES = 400
COMMAND_SECONDS = 120
MOST_ITEMS = 30
SHOWN_ITEMS = 5
REPAIR_TURNS = 8


class AgentEditor:
    def __init__(self, bench: Bench, spec: ModelSpec) -> None:
        self._bench = bench
        self.repairs = bench.site.experiment.editor.repairs
        self._turns = bench.site.experiment.editor.turns
        instructions = render(__package__, "agent", turns=self._turns)
        self._conversation = Conversation(bench.site, spec, bench.grant, instructions, bench.job.trial)

    async def edit(self, problem: str | None = None) -> str:
        from pydantic_ai import ToolOutput

        prompt = render(__package__, "repair", problem=problem) if problem else self._bench.brief
        turns = min(self._turns, REPAIR_TURNS) if problem else self._turns
        tools = [
            _reporting(tool) for tool in (self.read, self.search, self.edit_file, self.write, self.run, self.try_items)
        ]
        try:
            return str(
                await self._conversation.ask(Question(prompt, tools, turns), [ToolOutput(finish, name="finish"), str])
            )
        except OutOfTurnsError:
            return f"The editor used all of its {turns} turns."  # What it has written is paid for, and may be good.

    async def read(self, path: str, first_line: int = 1) -> str:
        """Shows up to 400 numbered lines of a file."""
        text = files.read(self._bench.worktree, path)
        last, total = first_line + READ_LINES - 1, text.count("\n")
        return files.numbered(text, first_line, last) + (f"\n[{total - last} more lines]" if total > last else "")

    async def search(self, pattern: str, path: str = ".") -> str:
        """Finds lines that match an extended regular expression, in a file or folder."""
        _, output = await self._command("grep", "-rnIE", "--max-count=20", "-e", pattern, "--", path)
        return output or "No matches."

    async def edit_file(self, path: str, old: str, new: str) -> str:
        """Replaces `old`, which must stand exactly once in the file, with `new`."""
        return files.replace(self._bench.worktree, path, old, new)

    async def write(self, path: str, content: str) -> str:
        """Creates a file, or replaces all of one."""
        files.write(self._bench.worktree, path, content)
        return f"Wrote {path}."

    async def run(self, command: str) -> str:
        """Runs a shell command in the repository, with the mounts but no network or models, for up to 120 seconds."""
        problem, output = await self._command("sh", "-c", command)
        return f"{output}\n[The command {problem}.]" if problem else output or "[No output.]"

    async def try_items(self, ids: list[str]) -> str:
        """Runs and grades the code as it now stands on up to 30 train items, or on a fixed 30 if given no ids."""
        site, before = self._bench.site, self._bench.parent_traces()
        places = {item.id: place for place, item in enumerate(site.items("train"))}
        if unknown := [name for name in ids if name not in places]:
            return f"There are no train items {unknown}."
        try:
            traces = await self._bench.try_items(sorted({places[name] for name in (ids or list(places))[:MOST_ITEMS]}))
        except TrialError as error:
            return f"It could not run: {error}"
        objective = site.experiment.objective

        def merit(trace: Trace) -> float:
            return -math.inf if trace.error is not None else objective.sign * trace.metrics[objective.metric]

        better = sum(merit(trace) > merit(before[trace.item]) for trace in traces)
        worse = [trace for trace in traces if merit(trace) < merit(before[trace.item])]
        shown = (worse + [trace for trace in traces if trace not in worse])[:SHOWN_ITEMS]
        details = (
            f"{describe(site, trace, RESULT_CHARACTERS // (6 * len(shown)), with_calls=True)}\n"
            f"before your change: {before[trace.item].metrics.get(objective.metric, 'failed')}"
            for trace in shown
        )
        return "\n\n".join([f"Of {len(traces)} items, {better} got better and {len(worse)} worse.", *details])

    async def _command(self, *argv: str) -> tuple[str | None, str]:
        tree = self._bench.worktree.path
        launch = self._bench.site.launch(argv, tree, writable=[tree], env=self._bench.site.experiment.run.env)
        return await self._bench.run(launch, COMMAND_SECONDS)


def finish(summary: str) -> str:
    """Ends the edit. `summary` says in a sentence or two what was changed."""
    return summary


def _reporting(tool: Callable[..., Awaitable[str]]) -> Callable[..., Awaitable[str]]:
    """Bounds a tool's result, and gives the model its mistakes to read."""

    @functools.wraps(tool)
    async def wrapped(*arguments: object, **keywords: object) -> str:
        try:
            if any("\0" in value for value in keywords.values() if isinstance(value, str)):
                raise files.FileError("Text may not hold a NUL character.")
            return clip(await tool(*arguments, **keywords), 2 * RESULT_CHARACTERS)
        except files.FileError as error:
            return clip(f"Failed: {error}", RESULT_CHARACTERS)

    return wrapped
