"""Asking for a round's hypotheses."""

from functools import partial
from typing import Any, Literal

from pydantic import Field, create_model

from upslope.search.bets import other_parents
from upslope.search.context import Context
from upslope.search.evidence_tools import EvidenceTools
from upslope.search.miner import mine
from upslope.search.outside_proposer import ask_outside
from upslope.search.small_proposer import propose_one_by_one
from upslope_evidence.editing import Breadth, Kind, Risk
from upslope_evidence.errors import BudgetError, TrialError
from upslope_evidence.events import HypothesesProposed
from upslope_evidence.model_spec import ModelSpec
from upslope_evidence.records import SEED, Hypothesis
from upslope_evidence.trial import Round
from upslope_workers.conversation import Question, ReplyError
from upslope_workers.gateway import Grant
from upslope_workers.jobs import Allowance
from upslope_workers.text import clip

TURNS = 8
FIELD_CHARACTERS = {"title": 120, "mechanism": 600, "failure_mode": 600, "design": 2000}


async def propose(context: Context, round_: Round, allowance: Allowance) -> HypothesesProposed:
    experiment = context.state.experiment
    model = experiment.search_models.get("proposer")
    async with context.site.grant("proposer", str(round_.number), allowance, [model]) as grant:
        try:
            if model and experiment.rules:
                return await mine(context, round_, model, grant)
            if model and model.is_small and not experiment.proposer.is_outside:
                return await propose_one_by_one(context, round_, model, grant)
            return await _propose_all(context, round_, None if experiment.proposer.is_outside else model, grant)
        except TrialError as error:  # Its one call is larger than the whole budget.
            raise BudgetError(str(error)) from None


async def _propose_all(context: Context, round_: Round, model: ModelSpec | None, grant: Grant) -> HypothesesProposed:
    """Without a `model`, the experiment's outside proposer is asked."""
    state = context.state
    others = other_parents(context.journal, round_)
    parents = list(dict.fromkeys([round_.frontier.id, *others, SEED]))
    files = context.editable(round_.frontier) if state.experiment.editor_kind == "rewrite" else []
    tools = EvidenceTools(context).all() if model and model.uses_tools else []
    render = partial(context.prompt, model=model, round=round_)
    opening = render("propose_opening")
    prompt = render("propose", opening=opening, parents=parents, others=others, files=files, tools=tools, turns=TURNS)
    defaults = {"parent": round_.frontier.id, "file": files[0] if files else None}
    reply_type = _reply_type(parents, files, with_function=bool(files) and not model)
    try:
        if model:
            conversation = context.conversation(model, grant, f"propose {round_.number}")
            question = Question(prompt, tools, TURNS + 2 if tools else 2, shared_characters=len(opening))
            reply = await conversation.ask(question, reply_type)
        else:
            reply = await ask_outside(context, round_.frontier, grant, prompt, reply_type, defaults)
    except ReplyError as error:
        return HypothesesProposed(hypotheses=(), error=str(error))
    proposed = reply.hypotheses[: state.experiment.search.hypotheses]
    return HypothesesProposed(hypotheses=tuple(_tidy(defaults | each.model_dump()) for each in proposed))


def _reply_type(parents: list[str], files: list[str], *, with_function: bool) -> Any:
    """A choice is an enum, and is left out when there is only one."""
    fields: dict[str, Any] = dict.fromkeys(FIELD_CHARACTERS, str) | {"items": (list[str], [])}
    fields |= {"kind": (Kind | None, None), "breadth": (Breadth | None, None), "risk": (Risk | None, None)}
    fields |= {"function": (str | None, None)} if with_function else {}
    for name, options in (("parent", parents), ("file", files)):
        if len(options) > 1:
            fields[name] = Literal[tuple(options)]
    each: Any = create_model("Hypothesis", **fields)
    return create_model("Hypotheses", hypotheses=(list[each], Field(min_length=1)))


def _tidy(fields: dict[str, Any]) -> Hypothesis:
    texts = {name: clip(fields[name].strip(), most) for name, most in FIELD_CHARACTERS.items()}
    return Hypothesis(**fields | texts | {"title": " ".join(texts["title"].split()), "items": fields["items"][:3]})
