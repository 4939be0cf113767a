"""Spend never passes a ceiling, and limits hold across gateways."""

# ruff: noqa: F811 (An imported fixture is used by its name.)

import asyncio
import json
import random
import sys
import threading
import time

import httpx2
import openai
import pytest

from support.gateway_rig import BASE, CHAT_ROUTES, CLAUDE, GPT, QWEN, anyio_backend, rig, until  # noqa: F401
from support.scripted import Reply
from upslope_evidence import ledger
from upslope_evidence.errors import BudgetError, TrialError
from upslope_evidence.ledger_rules import Limits
from upslope_workers.gateway import ITEM_HEADER
from upslope_workers.gateway.formats.paths import target_of
from upslope_workers.gateway.model import Model, Request
from upslope_workers.gateway.upstream import model_upstream

pytestmark = pytest.mark.anyio
LONG = "word " * 4000


async def test_the_ceiling_holds_with_64_calls_in_flight_on_two_gateways(rig):
    all_in_flight = threading.Barrier(64)

    def respond(request):
        if request in rig.server.requests[:64]:
            all_in_flight.wait(20)
        return LONG

    async def spend(caller, number):
        for turn in range(1000):
            reply = await caller.post(max_tokens=1000, user=f"{number} {turn}", stream=number % 3 == 0)
            if reply.status_code != 200:
                return reply.status_code, reply.headers["x-should-retry"]
        return None

    rig.server.respond = respond
    async with rig.new_gateway() as other, rig.caller(usd=0.6) as one, rig.caller(usd=0.6, gateway=other) as two:
        ends = await asyncio.gather(*(spend((one, two)[number % 2], number) for number in range(64)))
    assert set(ends) == {(402, "false")}
    assert {type(one.grant.fault), type(two.grant.fault)} == {BudgetError}
    assert 0.59 < rig.billed_usd() <= 0.6
    assert (rig.spend.tokens, rig.spend.usd) == (rig.server.tokens, pytest.approx(rig.billed_usd()))


async def test_the_ceiling_holds_through_retries_and_cuts(rig):
    chance = random.Random(1)
    fates = [Reply(LONG)] * 4 + [Reply(LONG, cut=True), Reply(status=500), Reply(LONG, usage=False)]
    rig.server.respond = lambda _: chance.choice(fates)

    async def spend(stream):
        fault = None
        while not isinstance(fault, BudgetError):
            async with rig.caller(usd=0.3) as caller:
                await caller.post(max_tokens=1000, stream=stream)
            fault = caller.grant.fault

    await asyncio.gather(*(spend(number % 2 == 0) for number in range(16)))
    assert rig.spend.usd < rig.billed_usd() < rig.spend.charged_usd <= 0.3 < rig.spend.charged_usd + 0.01


@pytest.mark.parametrize(
    ("permit", "fault", "remedy", "calls"),
    [
        ({"tokens": 3000}, BudgetError, "budget.tokens", 2),
        ({"usd": 0.015}, BudgetError, "budget.usd", 2),
        ({"trial": "t1", "trial_tokens": 3000}, TrialError, "budget.trial.tokens", 2),
        ({"usd": 0.005}, TrialError, "too small", 0),
        ({"tokens": 1000}, TrialError, "too small", 0),
    ],
)
async def test_passing_a_ceiling_trips_the_grant(rig, permit, fault, remedy, calls):
    rig.server.respond = lambda _: LONG
    async with rig.caller(**permit) as caller:
        tripped = asyncio.create_task(caller.grant.tripped())
        for _ in range(calls):
            await caller.ask("chat", max_tokens=1000)
        with pytest.raises(openai.APIStatusError, match=remedy) as refusal:
            await caller.ask("chat", max_tokens=1000)
        assert (refusal.value.status_code, type(caller.grant.fault)) == (402, fault)
        assert await tripped is caller.grant.fault
        assert (await caller.post(model=QWEN, max_tokens=1)).status_code == 402
    assert [call.status for call in caller.grant.calls(None)] == [200] * calls + [402, 402]
    assert len(rig.server.requests) == calls


async def test_a_dollar_is_mostly_usable_by_four_long_conversations(rig):
    rig.server.respond = lambda _: "word " * 400

    async def converse():
        messages = []
        async with rig.caller(usd=1) as caller:
            while not caller.grant.fault:
                block = {"type": "text", "text": "code " * 2000}
                marked = {"role": "user", "content": [block | {"cache_control": {"type": "ephemeral"}}]}
                await caller.post("/v1/messages", model=CLAUDE, messages=[*messages, marked])
                messages += [{"role": "user", "content": [block]}, {"role": "assistant", "content": "word " * 400}]

    await asyncio.gather(*(converse() for _ in range(4)))
    assert 0.7 < rig.spend.usd <= 1


def order_of(spec, path, **body):
    return Model(spec, model_upstream(spec), "queue", Limits(), None).order(Request(target_of(path).route, body))


