"""The contract of a provider: each real client reaches it through the gateway, and is metered at its prices."""

# ruff: noqa: F811 (An imported fixture is used by its name.)

import asyncio
import json
import sys
from typing import get_args

import httpx2
import pytest
from pydantic import BaseModel
from pydantic_ai import Agent, CachePoint

from support import clients
from support.gateway_rig import KEY, anyio_backend  # noqa: F401
from support.scripted import Reply
from support.vendor_rig import ANSWER, MODELS, run_clients, vendors  # noqa: F401
from support.vendors import AWS_KEY_ID
from upslope_evidence import model_spec
from upslope_evidence.errors import AccountError, InputError
from upslope_evidence.model_spec import ModelSpec
from upslope_graders import judge
from upslope_workers.gateway import check_access
from upslope_workers.gateway.providers import PROVIDERS, Connection, provider_of

pytestmark = pytest.mark.anyio
every_provider = pytest.mark.parametrize("provider", MODELS)
CONVERSE = f"/model/{clients.BEDROCK}/converse"
HELLO = {"messages": [{"role": "user", "content": [{"text": "Hello?"}]}]}
# The path and body of a streamed call in each format that is not OpenAI's or Anthropic's.
STREAMS = {
    "bedrock": (f"{CONVERSE}-stream", HELLO),
    "google": (
        f"/v1beta/models/{clients.GEMINI}:streamGenerateContent?alt=sse",
        {"contents": [{"parts": [{"text": "Hi"}]}]},
    ),
    "ollama": ("/api/generate", {"model": clients.LLAMA, "prompt": "Hello?"}),
}


def test_every_provider_is_implemented_and_tested():
    assert set(get_args(model_spec.Provider)) == set(PROVIDERS) == {*MODELS, "local"}


async def test_the_vendors_sdks_run_unchanged(vendors):
    await run_clients(vendors, sys.executable, "sdk_")
    azure = {each.path for each in vendors.server.requests if "api-key" in each.headers}
    assert azure == {
        "/openai/deployments/gpt-4o/chat/completions?api-version=2024-10-21",
        "/openai/deployments/gpt-4o/chat/completions?api-version=2025-04-01-preview",
        "/openai/responses?api-version=2025-04-01-preview",
        "/openai/v1/chat/completions",
    }


@every_provider
async def test_the_search_can_use_tools_and_get_a_typed_reply(vendors, provider):
    class Sum(BaseModel):
        total: int

    def add(a: int, b: int) -> int:
        return a + b

    async def drain(_, events):
        async for _ in events:
            pass

    def respond(request):
        assert request.cap == 4000
        if not request.tool_results:
            return Reply(tool_calls=[("add", {"a": 2, "b": 3})])
        assert "5" in request.tool_results[0]
        return Reply(tool_calls=[("final_result", {"total": 5})]) if "final_result" in request.tools else '{"total": 5}'

    vendors.server.respond = respond
    spec = vendors.spec(provider)
    transport = httpx2.AsyncHTTPTransport(uds=str(vendors.gateway.socket))
    async with vendors.caller(spec) as caller, httpx2.AsyncClient(transport=transport, timeout=None) as http:
        model = provider_of(spec).client(Connection(vendors.gateway.socket, caller.grant.token, http))
        settings = {"max_tokens": 4000, "cache": spec.hosted, "openai_store": False, "thinking": "low"}
        agent = Agent(model, instructions="Add.", tools=[add], output_type=Sum, model_settings=settings)
        prompt = ["2 and ", CachePoint(), "3"] if spec.hosted else "2 and 3"
        assert (await agent.run(prompt, event_stream_handler=drain)).output.total == 5
        first, second = map(vendors.readable, caller.grant.calls(None))
    assert (first[1].strip(), "5" in second[0].splitlines()[-1]) == ('[calls add] {"a": 2, "b": 3}', True)
    fresh, cached, output = MODELS[provider][2]
    assert vendors.spend.tokens == vendors.server.tokens
    assert vendors.spend.usd == pytest.approx(vendors.server.bill(fresh, output, cached), abs=1e-8)


@every_provider
async def test_it_can_be_the_judge(vendors, provider, monkeypatch):
    vendors.server.respond = lambda _: json.dumps({"clear": {"reason": "It is.", "rating": 3}})
    spec = vendors.spec(provider)
    await vendors.gateway.prepare([spec])
    async with vendors.caller(spec) as caller, vendors.on_tcp() as url:
        env = caller.grant.env(url) | {"UPSLOPE_JUDGE_MODEL": spec.model, "UPSLOPE_JUDGE_PROVIDER": provider}
        env["UPSLOPE_JUDGE_EFFORT"] = "medium"
        monkeypatch.setattr(judge, "os", type("Os", (), {"environ": env}))
        ratings = await asyncio.to_thread(judge.rate, {"clear": "It is clear."}, {"output": "A graph."})
    [request] = vendors.server.requests
    assert (ratings["clear"].score, "A graph." in request.text) == (0.75, True)
    assert (b'"medium"' in request.raw) == (provider != "bedrock")


