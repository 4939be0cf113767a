"""Editors that are not ours: any program, or a patch that the user wrote."""

import asyncio
import json
import shlex
from pathlib import Path

from upslope_evidence.errors import TrialError
from upslope_workers.editors.base import Bench
from upslope_workers.text import clip

NOTE_CHARACTERS = 2000


class CommandEditor:
    """Runs in the candidate's tree. $UPSLOPE_BRIEF names the brief, and $UPSLOPE_TRACES the parent's train traces."""

    repairs = 0  # A program cannot be assumed to understand being run on its own half-done work.

    def __init__(self, bench: Bench, command: str, folder: Path) -> None:
        self._bench = bench
        self._command = command
        self._folder = folder
        folder.mkdir()

    async def edit(self, problem: str | None = None) -> str:
        items = self._bench.site.items("train")
        rows = (
            {"id": items[place].id, "item": items[place].fields} | trace.model_dump(exclude={"item", "calls", "files"})
            for place, trace in sorted(self._bench.parent_traces().items())
        )
        (self._folder / "traces.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        (self._folder / "brief.md").write_text(self._bench.brief + "\n", encoding="utf-8")
        return await self._run()

    async def _run(self) -> str:
        site, job, tree = self._bench.site, self._bench.job, self._bench.worktree.path
        model = site.experiment.models.of("editor")
        env = {
            "UPSLOPE_BRIEF": str(self._folder / "brief.md"),
            "UPSLOPE_TRACES": str(self._folder / "traces.jsonl"),
            "UPSLOPE_TRIAL": job.trial,
            "UPSLOPE_EDITOR_MODEL": model.model if model else "",
        }
        mounts = site.experiment.editor.mounts
        path = ":".join(str(m / "bin" if (m / "bin").is_dir() else m if m.is_dir() else m.parent) for m in mounts)
        command = f"PATH=$PATH:{shlex.quote(path)}; {self._command}" if mounts else self._command
        launch = site.launch(
            ["sh", "-c", command],
            tree,
            readable=[self._folder, *mounts],
            writable=[tree],
            env=env,
            grant=self._bench.grant,
        )
        problem, output = await self._bench.run(launch, site.experiment.budget.trial.seconds)
        if problem:
            raise TrialError(f"the editor's command {problem}: {clip(output.strip(), NOTE_CHARACTERS)}")
        return clip(output.strip(), NOTE_CHARACTERS)


class PatchEditor:
    repairs = 0

    def __init__(self, bench: Bench, patch: bytes) -> None:
        self._bench = bench
        self._patch = patch

    async def edit(self, problem: str | None = None) -> str:
        await asyncio.to_thread(self._bench.worktree.apply, self._patch, self._bench.site.start.origin.prefix)
        return ""