@pytest.mark.parametrize(
    ("name", "text_bytes", "body", "input_price", "output_price", "output_tokens"),
    [
        (GPT, 100, {}, 1.25, 5, 100),
        (GPT, 100, {"n": 3, "max_completion_tokens": 200}, 1.25, 5, 600),
        (GPT, 100, {"service_tier": "priority"}, 2.5, 10, 100),
        (GPT, 100, {"service_tier": "flex"}, 1.25, 5, 100),
        (GPT, 280_000, {}, 2.5, 7.5, 100),
        (CLAUDE, 100, {"inference_geo": "global"}, 2, 10, 100),
        (CLAUDE, 100, {"inference_geo": "us"}, 2.2, 11, 100),
        (CLAUDE, 100, {}, 2.2, 11, 100),
        (CLAUDE, 100, {"cache_control": {"type": "ephemeral"}}, 2.75, 11, 100),
        (CLAUDE, 100, {"cache_control": {"type": "ephemeral", "ttl": "1h"}}, 4.4, 11, 100),
    ],
)
async def test_the_worst_case_is_at_the_highest_price_that_could_apply(
    rig, name, text_bytes, body, input_price, output_price, output_tokens
):
    messages = [{"role": "user", "content": "é" * (text_bytes // 2)}]
    path = "messages" if name == CLAUDE else "chat/completions"
    worst = order_of(rig.model(name), path, messages=messages, max_tokens=100, **body).worst
    assert text_bytes < worst.input_tokens < text_bytes + 1000
    assert worst.output_tokens == output_tokens
    assert worst.nanodollars == round((worst.input_tokens * input_price + output_tokens * output_price) * 1000)


async def test_the_worst_case_of_images_files_and_pairs(rig):
    def tokens(kind, **source):
        messages = [{"role": "user", "content": [{"type": kind, "source": source}]}]
        return order_of(rig.model(CLAUDE), "messages", messages=messages).worst.input_tokens

    assert 8_000 < tokens("image", type="base64", data="A" * 10**6) < 9_000
    assert 20_000 < tokens("document", type="text", data="A" * 20_000) < 21_000
    assert tokens("document", type="base64", data="A" * 100) == 1_000_000
    assert order_of(rig.model(QWEN), "rerank", query="q" * 1000, documents=["d"] * 50).worst.input_tokens > 50_000


async def test_cache_writes_and_the_tier_served_are_priced(rig):
    usage = {
        "input_tokens": 10,
        "output_tokens": 1,
        "cache_read_input_tokens": 100,
        "cache_creation_input_tokens": 3000,
    }
    usage["cache_creation"] = {"ephemeral_5m_input_tokens": 1000, "ephemeral_1h_input_tokens": 2000}
    listed = order_of(rig.model(CLAUDE), "messages").meter({"usage": usage})
    given = order_of(rig.model(CLAUDE, price={"input": 1, "output": 2, "cache_write": 3}), "messages").meter(
        {"usage": usage}
    )
    assert (listed.input_tokens, listed.nanodollars) == (3110, (20 + 10 + 10 + 2500 + 8000) * 1000)
    assert given.nanodollars == (10 + 2 + 100 + 9000) * 1000
    meter = order_of(rig.model(), "chat/completions", service_tier="priority").meter
    reply = {"usage": {"prompt_tokens": 100, "completion_tokens": 10}}
    assert [meter(reply | {"service_tier": tier}).nanodollars for tier in ("priority", "default")] == [300_000, 150_000]


@pytest.mark.parametrize("route", CHAT_ROUTES)
async def test_a_stream_that_its_caller_drops_is_still_read_and_recorded(rig, route):
    rig.server.respond = lambda _: Reply("A long reply, in pieces.", pause_seconds=0.15)
    async with rig.new_gateway() as gateway, rig.caller(gateway=gateway) as caller:
        stream = await caller.create(route, stream=True)
        await anext(stream)
        await stream.close()
    [call] = caller.grant.calls(None)
    assert (rig.readable(call)[1], caller.grant.fault) == ("A long reply, in pieces.", None)
    assert rig.spend.tokens == rig.server.tokens


async def test_a_reply_that_outlasts_the_gateway_is_charged_at_its_worst(rig):
    rig.server.respond = lambda _: Reply("Late.", delay_seconds=60)
    async with rig.new_gateway(drain_seconds=0.05) as gateway, rig.caller(gateway=gateway) as caller:
        asking = asyncio.create_task(caller.post(max_tokens=1000))
        await until(lambda: rig.server.requests)
        assert rig.spend.tokens == 0
        asking.cancel()
        await asyncio.wait([asking])
    [call] = caller.grant.calls(None)
    assert (call.status, call.output_tokens, rig.spend.usd, rig.spend.unconfirmed_usd) == (499, 1000, 0, call.usd)


DOOMED = """
import asyncio, json, pathlib, sys
from upslope_evidence.database import Database
from upslope_evidence.model_spec import ModelSpec
from upslope_workers.gateway import Gateway, Permit

async def main(url, model):
    permit = Permit("run", "workflow", "edit", 0.02, 10**6, (ModelSpec.model_validate_json(model),))
    async with Gateway(Database(url), pathlib.Path(), share_at_risk=1) as gateway, gateway.grant(permit) as grant:
        print(json.dumps([str(gateway.socket), grant.token]), flush=True)
        await asyncio.sleep(60)

asyncio.run(main(*sys.argv[1:]))
"""

# ruff: noqa: F811 (An imported fixture is used by its name.)


async def test_a_killed_gateway_loses_no_reply_and_frees_no_money(rig, monkeypatch, tmp_path_factory):
    monkeypatch.setenv("TMPDIR", str(tmp_path_factory.mktemp("t")))
    rig.server.respond = lambda request: Reply(LONG, delay_seconds=60 if request.body["user"] == "hangs" else 0)
    body = {"model": GPT, "messages": [], "max_tokens": 1000}
    model = rig.model(concurrency=2)
    arguments = ("-c", DOOMED, rig.database_url, model.model_dump_json())
    doomed = await asyncio.create_subprocess_exec(sys.executable, *arguments, stdout=asyncio.subprocess.PIPE)
    try:
        socket, token = json.loads(await doomed.stdout.readline())
        async with httpx2.AsyncClient(
            transport=httpx2.AsyncHTTPTransport(uds=socket), headers={"x-api-key": token}
        ) as http:
            posts = [
                http.post(f"{BASE}/v1/chat/completions", json=body | {"user": u}) for u in ("done", "hangs", "hangs")
            ]
            await posts[0]
            hanging = asyncio.gather(*posts[1:], return_exceptions=True)
            await until(lambda: len(rig.server.requests) == 3)
            assert rig.spend.tokens == 1004
            doomed.kill()
            await hanging
    finally:
        if doomed.returncode is None:
            doomed.terminate()
        await doomed.wait()
    assert rig.spend.usd < rig.billed_usd() < rig.spend.charged_usd < 0.02
    async with rig.caller(model, record="edit", usd=0.02) as caller:
        await caller.post(**body, user="done")
        await caller.post(**body | {"max_tokens": 10}, user="small")
        await caller.post(**body, user="hangs")
    assert [(call.status, call.reused) for call in caller.grant.calls(None)] == [
        (200, True),
        (200, False),
        (402, False),
    ]
    assert rig.spend.charged_usd <= 0.02


async def test_concurrency_is_shared_by_gateways_and_queueing_is_timed(rig):
    release = threading.Event()
    rig.server.respond = lambda _: release.wait(20) and "Done."
    model = rig.model(concurrency=2)
    async with rig.new_gateway() as other, rig.caller(model) as one, rig.caller(model, gateway=other) as two:
        calls = [asyncio.create_task(one.post()) for _ in range(2)]
        await until(lambda: len(rig.server.requests) == 2)
        started = time.monotonic()
        calls += [asyncio.create_task(two.post(headers={ITEM_HEADER: "a"})) for _ in range(5)]
        await until(lambda: two.grant.waited_seconds("a") > 0.25)
        assert two.grant.waited_seconds(None) <= time.monotonic() - started
        assert (len(rig.server.requests), two.grant.waited_seconds("b"), one.grant.waited_seconds(None)) == (2, 0, 0)
        calls.append(asyncio.create_task(two.post()))
        await until(lambda: two.grant.waited_seconds("b") > 0)
        release.set()
        assert [reply.status_code for reply in await asyncio.gather(*calls)] == [200] * 8


async def test_a_queued_call_is_never_sent_once_its_grant_has_ended(rig):
    model = rig.model(requests_per_minute=1)
    async with rig.new_gateway() as gateway, rig.caller(model, gateway=gateway) as caller:
        await caller.post()
        queued = asyncio.create_task(caller.post())
        await until(lambda: caller.grant.waited_seconds(None))
        queued.cancel()
        await asyncio.wait([queued])
    assert [call.status for call in caller.grant.calls(None)] == [200, 499]
    assert rig.spend.tokens == rig.server.tokens


@pytest.mark.parametrize("limit", [{"requests_per_minute": 2}, {"tokens_per_minute": 3000}])
async def test_per_minute_limits_are_shared_by_gateways(rig, monkeypatch, limit):
    monkeypatch.setattr(ledger, "WINDOW_SECONDS", 0.4)
    rig.server.respond = lambda _: LONG
    model = rig.model(**limit)
    async with rig.new_gateway() as other, rig.caller(model) as one, rig.caller(model, gateway=other) as two:
        started = time.monotonic()
        for caller in (one, one, two):
            assert (await caller.post(max_tokens=1000)).status_code == 200
    assert time.monotonic() - started > 0.39
    assert one.grant.waited_seconds(None) == 0


async def test_a_conversation_resumed_from_the_record_is_still_bounded_tightly(rig):
    opening = [{"role": "user", "content": LONG}]
    async with rig.caller(record="edit") as caller:
        await caller.post(messages=opening, max_tokens=10)
    async with rig.new_gateway() as restarted, rig.caller(gateway=restarted, record="edit", tokens=12_000) as caller:
        turns = (opening, [*opening, {"role": "user", "content": "Go on."}], [{"role": "user", "content": LONG + "!"}])
        assert [(await caller.post(messages=turn, max_tokens=10)).status_code for turn in turns] == [200, 200, 402]
