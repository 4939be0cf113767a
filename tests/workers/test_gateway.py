"""Calls pass through the gateway unharmed, are metered as the upstream counts them, and are recorded."""

# ruff: noqa: F811 (An imported fixture is used by its name.)

import asyncio
import json
import time

import openai
import pytest
from pydantic import BaseModel
from pydantic_ai import Agent, BinaryContent, NativeOutput
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

from support.gateway_rig import BASE, CHAT_ROUTES, CLAUDE, GPT, KEY, QWEN, anyio_backend, rig, until  # noqa: F401
from support.scripted import Reply
from upslope_workers.gateway import ITEM_HEADER, attempt, door

pytestmark = pytest.mark.anyio
every_format = pytest.mark.parametrize(("route", "stream"), [(r, s) for r in CHAT_ROUTES for s in (False, True)])


@every_format
async def test_a_call_is_answered_metered_and_recorded(rig, route, stream):
    async with rig.caller() as caller:
        assert await caller.ask(route, "What is a graph? " * 20, stream) == "Hello from the script."
        [call] = caller.grant.calls(None)
    [usage], [request] = rig.server.billed, rig.server.requests
    usd = rig.billed_usd(2, 0.1, 10) if route == "messages" else rig.billed_usd()
    assert (call.route, call.status, call.reused) == (route, 200, False)
    assert (call.input_tokens, call.output_tokens, call.usd) == (usage.input, usage.output, pytest.approx(usd))
    assert (rig.spend.tokens, rig.spend.usd) == (rig.server.tokens, pytest.approx(usd))
    assert rig.readable(call) == ("user: " + "What is a graph? " * 20, "Hello from the script.")
    assert request.headers["authorization"] == f"Bearer {KEY}"
    assert caller.grant.token not in str(request.headers)
    assert caller.grant.waited_seconds(None) == 0


@every_format
async def test_a_pydantic_ai_agent_works_with_tools_images_and_a_schema(rig, route, stream):
    class Answer(BaseModel):
        total: int

    def add(a: int, b: int) -> int:
        return a + b

    async def drain(_, events):
        async for _ in events:
            pass

    def respond(request):
        assert (request.tools, list(request.schema["properties"])) == (["add"], ["total"])
        if not request.tool_results:
            return Reply(tool_calls=[("add", {"a": 2, "b": 3})])
        return json.dumps({"total": int(request.tool_results[0])})

    rig.server.respond = respond
    async with rig.caller() as caller:
        if route == "messages":
            model = AnthropicModel(CLAUDE, provider=AnthropicProvider(anthropic_client=caller.anthropic))
        else:
            kind = OpenAIChatModel if route == "chat" else OpenAIResponsesModel
            model = kind(GPT, provider=OpenAIProvider(openai_client=caller.openai))
        settings = {"max_tokens": 4000, "anthropic_cache": True, "thinking": route != "chat"}
        agent = Agent(
            model, instructions="Add.", tools=[add], output_type=NativeOutput(Answer), model_settings=settings
        )
        prompt = ["2 and 3", BinaryContent(b"png" * 100, media_type="image/png")]
        result = await agent.run(prompt, event_stream_handler=drain if stream else None)
        first, second = map(rig.readable, caller.grant.calls(None))
    assert result.output.total == 5
    assert "user: 2 and 3\n[image]" in first[0]
    assert first[1] == '[calls add] {"a": 2, "b": 3}'
    assert second[0].endswith(("tool: 5", "[tool result] 5"))
    assert rig.spend.tokens == rig.server.tokens


async def test_the_routes_that_write_no_text(rig):
    async with rig.caller() as caller:
        vectors = await caller.openai.embeddings.create(model=QWEN, input=["one", "two"])
        await caller.post("/pooling", model=QWEN, input="one", task="token_embed")
        await caller.post("/v1/score", model=QWEN, text_1="query", text_2=["one"])
        await caller.post("/rerank", model=QWEN, query="query", documents=["one"])
        count = await caller.anthropic.messages.count_tokens(model=CLAUDE, messages=[{"role": "user", "content": "Hi"}])
        assert [model.id async for model in caller.openai.models.list()] == [GPT, CLAUDE, QWEN]
        assert [model.id async for model in caller.anthropic.models.list()] == [GPT, CLAUDE, QWEN]
        texts = [rig.readable(call) for call in caller.grant.calls(None)]
    score = f"0: {vectors.data[0].embedding[0]}"
    assert texts == [
        ("input: one\ntwo", "[2 vectors]"),
        ("input: one", "[1 vectors]"),
        ("text_1: query\n\ntext_2: one", score),
        ("query: query\n\ndocuments: one", score),
        ("user: Hi", '{"input_tokens": 4}'),
    ]
    assert (count.input_tokens, rig.spend.tokens, rig.spend.usd) == (4, rig.server.tokens, 0)


