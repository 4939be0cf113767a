"""Four short texts on each trial, written in one call while the search goes on."""

from typing import Annotated, Any

from pydantic import Field, create_model

from upslope.search.context import Context
from upslope_evidence.errors import AccountError, BudgetError, OutageError, TrialError
from upslope_evidence.events import TrialAnalysed
from upslope_evidence.records import Analysis
from upslope_evidence.state import Trial
from upslope_workers.conversation import Conversation, Question, ReplyError
from upslope_workers.evaluation.describe import describe
from upslope_workers.jobs import Allowance
from upslope_workers.text import clip

MAX_TOKENS = 4096
TEXT_CHARACTERS = 600
SMALL_TEXT_CHARACTERS = 80


async def analyse(context: Context, trial: Trial, allowance: Allowance) -> TrialAnalysed:
    """The search does not depend on it, so a failure is only recorded."""
    model = context.state.experiment.search_models["analyst"]
    text = Annotated[str, Field(max_length=SMALL_TEXT_CHARACTERS if model.is_small else None)]
    fields: dict[str, Any] = dict.fromkeys(Analysis.model_fields, text)
    traces = {trace.item: trace for trace in context.traces(trial.id)}
    fixed, broken = (
        [describe(context.site, traces[item], 400) for item in items[:2]] for items in context.moved(trial)
    )
    parent = context.state.trials[trial.hypothesis.parent]
    patch = context.journal.patch(trial.id)
    prompt = context.prompt("analyse", model, trial=trial, parent=parent, patch=patch, fixed=fixed, broken=broken)
    async with context.site.grant("analyst", trial.id, allowance, [model], trial.id) as grant:
        conversation = Conversation(context.site, model, grant, context.prompt("role", model), f"analyse {trial.id}")
        try:
            reply: Any = await conversation.ask(
                Question(prompt, max_tokens=MAX_TOKENS), create_model("Analysis", **fields)
            )
        except (ReplyError, AccountError, BudgetError, OutageError, TrialError) as error:
            return TrialAnalysed(trial=trial.id, analysis=None, error=str(error))
    return TrialAnalysed(trial=trial.id, analysis=Analysis(**{k: clip(v, TEXT_CHARACTERS) for k, v in reply}))
