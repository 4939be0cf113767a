"""The edit job: an editor changes a work tree, and the result is committed, checked and, if need be, repaired."""

import asyncio
from dataclasses import asdict
from pathlib import Path

from upslope_evidence.errors import OutageError, TrialError
from upslope_evidence.events import TrialEdited
from upslope_evidence.leases import Lease
from upslope_evidence.records import SEED
from upslope_workers.conversation import ReplyError
from upslope_workers.editors.agent import AgentEditor
from upslope_workers.editors.base import Bench, Editor
from upslope_workers.editors.command import CommandEditor, PatchEditor
from upslope_workers.editors.rewrite import RewriteEditor
from upslope_workers.evaluation.checks import run_checks
from upslope_workers.jobs import EditJob
from upslope_workers.scratch import scratch
from upslope_workers.site import Site
from upslope_workers.text import clip
from upslope_workers.watch import Stopwatch, supervise
from upslope_workers.workspace.worktree import Worktree

SMOKE_ITEMS = 3
PROBLEM_CHARACTERS = 3000


async def edit(site: Site, job: EditJob, fence: Lease | None) -> float:
    if site.store.find(TrialEdited, job.run, job.trial):
        return 0
    blobs, models = site.store.blobs, [site.experiment.models.of("editor")]
    with scratch(site.cache) as folder:
        worktree = await asyncio.to_thread(Worktree, site.repository, job.parent, site.scope, folder)
        async with site.grant("editor", job.trial, job.allowance, models, job.trial) as grant:
            bench = Bench(site, job, worktree, grant, blobs.get(job.brief).decode() if job.brief else "")
            attempt, watch = (
                _Attempt(bench, _choose_editor(bench, folder)),
                Stopwatch(lambda: grant.waited_seconds(None)),
            )
            try:
                problem, _ = await supervise(attempt.run(), job.allowance.trial_seconds, grant)
            except (TrialError, ReplyError) as error:
                problem = str(error)
            if problem:
                site.check_disk()
            event = TrialEdited(
                trial=job.trial,
                revision=worktree.revision,
                patch=blobs.put(site.repository.diff(job.parent, worktree.revision)),
                flags=tuple(worktree.flags),
                note=attempt.note,
                calls=blobs.put_json([asdict(call) for call in grant.calls(None)]),
                repairs=attempt.repairs,
                items_tried=bench.items_tried,
                seconds=watch.seconds,
                problem=problem and clip(problem, PROBLEM_CHARACTERS),
            )
        await asyncio.to_thread(site.store.append_patiently, job.run, event, fence)
    return event.seconds


def _choose_editor(bench: Bench, folder: Path) -> Editor:
    experiment = bench.site.experiment
    if bench.job.patch:
        return PatchEditor(bench, bench.site.store.blobs.get(bench.job.patch))
    if experiment.editor.command:
        return CommandEditor(bench, experiment.editor.command, folder / "brief")
    spec = experiment.models.of("editor")
    assert spec
    return RewriteEditor(bench, spec) if experiment.editor_kind == "rewrite" else AgentEditor(bench, spec)


class _Attempt:
    def __init__(self, bench: Bench, editor: Editor) -> None:
        self._bench = bench
        self._editor = editor
        self.note = ""
        self.repairs = 0

    async def run(self) -> str | None:
        """Returns the problem that remains, if one does."""
        self.note = await self._editor.edit()
        while True:
            problem = await self._check()
            if self.repairs == self._editor.repairs:
                return problem
            problem = problem or await self._smoke_test()
            if not problem:
                return None
            self.repairs += 1
            self.note = await self._editor.edit(clip(problem, PROBLEM_CHARACTERS))

    async def _check(self) -> str | None:
        site, job = self._bench.site, self._bench.job
        revision = await asyncio.to_thread(self._bench.worktree.capture)
        if revision.commit == job.parent.commit and job.trial != SEED:
            return "the patch is empty: nothing in scope was changed"
        return None if revision.commit in job.known else await run_checks(site, revision)

    async def _smoke_test(self) -> str | None:
        """Tries a few items that the parent could run, so that a crash is the patch's own."""
        if self._bench.worktree.revision.commit in self._bench.job.known:
            return None
        sound = sorted(item for e in self._bench.parent_batches() for item in e.items if item not in e.failed)
        try:
            traces = await self._bench.try_items(sound[:SMOKE_ITEMS])
        except TrialError as error:
            return f"it could not run:\n{error}"
        except OutageError:
            return None  # The edit is paid for. Its evaluation will meet the outage, and wait it out.
        return next((f"it failed on a train item:\n{trace.error}" for trace in traces if trace.error), None)
