"""Whose fault a vendor's error is: one input's, the account's or the upstream's. Also errors inside streams."""

# ruff: noqa: F811 (An imported fixture is used by its name.)

import asyncio
from contextlib import suppress
from dataclasses import replace

import anthropic
import openai
import pytest

from support.gateway_rig import BASE, CHAT_ROUTES, KEY, anyio_backend, rig  # noqa: F401
from support.scripted import Reply
from upslope_evidence.errors import AccountError, UpstreamError
from upslope_evidence.model_spec import Service
from upslope_workers.gateway.vendor_errors import is_declined

pytestmark = pytest.mark.anyio
SDK_ERRORS = (openai.APIError, anthropic.APIError)
TEXT = "A long reply, in pieces."
TOO_LARGE = (
    "Request too large for gpt-6.1-terra in organization org-x on tokens per min (TPM): Limit 30000, Requested 31538."
)


@pytest.fixture
async def quick(rig):
    """A gateway that soon runs out of patience."""
    async with rig.new_gateway(patience_seconds=0.3) as gateway:
        yield gateway


def script(rig, *replies):
    waiting = iter(replies)
    rig.server.respond = lambda _: next(waiting, "Fine.")


def fail_on_bad_input(rig, reply):
    rig.server.respond = lambda request: reply if "bad" in request.text + request.path else "Fine."


@pytest.mark.parametrize(
    ("reply", "status"),
    [
        (Reply(status=400, error_code="content_filter"), 400),
        (Reply(status=400, error_code="invalid_prompt"), 400),
        (Reply("Output blocked by content filtering policy", status=400), 400),
        (Reply(status=403, error_fields={"metadata": {"reasons": ["x"], "flagged_input": "bad"}}), 403),
        (Reply(TOO_LARGE, status=429, error_code="rate_limit_exceeded"), 413),
    ],
    ids=["Azure", "OpenAI", "Anthropic", "OpenRouter", "over the rate limit"],
)
async def test_an_error_that_names_the_input_is_not_retried(rig, reply, status):
    fail_on_bad_input(rig, reply)
    async with rig.caller() as caller:
        with pytest.raises(openai.APIStatusError):
            await caller.ask("chat", "bad", max_tokens=100)
        assert await caller.ask("chat") == "Fine."
    assert [(call.status, call.refused) for call in caller.grant.calls(None)] == [(status, True), (200, False)]
    assert len(rig.server.requests) == 2


@pytest.mark.parametrize("is_first_call", [True, False])
@pytest.mark.parametrize(
    ("reply", "status"),
    [
        (Reply("Forbidden.", status=403), 403),
        (Reply(status=429, headers={"retry-after": "86400"}), 413),
        (Reply(status=500), 500),
        (Reply(status=503), 503),
        (Reply(TEXT, cut=True), 502),
    ],
    ids=["403", "a day's wait", "500", "503", "hang-up"],
)
async def test_a_lasting_error_for_one_input_fails_only_that_call(rig, quick, reply, status, is_first_call):
    fail_on_bad_input(rig, reply)
    async with rig.caller(gateway=quick, trial="t1") as caller:
        if not is_first_call:
            await caller.ask("chat")
            caller.grant.calls(None)
        with pytest.raises(openai.APIStatusError, match="answers other calls"):
            await caller.ask("chat", "bad")
        assert await caller.ask("chat", "good") == "Fine."
    assert [(call.status, call.refused) for call in caller.grant.calls(None)] == [(status, True), (200, False)]
    assert rig.billed_usd() <= rig.spend.charged_usd + 1e-9


async def test_a_lasting_error_for_one_request_to_a_service_fails_only_that_call(rig, quick):
    fail_on_bad_input(rig, Reply(status=500))
    async with rig.caller(gateway=quick, services={"web": Service(url=rig.server.url)}) as caller:
        url = caller.grant.env(BASE)["UPSLOPE_SERVICE_WEB"]
        statuses = [(await caller.http.get(f"{url}/{path}")).status_code for path in ("good", "bad", "better")]
    assert (statuses, caller.grant.fault) == ([200, 500, 200], None)


async def test_a_caller_that_keeps_giving_up_is_told_in_the_end(rig, quick):
    fail_on_bad_input(rig, Reply(status=503))
    async with rig.caller(gateway=quick) as caller:
        with pytest.raises(openai.APIStatusError, match="answers other calls"):
            await ask_until_answered(caller, "bad")
    assert caller.grant.fault is None


