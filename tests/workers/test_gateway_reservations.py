"""Prices are known, counts are not believed in our favour, and what a call reserves is close to what it can cost."""

# ruff: noqa: F811 (An imported fixture is used by its name.)

import asyncio
import base64
import io
import random
import threading

import jsonschema
import pytest
from PIL import Image
from pydantic import ValidationError
from pypdf import PdfWriter

from support import clients
from support.gateway_rig import CHAT_ROUTES, anyio_backend  # noqa: F401
from support.scripted import Reply
from support.vendor_rig import ANSWER, vendors  # noqa: F401
from upslope.intake.schema import experiment_schema
from upslope_evidence.errors import BudgetError, InputError
from upslope_evidence.ledger_rules import Limits
from upslope_evidence.model_spec import ModelSpec
from upslope_workers.gateway import check_price
from upslope_workers.gateway.formats import ROUTES
from upslope_workers.gateway.model import Model, Request
from upslope_workers.gateway.pricing import Pricing
from upslope_workers.gateway.upstream import Upstream

pytestmark = pytest.mark.anyio
PRICE = {"input": 3, "output": 15}
GPT = "gpt-6.3-astra"  # $8 in and $40 out.


@pytest.mark.parametrize(
    ("fields", "may_charge"),
    [
        ({"base_url": "http://127.0.0.1:8000/v1"}, False),
        ({"base_url": "http://10.1.2.3:8000/v1"}, False),
        ({"base_url": "http://[::1]:8000/v1"}, False),
        ({"base_url": "http://vllm:8000/v1"}, False),
        ({"base_url": "http://vllm.models.svc.cluster.local/v1"}, False),
        ({"base_url": "http://127.0.0.1:8000/v1", "api_key_env": "ROUTER_KEY"}, True),
        ({"base_url": "https://llm.example.com/v1"}, True),
        ({"base_url": "http://8.8.8.8/v1"}, True),
        ({"name": "ollama:qwen3"}, False),
        ({"name": "ollama:gpt-oss:120b-cloud"}, True),
        ({"name": "azure:our-deployment"}, True),
        ({"name": "openrouter:openrouter/auto"}, True),
        ({"name": "openai:gpt-4o", "base_url": "https://api.groq.com/openai/v1"}, True),
    ],
)
def test_a_model_that_may_cost_money_needs_a_price(fields, may_charge):
    fields = {"name": "vllm:x"} | fields
    check_price(ModelSpec(**fields, price="free"))
    if may_charge:
        with pytest.raises(InputError, match="No price is known"):
            check_price(ModelSpec(**fields))
    else:
        assert Pricing(ModelSpec(**fields)).is_free


def test_a_key_in_the_environment_counts_and_a_known_vendor_has_its_own_prices(monkeypatch):
    routed = ModelSpec(name=f"vllm:{clients.ROUTED}", base_url="https://openrouter.ai/api/v1")
    assert Pricing(routed).usd(0, 1000) == 0.01
    monkeypatch.setenv("VLLM_API_KEY", "dummy")
    with pytest.raises(InputError, match="price: free"):
        check_price(ModelSpec(name="vllm:x", base_url="http://127.0.0.1:1/v1"))
    with pytest.raises(ValidationError, match="write `free`"):
        ModelSpec(name="openai:x", price="gratis")


def test_the_schema_for_editors_takes_a_price_in_both_forms():
    schema = jsonschema.Draft202012Validator(experiment_schema())
    prices = ("free", PRICE, "gratis")
    written = [{"models": {"default": {"name": "openai:x", "price": price}}} for price in prices]
    assert list(map(schema.is_valid, written)) == [True, True, False]


def order_of(name, route, **body):
    spec = ModelSpec(name=name, base_url="http://127.0.0.1:1", price=PRICE if name.startswith("vllm") else None)
    model = Model(spec, Upstream(name, spec.base_url), "queue", Limits(), None)
    return model.order(Request(ROUTES[route], {"max_tokens": 400} | body))


def counts(sent, written, total=None, **more):
    return {"prompt_tokens": sent, "completion_tokens": written, "total_tokens": total, **more}


