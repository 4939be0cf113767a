"""The edit job: an editor changes a work tree in the shape chosen for it, and the result is committed and verified."""

import asyncio
from collections.abc import Awaitable
from dataclasses import asdict
from functools import partial

from upslope_evidence.database import patiently
from upslope_evidence.errors import BudgetError, TrialError
from upslope_evidence.events import EditCheckpointed, HoldAnswered, ItemsScored, TrialEdited, TrialStarted
from upslope_evidence.leases import Lease
from upslope_workers.asking.errors import CutOffError, OutOfContextError, ReplyError
from upslope_workers.editors import verifiers
from upslope_workers.editors.agent import AgentEditor
from upslope_workers.editors.base import Bench, CutShortError, Editor, HeldError, Trajectory
from upslope_workers.editors.coding_agent import CodingAgentEditor
from upslope_workers.editors.command import CommandEditor
from upslope_workers.editors.rewrite import RewriteEditor
from upslope_workers.editors.selector import facts_of, select
from upslope_workers.editors.shapes import ShapedEdit
from upslope_workers.evaluation.evaluate import items_scored
from upslope_workers.jobs import Allowance, EditJob
from upslope_workers.scratch import scratch
from upslope_workers.site import Site
from upslope_workers.text import clip
from upslope_workers.watch import Stopwatch, TimeLimitError, supervise
from upslope_workers.workspace.worktree import Worktree


async def edit(site: Site, job: EditJob, fence: Lease | None) -> float:
    if site.store.find(TrialEdited, job.run, job.trial):
        return 0
    blobs, models = site.store.blobs, [site.experiment.models.of("editor")]
    with scratch(site.cache) as folder:
        async with (
            site.trees.lend(job.parent, writable=True) as tree,
            site.grant("editor", job.trial, _editor_allowance(job), models, job.trial) as grant,
        ):
            worktree = Worktree(tree, job.parent, site.scope)
            bench = Bench(site, job, worktree, Trajectory(grant, site.experiment.editor, "editor"), folder)
            watch = Stopwatch(lambda: grant.waited_seconds(None))
            shaped = None if job.patch else await _prepare(bench, fence)
            held = await (_run_shape(bench, shaped) if shaped else _see_through(bench, _apply_patch(bench)))
            if held:
                site.check_disk()
            if held and shaped:
                await shaped.keep_unfinished_work()
            work = shaped.record(held.cause if held else None) if shaped else None
            scored = [] if held else await asyncio.to_thread(_first_scores, bench)
            event = TrialEdited(
                trial=job.trial,
                revision=bench.worktree.revision,
                patch=blobs.put(site.repository.diff(job.parent, bench.worktree.revision)),
                flags=tuple(bench.worktree.flags),
                note=shaped.note if shaped else "",
                calls=blobs.put_json([asdict(call) for call in bench.trajectory.calls()]),
                repairs=len(work.requests) if work else 0,
                items_tried=bench.items_tried - sum(len(each.items) for each in scored),
                seconds=watch.seconds,
                problem=clip(str(held), verifiers.PROBLEM_CHARACTERS) if held else None,
                work=work,
            )

    def record() -> None:
        if not site.store.find(TrialEdited, job.run, job.trial):  # An attempt that failed may have gone through.
            site.store.append(job.run, event, *scored, fence=fence)

    await asyncio.to_thread(patiently, record)
    return event.seconds