async def ask_until_answered(caller, text):
    while True:
        try:
            return await asyncio.wait_for(caller.ask("chat", text), 0.2)
        except TimeoutError:
            continue


async def test_a_403_for_every_input_is_the_accounts(rig):
    script(rig, "Fine.", *[Reply(f"No access for {KEY}", status=403)] * 20)
    async with rig.caller() as caller:
        await caller.ask("messages", "before")
        with pytest.raises(anthropic.PermissionDeniedError, match="refuses the account"):
            await caller.ask("messages")
    assert isinstance(caller.grant.fault, AccountError)
    assert KEY not in str(caller.grant.fault)
    assert not any(call.refused for call in caller.grant.calls(None))


@pytest.mark.parametrize("reply", [Reply(status=500), Reply(status=529), Reply(status=429)], ids=["500", "529", "429"])
async def test_an_outage_is_not_blamed_on_an_input(rig, quick, reply):
    script(rig, "Fine.", *[reply] * 1000)
    async with rig.caller(gateway=quick) as caller:
        await caller.ask("chat", "before")
        await asyncio.gather(*(caller.post(user=str(number)) for number in range(4)))
    assert isinstance(caller.grant.fault, UpstreamError)
    assert not any(call.refused for call in caller.grant.calls(None))


async def test_a_call_that_a_rate_limit_never_lets_through_is_refused_in_the_end(rig, quick):
    fail_on_bad_input(rig, Reply("This request would exceed the rate limit.", status=429))
    faults = []
    while None not in faults:
        async with rig.caller(gateway=quick) as caller:
            with pytest.raises(openai.APIStatusError):
                await caller.ask("chat", "bad")
        faults.append(caller.grant.fault)
        assert len(faults) < 5
    assert [(call.status, call.refused) for call in caller.grant.calls(None)] == [(413, True)]


async def test_an_outage_that_costs_money_is_probed_with_small_calls_only(rig, quick):
    overloaded = Reply(TEXT, stream_error="overloaded_error", errs_early=True)
    rig.server.respond = lambda _: overloaded
    for job in range(3):
        async with rig.caller(gateway=quick) as caller:
            await caller.post(stream=True, max_tokens=5000, user=str(job))
        assert isinstance(caller.grant.fault, UpstreamError)
    assert sum(request.cap == 5000 for request in rig.server.requests) == 2
    script(rig)
    async with rig.caller(gateway=quick) as caller:
        assert await caller.ask("chat") == "Fine."


async def test_the_wait_that_google_asks_for_in_its_error_holds_back_the_call(rig, quick):
    details = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "37s"}]
    script(rig, Reply(status=429, error_fields={"status": "RESOURCE_EXHAUSTED", "details": details}))
    async with rig.caller(gateway=quick) as caller:
        with pytest.raises(openai.InternalServerError, match="asking its callers to wait"):
            await caller.ask("chat")
    assert len(rig.server.requests) == 1


@pytest.mark.parametrize(
    "reply",
    [
        {"choices": [{"message": {"content": None, "refusal": "No."}, "finish_reason": "stop"}]},
        {"choices": [{"delta": {"refusal": "No"}}]},
        {"type": "response.completed", "response": {"output": [{"content": [{"type": "refusal", "refusal": "No."}]}]}},
        {"candidates": [{"finishReason": "IMAGE_SAFETY"}]},
        {"promptFeedback": {"blockReason": "OTHER"}},
        {"stopReason": "guardrail_intervened"},
        {"messageStop": {"stopReason": "content_filtered"}},
    ],
)
def test_a_refusal_is_known_in_each_format_but_not_in_a_tools_input(reply):
    assert is_declined(reply)
    assert not is_declined({"content": [{"type": "tool_use", "input": reply}], "stop_reason": "tool_use"})


async def test_a_stream_error_never_saves_any_of_the_prompts_cost(rig):
    script(rig, Reply(TEXT, stream_error="invalid_request_error", errs_early=True))
    async with rig.caller(rig.model(price={"input": 100, "output": 1})) as caller:
        await caller.post(messages=[{"role": "user", "content": "word " * 4000}], max_tokens=10**6, stream=True)
    assert rig.server.bill(100, 1) < rig.spend.unconfirmed_usd < caller.grant.calls(None)[0].reserved_usd


