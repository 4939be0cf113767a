"""The editor for capable models: an agent with tools. The tools' docstrings are what the model reads about them."""

import asyncio
import functools
import re
from collections.abc import Awaitable, Callable
from statistics import fmean

from upslope_evidence.editing import Action, RepairRequest, Step
from upslope_evidence.errors import TrialError
from upslope_evidence.events import TrialEdited, TrialStarted
from upslope_evidence.model_spec import ModelSpec
from upslope_workers.asking.errors import OutOfTurnsError
from upslope_workers.conversation import Conversation, Question
from upslope_workers.editors import files
from upslope_workers.editors.base import Bench, Trajectory
from upslope_workers.evaluation.describe import describe
from upslope_workers.text import as_text, clip, render
from upslope_workers.workspace.worktree import MisfitError

RESULT_CHARACTERS = 12_000
READ_LINES = 400
COMMAND_SECONDS = 120
MOST_ITEMS = 30
SHOWN_ITEMS = 5
REPAIR_TURNS = 8
Tool = Callable[..., Awaitable[str]]
# Each tool's action in the trace, and the argument that says what it was done to.
ACTIONS: dict[str, tuple[Action, str]] = {
    "read": ("read", "path"),
    "search": ("search", "pattern"),
    "edit_file": ("edit", "path"),
    "write": ("edit", "path"),
    "run": ("run", "command"),
    "try_items": ("try", "ids"),
    "apply_trial": ("edit", "trial"),
}


class AgentEditor:
    def __init__(self, bench: Bench, spec: ModelSpec, brief: str, name: str, start: TrialStarted) -> None:
        self._bench = bench
        self._brief = brief
        self._cited = start.cites  # A brief that cites no trial does not pay for the tool that applies one.
        self._shared_characters = start.shared_characters
        self._turns = bench.site.experiment.editor.turns
        self._open = functools.partial(Conversation, bench.site, spec, bench.trajectory.grant, name=name)
        self._conversation = self._open(render(__package__, "agent", turns=self._turns))

    async def edit(self, repair: RepairRequest | None = None) -> str:
        from pydantic_ai import ToolOutput

        prompt = render(__package__, "repair", problem=repair.problem) if repair else self._brief
        turns = min(self._turns, REPAIR_TURNS) if repair else self._turns
        tools = self._tools(self.read, self.search, self.edit_file, self.write, self.run, self.try_items)
        tools += self._tools(self.apply_trial) if self._cited else []
        question = Question(prompt, tools, turns, shared_characters=self._shared_characters)
        return await self._ask(self._conversation, question, [ToolOutput(finish, name="finish"), str])

    async def study(self) -> str:
        tools = self._tools(self.read, self.search)
        question = Question(self._brief, tools, self._turns, shared_characters=self._shared_characters)
        return await self._ask(self._open(render(__package__, "agent_study", turns=self._turns)), question, str)

    async def _ask(self, conversation: Conversation, question: Question, output: object) -> str:
        try:
            return str(await conversation.ask(question, output))
        except OutOfTurnsError:
            raise self._bench.trajectory.out_of_turns(question.turns) from None

    def _tools(self, *tools: Tool) -> list[Tool]:
        return [_reporting(tool, self._bench.trajectory) for tool in tools]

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
            chosen = sorted({places[name] for name in (ids or list(places))[:MOST_ITEMS]})
            traces = await self._bench.try_items(await self._bench.capture(), chosen)
        except TrialError as error:
            return f"It could not run: {error}"
        objective, merit = site.experiment.objective, self._bench.merit
        change = {t.item: (merit(t) > merit(before[t.item])) - (merit(t) < merit(before[t.item])) for t in traces}
        shown = sorted(traces, key=lambda trace: (not change[trace.item], change[trace.item]))[:SHOWN_ITEMS]
        details = (
            f"{describe(site, trace, RESULT_CHARACTERS // (6 * len(shown)), with_calls=True)}\n"
            f"before your change: {before[trace.item].metrics.get(objective.metric, 'failed')}"
            for trace in shown
        )
        better, worse = (list(change.values()).count(sign) for sign in (1, -1))
        summary = f"Of {len(traces)} items, {better} got better and {worse} worse."
        if pairs := [(before[t.item], t) for t in traces if t.error is None and before[t.item].error is None]:
            old, new = (fmean(each.metrics[objective.metric] for each in side) for side in zip(*pairs, strict=True))
            summary += f" On the {len(pairs)} that ran both times, the mean went from {old:.4g} to {new:.4g}."
        return "\n\n".join([summary, *details])

    async def apply_trial(self, trial: str) -> str:
        """Applies another trial's diff to each file that it fits, and names the files left to change by hand."""
        bench, outcomes = self._bench, []
        if trial not in self._cited or not (edits := bench.site.store.find(TrialEdited, bench.job.run, trial)):
            raise files.FileError(f"Only these trials can be applied: {', '.join(self._cited)}")
        for part in re.split(rb"(?m)^(?=diff --git )", bench.site.store.blobs.get(edits[-1].patch))[1:]:
            name = part.partition(b"\n")[0].rpartition(b" b/")[2].decode(errors="replace")
            try:
                await asyncio.to_thread(bench.worktree.apply, part, "")
                outcomes.append(f"{name}: applied")
            except MisfitError:
                outcomes.append(f"{name}: does not fit, and is as it was")
        return "\n".join(outcomes) or "It changed nothing."

    async def _command(self, *argv: str) -> tuple[str | None, str]:
        tree = self._bench.worktree.path
        launch = self._bench.site.launch(argv, tree, writable=[tree], env=self._bench.site.experiment.run.env)
        return await self._bench.run(launch, COMMAND_SECONDS)


def finish(summary: str) -> str:
    """Ends the edit. `summary` says in a sentence or two what was changed."""
    return summary


def _reporting(tool: Tool, trajectory: Trajectory) -> Tool:
    """Records a tool's use, bounds its result, and gives the model its mistakes to read."""
    action, subject = ACTIONS[tool.__name__]

    @functools.wraps(tool)
    async def wrapped(*arguments: object, **keywords: object) -> str:
        result = ""
        try:
            if any("\0" in value for value in keywords.values() if isinstance(value, str)):
                raise files.FileError("Text may not hold a NUL character.")
            result = clip(await tool(*arguments, **keywords), 2 * RESULT_CHARACTERS)
        except files.FileError as error:
            result = clip(f"Failed: {error}", RESULT_CHARACTERS)
        finally:  # A command that the time limit cuts off has still been run.
            trajectory.add(Step(action=action, tool=tool.__name__, text=as_text(keywords[subject]), result=result))
        return result

    return wrapped