@pytest.mark.parametrize(
    ("usage", "text", "tokens"),
    [
        (counts(30, 5, 35), "ok", (30, 5)),
        (counts(30, 5, 1), "ok", (30, 5)),
        (counts(30, 2, 430), "ok", (30, 400)),
        (counts(30, 2, completion_tokens_details={"reasoning_tokens": 300}), "ok", (30, 302)),
        (counts(30, 1), "word " * 60, (30, 300)),
        (counts(1, 5), "ok", ("bound", 5)),
        (None, "ok", None),
        (counts(0, 0, 0), "ok", None),
        (counts(30, 0, 30), "ok", None),
        (counts(30, 0, 30), "", None),
        (counts(0, 5), "ok", None),
        (counts(30, -5), "ok", None),
        (counts(30, "5"), "ok", None),
        (counts(30, float("nan")), "ok", None),
        (counts(30, 5, float("inf")), "ok", None),
    ],
)
def test_a_count_is_never_believed_in_our_favour(usage, text, tokens):
    order = order_of("vllm:x", "chat", messages=[{"role": "user", "content": "word " * 24}])
    metered = order.meter({"usage": usage, "choices": [{"message": {"content": text}}]})
    if tokens is None:
        assert metered is None
    else:
        sent, written = order.worst.input_tokens if tokens[0] == "bound" else tokens[0], tokens[1]
        assert (metered.input_tokens, metered.output_tokens) == (sent, written)
        assert metered.nanodollars == (3 * sent + 15 * written) * 1000


def test_what_the_vendors_add_to_a_price_is_charged():
    routed = order_of(f"openrouter:{clients.ROUTED}", "chat").meter
    assert routed({"usage": counts(10, 10, cost=0)}).nanodollars == 120_000
    assert routed({"usage": counts(10, 10, cost=0.001)}).nanodollars == 1_000_000
    own_key = counts(10, 10, cost=0.001, is_byok=True, cost_details={"upstream_inference_cost": 0.02})
    assert routed({"usage": own_key}).nanodollars == 21_000_000
    assert routed({"usage": counts(10, 10, prompt_tokens_details={"cached_tokens": 99})}) is None
    claude = order_of(f"anthropic:{clients.CLAUDE}", "messages").meter
    usage = {"input_tokens": 10, "output_tokens": 10}
    assert [claude({"usage": usage | {"inference_geo": geo}}).nanodollars for geo in ("global", "us")] == [
        120_000,
        132_000,
    ]
    assert (
        claude({"usage": usage | {"output_tokens": 0}, "stop_reason": "refusal", "content": []}).nanodollars == 20_000
    )


async def test_the_bill_stays_within_the_budget_whatever_a_server_says_that_it_used(vendors):
    chance = random.Random(1)
    lies = [
        lambda usage: None,
        lambda usage: counts(0, 0, 0),
        lambda usage: usage | {"completion_tokens": 2, "completion_tokens_details": None},
        lambda usage: usage | {"completion_tokens": 2, "total_tokens": None},
        lambda usage: usage | {"completion_tokens": 0, "total_tokens": 0, "completion_tokens_details": None},
    ]
    vendors.server.respond = lambda _: Reply("ok", thinking_tokens=350)
    vendors.server.restate = lambda usage: chance.choice(lies)(usage)
    async with vendors.caller(vendors.spec("vllm", price=PRICE), usd=0.15) as caller:
        while not caller.grant.fault:
            await caller.post(model="qwen", max_tokens=400)
    assert isinstance(caller.grant.fault, BudgetError)
    assert 0.1 < vendors.server.bill(3, 15) <= 0.15


def encoded(write):
    file = io.BytesIO()
    write(file)
    return base64.b64encode(file.getvalue()).decode()


def pdf(pages):
    writer = PdfWriter()
    for _ in range(pages):
        writer.add_blank_page(612, 792)
    return encoded(writer.write)


PNG = encoded(lambda file: Image.new("L", (1600, 1200)).save(file, "PNG"))
TEXT = "word " * 40_000