async def test_a_single_403_is_ridden_out(rig):
    script(rig, Reply(status=403))
    async with rig.caller() as caller:
        assert await caller.ask("chat") == "Fine."


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("route", CHAT_ROUTES)
async def test_a_models_refusal_is_marked_also_when_it_is_replayed(rig, route, stream):
    quoting = 'It said {"finish_reason": "content_filter"} and "stop_reason": "refusal".'
    rig.server.respond = lambda request: Reply(quoting, refuses="bad" in request.text)
    for is_replayed in (False, True):
        async with rig.caller(record="same") as caller:
            for text in ("bad", "good"):
                reply = await caller.create(route, text, stream=stream)
                if stream:
                    [_ async for _ in reply]
        marks = [(call.refused, call.reused) for call in caller.grant.calls(None)]
        assert marks == [(True, is_replayed), (False, is_replayed)]


@pytest.mark.parametrize("route", CHAT_ROUTES)
async def test_an_error_before_a_streams_content_is_retried_unseen(rig, route):
    script(rig, Reply(TEXT, stream_error="overloaded_error", errs_early=True))
    async with rig.caller(trial="t1") as caller:
        assert await caller.ask(route, stream=True) == "Fine."
    [call] = caller.grant.calls(None)
    assert call.usd == rig.spend.usd == rig.ledger.spend("run", "t1").charged_usd
    assert rig.billed_usd() < rig.spend.charged_usd


@pytest.mark.parametrize("route", CHAT_ROUTES)
@pytest.mark.parametrize("reply", [Reply(TEXT, stream_error="overloaded_error"), Reply(TEXT, cut=True)])
async def test_a_stream_that_fails_halfway_is_passed_on_and_the_grant_goes_on(rig, route, reply):
    script(rig, replace(reply, pause_seconds=60))
    cap = {"max_output_tokens" if route == "responses" else "max_tokens": 16_000}
    async with rig.caller() as caller:
        stream = await caller.create(route, stream=True, **cap)
        rig.server.closing.set()
        with pytest.raises(SDK_ERRORS, match="broke off"):
            [_ async for _ in stream]
        assert await caller.ask(route, stream=True, **cap) == "Fine."
    failed, answered = caller.grant.calls(None)
    assert (failed.status, failed.refused, failed.usd, answered.usd) == (503, False, 0, rig.spend.usd)
    assert rig.readable(failed)[1].startswith("A l")
    assert rig.billed_usd() < rig.spend.charged_usd
    # A vendor that has sent an error has stopped writing, while one whose connection broke may not have.
    assert (rig.spend.unconfirmed_usd == failed.reserved_usd) == reply.cut


@pytest.mark.parametrize("route", CHAT_ROUTES)
async def test_a_stream_that_was_counted_before_its_error_is_confirmed(rig, route):
    script(rig, Reply(TEXT, stream_error="server_error", errs_counted=True))
    async with rig.caller() as caller:
        with suppress(*SDK_ERRORS):  # It is retried unseen if the error arrives together with the content.
            await caller.ask(route, stream=True)
    assert (rig.spend.tokens, rig.spend.unconfirmed_usd) == (rig.server.tokens, 0)


@pytest.mark.parametrize(("kind", "fault"), [("billing_error", AccountError), ("invalid_request_error", type(None))])
async def test_an_error_inside_a_stream_that_waiting_cannot_mend_is_not_retried(rig, kind, fault):
    script(rig, Reply(TEXT, stream_error=kind, errs_early=True))
    async with rig.caller() as caller:
        with pytest.raises(anthropic.APIError, match="Scripted error"):
            await caller.ask("messages", stream=True)
    assert (type(caller.grant.fault), len(rig.server.requests)) == (fault, 1)


async def test_a_stream_may_take_longer_than_the_time_limit_if_it_is_never_silent(rig):
    script(rig, Reply(TEXT, drip_seconds=0.15))
    async with rig.caller(rig.model(timeout_seconds=1)) as caller:
        assert await caller.ask("chat", stream=True) == TEXT
    [call] = caller.grant.calls(None)
    assert call.seconds > 1


async def test_attempts_that_time_out_are_few_and_unconfirmed(rig, quick):
    rig.server.respond = lambda _: Reply("Late.", delay_seconds=60)
    async with rig.caller(rig.model(timeout_seconds=0.1), gateway=quick) as caller:
        assert (await caller.post(max_tokens=100)).status_code == 503
    assert "timed out" in str(caller.grant.fault)
    assert sum(request.cap == 100 for request in rig.server.requests) <= 2
    assert rig.spend.usd == 0 < rig.billed_usd() < rig.spend.unconfirmed_usd
