"""Outages, refused accounts, missing keys and local models."""

# ruff: noqa: F811 (An imported fixture is used by its name.)

import asyncio
import socket
import time
from contextlib import asynccontextmanager, contextmanager

import anthropic
import openai
import pytest

from support.gateway_rig import CLAUDE, GPT, KEY, QWEN, anyio_backend, rig, until  # noqa: F401
from support.scripted import Reply
from upslope_evidence.errors import AccountError, InputError, OutageError, StoreError, TrialError
from upslope_evidence.model_spec import ModelSpec, Service
from upslope_workers import local
from upslope_workers.gateway import account, check_access

pytestmark = pytest.mark.anyio
SDK_ERRORS = (openai.APIError, anthropic.APIError)


def script(rig, *replies):
    waiting = iter(replies)
    rig.server.respond = lambda _: next(waiting, "Fine.")


@pytest.fixture
def closed_url():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{unused.getsockname()[1]}/v1"


@pytest.mark.parametrize("stream", [False, True])
async def test_passing_errors_are_retried_unseen_and_free(rig, stream):
    script(rig, Reply(status=429), Reply(status=500), Reply(status=529))
    async with rig.caller() as caller:
        assert await caller.ask("messages", stream=stream) == "Fine."
    assert [call.status for call in caller.grant.calls(None)] == [200]
    assert (len(rig.server.requests), rig.spend.tokens) == (4, rig.server.tokens)
    assert caller.grant.waited_seconds("any item") > 0.1


async def test_retry_after_holds_back_every_caller_of_that_upstream(rig):
    script(rig, Reply(status=429, headers={"retry-after": "0.5"}))
    async with rig.new_gateway() as other, rig.caller() as one, rig.caller(gateway=other) as two:
        started = time.monotonic()
        first = asyncio.create_task(one.ask("chat"))
        await until(lambda: one.grant.waited_seconds(None) > 0.15)
        await two.ask("messages")
        assert two.grant.waited_seconds(None) == 0
        await two.ask("chat")
        assert time.monotonic() - started > 0.49
        assert await first == "Fine."


@pytest.mark.parametrize(
    "reply",
    [Reply(status=503), Reply(status=429, headers={"retry-after": "Fri, 01 Jan 2100 00:00:00 GMT"}), None],
    ids=["failing", "paused", "unreachable"],
)
async def test_an_outage_that_outlasts_the_patience_is_a_fault(rig, reply, closed_url):
    rig.server.respond = lambda _: reply
    model = rig.model() if reply else rig.model(base_url=closed_url)
    async with rig.new_gateway(patience_seconds=0.2) as gateway, rig.caller(model, gateway=gateway) as caller:
        with pytest.raises(openai.InternalServerError, match=r"is failing|asking its callers to wait"):
            await caller.ask("chat")
        assert isinstance(caller.grant.fault, OutageError)
    assert (len(caller.grant.calls(None)), rig.spend.usd) == (1, 0)


@pytest.mark.parametrize(
    ("route", "reply"),
    [
        ("chat", Reply(f"Incorrect key {KEY[:10]}***", status=401)),
        ("chat", Reply(f"No quota for {KEY}", status=429, error_code="insufficient_quota")),
        ("messages", Reply(status=429, error_code="enforced_spend_limit_reached")),
        ("messages", Reply("Your credit balance is too low to access the API.", status=400)),
        ("messages", Reply(status=402, error_code="billing_error")),
    ],
)
async def test_a_refused_account_fails_at_once_and_fast_until_it_is_asked_again(rig, monkeypatch, route, reply):
    script(rig, reply)
    for _ in range(2):
        async with rig.caller() as caller:
            with pytest.raises(SDK_ERRORS, match="refuses") as error:
                await caller.ask(route)
            assert isinstance(caller.grant.fault, AccountError)
        assert KEY[:10] not in f"{error.value} {caller.grant.fault} {rig.readable(*caller.grant.calls(None))}"
    assert (len(rig.server.requests), rig.spend.tokens) == (1, 0)
    monkeypatch.setattr("upslope_workers.gateway.sender.ACCOUNT_REFUSAL_SECONDS", 0)
    async with rig.caller() as caller:
        assert await caller.ask(route) == "Fine."


async def test_a_key_that_is_echoed_reaches_neither_the_caller_nor_the_record(rig):
    script(rig, Reply(f"Bad {KEY}", status=400, headers={"x-echo": KEY}), f"Good {KEY}")
    async with rig.caller() as caller:
        replies = [await caller.post(), await caller.post(user=KEY), await caller.post(model="other", user=KEY)]
    seen = [f"{reply.headers} {reply.text}" for reply in replies]
    kept = [rig.blobs.get(blob).decode() for call in caller.grant.calls(None) for blob in (call.request, call.response)]
    assert "Good [secret]" in seen[1]
    assert KEY not in "".join(seen + kept)


async def test_a_redirect_is_not_followed(rig):
    script(rig, Reply(status=307, headers={"location": f"{rig.server.url}/elsewhere"}))
    async with rig.caller() as caller:
        reply = await caller.post()
    assert (reply.status_code, "location" in reply.headers, len(rig.server.requests)) == (503, False, 1)


async def test_failed_calls_cannot_fill_the_database(rig, monkeypatch):
    monkeypatch.setattr(account, "MAX_FAILED_BYTES", 10_000)
    async with rig.caller() as caller:
        for _ in range(10):
            await caller.post(model="other")
    assert (type(caller.grant.fault), len(caller.grant.calls(None))) == (TrialError, 3)


