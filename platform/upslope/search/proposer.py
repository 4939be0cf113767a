"""Asking for a round's hypotheses."""

from typing import Annotated, Any, Literal

from pydantic import Field, create_model

from upslope.search.context import Context
from upslope.search.evidence_tools import EvidenceTools
from upslope_evidence.events import HypothesesProposed
from upslope_evidence.model_spec import ModelSpec
from upslope_evidence.records import Hypothesis
from upslope_evidence.state import Round, Trial
from upslope_workers.conversation import Conversation, Question, ReplyError
from upslope_workers.jobs import Allowance
from upslope_workers.text import clip

TURNS = 8
MOST_PARENTS = 5
FIELD_CHARACTERS = {"title": 120, "mechanism": 600, "failure_mode": 600, "design": 2000}
SAMPLING = {"temperature": 0.9, "min_p": 0.05}


async def propose(context: Context, round_: Round, allowance: Allowance) -> HypothesesProposed:
    state, site = context.state, context.site
    model, wanted = state.experiment.search_models["proposer"], state.experiment.search.hypotheses
    parents = _parents(context, model)
    files = context.editable(state.frontier) if state.experiment.editor_kind == "rewrite" else []
    prompt = context.prompt(
        "propose", model, round=round_, parents=parents, files=files, tools=model.uses_tools, turns=TURNS
    )
    tools = EvidenceTools(context).all() if model.uses_tools else []
    async with site.grant("proposer", str(round_.number), allowance, [model]) as grant:
        conversation = Conversation(site, model, grant, context.prompt("role", model), f"propose {round_.number}")
        try:
            question = Question(prompt, tools, TURNS + 2 if tools else 2, sampling=SAMPLING)
            reply: Any = await conversation.ask(question, _reply_type(model, wanted, parents, files))
        except ReplyError as error:
            return HypothesesProposed(hypotheses=(), error=str(error))
    defaults = {"parent": state.frontier.id, "file": files[0] if files else None}
    return HypothesesProposed(
        hypotheses=tuple(_tidy(defaults | each.model_dump()) for each in reply.hypotheses[:wanted])
    )


def _parents(context: Context, model: ModelSpec) -> list[Trial]:
    """A small model cannot weigh one parent against another, so it builds on the frontier."""
    state = context.state
    best = [trial for trial in state.ranked() if trial is not state.frontier][: MOST_PARENTS - 2]
    return list(
        {trial.id: trial for trial in [state.frontier, *([] if model.is_small else [*best, state.seed])]}.values()
    )


def _reply_type(model: ModelSpec, wanted: int, parents: list[Trial], files: list[str]) -> Any:
    """A choice is an enum, and is left out when there is only one."""
    text = Annotated[str, Field(min_length=1, max_length=120 if model.is_small else None)]
    fields: dict[str, Any] = dict.fromkeys(FIELD_CHARACTERS, text)
    for name, options in (("parent", [trial.id for trial in parents]), ("file", files)):
        if len(options) > 1:
            fields[name] = Literal[tuple(options)]
    count = Field(min_length=wanted, max_length=wanted) if model.is_small else Field(min_length=1)
    each: Any = create_model("Hypothesis", **fields)
    return create_model("Hypotheses", hypotheses=(list[each], count))


def _tidy(fields: dict[str, Any]) -> Hypothesis:
    texts = {name: clip(fields[name].strip(), most) for name, most in FIELD_CHARACTERS.items()}
    return Hypothesis(**fields | texts | {"title": " ".join(texts["title"].split())})
