"""Carrying an edit through the stages of its template. Whatever cannot be settled here raises HeldError."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from upslope_evidence.editing import Cause, Choice, Finding, RepairRequest, Stage, Step, Work
from upslope_evidence.errors import TrialError
from upslope_evidence.events import EditCheckpointed, HoldAnswered, TrialEdited
from upslope_evidence.records import Revision, Trace
from upslope_workers.editors.base import Bench, CutShortError, Editor, HeldError
from upslope_workers.editors.selector import TEMPLATES
from upslope_workers.editors.verifiers import trajectory, verify
from upslope_workers.evaluation.describe import describe
from upslope_workers.text import clip, render

PLAN_CHARACTERS = 6000
MEASURED_ITEMS = 12
SHOWN_ITEMS = 2
# Sampling again often helps once, so it takes this many equal failures in a row to call it no progress.
STALL = 3


@dataclass(frozen=True)
class Trying:
    """One of a hybrid's experiments. `lagging` are the measured items that it did not improve, worst first.

    It has no `editor` if that was cut short.
    """

    editor: Editor | None
    revision: Revision
    note: str
    failure: Finding | None
    better: int = 0
    worse: int = 0
    lagging: tuple[Trace, ...] = ()

    @property
    def merit(self) -> tuple[bool, int]:
        return self.failure is None, self.better - self.worse


class ShapedEdit:
    """`open_editor` starts a conversation from a brief and a name, which is empty for an edit's first."""

    def __init__(
        self,
        bench: Bench,
        choice: Choice,
        brief: str,
        open_editor: Callable[[str, str], Editor],
        save: Callable[[EditCheckpointed], Awaitable[None]],
    ) -> None:
        self.note = ""
        self._bench = bench
        self._config = bench.site.experiment.editor
        self._choice = choice
        self._template = TEMPLATES[choice.shape]
        self._brief = brief
        self._open_editor = open_editor
        self._save = save
        self._plan: str | None = None
        self._findings: list[Finding] = []
        self._requests: list[RepairRequest] = []
        self._tried: list[Trying] = []
        self._verified_steps = 0
        self._has_snapshot = False
        self._has_unseen_steps = False
        self._is_released = False
        self._approved_commit: str | None = None
        self._advice = ""

    def record(self, hold: Cause | None = None) -> Work:
        return Work(
            choice=self._choice,
            steps=self._bench.site.store.blobs.put_json([step.model_dump() for step in self._bench.trajectory.steps]),
            plan=self._plan,
            findings=tuple(self._findings),
            requests=tuple(self._requests),
            hold=hold,
        )

    async def continue_from(self, held: TrialEdited, answer: HoldAnswered) -> None:
        """A person has released `held`, and so has approved its plan and what its editor did."""
        assert held.work
        self._is_released, self._plan = True, held.work.plan
        if held.work.hold == "outcome":
            self._approved_commit = held.revision.commit
        elif answer.note:
            self._advice, self._brief = answer.note, self._prompt("advice", last=held.note, note=answer.note)
        await self._take_snapshot(held)

    async def resume_from(self, checkpoint: EditCheckpointed) -> None:
        work, blobs = checkpoint.work, self._bench.site.store.blobs
        self._plan, self._findings, self._requests = work.plan, list(work.findings), list(work.requests)
        self._bench.trajectory.steps = [Step(**step) for step in blobs.get_json(work.steps)]
        self._has_unseen_steps = bool(self._config.command)
        await self._take_snapshot(checkpoint)
        self._advice = "" if self._has_snapshot else self._advice

    async def run(self) -> None:
        template, approve = self._template, self._config.approve
        if template.study and self._plan is None and not self._has_snapshot:
            await self._study(template.study, traces=self._worst_traces() if template.experiments else [])
        if "plan" in approve and self._plan is not None and not self._has_approved_plan():
            raise HeldError("plan", "its plan awaits a person's approval")
        try:
            await (self._experiment() if template.experiments and not self._has_snapshot else self._implement())
        except HeldError as error:
            if not template.replans or self._plan is not None or error.cause not in ("iterations", "no_progress"):
                raise
            await self._start_over()
            await self._study("replan", problem=str(error))
            await self._implement("replanned")
        self._await_approval_of_outcome()

    async def salvage(self, stop: CutShortError) -> None:
        """Ends an edit whose editor was cut short with the best patch that passes the verifiers, or raises `stop`.

        That is what it had written, or else one of a hybrid's earlier experiments. No model is asked to repair it.
        """
        self.note = f"The editor did not finish: {stop}"
        passed = [each for each in self._tried if each.failure is None]
        if await self._unfinished_work_passes():
            unfinished = Trying(None, self._bench.worktree.revision, self.note, None)
            passed.append(await self._measure(None, None) if passed else unfinished)
        if not passed:
            raise stop
        await self._return_to(max(passed, key=lambda each: each.merit))
        self._await_approval_of_outcome()

    async def _unfinished_work_passes(self) -> bool:
        commit = (await self._bench.capture()).commit
        # A forbidden command is held against the steps that led to a commit, and not against the commit itself.
        failed = {each.commit for each in self._findings if each.answer == "fail" and each.verifier != "trajectory"}
        if commit == self._bench.job.parent.commit or commit in failed:
            return False
        return await self._verify() is None

    def _await_approval_of_outcome(self) -> None:
        if "outcome" in self._config.approve and self._bench.worktree.revision.commit != self._approved_commit:
            raise HeldError("outcome", "its patch has been verified, and awaits a person's approval")

    async def keep_unfinished_work(self) -> None:
        """What an editor wrote before it was stopped is paid for, so it is kept, unless it broke the policy."""
        bench = self._bench
        policy = trajectory(self._config.forbid, bench.trajectory.steps[self._verified_steps :])
        with suppress(TrialError):
            await (self._start_over() if policy and policy[0] == "fail" else bench.capture())

    def _has_approved_plan(self) -> bool:
        return self._is_released and not any(step.stage == "plan" for step in self._bench.trajectory.steps)

    async def _study(self, stage: Stage, **values: Any) -> None:
        self._bench.trajectory.stage = stage
        answer = await self._open_editor(self._prompt(stage, **values), stage).study()
        self._plan = clip(answer.strip(), PLAN_CHARACTERS)
        self._say(self._plan)
        if not self._plan:
            self._plan = None
            raise HeldError("editor", f"the editor gave no answer when asked to {stage}")
        await self._checkpoint()

    async def _implement(self, name: str = "") -> None:
        """A snapshot of earlier work is verified before anything is paid for, unless a person has asked for more."""
        failure = await self._verify() if self._has_snapshot else None
        if self._has_snapshot and not failure and not self._advice:
            return
        brief = self._prompt("implement", is_begun=self._has_snapshot, problem=failure and failure.detail, tried=[])
        editor = self._open_editor(brief, name)
        await self._edit(editor, "implement")
        await self._repair(editor, await self._verify())

    async def _repair(self, editor: Editor, failure: Finding | None) -> None:
        limit, failures = self._config.repairs if self._template.repairs else 0, []
        while failure:
            failures.append((failure.verifier, failure.commit))
            if failures[-STALL:] == failures[-1:] * STALL:
                raise HeldError("no_progress", failure.detail)
            if len(failures) > limit:
                raise HeldError("iterations", failure.detail)
            await self._request(editor, failure, len(failures), limit)
            failure = await self._verify()

    async def _request(self, editor: Editor, failure: Finding, number: int, limit: int) -> None:
        request = RepairRequest(
            verifier=failure.verifier, commit=failure.commit, problem=failure.detail, number=number, limit=limit
        )
        self._requests.append(request)
        await self._edit(editor, "repair", request)

    async def _experiment(self) -> None:
        """Stops at an experiment that helps and does no harm. Otherwise the best one is developed further."""
        tried = self._tried
        while len(tried) < self._config.experiments and not (tried and tried[-1].better and not tried[-1].worse):
            if tried:
                await self._start_over()
            brief = self._prompt("implement", is_begun=False, problem=None, tried=[self._outcome(t) for t in tried])
            editor = self._open_editor(brief, f"experiment {len(tried) + 1}")
            await self._edit(editor, "experiment")
            tried.append(await self._measure(editor, await self._verify()))
        best = max(tried, key=lambda each: each.merit)
        await self._return_to(best)
        if best.failure:
            assert best.editor
            await self._repair(best.editor, best.failure)
        elif best.better <= best.worse:
            await self._develop(best)

    async def _develop(self, best: Trying) -> None:
        """One more go, which is kept only if it is verified and measures no worse."""
        brief = self._prompt("implement", is_begun=True, problem=self._outcome(best), tried=[])
        editor = self._open_editor(brief, "development")
        await self._edit(editor, "implement")
        if (await self._measure(editor, await self._verify())).merit < best.merit:
            await self._return_to(best)

    async def _measure(self, editor: Editor | None, failure: Finding | None) -> Trying:
        bench, revision = self._bench, self._bench.worktree.revision
        if failure:
            return Trying(editor, revision, self.note, failure)
        before = await asyncio.to_thread(bench.parent_traces)
        # Spread over the parent's range, so that harm to what worked shows as well as gains on what did not.
        order = sorted(before, key=lambda place: (bench.merit(before[place]), place))
        try:
            traces = await bench.try_items(revision, sorted(order[:: -(-len(order) // MEASURED_ITEMS)]))
        except TrialError as error:
            crash = Finding(verifier="contract", answer="fail", commit=revision.commit, detail=clip(str(error), 2000))
            self._findings.append(crash)
            return Trying(editor, revision, self.note, crash)
        lagging = sorted((t for t in traces if bench.merit(t) <= bench.merit(before[t.item])), key=bench.merit)
        worse = sum(bench.merit(trace) < bench.merit(before[trace.item]) for trace in traces)
        return Trying(editor, revision, self.note, None, len(traces) - len(lagging), worse, tuple(lagging))

    def _outcome(self, trying: Trying) -> str:
        if trying.failure:
            return trying.failure.detail.splitlines()[-1] if self._choice.facts.is_small else trying.failure.detail
        counts = f"it made {trying.better} train items better and {trying.worse} worse"
        return "\n".join([counts, *self._described(list(trying.lagging[:1]))])

    def _worst_traces(self) -> list[str]:
        traces = sorted(self._bench.parent_traces().values(), key=lambda t: (self._bench.merit(t), t.item))
        return self._described(traces[:SHOWN_ITEMS])

    def _described(self, traces: list[Trace]) -> list[str]:
        return [describe(self._bench.site, trace, 160 if self._choice.facts.is_small else 600) for trace in traces]

    async def _edit(self, editor: Editor, stage: Stage, repair: RepairRequest | None = None) -> None:
        self._bench.trajectory.stage, self._has_unseen_steps = stage, bool(self._config.command)
        self.note = await editor.edit(repair)
        self._say(self.note)
        revision = await self._bench.capture()
        if self._config.is_outside and revision.commit == self._bench.job.parent.commit and self.note.endswith("?"):
            raise HeldError("question", f"the editor changed nothing, and asked: {self.note}")
        if stage != "experiment":
            await self._checkpoint()

    def _say(self, text: str) -> None:
        """An outside agent's events have already put its words in the trace."""
        if text and (self._config.command or not self._config.is_outside):
            self._bench.trajectory.add(Step(action="say", text=text))

    async def _verify(self) -> Finding | None:
        """Returns the finding that failed, if one did."""
        bench = self._bench
        steps, self._verified_steps = bench.trajectory.steps[self._verified_steps :], len(bench.trajectory.steps)
        findings = await verify(bench, bench.worktree.revision, None if self._has_unseen_steps else steps)
        self._findings += findings
        last = findings[-1]
        if last.answer == "inconclusive":
            raise HeldError("inconclusive", last.detail)
        if last.answer == "fail" and last.verifier == "trajectory":
            await self._start_over()
        return last if last.answer == "fail" else None

    async def _checkpoint(self) -> None:
        """Our own editors' calls are replayed from the record for nothing. Those of other programs are not."""
        if self._template.checkpoints or self._config.is_outside:
            tree, work = self._bench.worktree, await asyncio.to_thread(self.record)
            trial, flags = self._bench.job.trial, tuple(tree.flags)
            await self._save(
                EditCheckpointed(trial=trial, revision=tree.revision, flags=flags, note=self.note, work=work)
            )

    async def _take_snapshot(self, source: TrialEdited | EditCheckpointed) -> None:
        self.note, self._has_snapshot = source.note, source.revision.commit != self._bench.job.parent.commit
        await self._bench.restore(source.revision)
        self._bench.worktree.flag(list(source.flags))

    async def _start_over(self) -> None:
        self._has_snapshot = False
        await self._bench.restore(self._bench.job.parent)

    async def _return_to(self, trying: Trying) -> None:
        self.note = trying.note
        if trying.revision != self._bench.worktree.revision:
            await self._bench.restore(trying.revision)

    def _prompt(self, template: str, **values: Any) -> str:
        facts = self._choice.facts
        if template == "implement" and self._plan is None and not values["is_begun"]:
            return self._brief
        return render(__package__, template, brief=self._brief, plan=self._plan, facts=facts, **values)