@contextmanager
def without_the_ledger(rig):
    """SQLite reports a missing table as it does a failed disk."""

    def rename(old, new):
        with rig.database.write() as connection:
            connection.exec_driver_sql(f"ALTER TABLE {old} RENAME TO {new}")

    rename("reservations", "away")
    yield
    rename("away", "reservations")


async def test_a_short_database_outage_only_delays_a_call(rig):
    async with rig.caller() as caller:
        with without_the_ledger(rig):
            asking = asyncio.create_task(caller.ask("chat"))
            await until(lambda: caller.grant.waited_seconds(None) > 0.1)
            assert not rig.server.requests
        assert await asking == "Hello from the script."
    assert (caller.grant.fault, rig.spend.tokens) == (None, rig.server.tokens)


async def test_a_long_database_outage_is_a_fault_but_the_paid_reply_is_recorded_later(rig):
    rig.server.respond = lambda _: Reply("Paid.", delay_seconds=60)
    async with rig.new_gateway(patience_seconds=0.15) as gateway:
        async with rig.caller(gateway=gateway, record="edit") as one, rig.caller(gateway=gateway) as two:
            asking = asyncio.create_task(one.ask("chat"))
            await until(lambda: rig.server.requests)
            with without_the_ledger(rig):
                rig.server.closing.set()
                assert await asking == "Paid."
                assert (await two.post()).status_code == 503
        assert (type(one.grant.fault), type(two.grant.fault)) == (StoreError, StoreError)
        async with rig.caller(gateway=gateway, record="edit") as again:
            assert await again.ask("chat") == "Paid."
    assert (len(rig.server.requests), rig.spend.tokens) == (1, rig.server.tokens)


async def test_access_is_checked_without_a_call(rig, monkeypatch):
    def refusal(*models, **services):
        with pytest.raises(InputError) as error:
            check_access(models, services)
        return error.value.key, str(error.value)

    unknown = ModelSpec(name="openai:unheard-of")
    priced = ModelSpec(name="openai:unheard-of", price={"input": 1, "output": 2})
    check_access(
        [rig.model(), rig.model(QWEN), ModelSpec(name="local:any"), priced], {"s": Service(url=rig.server.url)}
    )
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    monkeypatch.setenv("BROKEN_KEY", "two\nlines")
    for (key, message), expected_key, remedy in (
        (refusal(unknown), unknown.name, "price: {input"),
        (refusal(rig.model(CLAUDE)), f"anthropic:{CLAUDE}", "export ANTHROPIC_API_KEY"),
        (refusal(rig.model(QWEN, api_key_env="UNSET_KEY")), "vllm:qwen", "export UNSET_KEY"),
        (refusal(rig.model(QWEN, api_key_env="BROKEN_KEY")), "vllm:qwen", "line break"),
        (refusal(rig.model(QWEN, base_url="http://127.0.0.1:port")), "vllm:qwen", "not a plain address"),
        (refusal(web=Service(url=rig.server.url, secret_env="UNSET_KEY")), "services.web", "export UNSET_KEY"),
    ):
        assert (key, remedy in message) == (expected_key, True)


async def test_prepare_finds_a_refused_key_or_a_missing_server(rig, monkeypatch, closed_url):
    rig.server.key = KEY
    await rig.gateway.prepare([rig.model(), rig.model(CLAUDE)])
    monkeypatch.setenv("WRONG_KEY", "wrong-dummy-key")
    with pytest.raises(InputError, match="refuses the key in WRONG_KEY") as error:
        await rig.gateway.prepare([rig.model(api_key_env="WRONG_KEY")])
    assert "wrong-dummy-key" not in str(error.value)
    monkeypatch.setenv("OPENAI_BASE_URL", closed_url)
    with pytest.raises(InputError, match=closed_url):
        await rig.gateway.prepare([ModelSpec(name=f"openai:{GPT}")])
    rig.server.respond = lambda _: Reply(status=501)
    for _ in range(2):
        await rig.gateway.prepare([rig.model(base_url=f"{rig.server.url}/odd")])
    assert [request.path for request in rig.server.requests] == ["/odd/models"]


async def test_a_local_model_is_started_once_kept_to_its_slots_and_dropped_with_its_caller(rig, monkeypatch):
    life = []

    @asynccontextmanager
    async def serve(name, cache, *, context_tokens):
        life.append((name, cache.name, context_tokens))
        yield f"{rig.server.url}/v1"
        life.append("stopped")

    monkeypatch.setattr(local, "serve", serve)
    rig.server.respond = lambda _: Reply("Slow.", delay_seconds=60)
    model = ModelSpec(name="local:tiny")
    async with rig.new_gateway(drain_seconds=60) as gateway, rig.caller(model, gateway=gateway) as caller:
        await gateway.prepare([model, ModelSpec(name="local:tiny", max_output_tokens=5)])
        calls = [asyncio.create_task(caller.post(model="tiny")) for _ in range(local.SLOTS + 1)]
        await until(lambda: caller.grant.waited_seconds(None) > 0.1 and len(rig.server.requests) == local.SLOTS)
        for call in calls:
            call.cancel()
        await asyncio.wait(calls)
        ended = []
        await until(lambda: ended.extend(caller.grant.calls(None)) or len(ended) == len(calls))
    assert ({call.status for call in ended}, rig.spend.usd) == ({499}, 0)
    assert life == [("tiny", "models", 8192), "stopped"]