async def test_a_call_is_completed_so_that_it_can_be_bounded(rig):
    schema = {"properties": {"reason": {}, "answer": {}}}
    async with rig.caller() as caller:
        await caller.post(response_format={"type": "json_schema", "json_schema": {"schema": schema}}, max_tokens=None)
        await caller.post(model=QWEN)
        await caller.ask("responses")
        await caller.post("/v1/messages", model=CLAUDE, messages=[])
        chunks = [
            chunk async for chunk in await caller.create("chat", stream=True, stream_options={"include_usage": True})
        ]
    hosted, own, responses, messages, _ = rig.server.requests
    assert (hosted.body["max_completion_tokens"], hosted.body["service_tier"]) == (1_024, "default")
    assert list(hosted.schema["properties"]) == ["reason", "answer"]
    assert (own.body["max_tokens"], "authorization" in own.headers) == (8_192, False)
    assert (responses.body["max_output_tokens"], responses.body["store"]) == (256, False)
    assert (messages.headers["x-api-key"], messages.headers["anthropic-version"]) == (KEY, "2023-06-01")
    assert chunks[-1].usage.completion_tokens == rig.server.billed[-1].output


@pytest.mark.parametrize("route", CHAT_ROUTES)
async def test_a_stream_is_not_buffered(rig, route):
    rig.server.respond = lambda _: Reply("A long reply, in pieces.", pause_seconds=60)
    async with rig.caller() as caller, asyncio.timeout(10):
        stream = await caller.create(route, stream=True)
        assert await anext(stream)
        rig.server.closing.set()
        assert len([event async for event in stream]) > 8


async def test_calls_are_filed_under_their_item(rig):
    async with rig.caller() as caller:
        await caller.post(headers={ITEM_HEADER: "a b"})
        await caller.post("/item/a%20b/v1/chat/completions", model="other")
        await caller.post()
        assert [call.status for call in caller.grant.calls("a b")] == [200, 400]
        assert (caller.grant.calls("a b"), len(caller.grant.calls(None))) == ([], 1)


async def test_a_token_dies_with_its_block(rig):
    async with rig.caller() as old:
        pass
    async with rig.caller() as caller:
        with pytest.raises(openai.AuthenticationError):
            await caller.openai.with_options(api_key=old.grant.token).models.list()


async def test_a_callers_mistake_is_no_fault_and_costs_nothing(rig, monkeypatch):
    monkeypatch.setattr(door, "MAX_REQUEST_BYTES", 20_000)
    rig.server.respond = lambda _: Reply("Bad temperature.", status=400)
    async with rig.caller() as caller:
        with pytest.raises(openai.BadRequestError, match=r'models\.workflow.*- "openai:gpt-9"'):
            await caller.ask("chat", model="gpt-9")
        with pytest.raises(openai.BadRequestError, match="Bad temperature"):
            await caller.ask("chat")
        replies = [await caller.post(**body) for body in ({"max_tokens": -1}, {"n": 1.5}, {"user": "x" * 20_000})]
        replies.append(await caller.post("/v1/files"))
        for content in (b"\xff", b"[" * 5000, b'{"model": "qwen", "top_p": NaN}'):
            headers = {"x-api-key": caller.grant.token}
            replies.append(await caller.http.post(f"{BASE}/v1/chat/completions", content=content, headers=headers))
        assert [reply.status_code for reply in replies] == [400, 400, 413, 404, 400, 400, 400]
        replies = [rig.readable(call)[1] for call in caller.grant.calls(None)]
    assert [reply[:7] for reply in replies] == ["[error]"] * 9
    assert (caller.grant.fault, rig.spend.tokens, len(rig.server.requests)) == (None, 0, 1)


async def test_an_endless_reply_is_cut_off(rig, monkeypatch):
    monkeypatch.setattr(attempt, "MAX_RESPONSE_BYTES", 1000)
    rig.server.respond = lambda _: "x" * 1000
    async with rig.caller() as caller:
        assert (await caller.post()).status_code == 502
    assert rig.spend.tokens > rig.server.tokens


def user(*parts):
    return [{"role": "user", "content": list(parts)}]


