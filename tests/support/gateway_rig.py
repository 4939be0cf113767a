"""A gateway in front of a scripted server, with the vendors' own SDKs as its callers."""

import asyncio
import math
import os
from contextlib import asynccontextmanager
from dataclasses import dataclass

import anthropic
import httpx2
import openai
import pytest

from support.scripted import ScriptedServer
from upslope_evidence.blobs import Blobs
from upslope_evidence.database import Database
from upslope_evidence.ledger import Ledger
from upslope_evidence.model_spec import ModelSpec
from upslope_workers.gateway import Gateway, Grant, Permit
from upslope_workers.gateway.transcript import readable

KEY = "sk-dummy/key+0123456789"
GPT, CLAUDE, QWEN = "gpt-6.1-terra", "claude-sonnet-5-6", "qwen"
PROVIDERS = {GPT: "openai", CLAUDE: "anthropic", QWEN: "vllm"}
CHAT_ROUTES = ("chat", "responses", "messages")
BASE = "http://gateway"


@dataclass
class Caller:
    grant: Grant
    http: httpx2.AsyncClient

    def __post_init__(self):
        self.env = env = self.grant.env(BASE)
        http = self.http
        self.openai = openai.AsyncOpenAI(
            base_url=env["OPENAI_BASE_URL"], api_key=env["OPENAI_API_KEY"], http_client=http
        )
        self.anthropic = anthropic.AsyncAnthropic(
            base_url=env["ANTHROPIC_BASE_URL"], api_key=env["ANTHROPIC_API_KEY"], http_client=http
        )

    async def create(self, route, text="Hello?", **options):
        messages = [{"role": "user", "content": text}]
        if route == "chat":
            return await self.openai.chat.completions.create(**{"model": GPT, "messages": messages} | options)
        if route == "responses":
            return await self.openai.responses.create(**{"model": GPT, "input": messages} | options)
        return await self.anthropic.messages.create(
            **{"model": CLAUDE, "messages": messages, "max_tokens": 999} | options
        )

    async def ask(self, route, text="Hello?", stream=False, **options):
        """The reply's text, read as users' code reads it."""
        reply = await self.create(route, text, stream=stream, **options)
        if stream:
            return "".join([piece_of(route, event) async for event in reply])
        if route == "chat":
            return reply.choices[0].message.content
        return reply.output_text if route == "responses" else reply.content[0].text

    async def post(self, path="/v1/chat/completions", headers=(), **body):
        if path.endswith("completions"):
            body = {"model": GPT, "messages": [{"role": "user", "content": "Hello?"}]} | body
        return await self.http.post(BASE + path, json=body, headers={"x-api-key": self.grant.token, **dict(headers)})


def piece_of(route, event):
    if route == "chat":
        return event.choices[0].delta.content or ""
    if route == "responses":
        return event.delta if event.type == "response.output_text.delta" else ""
    return event.delta.text if event.type == "content_block_delta" else ""


class Rig:
    """Set `server.respond` to script the replies."""

    def __init__(self, folder, server):
        self.folder, self.server = folder, server
        self.database_url = f"sqlite:///{folder}/evidence.db"
        self.database = Database(self.database_url)
        self.ledger, self.blobs = Ledger(self.database), Blobs(self.database)
        self.gateway = None

    def new_gateway(self, **options):
        return Gateway(self.database, self.folder, **{"patience_seconds": 5, "share_at_risk": math.inf} | options)

    def model(self, name=GPT, **fields):
        base_url = self.server.url + ("" if name == CLAUDE else "/v1")
        return ModelSpec(**{"name": f"{PROVIDERS[name]}:{name}", "base_url": base_url} | fields)

    @asynccontextmanager
    async def caller(self, *models, gateway=None, **fields):
        gateway = gateway or self.gateway
        permit = {"run": "run", "role": "workflow", "record": os.urandom(8).hex(), "usd": 10, "tokens": 10**7}
        permit["models"] = models or tuple(map(self.model, PROVIDERS))
        transport = httpx2.AsyncHTTPTransport(uds=str(gateway.socket), verify=False)
        async with (
            httpx2.AsyncClient(transport=transport, timeout=30) as http,
            gateway.grant(Permit(**permit | fields)) as grant,
        ):
            yield Caller(grant, http)

    @property
    def spend(self):
        return self.ledger.spend("run")

    def readable(self, call):
        return readable(self.blobs, call)

    def billed_usd(self, fresh=1, cached=0.05, output=5):
        """What the server's own counts come to. The default prices, per million tokens, are those of GPT."""
        return self.server.bill(fresh, output, cached)


async def until(condition, seconds=10):
    async with asyncio.timeout(seconds):
        while not condition():
            await asyncio.sleep(0.005)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
async def rig(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "ANTHROPIC_", "VLLM_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    with ScriptedServer(lambda request: "Hello from the script.") as server:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        made = Rig(tmp_path, server)
        async with made.new_gateway(drain_seconds=0.2) as made.gateway:
            yield made
    made.database.close()