@every_provider
async def test_a_wrong_or_missing_key_is_found_before_any_call(vendors, provider, monkeypatch):
    spec, variable = vendors.spec(provider), MODELS[provider][1]
    monkeypatch.setenv(variable, "wrong-key-0123456789")
    with pytest.raises(InputError, match=f"refuses the key in {variable}"):
        await vendors.gateway.prepare([spec])
    monkeypatch.delenv(variable)
    if spec.hosted:
        with pytest.raises(InputError, match=variable.replace("GEMINI", "GOOGLE")):
            check_access([spec], {})
    assert not vendors.server.requests


async def test_a_key_that_google_refuses_during_a_run_is_the_accounts_fault(vendors, monkeypatch):
    monkeypatch.setenv("GEMINI_API_KEY", "wrong-key-0123456789")
    async with vendors.caller(vendors.spec("google")) as caller:
        await caller.post(STREAMS["google"][0], **STREAMS["google"][1])
    assert isinstance(caller.grant.fault, AccountError)


async def test_bedrock_is_called_with_a_signature_when_there_is_no_api_key(vendors, monkeypatch):
    monkeypatch.delenv("AWS_BEARER_TOKEN_BEDROCK")
    session_token = "dummy/session+token="
    credentials = {"AWS_ACCESS_KEY_ID": AWS_KEY_ID, "AWS_SECRET_ACCESS_KEY": KEY, "AWS_SESSION_TOKEN": session_token}
    for name, value in (credentials | {"AWS_REGION": "eu-west-3"}).items():
        monkeypatch.setenv(name, value)
    spec = vendors.spec("bedrock")
    await vendors.gateway.prepare([spec])
    async with vendors.new_gateway(share_at_risk=0) as from_sidecar:
        for gateway in (vendors.gateway, from_sidecar):
            async with vendors.caller(spec, gateway=gateway) as caller:
                assert (await caller.post(CONVERSE, **HELLO)).status_code == 200
    assert all("/eu-west-3/bedrock/" in each.headers["authorization"] for each in vendors.server.requests)
    vendors.server.key = "rotated"
    async with vendors.new_gateway(patience_seconds=0.3) as gateway, vendors.caller(spec, gateway=gateway) as caller:
        reply = await caller.post(CONVERSE, **HELLO)
    assert isinstance(caller.grant.fault, AccountError)
    assert "x-amz-security-token:[secret]" in reply.text and session_token not in reply.text


@pytest.mark.parametrize("provider", STREAMS)
async def test_a_stream_in_another_framing_is_retried_replayed_and_ended_by_an_error(vendors, provider):
    path, body = STREAMS[provider]
    fates = iter([Reply(ANSWER, stream_error="overloaded_error", errs_early=True), ANSWER])
    vendors.server.respond = lambda _: next(fates, Reply(ANSWER, stream_error="overloaded_error", drip_seconds=0.05))
    replies = []
    for record in ("same", "same", "other"):
        async with vendors.caller(vendors.spec(provider), record=record) as caller:
            replies.append(await caller.post(path, **body))
    live, replayed, broken = replies
    assert (live.content, live.headers["content-type"]) == (replayed.content, replayed.headers["content-type"])
    assert (len(vendors.server.requests), caller.grant.fault) == (3, None)
    mark = {"bedrock": b"modelStreamErrorException", "google": b'\ndata: {"error":{"code":503', "ollama": b'"error":{'}
    assert mark[provider] in broken.content and mark[provider] not in live.content


GENERATE = f"/v1beta/models/{clients.GEMINI}:generateContent"
PARTS = {"contents": [{"parts": [{"text": "Hi"}]}]}