URL = "http://127.0.0.1:1/x"
FEATURES = [
    ("chat/completions", "web_search_options", {"web_search_options": {}}),
    ("chat/completions", "store", {"store": True}),
    ("chat/completions", "audio", {"modalities": ["text", "audio"]}),
    ("chat/completions", "service_tier", {"service_tier": "scale"}),
    ("chat/completions", "next_years_feature", {"next_years_feature": 1}),
    ("chat/completions", "remote_urls", {"messages": user({"type": "image_url", "image_url": {"url": URL}})}),
    ("chat/completions", "remote_urls", {"messages": user({"type": "text", "uuid": "1", "image_url": URL})}),
    ("responses", "web_search", {"tools": [{"type": "web_search"}]}),
    ("responses", "mcp", {"tools": [{"type": "namespace", "tools": [{"type": "mcp", "server_url": URL}]}]}),
    ("responses", "file_search", {"input": [{"type": "additional_tools", "tools": [{"type": "file_search"}]}]}),
    ("responses", "previous_response_id", {"previous_response_id": "resp_1"}),
    ("responses", "background", {"background": True}),
    ("responses", "item_reference", {"input": [{"id": "msg_1"}]}),
    ("responses", "file_id", {"input": user({"type": "input_image", "file_id": "file_1"})}),
    ("messages", "web_search", {"tools": [{"type": "web_search_20260209", "name": "web_search"}]}),
    ("messages", "mcp_servers", {"mcp_servers": [{"url": URL}]}),
    ("messages", "context_management", {"context_management": {"edits": [{"type": "compact_20260112"}]}}),
    (
        "messages",
        "remote_urls",
        {"messages": user({"type": "tool_result", "content": [{"type": "image", "source": {"url": URL}}]})},
    ),
]


async def test_a_feature_that_cannot_be_contained_is_refused_until_it_is_allowed(rig):
    for number, (path, feature, body) in enumerate(FEATURES):
        name = CLAUDE if path == "messages" else GPT
        async with rig.caller() as caller:
            reply = await caller.post(f"/v1/{path}", model=name, **body)
        assert (reply.status_code, len(rig.server.requests)) == (400, number), feature
        assert f"allow: [{feature}]" in reply.json()["error"]["message"]
        async with rig.caller(rig.model(name, allow=[feature])) as caller:
            assert (await caller.post(f"/v1/{path}", model=name, **body)).status_code == 200


@every_format
async def test_work_done_again_is_answered_from_the_record(rig, route, stream):
    rig.server.respond = lambda _: f"Reply {len(rig.server.requests)}"
    async with rig.caller(record="edit") as first:
        assert [await first.ask(route, stream=stream) for _ in range(2)] == ["Reply 1", "Reply 2"]
    async with rig.caller(record="edit") as again:
        assert [await again.ask(route, stream=stream) for _ in range(3)] == ["Reply 1", "Reply 2", "Reply 3"]
    paid, calls = first.grant.calls(None), again.grant.calls(None)
    assert [call.reused for call in calls] == [True, True, False]
    assert [(call.usd, call.response) for call in calls[:2]] == [(call.usd, call.response) for call in paid]
    assert rig.spend.tokens == rig.server.tokens


async def test_only_the_same_successful_call_is_answered_from_the_record(rig):
    replies = iter([Reply(status=400)])
    rig.server.respond = lambda _: next(replies, "Fine.")

    async def reused(item="a", body=(("seed", 1), ("top_p", 1)), **permit):
        async with rig.caller(**{"record": "edit"} | permit) as caller:
            while (await caller.post(headers={ITEM_HEADER: item}, **dict(body))).status_code == 400:
                pass
        return caller.grant.calls(item)[-1].reused

    assert not await reused()
    assert await reused(body=(("top_p", 1), ("seed", 1)), usd=0)
    assert [await reused(item="b"), await reused(record="other"), await reused(run="other")] == [False] * 3


async def test_a_reply_still_being_read_for_an_ended_grant_is_not_paid_for_twice(rig):
    rig.server.respond = lambda _: Reply("Slow.", delay_seconds=0.3)
    async with rig.caller(record="edit") as first:
        asking = asyncio.create_task(first.ask("chat"))
        await until(lambda: rig.server.requests)
        asking.cancel()
        await asyncio.wait([asking])
    started = time.monotonic()
    async with rig.caller(record="edit") as again:
        assert await again.ask("chat") == "Slow."
    assert len(rig.server.requests) == 1
    assert again.grant.waited_seconds(None) <= time.monotonic() - started
