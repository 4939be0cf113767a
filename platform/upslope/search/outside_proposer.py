"""An outside agent, or any command, as the proposer. It reads the train evidence from a read-only folder."""

import asyncio
import json
from collections.abc import Mapping
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from upslope.search.context import Context
from upslope_evidence.errors import TrialError
from upslope_evidence.trial import Trial
from upslope_workers.conversation import ReplyError
from upslope_workers.editors.base import Trajectory
from upslope_workers.editors.coding_agent import Session
from upslope_workers.editors.command import write_traces
from upslope_workers.editors.outside import Errand, follow, launch_of
from upslope_workers.editors.rewrite import code_in
from upslope_workers.gateway import Grant
from upslope_workers.scratch import scratch
from upslope_workers.text import clip, render
from upslope_workers.watch import TimeLimitError, supervise

# Every trial has its line in trials.jsonl. So that a round's cost is bounded, only this many have their files.
MOST_BUNDLES = 20


async def ask_outside(
    context: Context,
    frontier: Trial,
    grant: Grant,
    prompt: str,
    reply_type: type[BaseModel],
    defaults: Mapping[str, Any],
) -> Any:
    """Raises ReplyError if the proposer fails in any way. `defaults` fill in what a hypothesis leaves out."""
    site, state = context.site, context.state
    config, model = state.experiment.proposer, state.experiment.models.of("proposer")
    schema = json.dumps(reply_type.model_json_schema())
    prompt = render(__package__, "outside", role=context.prompt("role", None), prompt=prompt, schema=schema)
    assert frontier.revision
    async with AsyncExitStack() as stack:
        folder = stack.enter_context(scratch(site.cache))
        tree, evidence = (await stack.enter_async_context(site.trees.lend(frontier.revision))).path, folder / "evidence"
        await _lay_out(context, evidence)
        (evidence / "brief.md").write_text(prompt + "\n", encoding="utf-8")
        (evidence / "schema.json").write_text(schema)
        env = {"UPSLOPE_EVIDENCE": str(evidence), "UPSLOPE_BRIEF": str(evidence / "brief.md")}
        env["UPSLOPE_PROPOSER_MODEL"] = model.model if model else ""
        errand = Errand(site, Trajectory(grant, config, "proposer"), tree, False, evidence, env)
        try:
            work = _run_command(errand) if config.command else _run_agent(errand, prompt, folder / "memory")
            answer, _ = await supervise(work, config.seconds, grant)
        except TrialError as error:
            if error is grant.fault:
                raise
            is_late = isinstance(error, TimeLimitError)
            problem = f"it ran past proposer.seconds ({config.seconds:g})" if is_late else error
            raise ReplyError(f"the proposer failed: {problem}") from None
    return _parse(answer, reply_type, defaults)


async def _run_command(errand: Errand) -> str:
    lines: list[bytes] = []
    launch = launch_of(errand, ["sh", "-c", errand.trajectory.config.command or ""])
    if problem := await follow(errand.site, launch, "", lines.append):
        raise TrialError(f"its command {problem}")
    return b"\n".join(lines).decode(errors="replace")


async def _run_agent(errand: Errand, prompt: str, memory: Path) -> str:
    model = errand.site.experiment.search_models["proposer"]
    memory.mkdir()
    return await Session(errand.trajectory.config.kind, model, memory).ask(
        errand, prompt.replace("$UPSLOPE_EVIDENCE", str(errand.folder))
    )


async def _lay_out(context: Context, folder: Path) -> None:
    """Of dev it holds only totals, and of test nothing."""
    state = context.state
    ended = [trial for trial in state.trials.values() if trial.end]
    folder.mkdir()
    (folder / "trials.jsonl").write_text("".join(json.dumps(_row(context, trial)) + "\n" for trial in ended))
    wanted = [state.frontier, state.seed, *state.ranked()[: MOST_BUNDLES // 4], *reversed(ended)]
    for name in list(dict.fromkeys(trial.id for trial in wanted))[:MOST_BUNDLES]:
        await asyncio.to_thread(_write_bundle, context, name, folder / "trials" / name)


def _row(context: Context, trial: Trial) -> dict[str, Any]:
    return {
        "id": trial.id,
        "parent": trial.parent,
        "status": trial.status,
        "reason": trial.reason,
        "scores": {split: score for split, score in trial.scores.items() if split != "test"},
        "hypothesis": trial.hypothesis.model_dump(exclude={"parent"}),
        "analysis": trial.analysis and trial.analysis.model_dump(),
    }


def _write_bundle(context: Context, trial: str, folder: Path) -> None:
    journal = context.journal
    folder.mkdir(parents=True)
    (folder / "patch.diff").write_text(journal.patch(trial), encoding="utf-8")
    write_traces(folder / "train.jsonl", context.site, journal.each_trace(trial, "train"))


def _parse(answer: str, reply_type: type[BaseModel], defaults: Mapping[str, Any]) -> Any:
    try:
        given = json.loads(code_in(answer) or answer)
        if isinstance(given, dict) and isinstance(listed := given.get("hypotheses"), list):
            given["hypotheses"] = [{**defaults, **each} if isinstance(each, dict) else each for each in listed]
        return reply_type.model_validate(given)
    except ValidationError as error:
        first = error.errors()[0]
        problem = f"{'.'.join(map(str, first['loc'])) or 'the reply'}: {first['msg']}"
    except (ValueError, RecursionError):
        problem = f"it is not JSON: {clip(answer.strip(), 300)!r}"
    raise ReplyError(f"the proposer's reply does not fit its schema: {problem}")
