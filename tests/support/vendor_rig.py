"""A gateway in front of a server that stands in for every provider."""

import asyncio
import json
from contextlib import asynccontextmanager, suppress

import pytest

from support import clients
from support.gateway_rig import KEY, Rig
from support.offline import OFFLINE
from support.vendors import VendorServer
from upslope_evidence.model_spec import ModelSpec

ANSWER = "Nodes, and edges between them."
# For each provider: a model, its key's variable, and its dollars for a million tokens in, read from the cache, and out.
MODELS = {
    "openai": (clients.GPT, "OPENAI_API_KEY", (1, 0.05, 5)),
    "anthropic": (clients.CLAUDE, "ANTHROPIC_API_KEY", (2, 0.1, 10)),
    "azure": (clients.DEPLOYMENT, "AZURE_OPENAI_API_KEY", (2.5, 1.25, 10)),
    "bedrock": (clients.BEDROCK, "AWS_BEARER_TOKEN_BEDROCK", (3.3, 0.33, 16.5)),
    "google": (clients.GEMINI, "GEMINI_API_KEY", (0.3, 0.03, 2.5)),
    "openrouter": (clients.ROUTED, "OPENROUTER_API_KEY", (2, 0.1, 10)),
    "ollama": (clients.LLAMA, "OLLAMA_API_KEY", (0, 0, 0)),
    "vllm": (clients.QWEN, "VLLM_API_KEY", (0, 0, 0)),
}
ADDRESSES = {
    "OPENAI_BASE_URL": "/v1",
    "ANTHROPIC_BASE_URL": "",
    "AZURE_OPENAI_ENDPOINT": "/",
    "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": "",
    "GOOGLE_GEMINI_BASE_URL": "",
    "OPENROUTER_BASE_URL": "/api/v1",
    "OLLAMA_HOST": "",
}


class VendorRig(Rig):
    def spec(self, provider, **fields):
        """The provider's model, which finds its address and key in the environment as a user's would."""
        name, _, prices = MODELS[provider]
        given = {"base_url": f"{self.server.url}/v1"} if provider == "vllm" else {}
        given |= {} if any(prices) else {"price": "free"}
        return ModelSpec(**{"name": f"{provider}:{name}"} | given | fields)

    @asynccontextmanager
    async def on_tcp(self):
        """The gateway's address on loopback, as a sandbox's bridge gives it."""

        async def pump(reader, writer):
            with suppress(ConnectionError):
                while chunk := await reader.read(65536):
                    writer.write(chunk)
            writer.close()

        async def join(reader, writer):
            inner_reader, inner_writer = await asyncio.open_unix_connection(self.gateway.socket)
            await asyncio.gather(pump(reader, inner_writer), pump(inner_reader, writer))

        async with await asyncio.start_server(join, "127.0.0.1", 0) as server:
            yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"


async def run_clients(vendors, python, prefix):
    """Runs clients in a process whose environment has no key, and checks what they got against the server's bill."""
    names = [name for name in vars(clients) if name.startswith(prefix)]
    embedders = [ModelSpec(name=name) for name in (f"bedrock:{clients.TITAN}", f"google:{clients.GEMINI_EMBEDDING}")]
    async with vendors.caller(*map(vendors.spec, MODELS), *embedders) as caller, vendors.on_tcp() as url:
        env = OFFLINE | caller.grant.env(url) | {"HOME": str(vendors.folder), "HTTPS_PROXY": "http://127.0.0.1:1"}
        env["PYTHONDONTWRITEBYTECODE"] = "1"
        process = await asyncio.create_subprocess_exec(
            python, "-P", clients.__file__, *names, env=env, stdout=asyncio.subprocess.PIPE
        )
        outcomes = json.loads((await process.communicate())[0].splitlines()[-1])
        calls = [call for call in caller.grant.calls(None) if call.status == 200 and call.output_tokens]
    assert {name: set(got) if isinstance(got, list) else got for name, got in outcomes.items()} == {
        name: {ANSWER} for name in names
    }
    assert KEY not in str(env)
    assert caller.grant.token not in str([(each.path, each.headers) for each in vendors.server.requests])
    billed = [usage for usage in vendors.server.billed if usage.output]
    assert len(calls) == len(billed) == sum(map(len, outcomes.values()))
    for call, usage in zip(calls, billed, strict=True):
        fresh, cached, output = MODELS[call.model.partition(":")[0]][2]
        usd = ((usage.input - usage.cached) * fresh + usage.cached * cached + usage.output * output) / 1e6
        assert (call.input_tokens, call.output_tokens, call.usd) == (
            usage.input,
            usage.output,
            pytest.approx(usd, abs=1e-8),
        )
        prompt, reply = vendors.readable(call)
        assert (clients.QUESTION in prompt, reply) == (True, ANSWER), call.route


def point_at(server, monkeypatch):
    for _, variable, _ in MODELS.values():
        monkeypatch.setenv(variable, KEY)
    for variable, path in ADDRESSES.items():
        monkeypatch.setenv(variable, server.url + path)


@pytest.fixture
async def vendors(tmp_path, monkeypatch):
    with VendorServer(lambda request: ANSWER, KEY) as server:
        point_at(server, monkeypatch)
        made = VendorRig(tmp_path, server)
        async with made.new_gateway(drain_seconds=0.2) as made.gateway:
            yield made
    made.database.close()
