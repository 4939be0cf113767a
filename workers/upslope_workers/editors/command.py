"""Any program as the editor."""

import asyncio
import json
from collections.abc import Iterable
from pathlib import Path

from upslope_evidence.editing import RepairRequest
from upslope_evidence.errors import TrialError
from upslope_evidence.records import Trace
from upslope_evidence.traces import sorted_traces
from upslope_workers.asking.limits import with_served_window
from upslope_workers.editors.base import Bench, CutShortError, merit
from upslope_workers.editors.outside import Errand, launch_of
from upslope_workers.gateway import Call
from upslope_workers.gateway.transcript import readable
from upslope_workers.site import Site
from upslope_workers.text import clip, render

NOTE_CHARACTERS = 2000
TRACES_WITH_CALLS = 100  # Each call is two reads from the store.


class CommandEditor:
    """Runs in the candidate's tree, afresh each time. $UPSLOPE_BRIEF names the brief, with any repair added to it."""

    def __init__(self, bench: Bench, brief: str) -> None:
        self._bench = bench
        self._brief = brief

    async def edit(self, repair: RepairRequest | None = None) -> str:
        brief = f"{self._brief}\n\n{render(__package__, 'repair', problem=repair.problem)}" if repair else self._brief
        return clip(await self._run(await errand_at(self._bench, brief, repair, may_edit=True)), NOTE_CHARACTERS)

    async def study(self) -> str:
        return await self._run(await errand_at(self._bench, self._brief, None, may_edit=False))

    async def _run(self, errand: Errand) -> str:
        site = self._bench.site
        launch = launch_of(errand, ["sh", "-c", site.experiment.editor.command or ""])
        problem, output = await self._bench.run(launch, site.experiment.budget.trial.seconds)
        if problem:
            message = f"the editor's command {problem}: {clip(output.strip(), NOTE_CHARACTERS)}"
            raise CutShortError("editor", message) if self._bench.trajectory.was_turned_away() else TrialError(message)
        return output.strip()


async def errand_at(bench: Bench, brief: str, repair: RepairRequest | None, *, may_edit: bool) -> Errand:
    """Lays out the files that an outside editor may read."""
    site, folder = bench.site, bench.folder / "errand"
    files = {"BRIEF": folder / "brief.md", "TRACES": folder / "traces.jsonl"}
    if not folder.exists():
        folder.mkdir()
        await asyncio.to_thread(lambda: write_traces(files["TRACES"], site, bench.each_parent_trace()))
    files["BRIEF"].write_text(brief + "\n", encoding="utf-8")
    if repair:
        files["REPAIR"] = folder / "repair.json"
        files["REPAIR"].write_text(repair.model_dump_json(), encoding="utf-8")
    env = {f"UPSLOPE_{name}": str(path) for name, path in files.items()}
    model = site.experiment.models.of("editor")
    env |= {
        "UPSLOPE_TRIAL": bench.job.trial,
        "UPSLOPE_STAGE": bench.trajectory.stage,
        "UPSLOPE_EDITOR_MODEL": model.model if model else "",
    }
    if model:
        env["UPSLOPE_EDITOR_CONTEXT_TOKENS"] = str((await with_served_window(model)).context_limit)
        env["UPSLOPE_EDITOR_EFFORT"] = model.effort or ""
    return Errand(site, bench.trajectory, bench.worktree.path, may_edit, folder, env)


def write_traces(path: Path, site: Site, traces: Iterable[Trace]) -> None:
    """Worst first. `traces` must be of the train split."""
    with path.open("w") as file:
        for rank, trace in enumerate(sorted_traces(traces, key=lambda trace: (merit(site, trace), trace.item))):
            item = site.items("train")[trace.item]
            row = {"id": item.id, "item": item.fields} | trace.model_dump(exclude={"item", "calls", "files"})
            file.write(json.dumps(row | ({"calls": _calls(site, trace)} if rank < TRACES_WITH_CALLS else {})) + "\n")


def _calls(site: Site, trace: Trace) -> list[dict[str, str]]:
    """The grader's own are left out."""
    made = (Call.of(call) for call in trace.calls if not call["judge"])
    return [dict(zip(("prompt", "reply"), readable(site.store.blobs, call), strict=True)) for call in made]
