"""Our own calls, through a real gateway, against servers that cut, refuse, break off and limit their replies."""

import json
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel
from pydantic_ai import messages as m
from pydantic_ai.models import ModelRequestParameters

from support.gateway_rig import CLAUDE, GPT, QWEN, anyio_backend, rig  # noqa: F401
from support.limited import Limited
from support.scripted import Reply
from support.team import structured
from support.vendor_rig import MODELS, vendors  # noqa: F401
from upslope_evidence.experiment import Budget
from upslope_evidence.model_spec import ModelSpec
from upslope_workers.asking.errors import CutOffError, OutOfContextError, ReplyError
from upslope_workers.asking.history import REMOVED_RESULT, ContextWindow
from upslope_workers.conversation import Conversation, Question

pytestmark = pytest.mark.anyio
every_model = pytest.mark.parametrize("name", [GPT, CLAUDE, QWEN])


class Answer(BaseModel):
    word: str


def conversation(gateway, spec, grant, usd=5):
    experiment = SimpleNamespace(search=SimpleNamespace(seed=0), budget=Budget(usd=usd))
    site = SimpleNamespace(experiment=experiment, start=SimpleNamespace(experiment=experiment), gateway=gateway)
    return Conversation(site, spec, grant, "", "test")


@pytest.fixture
def ask(rig):  # noqa: F811
    """Asks one question of a script, in a conversation of its own. `fields` are the model's."""

    async def ask(respond, model, question=None, output=Answer, record="", usd=5, **fields):
        rig.server.respond, spec = respond, ModelSpec(**rig.model(model).model_dump() | fields)
        async with rig.caller(spec, **({"record": record} if record else {})) as caller:
            return await conversation(rig.gateway, spec, caller.grant, usd).ask(question or Question("Which?"), output)

    ask.server = rig.server
    return ask


def answering(**how):
    def respond(request):
        reply = structured(request, {"word": "this"})
        return Reply(**({"text": reply} if isinstance(reply, str) else {"tool_calls": reply.tool_calls}), **how)

    return respond


def in_turn(*scripts):
    left = iter(scripts)
    return lambda request: next(left)(request)


def caps(ask):
    return [request.cap for request in ask.server.requests]


@pytest.mark.parametrize(
    ("model", "fields", "effort", "sent"),
    [
        (GPT, {}, "high", {"reasoning": {"effort": "high"}}),
        (GPT, {"name": "openai:unheard-of"}, "low", {"reasoning": {"effort": "low"}}),
        (CLAUDE, {}, "max", {"output_config": {"effort": "max"}, "thinking": {"type": "adaptive"}}),
        (CLAUDE, {"name": "anthropic:claude-haiku-4-5"}, "high", {"thinking": {"budget_tokens": 16_384 - 4096}}),
        (QWEN, {}, "none", {"reasoning_effort": "none"}),
    ],
)
async def test_effort_is_sent_in_each_vendors_own_form(ask, model, fields, effort, sent):
    assert (await ask(answering(), model, effort=effort, price={"input": 1, "output": 5}, **fields)).word == "this"
    [request] = ask.server.requests
    for name, value in sent.items():
        assert request.body[name].items() >= value.items() if isinstance(value, dict) else request.body[name] == value
    assert request.body["stream"]


@every_model
async def test_an_explicit_cap_is_sent_whatever_the_budget_or_the_role_and_is_never_passed(ask, name):
    fields = {"max_output_tokens": 30_000, "context_tokens": 100_000, "usd": 0.5}
    await ask(answering(thinking_tokens=25_000), name, Question("Rank.", max_tokens=4096), **fields)
    with pytest.raises(CutOffError, match=r"cut off at 30,000 tokens.*`max_output_tokens`.*`effort`"):
        await ask(answering(thinking_tokens=40_000), name, **fields)
    assert caps(ask) == [30_000, 30_000]


@every_model
async def test_a_cut_reply_is_asked_for_again_with_more_room_and_replayed_for_nothing(ask, name):
    for _ in range(2):
        answer = await ask(answering(thinking_tokens=25_000), name, record="same", usd=50, context_tokens=200_000)
        assert (answer.word, caps(ask)) == ("this", [16_384, 64_000])


async def test_the_cap_grows_only_as_far_as_the_budget_and_the_model_allow(ask):
    with pytest.raises(CutOffError, match="cut off at 40,000 tokens"):
        await ask(answering(thinking_tokens=10**6), GPT, usd=0.5)
    assert caps(ask) == [8000, 32_000, 40_000]
    ask.server.requests.clear()
    await ask(Limited(answering(thinking_tokens=25_000), "output", 32_768), GPT)
    await ask(Limited(answering(), "output", 4096), GPT)
    assert caps(ask) == [16_384, 64_000, 32_000, 16_384, 8192, 4096]