def call_with(provider, kind):
    """A model that is among its provider's most expensive, and a call to it with no cap where it can have none."""
    data = {"image": PNG, "pdf": pdf(3), "text": TEXT}[kind]
    media_type = "image/png" if kind == "image" else "application/pdf"
    if provider == "google":
        part = {"text": data} if kind == "text" else {"inlineData": {"mimeType": media_type, "data": data}}
        return "gemini-4-argon", "/v1beta/models/gemini-4-argon:generateContent", {"contents": [{"parts": [part]}]}
    if provider == "bedrock":
        name, block = (
            "global.anthropic.claude-opus-5-6",
            {"format": media_type.split("/")[1], "source": {"bytes": data}},
        )
        part = {"image" if kind == "image" else "document": block}
        return name, f"/model/{name}/converse", {"messages": [{"role": "user", "content": [part]}]}
    if provider == "anthropic":
        name, path = "claude-opus-5-6", "/v1/messages"
        source = {"type": "base64", "media_type": media_type, "data": data}
        part = {"type": "image" if kind == "image" else "document", "source": source}
    else:
        name, path, url = GPT, "/v1/chat/completions", f"data:{media_type};base64,{data}"
        part = {"type": "file", "file": {"file_data": url}}
        part = {"type": "image_url", "image_url": {"url": url}} if kind == "image" else part
    return name, path, {"model": name, "messages": [{"role": "user", "content": data if kind == "text" else [part]}]}


@pytest.mark.parametrize(
    ("provider", "kind", "is_counted"),
    [
        *((provider, "pdf", True) for provider in ("openai", "anthropic", "google")),
        *((provider, "pdf", False) for provider in ("azure", "bedrock")),
        *((provider, "image", False) for provider in ("openai", "google", "bedrock")),
        *((provider, "text", True) for provider in ("anthropic", "google")),
    ],
)
async def test_five_dollars_keep_sixteen_calls_to_a_frontier_model_in_flight(vendors, provider, kind, is_counted):
    name, path, body = call_with(provider, kind)
    all_in_flight = threading.Barrier(16)
    async with vendors.caller(ModelSpec(name=f"{provider}:{name}"), usd=5) as caller:
        await caller.post(path, **body)
        vendors.server.respond = lambda _: all_in_flight.wait(20) * "" + ANSWER
        replies = await asyncio.gather(*(caller.post(path, **body) for _ in range(16)))
        calls = caller.grant.calls(None)
    assert {reply.status_code for reply in replies} == {200}
    assert all(call.usd < call.reserved_usd for call in calls)
    assert len(vendors.server.counted) == is_counted