def _editor_allowance(job: EditJob) -> Allowance:
    """Leaves enough of the trial's tokens to score the edit, though the editor always gets a quarter of them."""
    tokens = job.allowance.trial_tokens
    if tokens is None:
        return job.allowance
    return job.allowance.model_copy(update={"trial_tokens": max(tokens // 4, tokens - job.scoring_tokens)})


def _first_scores(bench: Bench) -> list[ItemsScored]:
    """The contract's items count towards the score, unless they are timings, which are taken alone."""
    revision = bench.worktree.revision
    if bench.site.experiment.is_timed or not (traces := bench.first_results.get(revision.commit)):
        return []
    return [items_scored(bench.site.store, bench.evaluation(revision, [trace.item for trace in traces]), traces)]


async def _prepare(bench: Bench, fence: Lease | None) -> ShapedEdit:
    """Chooses the shape, and takes up the work of a released trial or of an interrupted job."""
    site, job = bench.site, bench.job
    store, shape = site.store, site.experiment.editor.shape
    start = store.find(TrialStarted, job.run, job.trial)[-1]
    scope_files = sum(path in site.scope for path in await asyncio.to_thread(site.repository.sizes, job.parent))
    choice = select(facts_of(site.experiment, start.hypothesis, scope_files), None if shape == "auto" else shape)
    brief = store.blobs.get(job.brief).decode() if job.brief else ""

    async def save(checkpoint: EditCheckpointed) -> None:
        await asyncio.to_thread(store.append_patiently, job.run, checkpoint, fence)

    shaped = ShapedEdit(bench, choice, brief, partial(_open_editor, bench, start), save)
    if held := start.continues:
        await shaped.continue_from(
            store.find(TrialEdited, job.run, held)[-1], store.find(HoldAnswered, job.run, held)[0]
        )
    if checkpoints := store.find(EditCheckpointed, job.run, job.trial):
        await shaped.resume_from(checkpoints[-1])
    return shaped


def _open_editor(bench: Bench, start: TrialStarted, brief: str, name: str) -> Editor:
    experiment, name = bench.site.experiment, f"{bench.job.trial} {name}".strip()
    if experiment.editor.command:
        return CommandEditor(bench, brief)
    spec = experiment.models.of("editor")
    assert spec
    if experiment.editor.is_outside:
        return CodingAgentEditor(bench, spec, brief)
    if experiment.editor_kind == "rewrite":
        return RewriteEditor(bench, spec, brief, name)
    return AgentEditor(bench, spec, brief, name, start)


async def _apply_patch(bench: Bench) -> None:
    """A user's own patch has no editor to repair it, and its evaluation shows soon enough whether it runs."""
    assert bench.job.patch
    site = bench.site
    await asyncio.to_thread(bench.worktree.apply, site.store.blobs.get(bench.job.patch), site.start.origin.prefix)
    revision = await bench.capture()
    for verifier in (verifiers.diff, verifiers.command):
        if (result := await verifier(bench, revision)) and result[0] != "pass":
            raise TrialError(result[1])


async def _run_shape(bench: Bench, shaped: ShapedEdit) -> HeldError | None:
    """Returns why the edit is held, if it is. An editor that is cut short still has what it wrote verified."""
    try:
        held = await _see_through(bench, shaped.run())
    except BudgetError as error:
        # Without a verified patch the job stays unfinished, so a run that is resumed with more money goes on with it.
        if (
            error is bench.trajectory.grant.fault
            and await _salvage(shaped, CutShortError("tokens", str(error))) is None
        ):
            return None
        raise
    return await _salvage(shaped, held) if isinstance(held, CutShortError) else held


async def _salvage(shaped: ShapedEdit, stop: CutShortError) -> HeldError | None:
    """Needs no time limit of its own, since each verifier has one."""
    try:
        await shaped.salvage(stop)
    except HeldError as error:
        return error
    except TrialError as error:
        return HeldError(stop.cause, f"{stop}, and what it wrote cannot be kept: {error}")
    return None


async def _see_through(bench: Bench, work: Awaitable[None]) -> HeldError | None:
    limit, own = bench.job.allowance.trial_seconds, None if bench.job.patch else bench.site.experiment.editor.seconds
    is_own = own is not None and (limit is None or own < limit)
    try:
        await supervise(work, own if is_own else limit, bench.trajectory.grant)
    except HeldError as error:
        return error
    except TimeLimitError as error:
        return HeldError("time", f"it ran past editor.seconds ({own:g})" if is_own else str(error))
    except CutOffError as error:
        return CutShortError("tokens", str(error))
    except OutOfContextError as error:
        return CutShortError("context", str(error))
    except ReplyError as error:
        return CutShortError("editor", str(error))
    except TrialError as error:
        if error is bench.trajectory.grant.fault:
            return CutShortError("tokens", str(error))
        return HeldError("editor", str(error))
    return None