async def test_a_short_answer_gets_a_small_cap_only_from_a_model_that_does_not_think(ask):
    for effort in (None, "none", "low"):
        await ask(answering(), QWEN, Question("Rank.", max_tokens=4096), effort=effort, context_tokens=100_000)
    await ask(answering(), CLAUDE, Question("Rank.", max_tokens=4096), usd=50)
    assert caps(ask) == [4096, 4096, 16_384, 16_384]


@pytest.mark.parametrize("provider", MODELS)
async def test_broken_streams_refusals_and_cuts_are_tried_again_without_using_a_turn(vendors, provider):  # noqa: F811
    broken = Reply("The start of a long reply.", stream_error="overloaded_error")
    faults = [lambda _: broken, answering(refuses=True), answering(thinking_tokens=10**6)]
    vendors.server.respond, spec = in_turn(*faults, answering()), vendors.spec(provider, context_tokens=100_000)
    async with vendors.caller(spec) as caller:
        asking = conversation(vendors.gateway, spec, caller.grant, usd=50)
        assert (await asking.ask(Question("Which?", turns=1), Answer)).word == "this"
        assert [request.cap for request in vendors.server.requests] == [16_384] * 3 + [50_000]
        vendors.server.respond = answering(refuses=True)
        with pytest.raises(ReplyError, match="refused to answer, 3 times"):
            await asking.ask(Question("And now?"), Answer)


@every_model
async def test_a_stream_whose_connection_is_lost_is_tried_again(ask, name):
    assert (await ask(in_turn(answering(cut=True), answering()), name)).word == "this"


async def test_thinking_that_trimming_has_made_stale_is_dropped_without_a_warning(ask):
    stale = Reply(
        "Invalid `signature` in `thinking` block. The block is bound to a different conversation.", status=400
    )
    await ask(lambda request: answering()(request) if b"drop_block" in request.raw else stale, CLAUDE)
    assert caps(ask) == [16_384] * 2


def reading(pages):
    """A model that reads this many pages of 3,000 tokens, one a turn, and then answers."""
    read = []

    def page(number: int) -> str:
        """Reads a page."""
        read.append(number)
        return f"PAGE {number} " + "word " * 2400

    def respond(request):
        assert "THE TASK" in request.text and (not read or f"PAGE {read[-1]} " in request.tool_results[-1])
        return Reply(tool_calls=[("page", {"number": len(read)})]) if len(read) < pages else answering()(request)

    return respond, Question("THE TASK", [page], turns=pages + 1)


async def test_a_long_conversation_stays_within_the_window_that_vllm_reports(ask):
    respond, question = reading(8)
    ask.server.models = [{"id": QWEN, "max_model_len": 16_384}]
    server = Limited(respond, "vllm", 16_384)
    assert (await ask(server, QWEN, question)).word == "this"
    assert server.rejected == [] and REMOVED_RESULT in ask.server.requests[-1].tool_results


@pytest.mark.parametrize(
    ("kind", "name"),
    [("vllm", QWEN), ("llama.cpp", QWEN), ("anthropic", CLAUDE), ("openai", GPT), ("tokens a minute", GPT)],
)
async def test_a_limit_that_shows_only_in_an_error_is_learned_from_it(ask, kind, name):
    respond, question = reading(5)
    server = Limited(respond, kind, 10_000)
    assert (await ask(server, name, question)).word == "this"
    assert 1 <= len(server.rejected) <= 4


async def test_a_window_that_nothing_fits_ends_in_the_servers_own_words(ask):
    with pytest.raises(OutOfContextError, match="maximum context length is 100 tokens"):
        await ask(Limited(answering(), "vllm", 100), QWEN)


@settings(derandomize=True, database=None, max_examples=40, deadline=None)
@given(st.lists(st.lists(st.integers(0, 30_000), min_size=1, max_size=3), max_size=8), st.integers(2000, 20_000))
def test_a_trimmed_history_fits_and_keeps_the_task_and_a_result_for_each_call(turns, tokens):
    window, history = ContextWindow(tokens, is_certain=True), [m.ModelRequest([m.UserPromptPart("THE TASK")])]
    for turn, sizes in enumerate(turns):
        ids = [f"{turn}.{number}" for number in range(len(sizes))]
        history.append(m.ModelResponse([m.ToolCallPart("read", json.dumps({"path": id_}), id_) for id_ in ids]))
        results = [m.ToolReturnPart("read", "x" * size, id_) for id_, size in zip(ids, sizes, strict=True)]
        history.append(m.ModelRequest(results))
        sent, cap = window.fit(history, ModelRequestParameters(), 4096)
        parts = [part for message in sent for part in message.parts]
        calls, returned = (
            [part.tool_call_id for part in parts if isinstance(part, kind)]
            for kind in (m.ToolCallPart, m.ToolReturnPart)
        )
        assert parts[0].content == "THE TASK" and calls == returned and calls[-len(ids) :] == ids
        assert sum(len(getattr(part, "content", "")) for part in parts) / 3 + cap <= tokens
        assert cap >= min(4096, tokens // 2)
        assert [len(part.content) for part in history[-1].parts] == sizes