async def test_a_pdf_that_the_vendor_does_not_count_goes_by_its_pages_or_else_fills_the_window(vendors):
    vendors.server.counts = False
    async with vendors.caller(vendors.spec("anthropic")) as caller:
        for data in (pdf(10), base64.b64encode(b"%PDF-1.7 damaged").decode()):
            part = {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": data}}
            await caller.post("/v1/messages", model=clients.CLAUDE, messages=[{"role": "user", "content": [part]}])
        readable, damaged = caller.grant.calls(None)
    assert readable.input_tokens < 40_000 < readable.reserved_tokens < 43_000
    assert damaged.reserved_tokens > 1_000_000


def caps(server):
    return [request.cap for request in server.requests]


@pytest.mark.parametrize("route", CHAT_ROUTES)
async def test_a_reply_that_an_added_cap_cuts_is_asked_for_again_unseen(vendors, route):
    vendors.server.respond = lambda _: Reply(ANSWER, thinking_tokens=20_000)
    options = {"extra_body": {"max_tokens": None}} if route == "messages" else {}
    for _ in range(2):
        async with vendors.caller(record="same", trial="t1", trial_tokens=200_000) as caller:
            assert [await caller.ask(route, **options) for _ in range(2)] == [ANSWER] * 2
        assert [call.output_tokens for call in caller.grant.calls(None)] == [20_010] * 2
    assert caps(vendors.server) == [1024, 4096, 16_384, 65_536, 40_020]
    assert vendors.spend.tokens == vendors.server.tokens


async def test_a_cut_that_comes_as_an_error_gets_more_room_and_is_charged(vendors):
    message = "Could not finish the message because max_tokens was reached. Please try again with higher max_tokens."
    vendors.server.respond = lambda request: Reply(message, status=400) if request.cap < 2000 else ANSWER
    async with vendors.caller() as caller:
        assert await caller.ask("chat") == ANSWER
    assert caps(vendors.server) == [1024, 4096]
    assert vendors.spend.unconfirmed_usd > 1024 * 5 / 1e6


async def test_a_cut_reply_is_not_kept_as_the_answer_by_the_sidecar(vendors):
    vendors.server.respond = lambda _: Reply(ANSWER, thinking_tokens=2_000)
    async with vendors.new_gateway(share_at_risk=0) as gateway, vendors.caller(gateway=gateway) as caller:
        assert await caller.ask("chat") == ANSWER
    assert (caps(vendors.server), vendors.spend.tokens) == ([1024, 4096], vendors.server.tokens)


async def test_a_cap_that_is_given_is_the_one_that_is_sent(vendors):
    vendors.server.respond = lambda _: Reply(ANSWER, thinking_tokens=90_000)
    async with vendors.caller(vendors.spec("openai", max_output_tokens=70_000), usd=1) as caller:
        replies = [await caller.create("chat", **cap) for cap in ({}, {"max_tokens": 50})]
    assert [reply.choices[0].finish_reason for reply in replies] == ["length"] * 2
    assert caps(vendors.server) == [70_000, 50]


async def test_a_models_whole_limit_as_a_required_cap_is_reached_in_steps(vendors):
    vendors.server.respond = lambda _: Reply(ANSWER, thinking_tokens=2_000)
    for role, cap in (("workflow", 128_000), ("workflow", 30_000), ("editor", 128_000)):
        async with vendors.caller(role=role, usd=5) as caller:
            await caller.post("/v1/messages", model=clients.CLAUDE, messages=[], max_tokens=cap)
    assert caps(vendors.server) == [1024, 4096, 30_000, 128_000]


@pytest.mark.parametrize("stream", [False, True])
async def test_an_added_cap_leaves_the_rate_limit_to_the_replies(vendors, stream):
    vendors.server.minute_tokens = 10_000
    async with vendors.caller() as caller:
        assert [await caller.ask("chat", stream=stream) for _ in range(3)] == [ANSWER] * 3
        vendors.server.respond = lambda _: Reply(ANSWER, thinking_tokens=6_000)
        assert await caller.ask("chat", stream=stream) == ANSWER
    assert caps(vendors.server) == [1024, 256, 256, 256, 4096, 7168]
    assert [call.status for call in caller.grant.calls(None)] == [200] * 4


async def test_a_live_stream_that_an_added_cap_cuts_ends_in_an_error_and_the_next_is_whole(vendors):
    vendors.server.respond = lambda _: Reply(ANSWER, thinking_tokens=30_000, drip_seconds=0.01)
    async with vendors.caller(usd=1) as caller:
        first, second = [await caller.post(stream=True) for _ in range(2)]
    assert "own output cap cut off the reply" in first.text
    assert ('"finish_reason": "stop"' in second.text, caller.grant.fault) == (True, None)


async def test_an_added_cap_fits_the_models_limit_and_the_servers_window(vendors):
    vendors.server.largest_cap = 4096
    vendors.server.respond = lambda _: Reply(ANSWER, thinking_tokens=9_000)
    async with vendors.caller(vendors.spec("openai"), vendors.spec("vllm")) as caller:
        assert (await caller.create("chat")).choices[0].finish_reason == "length"
        assert (caps(vendors.server), vendors.spend.tokens) == ([1024, 4096], vendors.server.tokens)
        vendors.server.window = 4096
        vendors.server.respond = lambda _: Reply(ANSWER, thinking_tokens=700)
        assert await caller.ask("chat", "word " * 2400, model="qwen") == ANSWER
        too_long = await caller.post(model="qwen", messages=[{"role": "user", "content": "word " * 4000}])
    assert (too_long.status_code, "maximum context length" in too_long.text) == (400, True)


async def test_an_added_cap_leaves_room_for_the_reasoning_that_a_call_asks_for(vendors):
    thinking = {"thinking": {"type": "enabled", "budget_tokens": 5000}}
    async with vendors.caller(vendors.spec("bedrock")) as caller:
        await caller.post(f"/model/{clients.BEDROCK}/converse", messages=[], additionalModelRequestFields=thinking)
    assert caps(vendors.server) == [6024]
