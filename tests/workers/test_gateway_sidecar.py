"""A gateway that is killed leaves at most a tenth of the budget unconfirmed, however many calls it had in flight."""

# ruff: noqa: F811 (An imported fixture is used by its name.)

import asyncio
import json
import os
import signal
import sys
from pathlib import Path

import httpx2
import openai
import pytest
import sqlalchemy as sa

from support.gateway_rig import BASE, CHAT_ROUTES, GPT, anyio_backend, rig, until  # noqa: F401
from support.scripted import Reply
from upslope_evidence.errors import AccountError
from upslope_evidence.tables import leases

pytestmark = pytest.mark.anyio
DOOMED = """
import asyncio, json, pathlib, sys
from upslope_evidence.database import Database
from upslope_evidence.model_spec import ModelSpec
from upslope_workers.gateway import Gateway, Permit

async def main(url, model):
    permit = Permit("run", "workflow", "job", 5, 10**7, (ModelSpec.model_validate_json(model),))
    async with Gateway(Database(url), pathlib.Path()) as gateway, gateway.grant(permit) as grant:
        print(json.dumps([str(gateway.socket), grant.token]), flush=True)
        await asyncio.sleep(600)

asyncio.run(main(*sys.argv[1:]))
"""


def sidecar_pids(rig):
    with rig.database.read() as connection:
        holders = connection.scalars(sa.select(leases.c.holder).where(leases.c.name.startswith("sidecar:")))
        return [int(holder.split(":")[-2]) for holder in holders]


async def test_killing_a_gateways_process_group_loses_a_tenth_of_the_budget_at_most(rig, monkeypatch, tmp_path_factory):
    monkeypatch.setenv("TMPDIR", str(tmp_path_factory.mktemp("t")))
    rig.server.respond = lambda _: Reply("Paid for.", delay_seconds=600)
    model = rig.model(price={"input": 3, "output": 15})
    bodies = [
        {"model": GPT, "messages": [], "max_tokens": 8000, "user": str(number), "stream": number % 2 == 0}
        for number in range(32)
    ]
    arguments = ("-c", DOOMED, rig.database_url, model.model_dump_json())
    doomed = await asyncio.create_subprocess_exec(
        sys.executable, *arguments, stdout=asyncio.subprocess.PIPE, start_new_session=True
    )
    try:
        socket, token = json.loads(await doomed.stdout.readline())
        transport = httpx2.AsyncHTTPTransport(uds=socket)
        async with httpx2.AsyncClient(transport=transport, headers={"x-api-key": token}, timeout=100) as http:
            posts = [asyncio.create_task(http.post(f"{BASE}/v1/chat/completions", json=body)) for body in bodies]
            await until(lambda: len(rig.server.requests) == len(bodies), 100)
            for post in posts:
                post.cancel()
            await asyncio.wait(posts)
    finally:
        os.killpg(doomed.pid, signal.SIGKILL)
        await doomed.wait()
    assert (len(rig.ledger.usd_in_flight("run")), rig.spend.unconfirmed_usd <= 0.5) == (28, True)

    async with rig.caller(model, record="job", usd=5) as caller:
        again = asyncio.gather(*(caller.post(**body) for body in bodies))
        await until(lambda: len(rig.server.requests) > len(bodies))
        rig.server.closing.set()
        assert {reply.status_code for reply in await again} == {200}
    assert sum(call.reused for call in caller.grant.calls(None)) == 28
    assert len(rig.server.requests) == 32 + 4
    assert rig.spend.usd < rig.server.bill(3, 15) < rig.spend.charged_usd <= rig.spend.usd + 0.5
    await until(lambda: not sidecar_pids(rig))


async def test_calls_through_the_sidecar_behave_as_others_do(rig):
    replies = []
    rig.server.respond = lambda _: replies.pop(0) if replies else "Fine."
    async with rig.new_gateway(share_at_risk=0) as gateway, rig.caller(gateway=gateway) as caller:
        for route in CHAT_ROUTES:
            for stream in (False, True):
                replies.append(Reply(status=529))
                assert await caller.ask(route, stream=stream) == "Fine."
        assert sum(call.usd for call in caller.grant.calls(None)) == pytest.approx(rig.spend.usd)
        assert (rig.spend.tokens, rig.spend.unconfirmed_usd) == (rig.server.tokens, 0)

        replies.append(Reply("Late.", delay_seconds=600))
        asking = asyncio.create_task(caller.ask("chat", "The sidecar dies."))
        await until(lambda: not replies)
        [first] = sidecar_pids(rig)
        os.kill(first, signal.SIGKILL)
        assert await asking == "Fine."
        assert rig.spend.unconfirmed_usd == caller.grant.calls(None)[0].reserved_usd
        [second] = set(sidecar_pids(rig)) - {first}

        replies.append(Reply(status=429, error_code="insufficient_quota"))
        with pytest.raises(openai.PermissionDeniedError):
            await caller.ask("chat")
        assert isinstance(caller.grant.fault, AccountError)
    assert not Path(f"/proc/{second}").exists()