@pytest.mark.parametrize(
    ("provider", "path", "body", "feature"),
    [
        ("google", GENERATE, PARTS | {"tools": [{"google_search": {}}]}, "googleSearch"),
        ("google", GENERATE, PARTS | {"cached_content": "cachedContents/1"}, "cachedContent"),
        ("google", GENERATE, PARTS | {"generationConfig": {"responseModalities": ["IMAGE"]}}, "image"),
        ("google", GENERATE, {"contents": [{"parts": [{"file_data": {"file_uri": "gs://a/b"}}]}]}, "remote_urls"),
        ("google", GENERATE, {"contents": [{"parts": [{"inlineData": {"mimeType": "video/mp4"}}]}]}, "video"),
        ("bedrock", CONVERSE, HELLO | {"toolConfig": {"tools": [{"systemTool": {"name": "web"}}]}}, "systemTool"),
        ("bedrock", CONVERSE, HELLO | {"guardrailConfig": {"guardrailIdentifier": "g"}}, "guardrailConfig"),
        ("bedrock", CONVERSE, HELLO | {"serviceTier": {"type": "priority"}}, "service_tier"),
        ("bedrock", CONVERSE, HELLO | {"performanceConfig": {"latency": "optimized"}}, "performanceConfig"),
        (
            "bedrock",
            CONVERSE,
            {"additionalModelRequestFields": {"max_tokens": 9}},
            "additionalModelRequestFields.max_tokens",
        ),
        ("bedrock", CONVERSE, {"messages": [{"content": [{"image": {"source": {"s3Location": {}}}}]}]}, "remote_urls"),
        ("openrouter", "/v1/chat/completions", {"model": clients.ROUTED, "models": ["openai/o1-pro"]}, "models"),
        ("openrouter", "/v1/chat/completions", {"model": clients.ROUTED, "plugins": [{"id": "web"}]}, "plugins"),
        ("ollama", "/api/generate", {"model": clients.LLAMA, "prompt": "Hi", "template": "{{ .Prompt }}"}, "template"),
        (
            "vllm",
            "/v1/chat/completions",
            {"model": "qwen", "chat_template_kwargs": {"chat_template": "x"}},
            "chat_template_kwargs",
        ),
    ],
)
async def test_what_cannot_be_priced_or_contained_is_refused_in_every_format(vendors, provider, path, body, feature):
    async with vendors.caller(vendors.spec(provider)) as caller:
        reply = await caller.post(path, **body)
    assert (reply.status_code, vendors.server.requests) == (400, [])
    assert f"allow: [{feature}]" in reply.json()["error"]["message"]


async def test_another_models_own_format_on_bedrock_is_pointed_to_converse(vendors):
    name = "us.amazon.nova-pro-v1:0"
    async with vendors.caller(ModelSpec(name=f"bedrock:{name}")) as caller:
        invoked = await caller.post(f"/model/{name}/invoke", **HELLO)
        top_k = {"inferenceConfig": {"topK": 20}}
        conversed = await caller.post(f"/model/{name}/converse", **HELLO, additionalModelRequestFields=top_k)
    assert (invoked.status_code, "Use Converse" in invoked.text, conversed.status_code) == (400, True, 200)


async def test_each_provider_gets_the_cap_and_the_settings_that_bound_its_bill(vendors):
    async with vendors.caller(*map(vendors.spec, MODELS)) as caller:
        await caller.post(model=clients.LLAMA, max_completion_tokens=50)
        await caller.post(model=clients.ROUTED, max_completion_tokens=50, provider={"max_price": {"prompt": 1}})
        await caller.post(GENERATE, **PARTS, generation_config={"max_output_tokens": 50, "candidate_count": 3})
        await caller.post(model="qwen", chat_template_kwargs={"reasoning_effort": "low", "enable_thinking": False})
        wrong_format = await caller.post("/api/chat", model=clients.GPT)
        calls = caller.grant.calls(None)
    ollama, routed, gemini, vllm = vendors.server.requests
    assert ollama.body["max_tokens"] == routed.body["max_tokens"] == gemini.cap == 50
    assert routed.body["provider"] == {"max_price": {"prompt": 1, "completion": 10}}
    assert 150 < calls[2].reserved_tokens - 512 < 400
    assert vllm.body["chat_template_kwargs"]["reasoning_effort"] == "low"
    assert (wrong_format.status_code, "cannot be called in the ollama format" in wrong_format.text) == (404, True)


@pytest.mark.parametrize(
    ("name", "variables", "address"),
    [
        (
            "azure:x",
            {"AZURE_OPENAI_ENDPOINT": "https://r.openai.azure.com/openai/v1/"},
            "https://r.openai.azure.com/openai",
        ),
        ("bedrock:x", {"AWS_REGION": "eu-west-3"}, "https://bedrock-runtime.eu-west-3.amazonaws.com"),
        ("google:x", {}, "https://generativelanguage.googleapis.com/v1beta"),
        ("openrouter:x", {}, "https://openrouter.ai/api/v1"),
        ("ollama:x", {}, "http://127.0.0.1:11434/v1"),
        ("ollama:x", {"OLLAMA_HOST": "0.0.0.0"}, "http://127.0.0.1:11434/v1"),
        ("ollama:x", {"OLLAMA_HOST": "gpu:9000"}, "http://gpu:9000/v1"),
    ],
)
def test_an_address_comes_from_the_vendors_usual_variables(monkeypatch, name, variables, address):
    provider = provider_of(ModelSpec(name=name))
    for variable in provider.address_variables:
        monkeypatch.delenv(variable, raising=False)
    for variable, value in variables.items():
        monkeypatch.setenv(variable, value)
    assert provider.address() == address
