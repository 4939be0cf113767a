"""No request or reply, however malformed, breaks the code that reads a wire format."""

import json
import random
from contextlib import suppress

import pytest

from support import clients
from upslope_evidence.ledger_rules import Limits
from upslope_evidence.model_spec import ModelSpec
from upslope_workers.gateway.formats import ROUTES
from upslope_workers.gateway.framing import LINES_TYPE, READERS, writer_for
from upslope_workers.gateway.model import Model, Request
from upslope_workers.gateway.streams import Watcher
from upslope_workers.gateway.upstream import Upstream
from upslope_workers.gateway.wire import Refusal

MODELS = {
    "openai": f"openrouter:{clients.ROUTED}",
    "anthropic": f"anthropic:{clients.CLAUDE}",
    "gemini": f"google:{clients.GEMINI}",
    "bedrock": f"bedrock:{clients.BEDROCK}",
    "ollama": f"ollama:{clients.LLAMA}",
}
REQUEST_FIELDS = (
    "messages input contents parts content role type text system tools toolConfig source bytes data image document "
    "images inlineData mimeType functionResponse toolResult generationConfig inferenceConfig options max_tokens n "
    "maxTokens num_predict requests provider max_price reasoning thinking stream service_tier tool_calls"
)
REPLY_FIELDS = (
    "usage usageMetadata prompt_tokens completion_tokens input_tokens output_tokens inputTokens outputTokens cost "
    "promptTokenCount candidatesTokenCount choices candidates content parts message delta done metadata type error "
    "stopReason output finishReason contentBlockDelta eval_count prompt_eval_count service_tier cacheDetails"
)
LEAVES = (None, True, 0, 7, -1, 2.5, 10**30, "", "text", "image", "message_delta", "é\ud800", "data:image/png;base64,A")


def arbitrary(chance, fields, depth=0):
    kind = chance.random() if depth else 1
    if kind < 0.15 * depth:
        return chance.choice(LEAVES)
    if kind < 0.15 * depth + 0.2:
        return [arbitrary(chance, fields, depth + 1) for _ in range(chance.randrange(3))]
    return {name: arbitrary(chance, fields, depth + 1) for name in chance.sample(fields.split(), chance.randint(1, 4))}


@pytest.mark.parametrize("route", ROUTES.values(), ids=ROUTES)
def test_a_request_is_bounded_or_refused_and_a_reply_is_metered_or_not(route):
    chance = random.Random(route.name)
    spec = ModelSpec(name=MODELS[route.api])
    model = Model(spec, Upstream(spec.name, "http://127.0.0.1:1"), "queue", Limits(), None)
    meter = model.order(Request(route, route.greeting)).meter
    for _ in range(100):
        request = Request(route, arbitrary(chance, REQUEST_FIELDS), usd=5, is_workflow=True)
        model.unmeasured(request)
        with suppress(Refusal):
            worst = model.order(request).worst
            assert bool(worst.input_tokens) == bool(route.usage) and bool(worst.output_tokens) >= bool(route.caps)
        reply, watcher = arbitrary(chance, REPLY_FIELDS), Watcher(hides_usage=True)
        watcher.see(b"data: %s\n\n" % json.dumps(reply).encode())
        for metered in filter(None, (meter(reply), meter(watcher.summary))):
            assert metered.nanodollars >= 0 and bool(metered.input_tokens) == bool(route.usage)


@pytest.mark.parametrize("size", [1, 7, 1000])
def test_lines_of_json_survive_any_chunking(size):
    stream = b"".join(json.dumps({"response": text}).encode() + b"\n" for text in ("a", "b\nc", ""))
    reader = READERS[LINES_TYPE]()
    chunks = [stream[:-1][start : start + size] for start in range(0, len(stream) - 1, size)]
    events = [event for chunk in (*chunks, b"") for event in reader.feed(chunk)]
    assert writer_for(ROUTES["ollama_chat"]).write(b"".join(events)) == stream
